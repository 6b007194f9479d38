"""What is known of one ADK session. Its size is bounded, however long the session runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hexgate.integrity import sql as rows
from hexgate.integrity import stored
from hexgate.integrity.detection import Severity
from hexgate.runtime.tenants import tenant_field, to_column
from hexgate.store import Transaction

MAX_NAMES = 256
MAX_FINDINGS = 50
MAX_HISTORY = 9
OTHER = "(other)"
_MAX_CLEARED = 5
_FLAGGING = Severity.MEDIUM.rank


class SessionId(NamedTuple):
    app: str
    user: str
    session: str
    tenant: str | None = None

    @property
    def fields(self) -> dict[str, str]:
        """How a record names the session."""
        return {"app": self.app, "user": self.user, "session": self.session, **tenant_field(self.tenant)}

    @property
    def key(self) -> rows.SessionKey:
        return rows.SessionKey(
            rows.digest(self.session), rows.digest(self.user), rows.digest(self.app, self.tenant)
        )


@dataclass(frozen=True, slots=True)
class Sighting:
    """A finding, and where it was made. `call` is the id of the decision record whose result held it."""

    kind: str
    severity: str
    start: int
    end: int
    source: str
    agent: str | None
    tool: str | None
    call: str | None
    run: str
    time: float


@dataclass
class Session:
    """`found` counts findings by "severity source kind", and `findings` has the latest of them.

    `taught` holds the calls that each set of roles' baseline has learnt from this session. `history` has the
    level of earlier runs, and `level` that of the latest. `cleared` has the gravest findings as they stood
    when the session was last restored, at the time `restored`.
    """

    app: str
    user: str
    session: str
    tenant: str | None = None
    agent: str = ""
    topology: str = ""
    revision: int = 0
    updated: float = 0.0
    counts: dict[str, int] = field(default_factory=dict)
    tools: dict[str, int] = field(default_factory=dict)
    taught: dict[str, dict[str, int]] = field(default_factory=dict)
    found: dict[str, int] = field(default_factory=dict)
    findings: list[dict[str, Any]] = field(default_factory=list)
    drift: float | None = None
    baseline_age: int | None = None
    chain_intact: bool | None = None
    level: float | None = None
    history: list[float] = field(default_factory=list)
    restored: float = 0.0
    cleared: list[dict[str, Any]] = field(default_factory=list)
    v: int = stored.VERSION

    @property
    def severity(self) -> int:
        return (
            max((severity.rank for severity, _, _, _ in self.kinds_found()), default=0) if self.found else 0
        )

    @property
    def flagged(self) -> bool:
        return bool(self.found) and self.severity >= _FLAGGING

    def kinds_found(self) -> Iterable[tuple[Severity, str, str, int]]:
        """Each severity, source and kind that was found, with how many times."""
        for name, count in self.found.items():
            severity, source, kind = name.split(" ", 2)
            yield Severity(severity), source, kind, count

    def add_finding(self, finding: Mapping[str, Any]) -> None:
        prefix = f"{finding['severity']} {finding['source']} "
        name = prefix + finding["kind"]
        if name not in self.found and len(self.found) >= MAX_NAMES:
            name = prefix + OTHER
        self.found[name] = self.found.get(name, 0) + 1
        self.findings.append(dict(finding))
        if len(self.findings) > MAX_FINDINGS:
            # A flood of slight findings must not push out the one that flagged the session.
            self.findings.remove(min(self.findings, key=_rank))

    def gravest(self) -> list[dict[str, Any]]:
        return sorted(self.findings, key=_rank)[-_MAX_CLEARED:]

    def undo_clearing(self, run_began: float) -> None:
        """A run that began before a restore still holds the old conversation, and goes on writing to the new."""
        if self.cleared and run_began < self.restored:
            for finding in self.cleared:
                if finding not in self.findings:
                    self.add_finding(finding)

    def start_run(self) -> None:
        if self.level is not None:
            self.history = [*self.history[1 - MAX_HISTORY :], self.level]


def _rank(finding: Mapping[str, Any]) -> int:
    return Severity(finding["severity"]).rank


def add_counts(total: dict[str, int], more: Mapping[str, int]) -> None:
    """Add `more` to `total`. A model can invent names without end, so those past `MAX_NAMES` share a count."""
    for name, count in more.items():
        if name not in total and len(total) >= MAX_NAMES:
            name = OTHER
        total[name] = total.get(name, 0) + count


def parse(body: str) -> Session:
    try:
        return Session(**stored.loads(body, "a session's integrity state"))
    except TypeError:
        raise stored.Unreadable("a session's integrity state in the store is damaged") from None


def opened(id: SessionId, body: str | None) -> Session:
    """The state in `body`, or that of a session which has none yet."""
    return parse(body) if body else Session(*id)


def update(
    tx: Transaction, id: SessionId, change: Callable[[Session], None], now: float, known: str | None = None
) -> tuple[Session, str]:
    """Apply `change` to the stored state, again if another writer got there first, and give the result twice.

    `known` is the state as it was last read, which saves reading it.
    """
    key = id.key
    body = rows.session(tx, key) if known is None else known
    while True:
        state = opened(id, body)
        revision = state.revision + 1
        change(state)
        state.revision, state.updated = revision, now
        written = stored.dumps(vars(state))
        if rows.put_session(tx, key, revision, now, state.flagged, written, to_column(id.tenant)):
            return state, written
        tried, body = body, rows.session(tx, key)
        if body == tried:
            raise stored.Unreadable("a session's integrity state in the store is damaged")
