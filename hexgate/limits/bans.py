"""The kill switch."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

from hexgate.limits import ban_sql
from hexgate.runtime.tenants import may_see, within
from hexgate.runtime.text import visible
from hexgate.store import Transaction

Kind = Literal["user", "agent", "tool"]
# To a clock that is ahead, bans in force look lapsed. So some are kept, though not enough to slow each call's look.
_LAPSED_KEPT = 200
_made = 0


@dataclass(frozen=True, slots=True)
class Ban:
    """Times are seconds since the epoch. With no `until`, it lasts until it is lifted.

    With no `tenant`, it holds for every caller, of any tenant or of none.
    """

    kind: Kind
    name: str
    reason: str | None
    by: str
    since: float
    until: float | None
    tenant: str | None = None

    def __str__(self) -> str:
        return f"the {self.kind} `{self.name}` is banned" + (f" ({self.reason})" if self.reason else "")


def put(tx: Transaction, ban: Ban) -> None:
    tx.make_durable()
    tx.after_commit(_note_made)
    ban_sql.delete_lapsed(tx, ban.since, spare=_LAPSED_KEPT)
    ban_sql.put(tx, _subject(ban.kind, ban.name, ban.tenant), ban.until, json.dumps(asdict(ban)))


def lift(tx: Transaction, kind: Kind, name: str, now: float, tenant: str | None = None) -> bool:
    """Returns whether a ban was in force."""
    was = ban_sql.in_force(tx, now, [_subject(kind, name, tenant)])
    ban_sql.remove(tx, _subject(kind, name, tenant))
    return bool(was)


def in_force(tx: Transaction, now: float, tenant: str | None = None) -> list[Ban]:
    found = (Ban(**json.loads(body)) for body in ban_sql.in_force(tx, now))
    return [ban for ban in found if may_see(tenant, ban.tenant)]


def any_in_force(tx: Transaction, now: float) -> bool:
    return ban_sql.any_in_force(tx, now)


def stopping(
    tx: Transaction,
    now: float,
    user: str,
    agents: Iterable[str],
    tools: Iterable[str],
    tenant: str | None = None,
) -> Ban | None:
    """The ban, if any, on this user, one of these agents or one of these tools. The first of those comes first."""
    named: dict[Kind, Iterable[str]] = {"user": [user], "agent": agents, "tool": tools}
    scopes = (None, tenant) if tenant else (None,)
    subjects = [
        _subject(kind, name, scope) for kind, names in named.items() for name in names for scope in scopes
    ]
    found = [Ban(**json.loads(body)) for body in ban_sql.in_force(tx, now, subjects)]
    return min(found, key=lambda ban: subjects.index(_subject(ban.kind, ban.name, ban.tenant)), default=None)


def made_here() -> int:
    """How many bans this process has made, which tells of a new one with no look at the store."""
    return _made


def _note_made() -> None:
    global _made
    _made += 1


def _subject(kind: Kind, name: str, tenant: str | None) -> str:
    subject = f"{kind}:{visible(name)}"
    return json.dumps(within(tenant, subject), ensure_ascii=False) if tenant else subject
