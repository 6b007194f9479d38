"""Keeps a session's ledger as a run goes on, and gathers the findings that flow rules read."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from hexgate.audit.masking import Masker
from hexgate.audit.secrets import MASK
from hexgate.enforcer.control import Control
from hexgate.enforcer.run import Run
from hexgate.enforcer.witness import Seen, Source, Witness
from hexgate.flow import Finding, History, Ledger, Origin, Session, StateWatch, check, readable
from hexgate.flow.shared_state import Change
from hexgate.policy import Plan
from hexgate.policy.flow_rules import FINDINGS, FLOW, MEMORY, Label, label_of
from hexgate.policy.tree import AGENT_KEYS, Flow, is_reserved
from hexgate.runtime import FREE, Call
from hexgate.runtime.text import visible
from hexgate.store import Transaction
from hexgate.store.contract import Work

T = TypeVar("T")

MAX_SHOWN = 100
_AGENT_KEYS = tuple(AGENT_KEYS.values())


@dataclass(slots=True)
class _Frame:
    """A call between its decision and its result.

    `plain` is None until its arguments are noted. It `relays` if an agent, another call or a memory search
    ran inside it, so that its result may be a model's words.
    """

    args: Mapping[str, Any]
    plain: bool | None = None
    relays: bool = False


# A tool runs in the context that its call was gathered in, and so does all that it starts.
_frame: ContextVar[_Frame | None] = ContextVar("hexgate_flow_frame", default=None)


class FlowWitness(Witness):
    """An adapter calls `follow` before anything else, and adds to `delegates` each agent's tools that are agents."""

    def __init__(self, run: Run, control: Control, flow: Flow) -> None:
        self.delegates: set[tuple[str | None, str]] = set()
        self._run, self._control, self._flow = run, control, flow
        self._id = run.id
        self._history: History | None = History(None)
        self._state = StateWatch({})
        self._changes: list[Change] = []
        self._reading = False
        self._failed = False

    def follow(self, history: History, state: Mapping[str, Any]) -> None:
        self._history, self._state = history, StateWatch(state)
        self._changes = self._state.changes()

    async def gather(self, call: Call, plan: Plan) -> Mapping[str, Any] | None:
        _mark_relay()
        key = call.route or call.tool
        frame = _Frame(call.args, relays=self._delegates(call))
        _frame.set(frame)

        def work(tx: Transaction) -> list[Finding]:
            findings = (
                check(self._session.ledger, tx, call, plan.sinks, partial(_shown, call, plan))
                if plan.sinks
                else []
            )
            if self._is_untrusted_step(key):
                self._session.result(tx, Origin(key), None, Label.UNTRUSTED, own=False, plain=False)
            self._reading |= self._session.expect(tx, self._id, call.tool)
            # A held value is not marked as written, so the model can still look it up and try again.
            if not findings and not frame.relays:
                frame.plain = self._session.passing(tx, call.tool, call.args)
            return findings

        findings = await self._write(work)
        return {FLOW: {FINDINGS: findings}} if plan.sinks else None

    async def observe(self, seen: Seen) -> None:
        if seen.source is Source.USER:
            await self._write(partial(self._session.user_said, text=seen.value))
        elif seen.source is Source.RESULT:
            await self._write(partial(self._result, seen, _frame.get()))
        elif seen.source is Source.MEMORY:
            _mark_relay()
            await self._write(partial(self._result, Seen(Source.RESULT, seen.value, tool=MEMORY), None))
        elif seen.source is Source.ANSWER:
            _mark_relay()

    async def state_changes(self, delta: Mapping[str, Any]) -> None:
        """Call before `delta` is stored, so that no other session can hold it unmarked."""
        self._changes += self._state.changes(delta)
        if self._changes:
            await self._write(lambda tx: None)

    def unsaved(self) -> Work[object] | None:
        changes, self._changes = self._changes + self._state.changes(), []
        reading, self._reading = self._reading, False
        if self._history is not None or not (changes or reading or self._failed):
            return None

        def work(tx: Transaction) -> None:
            self._session.close(tx, self._id, failed=self._failed)
            self._session.state_changed(tx, changes)

        return work

    @cached_property
    def _session(self) -> Session:
        caller = self._run.caller
        owner = (self._run.app, caller.user_id, caller.session_id)
        return Session(Ledger(self._control.keyring.writer.key, self._flow, owner))

    async def _write(self, work: Callable[[Transaction], T]) -> T:
        changes, self._changes = self._changes + self._state.changes(), []
        history = self._history

        def steps(tx: Transaction) -> T:
            if history is not None:
                self._session.open(tx, self._id, history)
            self._session.state_changed(tx, [change for change in changes if change.inherited])
            done = work(tx)
            # A tool's own result comes first, as that may be what it has put into the state.
            self._session.state_changed(tx, [change for change in changes if not change.inherited])
            return done

        try:
            done = await self._control.store.submit(steps)
        except BaseException:
            self._failed, self._changes = True, changes + self._changes
            raise
        self._history = None
        return done

    def _result(self, seen: Seen, frame: _Frame | None, tx: Transaction) -> None:
        tool, call = seen.tool or "", seen.call
        label = label_of(self._flow, tool)
        if call is None:
            if seen.value is None and label is Label.UNLISTED and (seen.agent, tool) not in self.delegates:
                label = Label.UNTRUSTED
            own, plain = label is Label.TRUSTED, False
        else:
            if frame is None or frame.args is not call.args:
                frame = _Frame(call.args, relays=True)
            if frame.plain is None and not self._delegates(call):
                frame.plain = self._session.passing(tx, tool, call.args)
            own, plain = not frame.relays, bool(frame.plain)
        self._session.result(tx, Origin(tool, seen.record), readable(seen.value), label, own=own, plain=plain)

    def _delegates(self, call: Call) -> bool:
        """Whether the call only starts an agent, whose own calls are then tracked."""
        return (
            call.route == FREE
            or is_reserved(call.tool)
            or (call.route or "").startswith(_AGENT_KEYS)
            or (call.agent, call.tool) in self.delegates
        )

    def _is_untrusted_step(self, key: str) -> bool:
        """Whether it starts an agent or skill that the policy distrusts, by its key or by the agent's name."""
        names = (key, key.partition(":")[2]) if key.startswith(_AGENT_KEYS) else (key,)
        return is_reserved(key) and any(label_of(self._flow, name) is Label.UNTRUSTED for name in names)


def _mark_relay() -> None:
    if frame := _frame.get():
        frame.relays = True


def _shown(call: Call, plan: Plan, text: str) -> str:
    """A part of the call's arguments, unless the record masks it there."""
    masker = Masker(plan.redact, shorten=False)
    kept = json.dumps(masker.arguments(call.args))
    if masker.altered and json.dumps(text)[1:-1] not in kept:
        return MASK
    text = visible(masker.text(text)[: MAX_SHOWN + 1]).replace("`", "'")
    return text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "..."
