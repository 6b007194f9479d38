"""Exact sums over rolling windows, at a cost that does not depend on how much is in the window.

A bucket holds one rule's spending for one subject. Each of its entries has the running total of every metric,
so all its limits cost one read and one write, and editing a limit's `window` or `max` keeps what was spent.
"""

from __future__ import annotations

import hashlib
import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache, partial
from heapq import nlargest
from typing import Any, NamedTuple

from orjson import dumps, loads

from hexgate.limits import budget_sql
from hexgate.limits.budget_sql import MICROS, Reading
from hexgate.policy.engine.budgeting import EXACT, amount_of
from hexgate.runtime.decision import Limit
from hexgate.runtime.tenants import may_see, within
from hexgate.store import Store, Transaction
from hexgate.store.schema import IDLE_SECONDS

_ZERO = Decimal(0)
_PAGE = 500
_KEEP = {"run": IDLE_SECONDS}
# Beside its totals, an entry has the mark of the description that the store was last given.
_MARK = ""
_add, _subtract = EXACT.add, EXACT.subtract


class Meter(NamedTuple):
    """One count: of `metric` under `rule`, for the `subject` that `per` picks out, over `window` seconds."""

    rule: str
    metric: str
    per: str
    subject: tuple[str, ...]
    window: int | None
    max: Decimal
    tenant: str | None = None


@dataclass(frozen=True, slots=True)
class Budget:
    """A limit in use."""

    meter: Meter
    used: Decimal


class Bucket(NamedTuple):
    """`limits` has each limit with its metric. Entries matter for `keep` seconds, or with None for ever."""

    name: str
    limits: tuple[tuple[Limit, str], ...]
    keep: int | None
    description: str
    mark: str


@lru_cache(maxsize=4096)
def bucket_of(rule: str, per: str, subject: tuple[str, ...], tenant: str | None = None) -> str:
    return hashlib.blake2b(ascii(within(tenant, (rule, per, subject))).encode(), digest_size=10).hexdigest()


class Resolved(NamedTuple):
    """What the paths in a limit give for one call. `shown` is `value` with its secrets masked."""

    cap: Decimal
    value: str | None = None
    shown: str | None = None


@lru_cache(maxsize=4096)
def buckets(
    limits: tuple[Limit, ...],
    user: str,
    app: str,
    session: str | None,
    run: str,
    agent: str,
    resolved: tuple[Resolved | None, ...] = (),
    tenant: str | None = None,
) -> list[Bucket]:
    """One call's `limits` by bucket, in the order that every transaction locks them in.

    Limits with paths need `resolved`. One that is not resolved refuses its call, so it gets no bucket.
    """
    subjects = {
        "run": (user, run),
        "session": (user, app, session or ""),
        "user": (user,),
        "agent": (agent,),
        "tenant": (tenant or "",),
    }
    found: dict[tuple[str, str], tuple[tuple[Limit, Resolved], ...]] = {}
    for limit, own in zip(limits, resolved or [Resolved(Decimal(each.max)) for each in limits], strict=True):
        if own:
            found[limit.rule, limit.per] = (*found.get((limit.rule, limit.per), ()), (limit, own))
    return sorted(_bucket(alike, subjects.get(per), tenant) for (_, per), alike in found.items())


@lru_cache(maxsize=4096)
def _bucket(
    limits: tuple[tuple[Limit, Resolved], ...], subject: tuple[str, ...] | None, tenant: str | None
) -> Bucket:
    keeps = [limit.window or _KEEP.get(limit.per, 0) for limit, _ in limits]
    first, (_, value, shown) = limits[0]
    capped = [limit._replace(max=resolved.cap) for limit, resolved in limits]
    description = json.dumps([subject or (shown,), capped, *([tenant] if tenant else [])], default=str)
    return Bucket(
        bucket_of(first.rule, first.per, subject or (str(value),), tenant),
        tuple((limit, _metric(limit.argument)) for limit, _ in limits),
        max(keeps) if all(keeps) else None,
        description,
        hashlib.blake2b(description.encode(), digest_size=3).hexdigest(),
    )


def _metric(argument: Sequence[str] | None) -> str:
    return ".".join(("args", *argument)) if argument else "calls"


class Charge(NamedTuple):
    """What one call added to a bucket, in the entry at the time `micros`."""

    bucket: str
    micros: int
    amounts: Mapping[str, Decimal]


class Tally:
    """How much of some limits is `used`. They are locked, so that stays true until the transaction ends."""

    __slots__ = ("_ends", "_tx", "used")

    def __init__(self, tx: Transaction, buckets: Iterable[Bucket], now: float) -> None:
        self._tx = tx
        self._ends: list[tuple[Bucket, Reading, str, dict[str, str]]] = []
        used: dict[Limit, Decimal] = {}
        for bucket in buckets:
            tx.lock(bucket.name)
            windows = [limit.window for limit, _ in bucket.limits]
            reading = budget_sql.read(tx, bucket.name, int(now * MICROS), windows)
            latest = reading.total or "{}"
            totals = loads(latest)
            for (limit, metric), spans in zip(bucket.limits, reading.spans, strict=True):
                amount = _ZERO
                for start, end in spans:
                    at_end = Decimal((totals if end is latest else loads(end)).get(metric, 0))
                    amount = _add(amount, _subtract(at_end, Decimal(loads(start).get(metric, 0))))
                used[limit] = amount
            self._ends.append((bucket, reading, latest, totals))
        self.used = used

    def spend(self, limits: Sequence[Limit], args: Mapping[str, Any]) -> list[Charge]:
        """Charge a call to these limits. Two that count the same thing are charged once."""
        charges = []
        for bucket, reading, before, totals in self._ends:
            after, amounts = totals.copy(), {}
            for limit, metric in bucket.limits:
                if limit in limits and (amount := amount_of(limit, args)):
                    after[metric] = str(_add(Decimal(totals.get(metric, 0)), amount))
                    amounts[metric] = amount
            if not amounts:
                continue
            if after.get(_MARK) != bucket.mark:
                after[_MARK] = bucket.mark
                budget_sql.describe(self._tx, bucket.name, bucket.keep, bucket.description)
            micros = budget_sql.append(self._tx, bucket.name, reading, before, dumps(after).decode())
            charges.append(Charge(bucket.name, micros, amounts))
        return charges

    def seconds_until_room(self, limit: Limit, amount: Decimal, cap: Decimal) -> float | None:
        """How long until `amount` fits, or None if it never will."""
        if limit.window is None or amount > cap:
            return None
        bucket, reading, latest, totals = next(end for end in self._ends if limit in dict(end[0].limits))
        metric = dict(bucket.limits)[limit]
        must_leave = _subtract(_add(Decimal(totals.get(metric, 0)), amount), cap)
        start, last = reading.time - limit.window * MICROS, reading.last

        def entry_after(micros: int) -> tuple[int, bool]:
            when, after = budget_sql.first_after(self._tx, bucket.name, micros) or (last, latest)
            return when, Decimal(loads(after).get(metric, 0)) >= must_leave

        when, enough = entry_after(start)
        if not enough:
            # Totals only rise, so halving the time finds the last entry that has to leave the window.
            when, _ = entry_after(
                start + bisect_left(range(start, last), True, key=lambda at: entry_after(at)[1])
            )
        return (when - start) / MICROS


def give_back(tx: Transaction, charge: Charge) -> None:
    """Take a charge out of its entry, and out of the running totals of the entries since."""
    tx.lock(charge.bucket)

    def lowered(text: str) -> str:
        totals = loads(text)
        for metric, amount in charge.amounts.items():
            totals[metric] = str(_subtract(Decimal(totals[metric]), amount))
        return dumps(totals).decode()

    entries = budget_sql.entries_from(tx, charge.bucket, charge.micros)
    # An entry that is gone has left every window, so there is nothing to give back.
    if entries and entries[0][0] == charge.micros:
        for micros, before, after in entries:
            before = before if micros == charge.micros else lowered(before)
            budget_sql.set_totals(tx, charge.bucket, micros, before, lowered(after))


def _described(description: str) -> tuple[list[str], list[Any], str | None]:
    """A bucket's subject, limits and tenant. The last is stored only if there is one."""
    subject, limits, *tenant = json.loads(description)
    return subject, limits, tenant[0] if tenant else None


def in_use(store: Store, now: float, tenant: str | None = None) -> Iterator[Budget]:
    """Every budget that has something spent in its window, or only a tenant's. Runners get their turn between reads."""
    after = ""
    while page := store.read(partial(budget_sql.limited, after=after, limit=_PAGE)):
        after = page[-1][0]
        spent: dict[int | None, dict[str, tuple[str, str]]] = {}
        for bucket, description in page:
            subject, limits, owner = _described(description)
            if not may_see(tenant, owner):
                continue
            for rule, argument, most, per, window in limits:
                if window not in spent:
                    start = int((now - window) * MICROS) if window else 0
                    spent[window] = store.read(
                        partial(
                            budget_sql.since, first=bucket, last=after, micros=start, now=int(now * MICROS)
                        )
                    )
                if totals := spent[window].get(bucket):
                    metric = _metric(argument)
                    then, latest = (Decimal(loads(each).get(metric, 0)) for each in totals)
                    if used := _subtract(latest, then):
                        yield Budget(
                            Meter(rule, metric, per, tuple(subject), window, Decimal(most), owner), used
                        )


def fullest(budgets: Iterable[Budget], count: int, search: str = "") -> list[Budget]:
    """With `search`, only those whose rule or subject holds that text, in any case."""
    if wanted := search.casefold():
        budgets = (
            each for each in budgets if wanted in "\n".join((each.meter.rule, *each.meter.subject)).casefold()
        )
    return nlargest(count, budgets, key=lambda budget: budget.used / (budget.meter.max or 1))


def forget_some(
    tx: Transaction,
    after: str,
    before: float,
    now: float,
    last_run: Callable[[Transaction, str, str, str, str | None], float],
) -> str | None:
    """Drop entries older than `before` that have left their window. Returns where to go on from, if anywhere.

    A limit with no window keeps its total. That of a session goes once the session is over, and `last_run` tells
    when a session, named by its user, app, id and tenant, was last used.
    """
    page = budget_sql.described(tx, after, _PAGE)
    for bucket, keep, description in page:
        if keep is not None:
            budget_sql.forget(tx, bucket, int(min(before, now - keep) * MICROS))
            continue
        subject, limits, tenant = _described(description)
        old = min(before, now - max(window or 0 for *_, window in limits))
        over = int(min(old, now - IDLE_SECONDS) * MICROS)
        if limits[0][3] == "session":
            # A session whose budget is used up spends nothing, and the note of its last run is about to be pruned.
            user, app, session = subject
            used = int(last_run(tx, user, app, session, tenant) * MICROS)
            last = budget_sql.last_time(tx, bucket)
            if last < over or last < used < before * MICROS:
                tx.lock(bucket)
                budget_sql.touch(tx, bucket, used)
                if budget_sql.last_time(tx, bucket) < over:
                    budget_sql.forget(tx, bucket, over)
        budget_sql.fold(tx, bucket, int(old * MICROS))
    return page[-1][0] if page else None
