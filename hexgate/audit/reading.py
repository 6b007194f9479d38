"""Finds records. Reading proves nothing about them: that is what verification is for."""

from __future__ import annotations

import heapq
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from typing import Any

import orjson

from hexgate.audit.verification import VerificationError
from hexgate.store import Store, Transaction, records
from hexgate.store.records import MAX_SEQ, ChainRow

Record = dict[str, Any]
_FIRST_PAGE, _LARGEST_PAGE = 64, 2048
_POLL_SECONDS = 0.25
_ALWAYS = {"chain", "seq", "kind"}


@dataclass(frozen=True)
class Query:
    """`equal` maps a field of the record to the value that it must have."""

    equal: Mapping[str, Any] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None


def time_of(record: Record) -> datetime:
    return datetime.fromisoformat(record["time"])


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
    found = chains[0] if len(chains) == 1 else heapq.merge(*chains, key=time_of, reverse=newest_first)
    since, until = query.since, query.until
    if since and newest_first:
        found = takewhile(lambda record: time_of(record) >= since, found)
    elif since:
        found = (record for record in found if time_of(record) >= since)
    return (record for record in found if time_of(record) < until) if until else found


def _in_chain(
    store: Store, query: Query, row: ChainRow, first: int, last: int, newest_first: bool
) -> Iterator[Record]:
    wanted = query.equal.items()
    # The store narrows by text, which an argument of the same name can also match.
    needles = [orjson.dumps({name: value})[1:-1].decode() for name, value in wanted]
    size = _FIRST_PAGE

    def page(tx: Transaction) -> list[tuple[int, str, str]]:
        return records.page(
            tx, row.number, first, last, size=size, newest_first=newest_first, containing=needles
        )

    while first <= last and (rows := store.read(page)):
        for seq, line, _ in rows:
            try:
                record = orjson.loads(line)
                readable = time_of(record).tzinfo and record.keys() >= _ALWAYS
            except (ValueError, KeyError, TypeError):
                readable = False
            if not readable:
                raise VerificationError("is not readable as a record", f"{row.name}:{seq}")
            if wanted <= record.items():
                yield record
        if len(rows) < size:
            return
        first, last = (first, rows[-1][0] - 1) if newest_first else (rows[-1][0] + 1, last)
        size = min(size * 4, _LARGEST_PAGE)
