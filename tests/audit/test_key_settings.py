"""A key that is given where its path or its public half belongs is never repeated."""

import base64
import traceback

import pytest
from click.testing import CliRunner

from hexgate import Control
from hexgate.cli import main
from hexgate.identity import Issuer
from hexgate.runtime import HexgateError
from hexgate.server.policies import policy_key
from hexgate.signing import PublicKey, SigningKey

SEED = bytes(range(223, 255))


@pytest.fixture(params=["pem", "base64 of pem", "body", "hex", "base64", "too long for a path", "json"])
def key_text(request, tmp_path):
    SigningKey(SEED).save(tmp_path / "key.pem")
    pem = (tmp_path / "key.pem").read_text()
    return {
        "pem": pem,
        "base64 of pem": base64.b64encode(pem.encode()).decode(),
        "body": pem.splitlines()[1],
        "hex": SEED.hex(),
        "base64": base64.b64encode(SEED).decode(),
        "too long for a path": pem.encode().hex() * 2,
        "json": f'{{"kty": "OKP", "d": "{base64.urlsafe_b64encode(SEED).decode()}"}}',
    }[request.param]


def repeats(message, key):
    return any(key[at : at + 16] in message for at in range(len(key) - 15))


@pytest.mark.parametrize(
    "use",
    [
        lambda text: Control().audit.public_key,
        lambda text: Control(signing_key=text).audit.public_key,
        lambda text: policy_key(),
        PublicKey.parse,
        Issuer.parse,
    ],
    ids=["signing key variable", "signing key argument", "policy key", "public key", "issuer"],
)
def test_no_error_repeats_a_key(use, key_text, monkeypatch):
    monkeypatch.setenv("HEXGATE_SIGNING_KEY", key_text)
    monkeypatch.setenv("HEXGATE_POLICY_KEY", key_text)

    with pytest.raises(HexgateError) as raised:
        use(key_text)

    assert not repeats("".join(traceback.format_exception(raised.value)), key_text)


@pytest.mark.parametrize(
    "command", ["audit verify --public-key=", f"identity revoke {'0' * 64} --folder trust --key="]
)
def test_no_command_repeats_a_key(command, key_text):
    done = CliRunner().invoke(main, [*command.split()[:-1], command.split()[-1] + key_text])

    assert done.exit_code == 2 and "not shown" in done.output
    assert not repeats(done.output, key_text)


@pytest.mark.parametrize("name", ["missing.pem", "no/such/folder/audit.key", "signing-key"])
def test_a_mistyped_path_is_named(name, tmp_path):
    with pytest.raises(HexgateError, match=name):
        SigningKey.load(tmp_path / name)
