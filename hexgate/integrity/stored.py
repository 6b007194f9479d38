"""The JSON that integrity state is kept as."""

from typing import Any

import orjson

from hexgate.runtime.encoding import json_bytes
from hexgate.store import StoreError

VERSION = 1


class Unreadable(StoreError):
    """A row is damaged or too new. The transaction that met it is still sound."""


def dumps(value: object) -> str:
    return json_bytes(value).decode()


def loads(body: str, what: str) -> dict[str, Any]:
    """The fields of a stored object. One that is damaged is an error, and never a clean slate."""
    try:
        fields: dict[str, Any] = orjson.loads(body)
        version = fields["v"]
    except (ValueError, KeyError, TypeError):
        raise Unreadable(f"{what} in the store is damaged") from None
    if version != VERSION:
        raise Unreadable(f"{what} has format {version}, from a newer Hexgate; upgrade to read it")
    return fields
