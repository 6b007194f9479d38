"""Exact sums over rolling windows, at a cost that does not depend on how much is in the window."""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import orjson

from hexgate.policy.judges import EXACT
from hexgate.store import Transaction, spending

_ZERO = Decimal(0)
_MICROS = 1_000_000
_PAGE = 500
_KEEP = {"run": 30 * 86_400}
_MAX_DESCRIBED = 10_000


class Meter(NamedTuple):
    """One count: of `metric` under `rule`, for the `subject` that `per` picks out, over `window` seconds.

    Meters that differ only in `window` or `max` share their entries, so editing a limit keeps what was spent.
    """

    rule: str
    metric: str
    per: str
    subject: tuple[str, ...]
    window: int | None
    max: Decimal | None = None


@dataclass(frozen=True, slots=True)
class Budget:
    """A limit in use."""

    meter: Meter
    used: Decimal


# Meters that this process has told the store about. An edited limit is a new meter, so it is told again.
_described: set[Meter] = set()


@lru_cache(maxsize=4096)
def _bucket(meter: Meter) -> str:
    return hashlib.blake2b(ascii(meter[:4]).encode(), digest_size=10).hexdigest()


class Tally:
    """Readings of some meters, which stay true until the transaction ends because their buckets are locked."""

    __slots__ = ("_added", "_ends", "_now", "_tx", "used")

    def __init__(self, tx: Transaction, meters: Iterable[Meter], now: float) -> None:
        self._tx = tx
        self._now = int(now * _MICROS)
        self._ends: dict[str, tuple[int, Decimal]] = {}
        self._added: set[str] = set()
        self.used: dict[Meter, Decimal] = {}
        for meter in sorted(meters, key=_bucket):
            bucket = _bucket(meter)
            tx.lock(bucket)
            last, total, self.used[meter] = _read(tx, bucket, meter.window, self._now)
            self._ends[bucket] = (last, total)

    def add(self, meter: Meter, amount: Decimal) -> None:
        """Spend from a meter's bucket. A second meter on the same bucket does not spend again."""
        bucket = _bucket(meter)
        if not amount:
            return
        if not self.used[meter] or meter not in _described:
            if len(_described) >= _MAX_DESCRIBED:
                _described.clear()
            _described.add(meter)
            body = orjson.dumps(meter._asdict(), default=str).decode()
            spending.describe(self._tx, bucket, meter.window or _KEEP.get(meter.per), body)
        if bucket not in self._added:
            self._added.add(bucket)
            last, total = self._ends[bucket]
            # Entries stay in order even when a clock steps back, or hosts' clocks differ.
            spending.add(
                self._tx, bucket, max(self._now, last + 1), str(total), str(EXACT.add(total, amount))
            )

    def seconds_until_room(self, meter: Meter, amount: Decimal) -> float | None:
        """How long until `amount` fits, or None if it never will."""
        if meter.window is None or meter.max is None or amount > meter.max:
            return None
        bucket = _bucket(meter)
        last, total = self._ends[bucket]
        must_leave = EXACT.subtract(EXACT.add(total, amount), meter.max)
        start = self._now - meter.window * _MICROS

        def entry_after(micros: int) -> tuple[int, bool]:
            when, after = spending.first_after(self._tx, bucket, micros) or (last, str(total))
            return when, Decimal(after) >= must_leave

        when, enough = entry_after(start)
        if not enough:
            # Totals only rise, so halving the time finds the last entry that has to leave the window.
            when, _ = entry_after(
                start + bisect_left(range(start, last), True, key=lambda at: entry_after(at)[1])
            )
        return (when - start) / _MICROS


def _read(tx: Transaction, bucket: str, window: int | None, now: int) -> tuple[int, Decimal, Decimal]:
    last, total, at_start = spending.window(tx, bucket, now - window * _MICROS if window else 0)
    if last is None or total is None:
        return 0, _ZERO, _ZERO
    end = Decimal(total)
    return last, end, _ZERO if at_start is None else EXACT.subtract(end, Decimal(at_start))


def in_use(tx: Transaction, now: float, limit: int) -> list[Budget]:
    """The fullest budgets among the first `limit` buckets."""
    found = []
    for bucket, _, body in spending.described(tx, "", limit):
        fields = orjson.loads(body)
        if fields["max"] is not None:
            meter = Meter(**fields | {"subject": tuple(fields["subject"]), "max": Decimal(fields["max"])})
            if used := _read(tx, bucket, meter.window, int(now * _MICROS))[2]:
                found.append(Budget(meter, used))
    return sorted(found, key=lambda budget: -budget.used / (budget.meter.max or 1))


def forget_some(tx: Transaction, after: str, before: float, now: float) -> str | None:
    """Drop entries older than `before` that have left their window. Returns where to go on from, if anywhere."""
    page = spending.described(tx, after, _PAGE)
    for bucket, keep, _ in page:
        if keep is not None:
            spending.forget(tx, bucket, int(min(before, now - keep) * _MICROS))
    return page[-1][0] if page else None
