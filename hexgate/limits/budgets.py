"""Exact sums over rolling windows, at a cost that does not depend on how much is in the window."""

from __future__ import annotations

import hashlib
import json
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from hexgate.policy.judges import EXACT
from hexgate.store import Transaction, spending

_ZERO = Decimal(0)
MICROS = 1_000_000
_PAGE = 500
_KEEP = {"run": 30 * 86_400}
_DESCRIBE_EVERY = 60 * MICROS


class Meter(NamedTuple):
    """One count: of `metric` under `rule`, for the `subject` that `per` picks out, over `window` seconds.

    Meters that differ only in `window` or `max` share their entries, so editing a limit keeps what was spent.
    """

    rule: str
    metric: str
    per: str
    subject: tuple[str, ...]
    window: int | None
    max: Decimal


@dataclass(frozen=True, slots=True)
class Budget:
    """A limit in use."""

    meter: Meter
    used: Decimal


@lru_cache(maxsize=4096)
def bucket_of(rule: str, metric: str, per: str, subject: tuple[str, ...]) -> str:
    return hashlib.blake2b(ascii((rule, metric, per, subject)).encode(), digest_size=10).hexdigest()


class Bucket(NamedTuple):
    """The meters that share one list of entries."""

    name: str
    meters: tuple[Meter, ...]


def buckets(meters: Iterable[Meter]) -> tuple[Bucket, ...]:
    """`meters` by bucket, in the order that every transaction locks them in."""
    found: dict[str, tuple[Meter, ...]] = {}
    for meter in meters:
        name = bucket_of(*meter[:4])
        found[name] = (*found.get(name, ()), meter)
    return tuple(map(Bucket._make, sorted(found.items())))


class Tally:
    """Readings of some meters, which stay true until the transaction ends because their buckets are locked."""

    __slots__ = ("_buckets", "_ends", "_now", "_tx", "used")

    def __init__(self, tx: Transaction, buckets: Iterable[Bucket], now: float) -> None:
        self._tx = tx
        self._buckets = buckets
        self._now = int(now * MICROS)
        self._ends: dict[str, tuple[int, Decimal]] = {}
        self.used: dict[Meter, Decimal] = {}
        for bucket, meters in buckets:
            tx.lock(bucket)
            for meter in meters:
                last, total, self.used[meter] = _read(tx, bucket, meter.window, self._now)
            self._ends[bucket] = (last, total)

    def add(self, amounts: Mapping[Meter, Decimal | None]) -> None:
        """Spend from these meters. Two that share a bucket spend once."""
        now = self._now
        for bucket, meters in self._buckets:
            for meter in meters:
                if amount := amounts.get(meter):
                    last, total = self._ends[bucket]
                    # An edited limit is thus described soon after, at no cost to most calls.
                    if last // _DESCRIBE_EVERY != now // _DESCRIBE_EVERY:
                        _describe(self._tx, bucket, meters)
                    # Entries stay in order even when a clock steps back, or hosts' clocks differ.
                    spending.add(
                        self._tx, bucket, max(now, last + 1), str(total), str(EXACT.add(total, amount))
                    )
                    break

    def seconds_until_room(self, meter: Meter, amount: Decimal) -> float | None:
        """How long until `amount` fits, or None if it never will."""
        if meter.window is None or amount > meter.max:
            return None
        bucket = bucket_of(*meter[:4])
        last, total = self._ends[bucket]
        must_leave = EXACT.subtract(EXACT.add(total, amount), meter.max)
        start = self._now - meter.window * MICROS

        def entry_after(micros: int) -> tuple[int, bool]:
            when, after = spending.first_after(self._tx, bucket, micros) or (last, str(total))
            return when, Decimal(after) >= must_leave

        when, enough = entry_after(start)
        if not enough:
            # Totals only rise, so halving the time finds the last entry that has to leave the window.
            when, _ = entry_after(
                start + bisect_left(range(start, last), True, key=lambda at: entry_after(at)[1])
            )
        return (when - start) / MICROS


def _describe(tx: Transaction, bucket: str, meters: tuple[Meter, ...]) -> None:
    keeps = [meter.window or _KEEP.get(meter.per, 0) for meter in meters]
    body = json.dumps([meter._asdict() for meter in meters], default=str)
    spending.describe(tx, bucket, max(keeps) if all(keeps) else None, body)


def _read(tx: Transaction, bucket: str, window: int | None, now: int) -> tuple[int, Decimal, Decimal]:
    last, total, at_start = spending.window(tx, bucket, now - window * MICROS if window else 0)
    if last is None or total is None:
        return 0, _ZERO, _ZERO
    end = Decimal(total)
    return last, end, _ZERO if at_start is None else EXACT.subtract(end, Decimal(at_start))


def in_use(tx: Transaction, now: float, limit: int) -> list[Budget]:
    """The fullest budgets among the first `limit` buckets."""
    found = []
    for bucket, body in spending.limited(tx, limit):
        for fields in json.loads(body):
            meter = Meter(**fields | {"subject": tuple(fields["subject"]), "max": Decimal(fields["max"])})
            if used := _read(tx, bucket, meter.window, int(now * MICROS))[2]:
                found.append(Budget(meter, used))
    return sorted(found, key=lambda budget: -budget.used / (budget.meter.max or 1))


def forget_some(tx: Transaction, after: str, before: float, now: float) -> str | None:
    """Drop entries older than `before` that have left their window. Returns where to go on from, if anywhere."""
    page = spending.described(tx, after, _PAGE)
    for bucket, keep in page:
        if keep is not None:
            spending.forget(tx, bucket, int(min(before, now - keep) * MICROS))
    return page[-1][0] if page else None
