"""Keeps the index in step with the log: new records go in, and pruned ones come out.

Records are parsed outside any transaction, and each write is one small batch, so runners never wait long.
"""

from __future__ import annotations

import hashlib
import threading
import time
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import orjson

from hexgate.audit.reading import Record, time_of
from hexgate.runtime import Outcome
from hexgate.runtime.text import visible
from hexgate.store import Store, Transaction, console, records
from hexgate.store.console import Counted, Entry, Progress

BATCH = 200
OUTCOMES = (Outcome.ALLOW.value, Outcome.APPROVAL_REQUIRED.value, Outcome.DENY.value)
# Findings are listed as one more outcome, and left out of the counts.
FINDING = len(OUTCOMES)
END_OF_TIME = (1 << 63) - 1
_EPOCH = datetime.fromtimestamp(0, UTC)
_SLOTS = 1024
_MAX_TERM = 120


class Period(NamedTuple):
    """A chart's reach: `steps` stretches of `step` seconds, the last of which holds the present."""

    label: str
    step: int
    steps: int

    def start(self, now: float) -> int:
        return (int(now) // self.step - self.steps + 1) * self.step


PERIODS = {
    "5m": Period("5 minutes", 10, 30),
    "1h": Period("hour", 120, 30),
    "24h": Period("24 hours", 3600, 24),
    "7d": Period("7 days", 21_600, 28),
    "30d": Period("30 days", 86_400, 30),
}


def moment(when: datetime) -> int:
    """A time as the index orders it. Its lowest bits are left to tell apart records of one microsecond."""
    return min(max((when - _EPOCH) // timedelta(microseconds=1), 0), END_OF_TIME // _SLOTS - 1) * _SLOTS


def seconds(moment: int) -> int:
    return moment // (_SLOTS * 1_000_000)


def term(value: object) -> str:
    """A name as the index holds it: printable, and short enough for a database's key."""
    text = visible("" if value is None else str(value))
    if len(text) <= _MAX_TERM:
        return text
    return f"{text[: _MAX_TERM - 17]}…{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def parse(line: str) -> Record | None:
    """None for a line that is not a record. Reporting it is the log check's job."""
    try:
        record: Record = orjson.loads(line)
        record["id"] = f"{record['chain']}:{record['seq']}"
        known = record["kind"] != "decision" or record["outcome"] in OUTCOMES
        return record if known and time_of(record).tzinfo else None
    except (ValueError, KeyError, TypeError):
        return None


class Indexer:
    """Any number of threads and servers may step one index."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._size, self._contended_until = 0, 0.0

    @property
    def contended(self) -> bool:
        """Whether runners have just written to a store that takes one writer at a time."""
        return time.monotonic() < self._contended_until

    def step(self) -> bool:
        """Do one batch, and say whether there was any to do."""
        with self._lock:
            chains, dialect = self._store.read(lambda tx: (console.progress(tx), tx.dialect))
            size = sum(chain.last or 0 for chain in chains)
            if size != self._size and dialect == "sqlite":
                self._size, self._contended_until = size, time.monotonic() + 1
            # The chain with least to do goes first, so that live runners show while an old log is read.
            if unread := [chain for chain in chains if _unread(chain)]:
                self._add(min(unread, key=_unread))
            if pruned := next(filter(_pruned, chains), None):
                self._store.write(partial(_remove, pruned))
            return bool(unread or pruned)

    def catch_up(self, within: float = 0.02) -> int:
        """Take in what little is new, for a page that is about to be drawn. Gives how many records are left."""
        deadline = time.monotonic() + within
        while 0 < (left := self.behind()) <= 2 * BATCH and time.monotonic() < deadline:
            self.step()
        return left

    def behind(self) -> int:
        return sum(_unread(chain) + _pruned(chain) for chain in self._store.read(console.progress))

    def _add(self, chain: Progress) -> None:
        rows = self._store.read(partial(records.page, number=chain.chain, first=chain.done + 1, size=BATCH))
        entries = [entry for seq, line, _ in rows if (entry := _entry(chain.chain, seq, line))]
        now = time.time()
        amounts = _amounts(entries, 1, now)

        def work(tx: Transaction) -> None:
            tx.lock("index")
            if console.advance(tx, chain.chain, was=chain.done, to=rows[-1][0]):
                console.add(tx, entries)
                console.count(tx, amounts)
                for period in PERIODS.values():
                    console.forget_counts(tx, period.step, period.start(now))

        if rows:
            self._store.write(work)


def _unread(chain: Progress) -> int:
    return max(0, (chain.last or 0) - max(chain.done, (chain.first or 1) - 1))


def _pruned(chain: Progress) -> int:
    """How many records, from the first that has an entry, have left the log."""
    if chain.first_entry is None:
        return 0
    return max(0, min(chain.first or END_OF_TIME, chain.done + 1) - chain.first_entry)


def _remove(chain: Progress, tx: Transaction) -> None:
    first, left = chain.first_entry or 0, _pruned(chain)
    tx.lock("index")
    removed = console.remove(tx, chain.chain, first, first + min(left, BATCH) - 1)
    console.count(tx, _amounts(removed, -1, time.time()))
    if _pruned(next(each for each in console.progress(tx) if each.chain == chain.chain)) == 0:
        console.forget_zeros(tx)


def _entry(chain: int, seq: int, line: str) -> Entry | None:
    record = parse(line)
    if record is None or "session" not in record:
        return None
    kind = record["kind"]
    return Entry(
        console.position(chain, seq),
        moment(time_of(record)) + (seq + chain * 389) % _SLOTS,
        OUTCOMES.index(record["outcome"]) if kind == "decision" else FINDING if kind == "finding" else None,
        term(record.get("agent")),
        term(record.get("tool")),
        term(record.get("user")),
        term(record["session"]),
        term(record.get("decision")) if kind == "outcome" else None,
    )


def _amounts(entries: Iterable[Entry], sign: int, now: float) -> Counter[Counted]:
    amounts: Counter[Counted] = Counter()
    reaches = [(period.step, period.start(now)) for period in PERIODS.values()]
    for entry in entries:
        if entry.outcome is not None and entry.outcome != FINDING:
            at = seconds(entry.moment)
            for step, start in reaches:
                if at >= start:
                    amounts[step, at - at % step, entry.outcome, entry.tool, entry.agent] += sign
    return amounts
