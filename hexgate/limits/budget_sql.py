"""Budgets' rows. Each entry holds the running total around it, so any window is the difference of two.

A bucket's time never goes back. When its last entry is later than the clock, either that entry's clock was ahead or
this one is behind, and nothing tells which. Moving the entries back would free them once a slow clock is put right.
Waiting for them would freeze the window. So the bucket's time goes on from its last entry at the clock's pace, until
the clock has passed that entry. The shift is a row of its own, which is looked for only while it is needed.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from hexgate.store import Transaction

MICROS = 1_000_000
# Hosts' clocks differ a little, and that is no step.
_STEP = 5 * MICROS
_LONGEST_WAIT = 60 * MICROS
# The row under a bucket's name with this ending has the time of the last entry, and its shift in place of totals.
_SHIFT = "+"
_ADD = "INSERT INTO hexgate_spending VALUES (?, ?, ?, ?)"
_WITHIN = "FROM hexgate_spending WHERE bucket = ? AND micros > ? AND micros <= ? ORDER BY micros"
_BETWEEN = f"SELECT (SELECT total_before {_WITHIN} LIMIT 1), (SELECT total_after {_WITHIN} DESC LIMIT 1)"
_AT_START = (
    ", (SELECT total_before FROM hexgate_spending WHERE bucket = ? AND micros > ? ORDER BY micros LIMIT 1)"
)


class Reading(NamedTuple):
    """A bucket at its own `time`. `spans` has, for each window, the totals before and after each stretch in it."""

    time: int
    last: int
    total: str | None
    spans: list[list[tuple[str, str]]]
    shift: tuple[int, int] | None = None


def read(tx: Transaction, bucket: str, now: int, windows: Sequence[int | None]) -> Reading:
    """What lies in each window, whose length is in seconds. The caller holds the bucket's lock, in a write."""
    reading = _read(tx, bucket, now, windows)
    if reading.last <= now + _STEP or not (shift := _shift(tx, bucket, now, reading.last)):
        return reading
    seen, ahead = shift
    reading = _read(tx, bucket, now + ahead, windows)
    for window, spans in zip(windows, reading.spans, strict=True):
        # What was spent before the clock went wrong has true times, and stays for as long as those say.
        if window and (start := now - window * MICROS) < seen:
            ends = (bucket, start, min(seen, start + ahead))
            spans += [row for row in tx.execute(_BETWEEN, ends * 2).fetchall() if row[0]]
    return reading._replace(shift=shift)


def append(tx: Transaction, bucket: str, reading: Reading, before: str, after: str) -> int:
    """Add an entry after the last that `reading` saw, and give its time."""
    micros = max(reading.time, reading.last + 1)
    tx.execute(_ADD, (bucket, micros, before, after))
    if reading.shift:
        tx.execute("UPDATE hexgate_spending SET micros = ? WHERE bucket = ?", (micros, bucket + _SHIFT))
    return micros


def _read(tx: Transaction, bucket: str, time: int, windows: Sequence[int | None]) -> Reading:
    values: list[str | int] = []
    for window in windows:
        values += bucket, time - window * MICROS if window else 0
    values.append(bucket)
    row = tx.execute(_windows(len(windows)), values).fetchone()
    if row is None:
        return Reading(time, 0, None, [[] for _ in windows])
    return Reading(time, row[0], row[1], [[(start, row[1])] if start else [] for start in row[2:]])


def _shift(tx: Transaction, bucket: str, now: int, last: int) -> tuple[int, int] | None:
    """When this clock was first seen behind the bucket's last entry, and by how much. None if it is too little."""
    row = tx.execute(
        "SELECT total_before, total_after FROM hexgate_spending WHERE bucket = ? AND micros = ?",
        (bucket + _SHIFT, last),
    ).fetchone()
    if row:
        seen, ahead = map(int, row)
        if last - now < min(_LONGEST_WAIT, ahead // 2):
            # The shift is for another host. This one only read its clock before it waited for the lock.
            return None
        if last <= now + ahead + _STEP:
            return seen, ahead
    tx.execute("DELETE FROM hexgate_spending WHERE bucket = ?", (bucket + _SHIFT,))
    tx.execute(_ADD, (bucket + _SHIFT, last, str(now), str(last - now)))
    return now, last - now


@lru_cache(maxsize=64)
def _windows(count: int) -> str:
    return (
        f"SELECT micros, total_after{_AT_START * count}"
        " FROM hexgate_spending WHERE bucket = ? ORDER BY micros DESC LIMIT 1"
    )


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


def described(tx: Transaction, after: str, limit: int) -> list[tuple[str, int | None, str]]:
    """A page of the buckets, each with its `keep` and its body."""
    sql = "SELECT bucket, keep, body FROM hexgate_budgets WHERE bucket > ? ORDER BY bucket LIMIT ?"
    rows: list[tuple[str, int | None, str]] = tx.execute(sql, (after, limit)).fetchall()
    return rows


def limited(tx: Transaction, after: str, limit: int) -> list[tuple[str, str]]:
    """A page of the buckets, each with its body. Those of usage have none."""
    sql = "SELECT bucket, body FROM hexgate_budgets WHERE bucket > ? AND body != '' ORDER BY bucket LIMIT ?"
    rows: list[tuple[str, str]] = tx.execute(sql, (after, limit)).fetchall()
    return rows


def since(tx: Transaction, first: str, last: str, micros: int, now: int) -> dict[str, tuple[str, str]]:
    """For each bucket from `first` to `last` that has an entry after `micros`: its totals then, and now."""
    ahead = (
        "SELECT CAST(total_after AS BIGINT) FROM hexgate_spending"
        f" WHERE bucket = budget.bucket || '{_SHIFT}' AND micros > ?"
    )
    start = f"? + coalesce(({ahead}), 0)"
    entries = f"FROM hexgate_spending WHERE bucket = budget.bucket AND micros > {start} ORDER BY micros"
    rows = tx.execute(
        f"SELECT bucket, (SELECT total_before {entries} LIMIT 1), (SELECT total_after {entries} DESC LIMIT 1)"
        " FROM hexgate_budgets AS budget WHERE bucket BETWEEN ? AND ?",
        (micros, now + _STEP, micros, now + _STEP, first, last),
    ).fetchall()
    return {bucket: (before, after) for bucket, before, after in rows if after}


def forget(tx: Transaction, bucket: str, before_micros: int) -> None:
    """Drop a bucket's old entries, and its description with the last of them."""
    tx.execute(
        "DELETE FROM hexgate_spending WHERE bucket IN (?, ?) AND micros < ?",
        (bucket, bucket + _SHIFT, before_micros),
    )
    tx.execute(
        "DELETE FROM hexgate_budgets WHERE bucket = ? AND NOT EXISTS (SELECT 1 FROM hexgate_spending WHERE bucket = ?)",
        (bucket, bucket),
    )


def last_time(tx: Transaction, bucket: str) -> int:
    return _read(tx, bucket, 0, ()).last


def touch(tx: Transaction, bucket: str, micros: int) -> None:
    """Add an entry of nothing, which shows that the bucket was still in use at that time."""
    reading = _read(tx, bucket, micros, ())
    if reading.total and reading.last < micros:
        append(tx, bucket, reading, reading.total, reading.total)


def fold(tx: Transaction, bucket: str, before_micros: int) -> None:
    """Merge a bucket's old entries into the latest of them. No window then counts less than it did."""
    old = "FROM hexgate_spending WHERE bucket = ? AND micros < ? ORDER BY micros"
    latest = tx.execute(f"SELECT micros {old} DESC LIMIT 2", (bucket, before_micros)).fetchall()
    if len(latest) == 2:
        tx.lock(bucket)
        tx.execute(
            f"UPDATE hexgate_spending SET total_before = (SELECT total_before {old} LIMIT 1)"
            " WHERE bucket = ? AND micros = ?",
            (bucket, before_micros, bucket, latest[0][0]),
        )
        forget(tx, bucket, latest[0][0])
