"""What a user or an agent has used. One entry holds every metric, so adding to them all is one write."""

from collections.abc import Mapping
from typing import NamedTuple

from hexgate.limits import budget_sql
from hexgate.limits.budget_sql import MICROS
from hexgate.limits.budgets import bucket_of
from hexgate.policy.engine.facts import USAGE_METRICS, USAGE_WINDOWS
from hexgate.store import Transaction

# Costs have entries of their own, so that the others stay as they are in store format 1.
NANO_USD, UNPRICED = COST_METRICS = ("nano_usd", "unpriced_replies")
_KEEP = max(USAGE_WINDOWS.values())


class Owner(NamedTuple):
    """Whose usage it is. `per` is `user` or `agent`."""

    per: str
    name: str
    tenant: str | None = None


def lock(tx: Transaction, owner: Owner) -> None:
    tx.lock(_bucket(owner))


def read(
    tx: Transaction, owner: Owner, window: int, now: float, metrics: tuple[str, ...] = USAGE_METRICS
) -> dict[str, int]:
    """Each metric over the last `window` seconds. It stays true for whoever holds `lock`."""
    used = dict.fromkeys(metrics, 0)
    for start, end in budget_sql.read(tx, _bucket(owner, metrics), int(now * MICROS), [window]).spans[0]:
        for metric, before, after in zip(metrics, start.split(), end.split(), strict=True):
            used[metric] += max(0, int(after) - int(before))
    return used


def add(tx: Transaction, owner: Owner, amounts: Mapping[str, int], now: float) -> None:
    """An amount is negative for a call that was counted, and then took no effect."""
    lock(tx, owner)
    for metrics in (USAGE_METRICS, COST_METRICS):
        if any(map(amounts.get, metrics)):
            _add(tx, _bucket(owner, metrics), metrics, amounts, now)


def _add(
    tx: Transaction, bucket: str, metrics: tuple[str, ...], amounts: Mapping[str, int], now: float
) -> None:
    reading = budget_sql.read(tx, bucket, int(now * MICROS), ())
    before = reading.total or " ".join("0" * len(metrics))
    if not reading.last:
        budget_sql.describe(tx, bucket, _KEEP, "")
    totals = zip(metrics, before.split(), strict=True)
    after = " ".join([str(int(total) + amounts.get(metric, 0)) for metric, total in totals])
    budget_sql.append(tx, bucket, reading, before, after)


def _bucket(owner: Owner, metrics: tuple[str, ...] = USAGE_METRICS) -> str:
    return bucket_of(
        "(usage)" if metrics is USAGE_METRICS else "(cost)", owner.per, (owner.name,), owner.tenant
    )
