"""Finds records. Reading proves nothing about them: that is what verification is for."""

from __future__ import annotations

import heapq
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

import orjson

from hexgate.audit import records
from hexgate.audit.records import MAX_SEQ, ChainRow
from hexgate.audit.verification import VerificationError
from hexgate.store import Store, Transaction

Record = dict[str, Any]
_FIRST_PAGE, _LARGEST_PAGE = 64, 2048
# A search holds up this process's calls, so one read looks no further than this.
_STRIDE = 10_000
_POLL_SECONDS = 0.25
_ALWAYS = {"chain", "seq", "kind"}


@dataclass(frozen=True)
class Query:
    """`equal` maps a field of the record to the value that it must have."""

    equal: Mapping[str, Any] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None

    def covers(self, when: datetime) -> bool:
        return (not self.since or when >= self.since) and (not self.until or when < self.until)


def time_of(record: Mapping[str, Any]) -> datetime:
    return datetime.fromisoformat(record["time"])


def parse(line: str) -> tuple[Record, datetime] | None:
    """A record and its time, or None for a line that is not a record."""
    try:
        record = orjson.loads(line)
        when = time_of(record)
    except (ValueError, KeyError, TypeError):
        return None
    return (record, when) if when.tzinfo and record.keys() >= _ALWAYS else None


def find(store: Store, query: Query, *, newest_first: bool = False) -> Iterator[Record]:
    """The matching records of all chains, in order of time."""
    return _merged(store, query, [(row, 1, MAX_SEQ) for row in store.read(records.chains)], newest_first)


def follow(store: Store, query: Query, backlog: int) -> Iterator[Record]:
    """The last `backlog` matching records, and then each new one as it is committed, without end."""
    seen = store.read(_ends)
    past = _merged(store, query, [(row, 1, end) for row, end in seen.values()], True)
    yield from reversed([record for _, record in zip(range(backlog), past, strict=False)])
    while True:
        ends = store.read(_ends)
        fresh = [(row, seen[name][1] + 1 if name in seen else 1, end) for name, (row, end) in ends.items()]
        yield from _merged(store, query, fresh, False)
        seen = ends
        time.sleep(_POLL_SECONDS)


def get(store: Store, record_id: str) -> Record | None:
    name, _, seq = record_id.rpartition(":")
    usable = name.isprintable() and seq.isdecimal() and len(seq) < 13
    row = store.read(lambda tx: records.chain(tx, name)) if usable else None
    return next(_in_chain(store, Query(), row, int(seq), int(seq), False), None) if row else None


def _ends(tx: Transaction) -> dict[str, tuple[ChainRow, int]]:
    return {row.name: (row, last.seq) for row, last in records.chain_ends(tx) if last}


def _merged(
    store: Store, query: Query, ranges: list[tuple[ChainRow, int, int]], newest_first: bool
) -> Iterator[Record]:
    chains = [_in_chain(store, query, row, first, last, newest_first) for row, first, last in ranges]
    return chains[0] if len(chains) == 1 else heapq.merge(*chains, key=time_of, reverse=newest_first)


def _second(when: datetime | None, otherwise: str) -> str:
    return when.astimezone(UTC).isoformat()[:19] if when and 1 < when.year < 9999 else otherwise


def _in_chain(
    store: Store, query: Query, row: ChainRow, first: int, last: int, newest_first: bool
) -> Iterator[Record]:
    wanted = query.equal.items()
    # The store narrows by text, which an argument of the same name can also match.
    needles = [orjson.dumps({name: value})[1:-1].decode() for name, value in wanted]
    size, timed = _FIRST_PAGE, query.since or query.until
    # A clock can step either way, so no part of a chain can be ruled out by its place.
    seconds = (_second(query.since, "0"), _second(query.until, "9")) if timed else None

    def page(tx: Transaction) -> tuple[list[tuple[int, str, str]], int]:
        """Some rows, and how far the search got."""
        read = partial(records.page, tx, row.number, newest_first=newest_first)
        for start, _, _ in read(first, last, size=1):
            end = max(first, start - _STRIDE) if newest_first else min(last, start + _STRIDE)
            rows = read(*sorted((start, end)), size=size, containing=needles, seconds=seconds)
            return rows, rows[-1][0] if len(rows) == size else end
        return [], first if newest_first else last

    while first <= last:
        rows, reached = store.read(page)
        for seq, line, _ in rows:
            if (found := parse(line)) is None:
                raise VerificationError("is not readable as a record", f"{row.name}:{seq}")
            record, when = found
            if wanted <= record.items() and (not timed or query.covers(when)):
                yield record
        first, last = (first, reached - 1) if newest_first else (reached + 1, last)
        size = min(size * 4, _LARGEST_PAGE)
