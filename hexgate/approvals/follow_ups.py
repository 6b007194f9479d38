"""What is still to be done about each held tool call: to resume it, or to tell its agent that it will not run.

A claim only keeps workers from doing the same work. What keeps a call from running twice is its grant.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from hexgate.approvals import requests
from hexgate.approvals.binding import digest
from hexgate.approvals.requests import ApprovalRequest
from hexgate.store import Transaction

# The run that held a call still writes to its session. A resume waits for its end, or for this long if it died.
HOLDING_RUN_SECONDS = 120.0
# A resumer starts no turn about a request that lapsed longer ago than this. The session's next turn still tells.
STALE_SECONDS = 86_400.0
_PAGE = 500

_JOINED = "hexgate_follow_ups AS f JOIN hexgate_requests AS r ON r.id = f.request"
_WILL_NOT_RUN = "(r.status = 'denied' OR (r.status != 'spent' AND r.expires <= ?))"
# A spent request is looked at once more, as a worker may have died while it ran the call.
_IS_DUE = (
    f"f.due <= ? AND r.expires > ? AND ({_WILL_NOT_RUN} OR r.status = 'spent'"
    " OR (r.status = 'approved' AND f.resumed = 0))"
    " AND NOT EXISTS (SELECT 1 FROM hexgate_follow_ups AS o"
    " WHERE o.session = f.session AND o.worker IS NOT NULL AND o.due > ?)"
)


class Claim(NamedTuple):
    """`tries` counts this one. `taken_over` says that the worker before this one stopped without a word."""

    request: ApprovalRequest
    worker: str
    tries: int
    taken_over: bool
    needs_a_turn: bool
    """If the call will not run: whether a resumer should start a turn to say so."""


def session_key(app: str, tenant: str | None, user: str, session: str | None) -> str:
    return digest([app, tenant, user, session])


def add(tx: Transaction, request: ApprovalRequest, app: str, root_agent: str) -> None:
    session = session_key(app, request.tenant, request.user_id, request.session_id)
    tx.execute(
        "INSERT INTO hexgate_follow_ups (request, owner, session, due) VALUES (?, ?, ?, ?)",
        (request.id, digest([app, root_agent]), session, request.created + HOLDING_RUN_SECONDS),
    )


def release(tx: Transaction, ids: Iterable[str]) -> None:
    """Say that the run which held these requests has ended."""
    for id in sorted(ids):
        tx.execute(
            "UPDATE hexgate_follow_ups SET due = 0 WHERE request = ? AND due > 0 AND tries = 0 AND worker IS NULL",
            (id,),
        )


def due(tx: Transaction, app: str, root_agent: str, now: float, limit: int) -> list[str]:
    rows = tx.execute(
        f"SELECT f.request FROM {_JOINED} WHERE f.owner = ? AND {_IS_DUE} ORDER BY r.created LIMIT ?",
        (digest([app, root_agent]), now, now - STALE_SECONDS, now, now, limit),
    )
    return [id for (id,) in rows.fetchall()]


def claim(tx: Transaction, id: str, worker: str, now: float, until: float) -> Claim | None:
    """One worker at a time gets a request, and only if no other request of its session is being worked on."""
    for (session,) in tx.execute(
        "SELECT session FROM hexgate_follow_ups WHERE request = ?", (id,)
    ).fetchall():
        tx.lock(session)
    rows = tx.execute(
        f"SELECT f.tries, f.worker, f.told, f.quiet FROM {_JOINED} WHERE f.request = ? AND {_IS_DUE}",
        (id, now, now - STALE_SECONDS, now, now),
    ).fetchall()
    if not rows:
        return None
    ((tries, earlier, told, quiet),) = rows
    tx.execute(
        "UPDATE hexgate_follow_ups SET worker = ?, due = ?, tries = tries + 1 WHERE request = ?",
        (worker, until, id),
    )
    return Claim(requests.get(tx, id, now)[0], worker, tries + 1, earlier is not None, not (told or quiet))


def renew(tx: Transaction, claim: Claim, until: float) -> None:
    _change(tx, claim, "due = ?", until)


def retry(tx: Transaction, claim: Claim, at: float, error: str) -> None:
    _change(tx, claim, "worker = NULL, due = ?, error = ?", at, error)


def give_up_resume(tx: Transaction, claim: Claim, error: str) -> None:
    """The grant is unspent, and the row stays due so that the agent hears if it expires or is revoked."""
    _change(tx, claim, "worker = NULL, due = 0, tries = 0, resumed = 1, error = ?", error)


def finish(tx: Transaction, claim: Claim, error: str | None, *, keep_error: bool = False) -> None:
    _change(
        tx, claim, f"worker = NULL, due = NULL, error = {'coalesce(error, ?)' if keep_error else '?'}", error
    )


def note_error(tx: Transaction, id: str, error: str) -> None:
    """Say why a request waits, without claiming it."""
    tx.execute(
        "UPDATE hexgate_follow_ups SET error = ? WHERE request = ? AND worker IS NULL AND due IS NOT NULL"
        " AND error IS NULL",
        (error, id),
    )


def keep_quiet(tx: Transaction, ids: Iterable[str]) -> None:
    """Let no resumer start a turn to tell of these. The session's next turn still tells."""
    for id in sorted(ids):
        tx.execute("UPDATE hexgate_follow_ups SET quiet = 1 WHERE request = ?", (id,))


def untold(tx: Transaction, session: str, now: float) -> list[ApprovalRequest]:
    """The session's denied and expired requests that its agent believes are still waiting."""
    rows = tx.execute(
        f"SELECT f.request FROM {_JOINED} WHERE f.session = ? AND f.told = 0 AND {_WILL_NOT_RUN} ORDER BY r.created",
        (session, now),
    )
    return [requests.get(tx, id, now)[0] for (id,) in rows.fetchall()]


def set_told(tx: Transaction, id: str, told: bool = True) -> bool:
    """Returns whether this transaction is the one that changed it."""
    sql = "UPDATE hexgate_follow_ups SET told = ? WHERE request = ? AND told != ?"
    return bool(tx.execute(sql, (int(told), id, int(told))).rowcount)


def with_errors(tx: Transaction, found: Sequence[ApprovalRequest]) -> list[ApprovalRequest]:
    """The requests, each with its `resume_error`."""
    ids, errors = [each.id for each in found if each.status != requests.PENDING], {}
    for start in range(0, len(ids), _PAGE):
        page = ids[start : start + _PAGE]
        marks = ", ".join("?" * len(page))
        sql = f"SELECT request, error FROM hexgate_follow_ups WHERE request IN ({marks})"
        errors.update(dict(tx.execute(sql, page).fetchall()))
    return [replace(each, resume_error=error) if (error := errors.get(each.id)) else each for each in found]


def forget(tx: Transaction) -> None:
    tx.execute(
        "DELETE FROM hexgate_follow_ups"
        " WHERE NOT EXISTS (SELECT 1 FROM hexgate_requests WHERE id = hexgate_follow_ups.request)"
    )


def _change(tx: Transaction, claim: Claim, changes: str, *values: object) -> None:
    """A worker that has lost its claim changes nothing."""
    tx.execute(
        f"UPDATE hexgate_follow_ups SET {changes} WHERE request = ? AND worker = ?",
        (*values, claim.request.id, claim.worker),
    )
