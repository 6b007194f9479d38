"""The agent's Ed25519 key, kept where and how the vendor's tools keep it."""

import os
import re
from dataclasses import dataclass

from hexgate.identity import keychain
from hexgate.identity.errors import IdentityError
from hexgate.identity.home import state_path, writing
from hexgate.identity.wire import file_form, read_file, read_object
from hexgate.runtime.home import write_private
from hexgate.signing import SigningKey

KEYCHAIN = "keychain"


@dataclass(frozen=True, slots=True)
class Identity:
    """A stored key. `place` is `keychain` or the path of the key file."""

    key: SigningKey
    place: str


def find_identity() -> Identity | None:
    """The stored identity, or None if there certainly is none. Never makes one."""
    if (secret := keychain.read()) is not None:
        return _parse(secret, KEYCHAIN)
    if keychain.enabled() and (note := read_object(marker := state_path("identity", ".keychain"))):
        raise IdentityError(
            f"the identity {note.get('did')!r} was put in a keychain that does not offer it now; "
            f"run where that keychain is open, or delete {marker} to give the identity up"
        )
    path = state_path("identity", ".key")
    content = read_file(path)
    return None if content is None else _parse(content.decode("utf-8-sig", "replace"), str(path))


def load_identity() -> Identity:
    """The stored identity, made on first use. Processes that race to make it all end with the same one."""
    identity = find_identity()
    marker = state_path("identity", ".keychain")
    if identity is not None and (identity.place != KEYCHAIN or marker.exists()):
        return identity
    path = state_path("identity", ".key")
    with writing(path):
        if find_identity() is None and not keychain.store(secret := os.urandom(32).hex()):
            write_private(path, secret.encode(), replace=False)
        identity = find_identity()
        if identity is None:
            raise IdentityError(f"cannot read back the new identity; check that {path} is not a broken link")
        if identity.place == KEYCHAIN:
            # A session with no keychain (SSH, cron) would otherwise see no key, and make a second one.
            write_private(marker, file_form({"version": 1, "did": identity.key.did}))
    return identity


def identity_key() -> SigningKey:
    """The agent's key, made on first use."""
    return load_identity().key


def _parse(secret: str, place: str) -> Identity:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", secret.strip()):
        raise IdentityError(f"the identity in {place} is not 64 hex digits; restore it from a backup")
    return Identity(SigningKey(bytes.fromhex(secret.strip())), place)
