"""Records from a file that `hexgate audit export` wrote. Its signatures are not checked here."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TextIO

import orjson

from hexgate.analysis.traffic import Record
from hexgate.audit.lines import MAX_LINE_BYTES, VERSION
from hexgate.audit.reading import time_of
from hexgate.runtime import Outcome, UsageError

MAX_OVERLAPPING_CHAINS = 200
_OUTCOMES = frozenset(outcome.value for outcome in Outcome)
_FIELDS: dict[str, type] = {"seq": int, "roles": list, "attributes": dict, "args": dict}
_FIELDS |= dict.fromkeys(
    ("chain", "time", "user", "run", "agent", "tool", "outcome", "reason", "policy"), str
)


def exported(path: Path, kind: str) -> Iterator[Record]:
    """The records of one kind, chain after chain as the file has them."""
    with path.open(encoding="utf-8-sig") as file:
        yield from (record for _, record in _numbered(file, path, kind))


def in_order_of_time(path: Path, kind: str) -> Iterator[Record]:
    """The same with the chains merged, which reads the file twice."""
    if not path.is_file():
        raise UsageError(f"{path} can be read only once; save the export to a file first")
    starts: list[tuple[Record, int, int]] = []
    with path.open(encoding="utf-8-sig") as file:
        last = None
        for number, record in _numbered(file, path, kind):
            if last is None or (record["chain"] != last["chain"] and time_of(record) < time_of(last)):
                starts.append((record, number, file.tell()))
            if len(starts) > MAX_OVERLAPPING_CHAINS:
                raise UsageError(
                    f"{path} has over {MAX_OVERLAPPING_CHAINS} chains that overlap; use the store"
                )
            last = record
    firsts = {number for _, number, _ in starts}

    def stretch(first: Record, number: int, place: int) -> Iterator[Record]:
        yield first
        with path.open(encoding="utf-8-sig") as file:
            file.seek(place)
            own = takewhile(lambda each: each[0] not in firsts, _numbered(file, path, kind, number))
            yield from (record for _, record in own)

    return heapq.merge(*(stretch(*start) for start in starts), key=time_of)


def _numbered(file: TextIO, path: Path, kind: str, after: int = 0) -> Iterator[tuple[int, Record]]:
    try:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), ""), after + 1):
            if not line.isspace() and (record := _record(line, kind, path, number)):
                yield number, record
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; export it again, with no conversion") from None


def _record(line: str, kind: str, path: Path, number: int) -> Record | None:
    try:
        record: Record = orjson.loads(line)
        if record.get("kind") != kind:
            return None
        if record["v"] == VERSION and time_of(record).tzinfo and (kind != "decision" or _is_whole(record)):
            return record
    except (ValueError, AttributeError, KeyError, TypeError):
        pass
    raise UsageError(f"{path}:{number}: this is not a record as `hexgate audit export` writes it")


def _is_whole(record: Record) -> bool:
    typed = all(type(record[name]) is kind for name, kind in _FIELDS.items())
    return typed and record["outcome"] in _OUTCOMES and all(type(role) is str for role in record["roles"])
