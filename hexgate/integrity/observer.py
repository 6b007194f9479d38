"""Scans what one run reads and says, gives the policy `integrity.*`, and attests the run.

A finding is written at once, before the model reads the text, so no later run in any process can miss it.
All else is counted in memory and written as the run ends.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict
from functools import lru_cache, partial
from typing import Any

from hexgate.audit.masking import Masker
from hexgate.gate.action import Action
from hexgate.gate.observer import Content, Decided, Observer, RunInfo, Source, Status
from hexgate.integrity import Finding, Severity, conduct, scan, scan_message, sessions
from hexgate.integrity import sql as rows
from hexgate.integrity.baselines import DRIFT_ALERT, Baseline
from hexgate.integrity.chain_health import chain_health
from hexgate.integrity.detection.results import small_text
from hexgate.integrity.detection.scanner import scan_commands
from hexgate.integrity.monitor import Monitor
from hexgate.integrity.scores import Assessment, assess
from hexgate.integrity.screening import scan_large
from hexgate.integrity.sessions import Session, SessionId, Sighting, add_counts
from hexgate.integrity.stored import Unreadable
from hexgate.policy import Plan, PolicySet
from hexgate.policy.engine.facts import INTEGRITY, INTEGRITY_SCORES
from hexgate.policy.engine.flow_rules import AGENT_REQUEST
from hexgate.runtime import Call, Outcome
from hexgate.runtime.tenants import tenant_field
from hexgate.runtime.threads import result_of
from hexgate.store import Transaction, Work

logger = logging.getLogger("hexgate")

MAX_PER_TEXT = 32
MAX_TAUGHT = 100
_MAX_ALIKE = 3
_MAX_NAME = 128
_MASKER = Masker()
_ARGUMENTS = "arguments"
_MESSAGES = (Source.USER, Source.THOUGHT, Source.ANSWER)
_IGNORED = (Source.SESSION, Source.STATE)
# These reach the model again on each request, and are the same finding each time.
_REPEATED = (Source.DESCRIPTION, Source.MEMORY)
_EVENTS: dict[str, str] = {
    Outcome.ALLOW: "allowed",
    Outcome.APPROVAL_REQUIRED: "held",
    Outcome.DENY: "denied",
}

Counts = dict[str, int]


class IntegrityObserver(Observer):
    supplies = INTEGRITY

    def __init__(self, monitor: Monitor, run: RunInfo) -> None:
        self.is_read = _reads_scores(run.policy.facts) is not None
        self._monitor = monitor
        self._run = run
        self._id = SessionId(run.app, run.caller.user_id, run.caller.session_id or "", run.caller.tenant)
        roles, tenant = _roles_key(run.caller.user_roles), run.caller.tenant
        # Each tenant has its own baselines, so one cannot teach what is usual for another.
        self._roles = rows.digest(roles, tenant) if tenant else roles
        self._lock = threading.Lock()
        self._counts: Counts = {"runs": 1}
        self._tools: Counts = {}
        # The stored state as this run last saw it, parsed and as text. It is read only if the policy asks.
        self._state: Session | None = None
        self._body: str | None = None
        self._baseline: Baseline | None = None
        self._chain_intact: bool | None = None
        self._found: list[dict[str, Any]] = []
        self._began = time.time()
        self._reasoning: dict[str | None, conduct.Reasoning] = {}
        self._read_secrets = False
        self._last_said: str | None = None

    async def observe(self, content: Content) -> None:
        source, screen = content.source, self._monitor.screen
        if source in _IGNORED:
            return
        if source is Source.USER:
            # Admission may have read the message already.
            if content.value == self._last_said:
                return
            self._last_said = content.value
        if source is Source.DESCRIPTION:
            findings = await screen.description(content.value)
        elif content.value is None and content.call is None:
            self._count("unseen")
            return
        else:
            self._count("scanned")
            # An agent that is handed a task is being asked for things, as by a user.
            spoken = source in _MESSAGES or (content.tool == AGENT_REQUEST and content.call is None)
            findings = await screen.value(content.value, scan_message if spoken else scan)
            if content.call is not None:
                if not self._read_secrets and conduct.reads_secrets(content.call.tool, content.call.args):
                    self._read_secrets = True
            elif source is Source.THOUGHT:
                self._count("thoughts")
                findings += self._reasoning.setdefault(content.agent, conduct.Reasoning()).check(
                    content.value
                )
            elif source is Source.MEMORY:
                self._count("memory_reads")
                if content.agent not in self._monitor.authors:
                    self._count("foreign_memories")
        if findings:
            await self._report(findings, source, content.agent, content.tool, content.record)

    async def gather(self, action: Action, call: Call, plan: Plan) -> Mapping[str, Any] | None:
        if not plan.ruled:
            return None
        text = small_text(call.args)
        findings = await scan_large(call.args, scan_commands) if text is None else scan_commands(text)
        if self._read_secrets and conduct.sends_out(call.tool, call.args):
            findings.append(Finding("secret_then_send", Severity.MEDIUM, 0, 0))
        if findings or self._id in self._monitor.owed:
            await self._report(findings, _ARGUMENTS, call.agent, call.tool, None)
        if not plan.facts or (scored := _reads_scores(plan.facts)) is None:
            return None
        if self._state is None or (scored and self._baseline is None):
            await self._run.store.submit(self._load, write=False)
        return self._facts(call.tool if scored else None)

    def ended(self, call: Call, status: Status) -> None:
        if status is Status.ERROR:
            self._count("errors")

    def decided(self, decided: Decided) -> None:
        if not decided.is_call:
            return
        tool, outcome = decided.decision.tool, _EVENTS[decided.decision.outcome]
        if self._run.shadow:
            self._count("shadowed")
            outcome = outcome if _has_rules(self._run.policy) else "unruled"
        with self._lock:
            self._counts[outcome] = self._counts.get(outcome, 0) + 1
            add_counts(self._tools, {_label(tool): 1})

    async def closing(self) -> Work[object] | None:
        with self._lock:
            if not self._counts:
                return None
            counts, tools, self._counts, self._tools = self._counts, self._tools, {}, {}
        return partial(self._save, counts, tools)

    def _count(self, name: str) -> None:
        with self._lock:
            self._counts[name] = self._counts.get(name, 0) + 1

    def _load(self, tx: Transaction) -> None:
        body = rows.session(tx, self._id.key) or ""
        state = sessions.opened(self._id, body)
        state.undo_clearing(self._began)
        self._keep(state, body)
        self._survey(tx, time.time())

    def _survey(self, tx: Transaction, now: float) -> None:
        key = self._run.keyring.writer.key
        self._chain_intact = chain_health(self._run.store, key).checked(tx, key, now)
        self._baseline = self._monitor.baselines.get(tx, self._id.app, self._roles, now)

    def _keep(self, state: Session, body: str) -> None:
        with self._lock:
            if self._state is None or state.revision >= self._state.revision:
                self._state, self._body = state, body

    def _facts(self, scored_tool: str | None) -> dict[str, Any]:
        """With `scored_tool` there are scores too, in which a call of that tool is already part of the drift."""
        state = self._state
        assert state is not None
        found = list(state.kinds_found()) if state.found else []
        facts: dict[str, Any] = {
            "flagged": state.flagged,
            "severity": state.severity,
            "findings": sum(state.found.values()),
            "kinds": sorted({kind for _, _, kind, _ in found}) if found else (),
            "sources": sorted({source for _, source, _, _ in found}) if found else (),
            "unseen": state.counts.get("unseen", 0) + self._counts.get("unseen", 0),
        }
        if scored_tool is None:
            return facts
        with self._lock:
            state, counts, tools = (
                sessions.opened(self._id, self._body),
                dict(self._counts),
                dict(self._tools),
            )
        add_counts(tools, {_label(scored_tool): 1})
        result = self._evaluate(state, counts, tools, time.time())
        scores = {name: score.value for name, score in result.scores.items()}
        scores.update(score=result.score, drift=state.drift)
        facts["alerts"] = result.alerts
        return facts | {name: value for name, value in scores.items() if value is not None}

    def _evaluate(self, state: Session, counts: Counts, tools: Counts, now: float) -> Assessment:
        """Bring `state` up to date with what this run has counted, and score it."""
        monitor, baseline = self._monitor, self._baseline
        state.undo_clearing(self._began)
        if "runs" in counts:
            state.start_run()
        add_counts(state.counts, counts)
        add_counts(state.tools, tools)
        if baseline and baseline.established:
            state.baseline_age = max(0, int(now - baseline.updated))
            if tools:
                # A long, ordinary past must not thin out one strange run, nor an ordinary run wipe it away.
                state.drift = max(state.drift or 0.0, baseline.drift(tools), baseline.drift(state.tools))
        state.agent, state.topology, state.chain_intact = (
            self._run.agent,
            monitor.topology,
            self._chain_intact,
        )
        result = assess(state, monitor.weights, monitor.capabilities)
        state.level = result.level
        return result

    async def _report(
        self, findings: Sequence[Finding], source: str, agent: str | None, tool: str | None, call: str | None
    ) -> None:
        where = (str(source), agent and _label(agent), tool and _label(tool), call, self._run.id, time.time())
        new = [
            asdict(Sighting(_label(each.kind), each.severity.value, each.start, each.end, *where))
            for each in _gravest(findings)
        ]
        owed = self._monitor.owed
        if source in _REPEATED:
            new = _unknown_to(self._found, new)
        if not (new := owed.pop(self._id, []) + new):
            return

        def owe_if_failed(written: Future[Any]) -> None:
            if written.exception():
                owed.setdefault(self._id, []).extend(new)

        written = self._run.store.start(partial(self._write_findings, new))
        written.add_done_callback(owe_if_failed)
        state, body = await result_of(written)
        self._keep(state, body)
        self._found = (self._found + new)[-sessions.MAX_FINDINGS :]

    def _write_findings(self, findings: list[dict[str, Any]], tx: Transaction) -> tuple[Session, str]:
        added: list[dict[str, Any]] = []

        def change(state: Session) -> None:
            state.undo_clearing(self._began)
            added[:] = _unknown_to(state.findings, findings)
            for finding in added:
                state.add_finding(finding)
            state.agent, state.topology = self._run.agent, self._monitor.topology

        now = time.time()
        written = sessions.update(tx, self._id, change, now)
        self._monitor.publish_topology(tx, self._run.keyring.writer, now)
        for finding in added:
            fields = {name: value for name, value in finding.items() if name not in ("kind", "time")}
            self._append(tx, "finding", {"finding": finding["kind"], **fields})
        return written

    def _save(self, counts: Counts, tools: Counts, tx: Transaction) -> None:
        try:
            self._attest(counts, tools, tx)
        except Unreadable as error:
            # Trying again would not mend the row.
            logger.error("A run could not be attested: %s", error)

    def _attest(self, counts: Counts, tools: Counts, tx: Transaction) -> None:
        monitor, now = self._monitor, time.time()
        outcomes: list[tuple[Assessment, dict[str, Baseline]]] = []

        def change(state: Session) -> None:
            outcomes.append((self._evaluate(state, counts, tools, now), _lessons(state, self._roles, tools)))

        if owed := monitor.owed.get(self._id):
            self._write_findings(owed, tx)
        self._survey(tx, now)
        state, body = sessions.update(tx, self._id, change, now, self._body)
        tx.after_commit(partial(self._keep, state, body))
        result, lessons = outcomes[-1]
        monitor.baselines.teach(tx, self._id.app, lessons, now)
        monitor.publish_topology(tx, self._run.keyring.writer, now)
        fields = {
            "agent": state.agent,
            "topology": monitor.topology,
            "verdict": result.verdict,
            "alerts": result.alerts,
            "score": result.score,
            "confidence": result.confidence,
            "scores": {name: vars(score) for name, score in result.scores.items()},
        }
        self._append(tx, "attestation", fields)

    def _append(self, tx: Transaction, kind: str, fields: Mapping[str, Any]) -> None:
        run = self._run
        about = {"user": run.caller.user_id, "session": run.caller.session_id, "app": run.app, "run": run.id}
        self._run.keyring.writer.append(
            tx, kind, {**about, **tenant_field(run.caller.tenant), "shadow": run.shadow, **fields}
        )


def _lessons(state: Session, roles: str, tools: Counts) -> dict[str, Baseline]:
    """What the baselines learn from this run. A session that turns out badly takes back all that it taught."""
    if state.found or state.counts.get("denied") or (state.drift or 0.0) >= DRIFT_ALERT:
        taught, state.taught = state.taught, {}
        return {key: Baseline(-1, {tool: -n for tool, n in calls.items()}) for key, calls in taught.items()}
    first = roles not in state.taught
    room = MAX_TAUGHT - sum(sum(calls.values()) for calls in state.taught.values())
    if not tools or room <= 0:
        return {}
    if (calls := sum(tools.values())) > room:
        tools = {tool: -(-count * room // calls) for tool, count in tools.items()}
    add_counts(state.taught.setdefault(roles, {}), tools)
    return {roles: Baseline(int(first), tools)}


def _gravest(findings: Sequence[Finding]) -> list[Finding]:
    """A few of each kind, gravest first, so that no text can flood the log."""
    alike: Counter[tuple[str, Severity]] = Counter()
    kept = []
    for finding in sorted(findings, key=lambda each: -each.severity.rank):
        alike[finding.kind, finding.severity] += 1
        if alike[finding.kind, finding.severity] <= _MAX_ALIKE:
            kept.append(finding)
    return kept[:MAX_PER_TEXT]


def _unknown_to(known: Sequence[dict[str, Any]], findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    def identity(finding: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(finding[name] for name in ("source", "tool", "kind", "severity", "start", "end"))

    repeats = {identity(each) for each in known if each["source"] in _REPEATED}
    return [each for each in findings if identity(each) not in repeats and each not in known]


@lru_cache(maxsize=4096)
def _reads_scores(paths: frozenset[str]) -> bool | None:
    """None if the plan reads no `integrity.*` at all."""
    names = [path.partition(".")[2] for path in paths if path.startswith(f"{INTEGRITY}.")]
    return any(name in (*INTEGRITY_SCORES, "alerts") for name in names) if names else None


@lru_cache(maxsize=1024)
def _roles_key(roles: tuple[str, ...]) -> str:
    return rows.digest(repr(sorted(roles)))


def _has_rules(policy: PolicySet) -> bool:
    tree = policy.tree
    return bool(tree.forbids) or any(role.rules or role.default for role in tree.roles.values())


def _label(name: str) -> str:
    return _MASKER.label(name)[:_MAX_NAME]
