import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keyring.core
import openentity
import pytest
from keyring.backend import KeyringBackend, SchemeSelectable
from keyring.backends import fail, null
from keyring.errors import KeyringLocked

import hexgate
from hexgate.identity import IdentityError, identity_key, keychain
from hexgate.identity.keystore import find_identity
from hexgate.runtime import UsageError

SEED = bytes(range(32))


class SecretService(SchemeSelectable, KeyringBackend):
    """Files items by attribute, as the Linux keychain does."""

    priority = -1

    def __init__(self):
        self.items = {}
        self.before = []

    def get_password(self, service, username):
        for step in self.before:
            step()
        return self.items.get(frozenset(self._query(service, username).items()))

    def set_password(self, service, username, password):
        self.items[frozenset(self._query(service, username).items())] = password


@pytest.fixture
def use(monkeypatch):
    def use(backend):
        monkeypatch.setattr(keyring.core, "_keyring_backend", backend)
        monkeypatch.delenv("OPENENTITY_KEYCHAIN", raising=False)
        return backend

    return use


def test_a_new_key_is_private_and_in_the_vendors_format(home):
    key = identity_key()

    text = (home / "identity.key").read_text()
    assert text == bytes.fromhex(text).hex()
    assert openentity.KeyPair(bytes.fromhex(text)).did == key.did == identity_key().did
    assert (home.stat().st_mode & 0o777, (home / "identity.key").stat().st_mode & 0o777) == (0o700, 0o600)


@pytest.mark.parametrize("form", ["{}", "{}\r\n", "\ufeff{}\n"])
def test_a_key_file_reads_the_same_however_it_was_saved(home, form):
    home.mkdir()
    (home / "identity.key").write_bytes(form.format(SEED.hex()).encode())

    assert identity_key().did == openentity.KeyPair(SEED).did


@pytest.mark.parametrize("content", [b"", b"abc", b"\xff" * 64])
def test_a_damaged_key_is_an_error_and_is_not_replaced(home, content):
    home.mkdir()
    (home / "identity.key").write_bytes(content)

    with pytest.raises(IdentityError, match="64 hex digits"):
        identity_key()
    assert (home / "identity.key").read_bytes() == content


@pytest.mark.parametrize("backend", [SecretService, fail.Keyring])
def test_racing_creators_end_with_one_identity(use, backend):
    use(backend())

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: identity_key().did, range(6)))) == 1


def test_the_vendors_keychain_item_is_found_and_beats_the_file(use):
    identity_key()
    item = frozenset({"service": "openentity", "account": "identity"}.items())
    use(SecretService()).items[item] = SEED.hex()

    assert identity_key().did == openentity.KeyPair(SEED).did


def test_a_new_key_goes_to_the_keychain_and_to_no_file(use, home):
    backend = use(SecretService())

    identity_key()

    (secret,) = backend.items.values()
    assert not any(secret in path.read_text() for path in home.iterdir())


@pytest.mark.parametrize("backend", [fail.Keyring, null.Keyring])
def test_with_no_keychain_the_key_goes_to_the_file(use, home, backend):
    use(backend())

    assert identity_key().did == identity_key().did
    assert (home / "identity.key").exists()


def test_a_locked_keychain_never_leads_to_a_second_identity(use, home):
    def locked():
        raise KeyringLocked

    use(SecretService()).before.append(locked)

    with pytest.raises(IdentityError, match="locked"):
        identity_key()
    assert not (home / "identity.key").exists()


def test_a_keychain_that_hangs_is_an_error(use, monkeypatch):
    asked, prompt = threading.Event(), threading.Event()
    use(SecretService()).before += [asked.set, prompt.wait]
    monkeypatch.setattr(keychain, "TIMEOUT", 0.01)

    with pytest.raises(IdentityError, match="did not answer"):
        identity_key()
    asked.wait()
    prompt.set()


def test_a_session_without_the_keychain_does_not_make_a_second_identity(use):
    use(SecretService())
    did = identity_key().did
    use(fail.Keyring())

    with pytest.raises(IdentityError, match=did):
        identity_key()


def test_named_identities_are_distinct(use, monkeypatch):
    use(SecretService())
    default = identity_key().did
    monkeypatch.setenv("HEXGATE_IDENTITY", "billing")
    assert identity_key().did != default

    monkeypatch.setenv("HEXGATE_IDENTITY", "../billing")
    with pytest.raises(UsageError):
        identity_key()


def test_looking_makes_nothing(home):
    assert find_identity() is None
    assert not home.exists()


def test_importing_loads_no_client_and_opens_no_socket():
    code = """
import sys
sys.addaudithook(lambda event, args: event.startswith("socket.") and print(event))
import hexgate.identity
print({"google", "httpx", "keyring", "eth_keys", "filelock"} & set(sys.modules))
"""
    root = Path(hexgate.__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "set()\n"
