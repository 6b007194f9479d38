"""What a user or an agent has used. One entry holds every metric, so adding to them all is one write."""

from collections.abc import Mapping

from hexgate.limits import budget_sql
from hexgate.limits.budgets import MICROS, bucket_of
from hexgate.policy.engine.facts import USAGE_METRICS, USAGE_WINDOWS
from hexgate.store import Transaction

_NOTHING = " ".join("0" for _ in USAGE_METRICS)
_KEEP = max(USAGE_WINDOWS.values())


def lock(tx: Transaction, per: str, name: str) -> None:
    tx.lock(_bucket(per, name))


def read(tx: Transaction, per: str, name: str, window: int, now: float) -> dict[str, int]:
    """Each metric over the last `window` seconds. It stays true for whoever holds `lock`."""
    row = budget_sql.windows(tx, _bucket(per, name), [int((now - window) * MICROS)])
    total, at_start = row[1:] if row and row[2] else (_NOTHING, _NOTHING)
    ends = zip(USAGE_METRICS, total.split(), at_start.split(), strict=True)
    return {metric: max(0, int(end) - int(start)) for metric, end, start in ends}


def add(tx: Transaction, per: str, name: str, amounts: Mapping[str, int], now: float) -> None:
    """An amount is negative for a call that was counted, and then took no effect."""
    lock(tx, per, name)
    bucket, micros = _bucket(per, name), int(now * MICROS)
    last, before = budget_sql.windows(tx, bucket, ()) or (0, _NOTHING)
    if not last:
        budget_sql.describe(tx, bucket, _KEEP, "")
    totals = zip(USAGE_METRICS, before.split(), strict=True)
    after = " ".join([str(int(total) + amounts.get(metric, 0)) for metric, total in totals])
    budget_sql.add(tx, bucket, max(micros, last + 1), before, after)


def _bucket(per: str, name: str) -> str:
    return bucket_of("(usage)", per, (name,))
