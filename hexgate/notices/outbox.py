"""The stored notices: one row for each event and receiver. A receiver is stored as a digest, never as its URL."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from hexgate.notices.wording import Notice
from hexgate.store import Transaction

# A receiver gets the notices of one request in their order, so a later one waits for an earlier one.
_NEXT = (
    "SELECT request, number, tries, due, title, body FROM hexgate_notices AS n"
    " WHERE receiver = ? AND due IS NOT NULL AND NOT EXISTS (SELECT 1 FROM hexgate_notices AS e"
    " WHERE e.request = n.request AND e.receiver = n.receiver AND e.number < n.number AND e.due IS NOT NULL)"
    " ORDER BY due LIMIT 1"
)
_ROW = "request = ? AND receiver = ? AND number = ? AND tries = ?"


class Unsent(NamedTuple):
    request: str
    number: int
    tries: int
    due: float
    title: str
    body: str


def add(tx: Transaction, request: str, receivers: Iterable[str], notice: Notice, now: float) -> None:
    """The transaction must have written the request's row, which keeps other writers of its notices out."""
    for receiver in receivers:
        tx.execute(
            "INSERT INTO hexgate_notices SELECT ?, ?, coalesce(max(number), 0) + 1, ?, ?, 0, ?, ?"
            " FROM hexgate_notices WHERE request = ? AND receiver = ?",
            (request, receiver, now, now, notice.title, notice.body, request, receiver),
        )


def receivers_of(tx: Transaction, request: str) -> set[str]:
    rows = tx.execute("SELECT receiver FROM hexgate_notices WHERE request = ?", (request,)).fetchall()
    return {receiver for (receiver,) in rows}


def next_unsent(tx: Transaction, receiver: str) -> Unsent | None:
    rows = tx.execute(_NEXT, (receiver,)).fetchall()
    return Unsent(*rows[0]) if rows else None


def claim(tx: Transaction, receiver: str, notice: Unsent, until: float) -> bool:
    """Take the next try. Of workers that read the same notice, one gets it."""
    cursor = tx.execute(
        f"UPDATE hexgate_notices SET tries = tries + 1, due = ? WHERE {_ROW} AND due = ?",
        (until, notice.request, receiver, notice.number, notice.tries, notice.due),
    )
    return bool(cursor.rowcount)


def settle(tx: Transaction, receiver: str, notice: Unsent, again: float | None) -> None:
    """End a claimed try. With no time to try `again`, the notice is finished."""
    tx.execute(
        f"UPDATE hexgate_notices SET due = ? WHERE {_ROW}",
        (again, notice.request, receiver, notice.number, notice.tries + 1),
    )


def forget(tx: Transaction, before: float) -> None:
    """A request that is still stored keeps its rows, as they say who hears of its answer."""
    tx.execute(
        "DELETE FROM hexgate_notices WHERE created < ?"
        " AND NOT EXISTS (SELECT 1 FROM hexgate_requests WHERE id = hexgate_notices.request)",
        (before,),
    )
