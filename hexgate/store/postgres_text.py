"""Any text, in a Postgres database of any encoding.

A database in LATIN1 or another narrow encoding refuses characters that it has no code for. Those are stored
as an escape, and are turned back when read, so a record's hash still fits.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from psycopg.abc import Buffer
from psycopg.types.string import TextLoader

C = TypeVar("C", bound=psycopg.Connection[Any])

# JSON never holds this control character as it is, so no record or body of an earlier release does.
_MARK = "\x01"
_ESCAPE = re.compile(f"{_MARK}([0-9a-f]{{6}})")
_UNUSUAL = re.compile(f"{_MARK}|[^\\x00-\\x7f]")


def connected(connect: Callable[[str], C]) -> tuple[C, Callable[[Sequence[Any]], Sequence[Any]]]:
    """A connection that reads any text, and the function that parameters must go through."""
    connection = connect("UTF8")
    encoding = connection.info.parameter_status("server_encoding") or "UTF8"
    # SQL_ASCII converts nothing, so it keeps UTF-8 as it is.
    if encoding in ("UTF8", "SQL_ASCII"):
        return connection, lambda parameters: parameters
    codec = "ascii"
    # Python has no codec for this one, so the server converts, and is sent nothing that it could refuse.
    if encoding != "EUC_TW":
        connection.close()
        connection = connect(encoding)
        codec = connection.info.encoding
    connection.adapters.register_loader("text", _Unescaping)

    def escaped(text: str) -> str:
        return _UNUSUAL.sub(lambda found: _stored(found[0], codec), text)

    return connection, lambda values: [escaped(each) if isinstance(each, str) else each for each in values]


class _Unescaping(TextLoader):
    def load(self, data: Buffer) -> str:
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), str(super().load(data)))


@lru_cache(maxsize=4096)
def _stored(character: str, codec: str) -> str:
    # Some codecs write a character that they lack as one that looks like it, as EUC-JP writes ¥ as a backslash.
    if character != _MARK and character.encode(codec, "ignore").decode(codec, "ignore") == character:
        return character
    return f"{_MARK}{ord(character):06x}"
