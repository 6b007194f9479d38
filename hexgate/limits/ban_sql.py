"""Bans' rows."""

from collections.abc import Sequence

from hexgate.store import Transaction

_IN_FORCE = "SELECT body FROM hexgate_bans WHERE (until IS NULL OR until > ?)"
_ANY = f"{_IN_FORCE} LIMIT 1"


def put(tx: Transaction, subject: str, until: float | None, body: str) -> None:
    tx.execute(
        "INSERT INTO hexgate_bans VALUES (?, ?, ?)"
        " ON CONFLICT (subject) DO UPDATE SET until = excluded.until, body = excluded.body",
        (subject, until, body),
    )


def remove(tx: Transaction, subject: str) -> None:
    tx.execute("DELETE FROM hexgate_bans WHERE subject = ?", (subject,))


def any_in_force(tx: Transaction, now: float) -> bool:
    return tx.execute(_ANY, (now,)).fetchone() is not None


def delete_lapsed(tx: Transaction, now: float, *, spare: int = 0) -> None:
    """Delete the bans that have lapsed, but for the `spare` that did so last."""
    tx.execute(
        "DELETE FROM hexgate_bans WHERE until <= ? AND subject NOT IN"
        " (SELECT subject FROM hexgate_bans WHERE until <= ? ORDER BY until DESC LIMIT ?)",
        (now, now, spare),
    )


def in_force(tx: Transaction, now: float, subjects: Sequence[str] = ()) -> list[str]:
    """The bodies of the bans on any of `subjects`, or of all bans if none is given."""
    among = f" AND subject IN ({', '.join('?' * len(subjects))})" if subjects else ""
    return [
        body for (body,) in tx.execute(f"{_IN_FORCE}{among} ORDER BY subject", (now, *subjects)).fetchall()
    ]
