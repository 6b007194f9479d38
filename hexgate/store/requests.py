"""Approval requests' rows."""

from typing import NamedTuple

from hexgate.store.contract import Transaction

_SELECT = "SELECT id, fingerprint, status, created, expires, body, replay FROM hexgate_requests"


class RequestRow(NamedTuple):
    id: str
    fingerprint: str
    status: str
    created: float
    expires: float
    body: str
    replay: str


def add(tx: Transaction, row: RequestRow) -> None:
    tx.execute("INSERT INTO hexgate_requests VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def get(tx: Transaction, id: str) -> RequestRow | None:
    row = tx.execute(f"{_SELECT} WHERE id = ?", (id,)).fetchone()
    return RequestRow._make(row) if row else None


def unexpired(tx: Transaction, fingerprint: str, now: float) -> list[RequestRow]:
    sql = f"{_SELECT} WHERE fingerprint = ? AND expires > ? ORDER BY created"
    return list(map(RequestRow._make, tx.execute(sql, (fingerprint, now)).fetchall()))


def newest(tx: Transaction, limit: int, status: str | None, now: float) -> list[RequestRow]:
    """The latest requests: all of them, or the unexpired ones that have this status."""
    where, values = (" WHERE status = ? AND expires > ?", (status, now)) if status else ("", ())
    rows = tx.execute(f"{_SELECT}{where} ORDER BY created DESC LIMIT ?", (*values, limit)).fetchall()
    return list(map(RequestRow._make, rows))


def change(tx: Transaction, row: RequestRow, *, was: str) -> bool:
    """Store the row's new state, unless another transaction has moved it on from the status `was`."""
    cursor = tx.execute(
        "UPDATE hexgate_requests SET status = ?, expires = ?, body = ?, replay = ? WHERE id = ? AND status = ?",
        (row.status, row.expires, row.body, row.replay, row.id, was),
    )
    return bool(cursor.rowcount)


def delete_expired(tx: Transaction, before: float) -> None:
    tx.execute("DELETE FROM hexgate_requests WHERE expires < ?", (before,))
