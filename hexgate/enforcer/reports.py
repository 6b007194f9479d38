"""Sessions' scores, findings and topology, as people read them. These functions block, and write nothing."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, Literal

from hexgate.audit import VerificationError, records
from hexgate.audit.log import Progress
from hexgate.enforcer.control import Control
from hexgate.integrity import sessions, stored
from hexgate.integrity import sql as rows
from hexgate.integrity.scores import WEIGHTS, Score, assess
from hexgate.integrity.sessions import Session, SessionId, Sighting
from hexgate.store import Transaction

_COUNTS = ("runs", "scanned", "unseen", "allowed", "held", "denied", "errors", "checkpoints", "restores")


@dataclass(frozen=True, slots=True)
class ChainStatus:
    """The result of verifying the whole log. `records` is how many were verified."""

    status: Literal["intact", "broken", "unknown"]
    records: int = 0
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class SessionReport:
    """A score of None is unknown. `findings` has at most 50, and the log has the rest."""

    app: str
    user: str
    session: str
    agent: str
    updated: float
    flagged: bool
    verdict: str
    alerts: list[str]
    score: float | None
    confidence: float
    scores: dict[str, Score]
    counts: dict[str, int]
    findings: list[Sighting]
    topology: dict[str, Any] | None
    chain: ChainStatus | None
    tenant: str | None = None

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def session_reports(
    control: Control,
    *,
    session: str | None = None,
    user: str | None = None,
    app: str | None = None,
    flagged: bool = False,
    limit: int = 50,
    chain: ChainStatus | None = None,
    tenant: str | None = None,
) -> list[SessionReport]:
    """The newest sessions that match. Given `chain`, their recovery scores go by it."""

    def read(tx: Transaction) -> list[SessionReport]:
        states = list(
            map(sessions.parse, rows.newest_sessions(tx, session, user, app, flagged, limit, tenant))
        )
        topologies = {name: _topology(tx, name) for name in {state.topology for state in states}}
        return [_report(state, topologies[state.topology], chain) for state in states]

    return control.store.read(read)


def session_report(control: Control, id: SessionId, chain: ChainStatus | None = None) -> SessionReport:
    """One session's report. If it has never run, all its scores are unknown."""
    found = session_reports(
        control, session=id.session, user=id.user, app=id.app, chain=chain, tenant=id.tenant
    )
    return found[0] if found else _report(Session(*id), None, chain)


def session_totals(control: Control, tenant: str | None = None) -> tuple[int, int]:
    """How many sessions the store knows, and how many of those are flagged."""
    return control.store.read(lambda tx: rows.count_sessions(tx, tenant))


def chain_status(
    control: Control, public_keys: Collection[str] = (), progress: Progress | None = None
) -> ChainStatus:
    """Verify the log against this host's keys and `public_keys`. It takes time in proportion to the log."""
    keys = [public_keys] if isinstance(public_keys, str) else list(public_keys)
    if control.keyring.existing():
        keys += map(str, control.keyring.public_keys())
    if not keys:
        return ChainStatus("unknown", detail="there is no key to check it against")
    if not control.store.read(lambda tx: records.chains(tx) or rows.count_sessions(tx)[0]):
        return ChainStatus("unknown", detail="nothing has been recorded")
    try:
        return ChainStatus("intact", control.audit.verify(public_keys=keys, progress=progress).records)
    except VerificationError as error:
        return ChainStatus("broken", detail=str(error))


def _topology(tx: Transaction, name: str) -> dict[str, Any] | None:
    body = rows.topology(tx, name)
    return {"hash": name, **stored.loads(body, "a topology")} if body else None


def _report(state: Session, topology: dict[str, Any] | None, chain: ChainStatus | None) -> SessionReport:
    if chain and chain.status != "unknown":
        state.chain_intact = chain.status == "intact"
    weights, capabilities = (topology["weights"], topology["capabilities"]) if topology else (WEIGHTS, ())
    result = assess(state, weights, capabilities)
    counts = {name: state.counts.get(name, 0) for name in _COUNTS}
    counts.update(calls=sum(state.tools.values()), findings=sum(state.found.values()))
    return SessionReport(
        state.app,
        state.user,
        state.session,
        state.agent,
        state.updated,
        state.flagged,
        result.verdict,
        result.alerts,
        result.score,
        result.confidence,
        result.scores,
        counts,
        [Sighting(**finding) for finding in state.findings],
        topology,
        chain,
        state.tenant,
    )
