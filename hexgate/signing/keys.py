"""Ed25519 keys. A public key is written as a did:key, and a secret one is kept as PKCS#8 PEM."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import base58
from cryptography.exceptions import InvalidSignature, InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from hexgate.runtime import HexgateError, UsageError
from hexgate.runtime.home import write_private

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_MULTICODEC = b"\xed\x01"
_DID_KEY = re.compile(r"did:key:z(6Mk[1-9A-HJ-NP-Za-km-z]{44})")
_NONCE_BYTES = 12
_KEY_FILE_NAME = re.compile(r"[\w.-]{1,30}\.[a-z]{2,4}|[a-z._-]{1,30}")


class KeyFileError(HexgateError):
    """A secret key cannot be read, or is not the one that is needed."""


def shown_path(path: str | os.PathLike[str]) -> str:
    """The path of a key, for an error message. People often give the key itself where its path belongs."""
    folder, name = os.path.split(path)
    # Base64 can hold a slash, so a short last part proves nothing unless it has an extension or a real folder.
    is_path = _KEY_FILE_NAME.fullmatch(name) and ("." in name or os.path.isdir(folder or "."))
    if is_path or os.path.lexists(path):
        return os.fspath(path)
    return "(a path is expected; the setting is not shown, as it may be the key itself)"


@dataclass(frozen=True, slots=True)
class PublicKey:
    raw: bytes

    @classmethod
    def parse(cls, text: str) -> PublicKey:
        """The key that a did:key names."""
        match = _DID_KEY.fullmatch(text)
        decoded = base58.b58decode(match[1]) if match else b""
        if not decoded.startswith(_MULTICODEC):
            # The text is not repeated, as it may be the secret key.
            raise UsageError(
                f"the given text of {len(text)} characters is not an Ed25519 public key, "
                "which has 56 and starts with did:key:z6Mk"
            )
        return cls(decoded.removeprefix(_MULTICODEC))

    def __str__(self) -> str:
        return "did:key:z" + base58.b58encode(_MULTICODEC + self.raw).decode()

    @property
    def fingerprint(self) -> str:
        """A short name for the key. It identifies, and proves nothing."""
        return hashlib.sha256(self.raw).hexdigest()[:8]

    def verifies(self, signature: bytes, message: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except (InvalidSignature, ValueError):
            return False
        return True


class SigningKey:
    """A secret key, which also gives the symmetric keys that only its holder needs to check."""

    def __init__(self, seed: bytes | None = None) -> None:
        """The key with this 32-byte seed, or a new one."""
        seed = os.urandom(32) if seed is None else seed
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self._tagger = hashlib.blake2b(key=seed, person=b"hexgate tag", digest_size=16)
        self.public = PublicKey(self._key.public_key().public_bytes_raw())
        self.did = str(self.public)

    @classmethod
    def load(cls, path: Path) -> SigningKey:
        from cryptography.hazmat.primitives import serialization

        try:
            key = serialization.load_pem_private_key(path.read_bytes(), password=None)
        except OSError as error:
            # The cause is left out, as it repeats the path.
            raise KeyFileError(f"cannot read the signing key {shown_path(path)}: {error.strerror}") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise KeyFileError(
                f"{path} is not an unencrypted Ed25519 key in PEM form, saved as UTF-8; "
                "`openssl genpkey -algorithm ed25519` makes one"
            )
        return cls(key.private_bytes_raw())

    @classmethod
    def load_or_create(cls, path: Path) -> SigningKey:
        """The key at `path`. Processes that race to create it all end with the same one."""
        if not os.path.exists(path):
            cls().save(path, replace=False)
        return cls.load(path)

    def save(self, path: Path, *, replace: bool = True) -> None:
        from cryptography.hazmat.primitives import serialization

        pem = self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        write_private(path, pem, replace=replace)

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)

    def tag(self, message: bytes) -> str:
        """A keyed hash: far cheaper than a signature, and checkable only with this key."""
        tagger = self._tagger.copy()
        tagger.update(message)
        return tagger.hexdigest()

    @cached_property
    def _cipher(self) -> AESGCM:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        seed = self._key.private_bytes_raw()
        return AESGCM(hashlib.blake2b(key=seed, person=b"hexgate cipher", digest_size=32).digest())

    def encrypt(self, message: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, message, None)

    def decrypt(self, message: bytes) -> bytes:
        try:
            return self._cipher.decrypt(message[:_NONCE_BYTES], message[_NONCE_BYTES:], None)
        except InvalidTag:
            raise KeyFileError("this was encrypted under another signing key") from None
