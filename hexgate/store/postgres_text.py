"""Any text, in a Postgres database of any encoding.

A database in LATIN1 or another narrow encoding refuses characters that it has no code for. Those are stored
as an escape, and are turned back when read, so a record's hash still fits.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg.abc import Buffer
from psycopg.types.string import TextLoader

C = TypeVar("C", bound=psycopg.Connection[Any])

# JSON never holds this control character as it is, so no record or body of an earlier release does.
_MARK = "\x01"
_ESCAPE = re.compile(f"{_MARK}([0-9a-f]{{6}})")
_HANDLER = "hexgate.escape"


def connected(connect: Callable[[str], C]) -> tuple[C, Callable[[Sequence[Any]], Sequence[Any]]]:
    """A connection that reads any text, and the function that parameters must go through."""
    connection = connect("UTF8")
    encoding = connection.info.parameter_status("server_encoding") or "UTF8"
    # SQL_ASCII converts nothing, so it keeps UTF-8 as it is.
    if encoding in ("UTF8", "SQL_ASCII"):
        return connection, lambda parameters: parameters
    connection.close()
    connection = connect(encoding)
    connection.adapters.register_loader("text", _Unescaping)
    codec = connection.info.encoding

    def escaped(text: str) -> str:
        return text.replace(_MARK, _escapes(_MARK)).encode(codec, _HANDLER).decode(codec)

    return connection, lambda values: [escaped(each) if isinstance(each, str) else each for each in values]


class _Unescaping(TextLoader):
    def load(self, data: Buffer) -> str:
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), str(super().load(data)))


def _escapes(characters: str) -> str:
    return "".join(f"{_MARK}{ord(each):06x}" for each in characters)


def _on_unencodable(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return _escapes(error.object[error.start : error.end]), error.end


codecs.register_error(_HANDLER, _on_unencodable)
