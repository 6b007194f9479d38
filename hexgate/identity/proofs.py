"""Signing protocol objects, and checking who signed one."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import base58

from hexgate.identity.errors import InvalidObjectError
from hexgate.identity.ethereum import recover_address
from hexgate.identity.wire import SPEC, Json, digest, normal_did, parse_timestamp, timestamp
from hexgate.runtime import UsageError
from hexgate.signing import PublicKey, SigningKey

KeyFinder = Callable[[str, str], Iterable[PublicKey]]
"""Given a DID and the id of one of its methods, the keys that may have signed."""

_SUITE = {"type": "DataIntegrityProof", "cryptosuite": "eddsa-jcs-2022"}
_PROOF_VALUE = re.compile(r"z[1-9A-HJ-NP-Za-km-z]{64,88}")


def method_id(did_key: str) -> str:
    return f"{did_key}#{did_key.removeprefix('did:key:')}"


def sign(fields: Mapping[str, Any], key: SigningKey, now: float, *, method: str | None = None) -> Json:
    """`fields` with the spec's version and a proof. `method` names the key, if not by its did:key."""
    body = {"spec": SPEC, **fields}
    proof = {
        **_SUITE,
        "created": timestamp(now),
        "verificationMethod": method or method_id(key.did),
        "proofPurpose": "assertionMethod",
    }
    signature = key.sign(digest(proof) + digest(body))
    return body | {"proof": proof | {"proofValue": "z" + base58.b58encode(signature).decode()}}


def own_key(did: str, method: str) -> list[PublicKey]:
    """The key that a did:key spells out."""
    try:
        return [PublicKey.parse(did)]
    except UsageError as error:
        raise InvalidObjectError(str(error)) from None


def verify(signed: Json, signer: str, find_keys: KeyFinder = own_key) -> None:
    """Raise `InvalidObjectError` unless `signer` signed exactly this object."""
    proof = signed.get("proof")
    if signed.get("spec") != SPEC or not isinstance(proof, dict):
        raise InvalidObjectError(f"it is not a signed {SPEC} object")
    method, value = proof.get("verificationMethod"), proof.get("proofValue")
    if not isinstance(method, str) or normal_did(method.partition("#")[0]) != normal_did(signer):
        raise InvalidObjectError(f"it is not signed by {signer}")
    if proof.get("proofPurpose") != "assertionMethod" or not isinstance(value, str):
        raise InvalidObjectError("its proof is not an assertion")
    parse_timestamp(proof.get("created"))
    body_hash = digest(_without(signed, "proof"))
    if signer.startswith("did:pkh:") and proof.get("type") == "EthereumEip712Signature2021":
        address = recover_address(str(signed.get("type")), body_hash, proof["created"], value)
        valid = address == signer.rpartition(":")[2].lower()
    elif _SUITE.items() <= proof.items() and _PROOF_VALUE.fullmatch(value):
        message = digest(_without(proof, "proofValue")) + body_hash
        signature = base58.b58decode(value[1:])
        valid = any(key.verifies(signature, message) for key in find_keys(signer, method))
    else:
        raise InvalidObjectError("its proof is malformed or of an unknown kind")
    if not valid:
        raise InvalidObjectError("its signature does not match")


def _without(value: Json, name: str) -> Json:
    return {key: item for key, item in value.items() if key != name}
