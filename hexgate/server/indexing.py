"""Keeps the index in step with the log: new records go in, and pruned ones come out.

The newest go in first, so pages are of use at once however large the log is.
Records are parsed outside any transaction, and each write is one small batch, so runners never wait long.
"""

from __future__ import annotations

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from hexgate.audit import records
from hexgate.audit.reading import parse
from hexgate.runtime import Outcome
from hexgate.runtime.tenants import is_tenant, to_column
from hexgate.runtime.text import visible
from hexgate.server import index_sql
from hexgate.server.index_sql import Counted, Entry, Gap, Progress
from hexgate.store import Store, Transaction

BATCH = 200
# While no runner is writing. A batch changes most of the same pages whatever its size.
_QUIET_BATCH = 1000
OUTCOMES = (Outcome.ALLOW.value, Outcome.APPROVAL_REQUIRED.value, Outcome.DENY.value)
# Findings are listed as one more outcome, and left out of the counts.
FINDING = len(OUTCOMES)
END_OF_TIME = (1 << 63) - 1
_EPOCH = datetime.fromtimestamp(0, UTC)
_SLOTS = 1024
_LAST_MICROSECOND = END_OF_TIME // _SLOTS - 1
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
    return min(max((when - _EPOCH) // timedelta.resolution, 0), _LAST_MICROSECOND) * _SLOTS


def seconds(moment: int) -> int:
    return moment // (_SLOTS * 1_000_000)


def term(value: object) -> str:
    """A name as the index holds it: printable, and short enough for a database's key."""
    if type(value) is str and len(value) <= _MAX_TERM and value.isprintable():
        return value
    text = visible("" if value is None else str(value))
    if len(text) <= _MAX_TERM:
        return text
    return f"{text[: _MAX_TERM - 17]}…{hashlib.sha256(text.encode()).hexdigest()[:16]}"


class Indexer:
    """Any number of threads and servers may step one index."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._size, self._contended_until = 0, 0.0

    @property
    def contended(self) -> bool:
        """Whether runners have just written to a store that takes one writer at a time."""
        return time.monotonic() < self._contended_until

    def step(self) -> bool:
        """Do one batch each of new, older and pruned records, and say whether there was any to do."""
        chains, gaps = self._state()
        fresh = list(filter(_fresh, chains))
        for chain in fresh:
            self._add_fresh(chain)
        if gaps:
            # Chains go back in step with each other.
            ends = {chain.chain: chain.done for chain in chains}
            gap = min(gaps, key=lambda gap: ends.get(gap.chain, 0) - gap.last)
            self._add(gap, BATCH if self.contended else _QUIET_BATCH, partial(index_sql.remove_gap, gap=gap))
        if pruned := next(filter(_pruned, chains), None):
            self._store.write(partial(_remove, pruned))
        return bool(fresh or gaps or pruned)

    def catch_up(self, within: float = 0.02) -> int:
        """Take in the newest records, for a page that is about to be drawn. Gives how many records are left."""
        deadline = time.monotonic() + within
        chains, gaps = self._state()
        while chain := max(filter(_fresh, chains), key=_fresh, default=None):
            self._add_fresh(chain)
            chains, gaps = self._state()
            if time.monotonic() > deadline:
                break
        return _left(chains, gaps)

    def behind(self) -> int:
        return _left(*self._state())

    def _state(self) -> tuple[list[Progress], list[Gap]]:
        chains, gaps, dialect = self._store.read(
            lambda tx: (index_sql.progress(tx), index_sql.gaps(tx), tx.dialect)
        )
        size = sum(chain.last or 0 for chain in chains)
        if size != self._size and dialect == "sqlite":
            self._size, self._contended_until = size, time.monotonic() + 1
        return chains, gaps

    def _add_fresh(self, chain: Progress) -> None:
        last = chain.last or 0
        claim = partial(index_sql.advance, chain=chain.chain, was=chain.done, to=last)
        self._add(Gap(chain.chain, last - _fresh(chain) + 1, last), BATCH, claim)

    def _add(self, span: Gap, size: int, claim: Callable[[Transaction], bool]) -> None:
        """Index the newest records of `span` and leave the rest as a gap, if no other server has claimed it."""
        rows = self._store.read(lambda tx: records.page(tx, *span, size=size, newest_first=True))[::-1]
        entries = [entry for seq, line, _ in rows if (entry := _entry(span.chain, seq, line))]
        now = time.time()
        amounts = _amounts(entries, 1, now)

        def work(tx: Transaction) -> None:
            tx.lock("index")
            if claim(tx):
                if len(rows) == size and rows[0][0] > span.first:
                    index_sql.add_gap(tx, span._replace(last=rows[0][0] - 1))
                index_sql.add(tx, entries)
                index_sql.count(tx, amounts)
                for period in PERIODS.values():
                    index_sql.forget_counts(tx, period.step, period.start(now))

        self._store.write(work)


def _left(chains: Iterable[Progress], gaps: Iterable[Gap]) -> int:
    passed_over = sum(gap.last - gap.first + 1 for gap in gaps)
    return passed_over + sum(_fresh(chain) + _pruned(chain) for chain in chains)


def _fresh(chain: Progress) -> int:
    """How many records have come since the chain was last looked at."""
    return max(0, (chain.last or 0) - max(chain.done, (chain.first or 1) - 1))


def _pruned(chain: Progress) -> int:
    """How many records, from the first that has an entry, have left the log."""
    if chain.first_entry is None:
        return 0
    return max(0, min(chain.first or END_OF_TIME, chain.done + 1) - chain.first_entry)


def _remove(chain: Progress, tx: Transaction) -> None:
    first, left = chain.first_entry or 0, _pruned(chain)
    tx.lock("index")
    removed = index_sql.remove(tx, chain.chain, first, first + min(left, BATCH) - 1)
    index_sql.count(tx, _amounts(removed, -1, time.time()))
    if _pruned(next(each for each in index_sql.progress(tx) if each.chain == chain.chain)) == 0:
        index_sql.forget_zeros(tx)


def _entry(chain: int, seq: int, line: str) -> Entry | None:
    """None for what no page lists. Reporting a line that is not a record is the log check's job."""
    if (found := parse(line)) is None:
        return None
    record, when = found
    kind = record["kind"]
    if "session" not in record or (kind == "decision" and record.get("outcome") not in OUTCOMES):
        return None
    if (tenant := record.get("tenant")) is not None and not (isinstance(tenant, str) and is_tenant(tenant)):
        return None
    return Entry(
        index_sql.position(chain, seq),
        moment(when) + (seq + chain * 389) % _SLOTS,
        OUTCOMES.index(record["outcome"]) if kind == "decision" else FINDING if kind == "finding" else None,
        term(record.get("agent")),
        term(record.get("tool")),
        term(record.get("user")),
        term(record["session"]),
        term(record.get("decision")) if kind == "outcome" else None,
        to_column(tenant),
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
