"""Small JSON objects that carry their own signature.

A statement holds strings, integers, lists and objects with ASCII keys. Compact JSON with sorted keys
is then its RFC 8785 form, which is what the signature covers.
"""

from collections.abc import Collection, Mapping
from typing import Any

import orjson

from hexgate.runtime import HexgateError
from hexgate.signing.keys import PublicKey, SigningKey


class SignatureError(HexgateError):
    """A statement is not what a trusted key signed."""


def sign_statement(key: SigningKey, kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields`, signed as a statement of this kind, so that it cannot pass for another kind."""
    statement = {"kind": kind, **fields, "key": key.did}
    return statement | {"signature": key.sign(_canonical(statement)).hex()}


def verify_statement(statement: object, kind: str, trusted: Collection[PublicKey]) -> dict[str, Any]:
    """The statement, if it is of this kind and one of `trusted` signed exactly these fields."""
    if not isinstance(statement, dict) or statement.get("kind") != kind:
        raise SignatureError(f"it is not a signed {kind}")
    signer = next((key for key in trusted if str(key) == statement.get("key")), None)
    if signer is None:
        if not isinstance(named := statement.get("key"), str):
            raise SignatureError("it names no key")
        raise SignatureError(f"it is signed by {named[:80]!r}, which is not a pinned key")
    signed = {name: value for name, value in statement.items() if name != "signature"}
    try:
        signature = bytes.fromhex(statement["signature"])
        valid = signature.hex() == statement["signature"] and signer.verifies(signature, _canonical(signed))
    except (KeyError, TypeError, ValueError):
        valid = False
    if not valid:
        raise SignatureError("its signature does not match")
    return statement


def _canonical(statement: Mapping[str, Any]) -> bytes:
    return orjson.dumps(statement, option=orjson.OPT_SORT_KEYS)
