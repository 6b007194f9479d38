"""Budgets' rows. Each entry holds the running total around it, so any window is the difference of two."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from hexgate.store import Transaction

_AT_START = (
    ", (SELECT total_before FROM hexgate_spending WHERE bucket = ? AND micros > ? ORDER BY micros LIMIT 1)"
)


def windows(tx: Transaction, bucket: str, starts: Sequence[int]) -> tuple[Any, ...] | None:
    """The time of a bucket's last entry, its total after that, and its total at each start that has an entry since."""
    values: list[str | int] = []
    for start in starts:
        values += bucket, start
    values.append(bucket)
    row: tuple[Any, ...] | None = tx.execute(_windows(len(starts)), values).fetchone()
    return row


@lru_cache(maxsize=64)
def _windows(count: int) -> str:
    return (
        f"SELECT micros, total_after{_AT_START * count}"
        " FROM hexgate_spending WHERE bucket = ? ORDER BY micros DESC LIMIT 1"
    )


def add(tx: Transaction, bucket: str, micros: int, before: str, after: str) -> None:
    tx.execute("INSERT INTO hexgate_spending VALUES (?, ?, ?, ?)", (bucket, micros, before, after))


def entries_from(tx: Transaction, bucket: str, micros: int) -> list[tuple[int, str, str]]:
    """The time, and the totals before and after, of each entry from `micros` on."""
    rows: list[tuple[int, str, str]] = tx.execute(
        "SELECT micros, total_before, total_after FROM hexgate_spending WHERE bucket = ? AND micros >= ?"
        " ORDER BY micros",
        (bucket, micros),
    ).fetchall()
    return rows


def set_totals(tx: Transaction, bucket: str, micros: int, before: str, after: str) -> None:
    tx.execute(
        "UPDATE hexgate_spending SET total_before = ?, total_after = ? WHERE bucket = ? AND micros = ?",
        (before, after, bucket, micros),
    )


def first_after(tx: Transaction, bucket: str, micros: int) -> tuple[int, str] | None:
    """The time of the first entry later than `micros`, and the total after it."""
    row: tuple[int, str] | None = tx.execute(
        "SELECT micros, total_after FROM hexgate_spending WHERE bucket = ? AND micros > ? ORDER BY micros LIMIT 1",
        (bucket, micros),
    ).fetchone()
    return row


def describe(tx: Transaction, bucket: str, keep: int | None, body: str) -> None:
    """Say what a bucket counts, and for how many seconds its entries matter. `keep` only ever grows."""
    tx.execute(
        "INSERT INTO hexgate_budgets AS old VALUES (?, ?, ?) ON CONFLICT (bucket) DO UPDATE SET body = excluded.body,"
        " keep = CASE WHEN excluded.keep IS NULL OR excluded.keep > old.keep THEN excluded.keep ELSE old.keep END",
        (bucket, keep, body),
    )


def described(tx: Transaction, after: str, limit: int) -> list[tuple[str, int | None]]:
    """A page of the buckets, each with its `keep`."""
    sql = "SELECT bucket, keep FROM hexgate_budgets WHERE bucket > ? ORDER BY bucket LIMIT ?"
    rows: list[tuple[str, int | None]] = tx.execute(sql, (after, limit)).fetchall()
    return rows


def limited(tx: Transaction, after: str, limit: int) -> list[tuple[str, str]]:
    """A page of the buckets, each with its body. Those of usage have none."""
    sql = "SELECT bucket, body FROM hexgate_budgets WHERE bucket > ? AND body != '' ORDER BY bucket LIMIT ?"
    rows: list[tuple[str, str]] = tx.execute(sql, (after, limit)).fetchall()
    return rows


def since(tx: Transaction, first: str, last: str, micros: int) -> dict[str, tuple[str, str]]:
    """For each bucket from `first` to `last` that has an entry after `micros`: its totals then, and now."""
    entries = "FROM hexgate_spending WHERE bucket = budget.bucket AND micros > ? ORDER BY micros"
    rows = tx.execute(
        f"SELECT bucket, (SELECT total_before {entries} LIMIT 1), (SELECT total_after {entries} DESC LIMIT 1)"
        " FROM hexgate_budgets AS budget WHERE bucket BETWEEN ? AND ?",
        (micros, micros, first, last),
    ).fetchall()
    return {bucket: (before, after) for bucket, before, after in rows if after}


def forget(tx: Transaction, bucket: str, before_micros: int) -> None:
    """Drop a bucket's old entries, and its description with the last of them."""
    tx.execute("DELETE FROM hexgate_spending WHERE bucket = ? AND micros < ?", (bucket, before_micros))
    tx.execute(
        "DELETE FROM hexgate_budgets WHERE bucket = ? AND NOT EXISTS (SELECT 1 FROM hexgate_spending WHERE bucket = ?)",
        (bucket, bucket),
    )
