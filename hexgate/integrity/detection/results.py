"""Scan every string of a nested value in one pass."""

import dataclasses
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from itertools import accumulate
from types import ModuleType

from hexgate.integrity.detection.finding import UNSCANNED, Finding, Severity
from hexgate.integrity.detection.payloads import is_text, readable_bytes
from hexgate.integrity.detection.scanner import MAX_CHARACTERS, SEPARATOR, scan
from hexgate.runtime import UsageError
from hexgate.runtime.plain import set_fields

MAX_VALUES = 1_000_000
SMALL_CHARACTERS = 8192
SMALL_VALUES = 1024

_WORDLESS = frozenset({int, float, bool, type(None)})


def scan_result(value: object, scanner: Callable[[str], list[Finding]] = scan) -> list[Finding]:
    """`scan` every string in `value`, keys included, at any depth.

    Positions refer to `result_text(value)`. A value that cannot be read in full gets an `unscanned` finding.
    """
    text, whole = _gather(value)
    findings = scanner(text)
    if not whole and len(text) <= MAX_CHARACTERS:
        findings.append(Finding(UNSCANNED, Severity.HIGH, len(text), len(text)))
    return findings


def result_text(value: object) -> str:
    """The strings of `value` as one text, outermost first, for detectors that take text.

    Raises `UsageError` for a value that cannot be read in full.
    """
    text, whole = _gather(value)
    if not whole:
        raise UsageError(
            f"the value cannot be read, or exceeds {MAX_VALUES:,} items or {MAX_CHARACTERS:,} characters"
        )
    return text


def small_text(value: object) -> str | None:
    """`result_text(value)`, if that takes about a millisecond at most to read and scan."""
    if type(value) is str:
        return value if len(value) <= SMALL_CHARACTERS else None
    text, whole = _gather(value, SMALL_CHARACTERS, SMALL_VALUES)
    return text if whole else None


def _gather(value: object, room: int = MAX_CHARACTERS, most: int = MAX_VALUES) -> tuple[str, bool]:
    """The joined strings, and whether they are all of them."""
    strings: list[str] = []
    # The queue only grows, which keeps every visited object alive and so its id unique.
    queue = [value]
    seen: set[int] = set()
    whole = True
    for item in queue:
        if isinstance(item, str):
            strings.append(item)
        elif type(item) not in _WORDLESS and id(item) not in seen:
            seen.add(id(item))
            try:
                whole &= _enqueue(item, queue, most)
            except Exception:  # A tool's own objects run their own code when read.
                whole = False
    if sum(map(len, strings)) > room:
        del strings[bisect_right(list(accumulate(map(len, strings))), room) + 1 :]
        whole = False
    return SEPARATOR.join(strings), whole


def _enqueue(item: object, queue: list[object], most: int) -> bool:
    """Add what `item` holds to the queue, unless there is no room for it."""
    contents = item if type(item) is dict or type(item) is list else _contents(item)
    if len(queue) + len(contents) > most:
        return False
    queue += contents
    if type(contents) is dict:
        queue += contents.values()
    return True


def _contents(item: object) -> Collection[object]:
    if isinstance(item, Mapping):
        return dict(item)
    if isinstance(item, bytes | bytearray | memoryview):
        readable = readable_bytes(bytes(item))
        return [readable.decode()] if is_text(readable, len(item)) else []
    if isinstance(item, Enum):
        return [item.value]
    if isinstance(item, type | ModuleType) or callable(item):
        return []
    if dataclasses.is_dataclass(item):
        return set_fields(item)
    if hasattr(item, "model_dump"):
        return [item.model_dump()]
    if isinstance(item, Collection):
        return item
    return [str(item), getattr(item, "__dict__", None)]
