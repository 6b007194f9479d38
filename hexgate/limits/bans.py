"""The kill switch."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

from hexgate.runtime.text import visible
from hexgate.store import Transaction, bans

Kind = Literal["user", "agent", "tool"]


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
    bans.delete_lapsed(tx, ban.since)
    bans.put(tx, _subject(ban.kind, ban.name), ban.until, json.dumps(asdict(ban)))


def lift(tx: Transaction, kind: Kind, name: str, now: float) -> bool:
    """Returns whether a ban was in force."""
    was = bans.in_force(tx, now, [_subject(kind, name)])
    bans.remove(tx, _subject(kind, name))
    return bool(was)


def in_force(tx: Transaction, now: float) -> list[Ban]:
    return [Ban(**json.loads(body)) for body in bans.in_force(tx, now)]


def stopping(tx: Transaction, now: float, user: str, agents: Iterable[str], tool: str | None) -> Ban | None:
    """The ban, if any, on this user, one of these agents or this tool. The first of those comes first."""
    subjects = [
        _subject("user", user),
        *(_subject("agent", name) for name in agents),
        _subject("tool", tool or ""),
    ]
    found = [Ban(**json.loads(body)) for body in bans.in_force(tx, now, subjects)]
    return min(found, key=lambda ban: subjects.index(_subject(ban.kind, ban.name)), default=None)


def _subject(kind: Kind, name: str) -> str:
    return f"{kind}:{visible(name)}"
