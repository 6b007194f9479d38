"""What a user or an agent has used. One entry holds every metric, so adding to them all is one write."""

from collections.abc import Mapping

from hexgate.limits import budget_sql
from hexgate.limits.budget_sql import MICROS
from hexgate.limits.budgets import bucket_of
from hexgate.policy.engine.facts import USAGE_METRICS, USAGE_WINDOWS
from hexgate.store import Transaction

_NOTHING = " ".join("0" for _ in USAGE_METRICS)
_KEEP = max(USAGE_WINDOWS.values())


def lock(tx: Transaction, per: str, name: str) -> None:
    tx.lock(_bucket(per, name))


def read(tx: Transaction, per: str, name: str, window: int, now: float) -> dict[str, int]:
    """Each metric over the last `window` seconds. It stays true for whoever holds `lock`."""
    used = dict.fromkeys(USAGE_METRICS, 0)
    for start, end in budget_sql.read(tx, _bucket(per, name), int(now * MICROS), [window]).spans[0]:
        for metric, before, after in zip(USAGE_METRICS, start.split(), end.split(), strict=True):
            used[metric] += max(0, int(after) - int(before))
    return used


def add(tx: Transaction, per: str, name: str, amounts: Mapping[str, int], now: float) -> None:
    """An amount is negative for a call that was counted, and then took no effect."""
    lock(tx, per, name)
    bucket = _bucket(per, name)
    reading = budget_sql.read(tx, bucket, int(now * MICROS), ())
    before = reading.total or _NOTHING
    if not reading.last:
        budget_sql.describe(tx, bucket, _KEEP, "")
    totals = zip(USAGE_METRICS, before.split(), strict=True)
    after = " ".join([str(int(total) + amounts.get(metric, 0)) for metric, total in totals])
    budget_sql.append(tx, bucket, reading, before, after)


def _bucket(per: str, name: str) -> str:
    return bucket_of("(usage)", per, (name,))
