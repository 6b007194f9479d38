"""The rows of approval requests, and of the runs that they hold up."""

from typing import NamedTuple

from hexgate.store import Transaction

_SELECT = "SELECT id, fingerprint, status, created, expires, body, replay FROM hexgate_requests"
_WITHOUT_REPLAY = _SELECT.replace("replay", "''")


class RequestRow(NamedTuple):
    id: str
    fingerprint: str
    status: str
    created: float
    expires: float
    body: str
    replay: str


def add(tx: Transaction, row: RequestRow, requester: str, session: str) -> None:
    tx.execute("INSERT INTO hexgate_requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*row, requester, session))


def count(tx: Transaction, requester: str, session: str, status: str, now: float) -> tuple[int, int]:
    """How many unexpired requests with this status the requester has: in all, and in this session."""
    counts: tuple[int, int] = tx.execute(
        "SELECT count(*), count(CASE WHEN session = ? THEN 1 END) FROM hexgate_requests"
        " WHERE requester = ? AND status = ? AND expires > ?",
        (session, requester, status, now),
    ).fetchone()
    return counts


def get(tx: Transaction, id: str) -> RequestRow | None:
    row = tx.execute(f"{_SELECT} WHERE id = ?", (id,)).fetchone()
    return RequestRow._make(row) if row else None


def requester_of(tx: Transaction, id: str) -> str:
    """The name under which this request is counted and locked. It is empty if the request is gone."""
    row = tx.execute("SELECT requester FROM hexgate_requests WHERE id = ?", (id,)).fetchone()
    return row[0] if row else ""


def unexpired(tx: Transaction, fingerprint: str, now: float, *, but: str) -> list[RequestRow]:
    sql = f"{_WITHOUT_REPLAY} WHERE fingerprint = ? AND expires > ? AND status != ? ORDER BY created"
    return list(map(RequestRow._make, tx.execute(sql, (fingerprint, now, but)).fetchall()))


def holding(tx: Transaction, requester: str, session: str, text: str) -> list[RequestRow]:
    """The requests of a session whose body has this text in it."""
    sql = f"{_WITHOUT_REPLAY} WHERE requester = ? AND session = ? AND body LIKE ?"
    return list(map(RequestRow._make, tx.execute(sql, (requester, session, f"%{text}%")).fetchall()))


def of_session(tx: Transaction, requester: str, session: str, now: float, *, but: str) -> list[RequestRow]:
    sql = f"{_SELECT} WHERE requester = ? AND session = ? AND expires > ? AND status != ? ORDER BY created"
    return list(map(RequestRow._make, tx.execute(sql, (requester, session, now, but)).fetchall()))


def newest(tx: Transaction, limit: int, status: str | None, now: float) -> list[RequestRow]:
    """The latest requests: all of them, or the unexpired ones that have this status."""
    where, values = (" WHERE status = ? AND expires > ?", (status, now)) if status else ("", ())
    rows = tx.execute(f"{_WITHOUT_REPLAY}{where} ORDER BY created DESC LIMIT ?", (*values, limit)).fetchall()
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
    # A run is touched as it opens a request, so one that is older than every request has none left.
    tx.execute(
        "DELETE FROM hexgate_held_runs WHERE run IN (SELECT run FROM hexgate_held_runs GROUP BY run"
        " HAVING max(touched) < ? AND max(touched) < (SELECT coalesce(min(created), ?) FROM hexgate_requests))",
        (before, before),
    )


def put_part(tx: Transaction, run: str, part: str, now: float, body: str) -> None:
    tx.execute(
        "INSERT INTO hexgate_held_runs VALUES (?, ?, ?, ?)"
        " ON CONFLICT (run, part) DO UPDATE SET touched = excluded.touched, body = excluded.body",
        (run, part, now, body),
    )


def other_parts(tx: Transaction, run: str, part: str) -> list[str]:
    sql = "SELECT body FROM hexgate_held_runs WHERE run = ? AND part != ? ORDER BY touched"
    return [body for (body,) in tx.execute(sql, (run, part)).fetchall()]


def parts_of_idle_runs(tx: Transaction, before: float, after: str, limit: int) -> list[tuple[str, str]]:
    """The run and body of each part, for a page of the runs that were last touched before then."""
    rows: list[tuple[str, str]] = tx.execute(
        "SELECT run, body FROM hexgate_held_runs WHERE run IN (SELECT run FROM hexgate_held_runs WHERE run > ?"
        " GROUP BY run HAVING max(touched) < ? ORDER BY run LIMIT ?) ORDER BY run",
        (after, before, limit),
    ).fetchall()
    return rows


def delete_run(tx: Transaction, run: str, before: float) -> None:
    """Delete all of a run's parts, unless one has been touched since `before`."""
    tx.execute(
        "DELETE FROM hexgate_held_runs WHERE run = ?"
        " AND NOT EXISTS (SELECT 1 FROM hexgate_held_runs WHERE run = ? AND touched >= ?)",
        (run, run, before),
    )
