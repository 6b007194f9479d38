"""Budgets' rows. Each entry holds the running total around it, so any window is the difference of two."""

from typing import NamedTuple

from hexgate.store.contract import Transaction


class Window(NamedTuple):
    """The time of a bucket's last entry, and its total after that entry and at the window's start."""

    last_micros: int | None
    total: str | None
    total_at_start: str | None


def window(tx: Transaction, bucket: str, after_micros: int) -> Window:
    row = tx.execute(
        "SELECT micros, total_after, (SELECT total_before FROM hexgate_spending"
        " WHERE bucket = ? AND micros > ? ORDER BY micros LIMIT 1)"
        " FROM hexgate_spending WHERE bucket = ? ORDER BY micros DESC LIMIT 1",
        (bucket, after_micros, bucket),
    ).fetchone()
    return Window._make(row or (None, None, None))


def add(tx: Transaction, bucket: str, micros: int, before: str, after: str) -> None:
    tx.execute("INSERT INTO hexgate_spending VALUES (?, ?, ?, ?)", (bucket, micros, before, after))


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


def described(tx: Transaction, after: str, limit: int) -> list[tuple[str, int | None, str]]:
    sql = "SELECT bucket, keep, body FROM hexgate_budgets WHERE bucket > ? ORDER BY bucket LIMIT ?"
    rows: list[tuple[str, int | None, str]] = tx.execute(sql, (after, limit)).fetchall()
    return rows


def forget(tx: Transaction, bucket: str, before_micros: int) -> None:
    tx.execute("DELETE FROM hexgate_spending WHERE bucket = ? AND micros < ?", (bucket, before_micros))
    tx.execute(
        "DELETE FROM hexgate_budgets WHERE bucket = ? AND NOT EXISTS (SELECT 1 FROM hexgate_spending WHERE bucket = ?)",
        (bucket, bucket),
    )
