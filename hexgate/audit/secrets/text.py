"""Masks the secrets in a text, and leaves every other character as it is."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import re2

from hexgate.audit.secrets import commands, kubernetes, labels, shapes, sql
from hexgate.audit.secrets.finder import Span

MASK = "[masked]"

_FINDERS = (labels.FINDER, *shapes.FINDERS, *commands.FINDERS, *sql.FINDERS, kubernetes.FINDER)
# No secret is found in a shorter text, unless it has a separator.
_SHORTEST_SHAPE = 12


def mask_text(text: str) -> str:
    """`text` with keys, tokens, card numbers and named secrets masked. It takes linear time."""
    if len(text) < _SHORTEST_SHAPE and ":" not in text and "=" not in text and "-" not in text:
        return text
    # JSON writes a line break as two characters, and so does this. Offsets stay the same.
    lines = text.replace("\\n", "\r\n").replace("\\r", " \r") if "\\" in text else text
    # One byte for each character, so that offsets agree.
    data = lines.encode("ascii", "replace")
    # Most text has no trigger, and costs only this one pass.
    triggered = _triggers().Match(data)
    if not triggered:
        return text
    pieces: list[str] = []
    done = 0
    for start, end, quote in sorted(span for index in triggered for span in _spans(index, lines, data)):
        if start >= done:
            pieces += (text[done:start], quote, MASK, quote)
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _spans(index: int, text: str, data: bytes) -> Iterator[Span]:
    search, read, at = _trigger(index).search, _FINDERS[index].read, 0
    while at < len(data) and (found := search(data, at)):
        spans, end = read(text, found.start())
        yield from spans
        at = max(end, found.start() + 1)


@cache
def _triggers() -> Any:
    triggers = re2.Set.SearchSet()
    for finder in _FINDERS:
        triggers.Add(finder.trigger.encode())
    triggers.Compile()
    return triggers


@cache
def _trigger(index: int) -> Any:
    return re2.compile(_FINDERS[index].trigger.encode())
