"""Ed25519 keys, and statements signed over canonical bytes."""

from hexgate.signing.keys import KeyFileError, PublicKey, SigningKey, shown_path
from hexgate.signing.statements import SignatureError, sign_statement, verify_statement

__all__ = [
    "KeyFileError",
    "PublicKey",
    "SignatureError",
    "SigningKey",
    "shown_path",
    "sign_statement",
    "verify_statement",
]
