"""JSON for the store.

orjson writes what is only read back, as it is quick. The standard `json` writes what is hashed into a stored
key, as those bytes must never change.
"""

from typing import Any

import orjson


def json_bytes(value: Any) -> bytes:
    """Half a surrogate pair, which an id from a file name or a header can hold, is written as an escape."""
    try:
        return orjson.dumps(value, option=orjson.OPT_UTC_Z)
    except TypeError:
        return orjson.dumps(_encodable(value), option=orjson.OPT_UTC_Z)


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_encodable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
