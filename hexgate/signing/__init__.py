"""Ed25519 keys, and statements signed over canonical bytes."""

from hexgate.signing.keys import KeyFileError, PublicKey, SigningKey
from hexgate.signing.statements import SignatureError, sign_statement, verify_statement

__all__ = ["KeyFileError", "PublicKey", "SignatureError", "SigningKey", "sign_statement", "verify_statement"]
