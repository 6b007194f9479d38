"""The kill switch."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

from hexgate.limits import ban_sql
from hexgate.runtime.text import visible
from hexgate.store import Transaction

Kind = Literal["user", "agent", "tool"]
# To a clock that is ahead, bans in force look lapsed. So some are kept, though not enough to slow each call's look.
_LAPSED_KEPT = 200
_made = 0


@dataclass(frozen=True, slots=True)
class Ban:
    """Times are seconds since the epoch. With no `until`, it lasts until it is lifted."""

    kind: Kind
    name: str
    reason: str | None
    by: str
    since: float
    until: float | None

    def __str__(self) -> str:
        return f"the {self.kind} `{self.name}` is banned" + (f" ({self.reason})" if self.reason else "")


def put(tx: Transaction, ban: Ban) -> None:
    tx.make_durable()
    tx.after_commit(_note_made)
    ban_sql.delete_lapsed(tx, ban.since, spare=_LAPSED_KEPT)
    ban_sql.put(tx, _subject(ban.kind, ban.name), ban.until, json.dumps(asdict(ban)))


def lift(tx: Transaction, kind: Kind, name: str, now: float) -> bool:
    """Returns whether a ban was in force."""
    was = ban_sql.in_force(tx, now, [_subject(kind, name)])
    ban_sql.remove(tx, _subject(kind, name))
    return bool(was)


def in_force(tx: Transaction, now: float) -> list[Ban]:
    return [Ban(**json.loads(body)) for body in ban_sql.in_force(tx, now)]


def any_in_force(tx: Transaction, now: float) -> bool:
    return ban_sql.any_in_force(tx, now)


def stopping(
    tx: Transaction, now: float, user: str, agents: Iterable[str], tools: Iterable[str]
) -> Ban | None:
    """The ban, if any, on this user, one of these agents or one of these tools. The first of those comes first."""
    subjects = [
        _subject("user", user),
        *(_subject("agent", name) for name in agents),
        *(_subject("tool", name) for name in tools),
    ]
    found = [Ban(**json.loads(body)) for body in ban_sql.in_force(tx, now, subjects)]
    return min(found, key=lambda ban: subjects.index(_subject(ban.kind, ban.name)), default=None)


def made_here() -> int:
    """How many bans this process has made, which tells of a new one with no look at the store."""
    return _made


def _note_made() -> None:
    global _made
    _made += 1


def _subject(kind: Kind, name: str) -> str:
    return f"{kind}:{visible(name)}"
