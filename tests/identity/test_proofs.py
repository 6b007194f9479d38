import datetime
import ipaddress
import ssl
import sys

import openentity
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from eth_keys.datatypes import PrivateKey

from hexgate.identity import InvalidObjectError, PresentationVerifier, ServiceError, present, transport
from hexgate.identity.didweb import WebKeys, document_url
from hexgate.identity.proofs import sign, verify
from hexgate.identity.wire import parse_object
from hexgate.runtime import UsageError
from hexgate.signing import SigningKey
from tests.identity.servers import Server
from tests.identity.statements import reason

FIELDS = {"type": "Attestation", "claim": {"é": "\u2028 😀", "n": 0.81, "big": 1e21}}
WEB = "did:web:issuer.example"


def without_proof(signed):
    return {name: value for name, value in signed.items() if name != "proof"}


def document(key, did=WEB, **fields):
    method = {"id": "#one", "publicKeyMultibase": key.did.removeprefix("did:key:")}
    return {"id": did, "verificationMethod": [method], "assertionMethod": [f"{did}#one"]} | fields


def test_both_implementations_make_the_same_proof(clock):
    seed = bytes(range(32))
    ours = sign(FIELDS, SigningKey(seed), clock())
    theirs = openentity.sign_object(without_proof(ours), openentity.KeyPair(seed), ours["proof"]["created"])

    assert ours == theirs
    assert openentity.verify_object(ours) == (True, SigningKey(seed).did)


@pytest.mark.parametrize(
    "change",
    [
        lambda signed: signed.update(type="Revocation"),
        lambda signed: signed.update(extra=2**53 + 1),
        lambda signed: signed.update(proof=[]),
        lambda signed: signed["proof"].update(created="2020-01-01T00:00:00Z"),
        lambda signed: signed["proof"].update(proofValue=signed["proof"]["proofValue"] + " "),
        lambda signed: signed["proof"].update(proofPurpose="authentication"),
        lambda signed: signed["proof"].update(cryptosuite=["none"]),
        lambda signed: signed.update(sign(without_proof(signed), SigningKey(), 0)),
    ],
)
def test_any_change_breaks_a_proof(change, clock):
    key = SigningKey()
    signed = sign(FIELDS, key, clock())
    verify(signed, key.did)
    change(signed)

    with pytest.raises(InvalidObjectError):
        verify(signed, key.did)


@pytest.mark.parametrize(
    "content",
    [b'{"a":1,"a":2}', b'{"a":NaN}', b"[]", b"\xff", b'{"a":' + b"[" * 70 + b"]" * 70 + b"}", b"[" * 10**6],
    ids=["repeat", "nan", "list", "bytes", "deep", "very deep"],
)
def test_ambiguous_or_deep_json_is_refused(content):
    with pytest.raises(InvalidObjectError):
        parse_object(content)


def test_a_presentation_works_once_for_one_audience(clock):
    verifier, key = PresentationVerifier("did:web:us.example", clock=clock), SigningKey()
    nonce = verifier.challenge()
    presentation = present(key, audience=verifier.audience, nonce=nonce, now=clock())
    assert openentity.verify_presentation(presentation, verifier.audience, nonce, clock.datetime())["ok"]

    with pytest.raises(InvalidObjectError, match="to did:web:us"):
        verifier.verify(present(key, audience="did:web:them.example", nonce=nonce, now=clock()))
    with pytest.raises(InvalidObjectError, match="not signed by"):
        verifier.verify(sign(without_proof(presentation), SigningKey(), clock()))
    assert verifier.verify(presentation) == key.did
    with pytest.raises(InvalidObjectError, match="used"):
        verifier.verify(presentation)


@pytest.mark.parametrize(("waited", "dated"), [(301, 0), (0, -301), (0, 61)])
def test_a_late_or_misdated_presentation_is_refused(clock, waited, dated):
    verifier = PresentationVerifier("us", clock=clock)
    nonce = verifier.challenge()
    clock.now += waited

    with pytest.raises(InvalidObjectError):
        verifier.verify(present(SigningKey(), audience="us", nonce=nonce, now=clock() + dated))


def test_the_vendors_presentation_verifies():
    verifier, pair = PresentationVerifier("us"), openentity.KeyPair()

    assert verifier.verify(openentity.build_presentation(pair, "us", verifier.challenge())) == pair.did


@pytest.fixture
def wallet_posture(issuer):
    wallet = PrivateKey(bytes(range(1, 33)))
    did = f"did:pkh:eip155:8453:{wallet.public_key.to_checksum_address()}"
    body = without_proof(issuer.posture(issuer=did))
    digest = openentity.eip712_digest("Attestation", openentity.canonical_hash(body).hex(), body["created"])
    signature = wallet.sign_msg_hash(digest).to_bytes()
    proof = {
        "type": "EthereumEip712Signature2021",
        "created": body["created"],
        "verificationMethod": f"{did}#blockchainAccountId",
        "proofPurpose": "assertionMethod",
        "proofValue": "0x" + (signature[:64] + bytes([signature[64] + 27])).hex(),
    }
    assert openentity.verify_object(body | {"proof": proof}) == (True, did)
    return body | {"proof": proof}


@pytest.mark.parametrize("installed", [True, False])
def test_a_wallets_posture_counts_only_with_the_extra(
    wallet_posture, registry, make_checker, monkeypatch, installed
):
    registry.publish(wallet_posture)
    if not installed:
        monkeypatch.setitem(sys.modules, "eth_keys.datatypes", None)

    outcome = reason(make_checker(issuers=[wallet_posture["issuer"]]), min_tier=0, require_sma=True)

    assert outcome == (None if installed else "sma_posture_missing")


@pytest.mark.parametrize("value", [None, "0x" + "00" * 65, "0x" + "ff" * 64 + "1b", "0x12"])
def test_an_altered_wallet_proof_is_refused(wallet_posture, value):
    if value is None:
        wallet_posture["claim"]["score_band"] = "A+"
    else:
        wallet_posture["proof"]["proofValue"] = value

    with pytest.raises(InvalidObjectError):
        verify(wallet_posture, wallet_posture["issuer"])


def test_web_keys_are_cached_and_an_unknown_method_refetches_at_most_every_30_seconds(clock):
    key, fetched = SigningKey(), []
    keys = WebKeys(clock, lambda url: fetched.append(url) or document(key))

    for wait, method, found, fetches in [
        (0, "one", [key.public], 1),
        (29, "two", [], 1),
        (1, "two", [], 2),
        (599, "one", [key.public], 2),
        (1, "one", [key.public], 3),
    ]:
        clock.now += wait
        assert (keys(WEB, f"{WEB}#{method}"), len(fetched)) == (found, fetches)


def test_a_key_that_may_not_assert_is_not_used(clock):
    assert WebKeys(clock, lambda url: document(SigningKey(), assertionMethod=[]))(WEB, f"{WEB}#one") == []


def test_another_dids_document_is_refused(clock):
    with pytest.raises(ServiceError, match="another DID"):
        WebKeys(clock, lambda url: document(SigningKey(), id="did:web:other.example"))(WEB, f"{WEB}#one")


@pytest.mark.parametrize("tail", ["a.example%2Fx", "u%40a.example", "a.example:..", "a.example:x%3Fy", ""])
def test_a_did_web_cannot_reshape_its_url(tail):
    with pytest.raises(UsageError):
        document_url(f"did:web:{tail}")


@pytest.fixture
def website(clock, tmp_path, monkeypatch):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    dates = datetime.datetime(2020, 1, 1), datetime.datetime(2120, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).add_extension(
        address, False
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "tls.pem").write_bytes(
        certificate.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "tls.pem")
    monkeypatch.setattr(transport, "_tls", lambda: ssl.create_default_context(cafile=tmp_path / "tls.pem"))
    with Server(clock, tls) as server:
        yield server


@pytest.mark.parametrize(
    ("how", "outcome", "fetches"),
    [("served", None, 1), ("pinned", None, 0), ("moved", "trust_unavailable", 1)],
)
def test_a_web_issuer_over_tls(website, registry, issuer, make_checker, clock, how, outcome, fetches):
    did, key = f"did:web:127.0.0.1%3A{website.port}", SigningKey()
    for body in (issuer.tier(2, issuer=did), issuer.posture(issuer=did)):
        registry.publish(sign(without_proof(body), key, clock(), method=f"{did}#one"))
    website.script(
        "/.well-known/did.json", 302 if how == "moved" else 200, document(key, did), {"Location": "/"}
    )
    checker = make_checker(issuers=[f"{did}={SigningKey().did}+{key.did}" if how == "pinned" else did])

    assert (reason(checker, require_sma=True), len(website.requests)) == (outcome, fetches)
