"""Keeps a session's ledger as a run goes on, and gathers the findings that flow rules read."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from hexgate.audit.masking import Masker
from hexgate.audit.secrets import MASK
from hexgate.flow import Ledger, Origin, Session, StateWatch, check, readable
from hexgate.flow.allowances import Allowances
from hexgate.flow.shared_state import Change
from hexgate.gate.action import Action
from hexgate.gate.observer import Content, History, Observer, RunInfo, Source, Status
from hexgate.policy import Plan
from hexgate.policy.engine.flow_rules import FINDINGS, FLOW, MEMORY, OFFER, Label, label_of
from hexgate.policy.engine.tree import AGENT_KEYS, Flow, is_reserved, rule_names
from hexgate.runtime import Call
from hexgate.runtime.call import Kind
from hexgate.runtime.text import visible
from hexgate.runtime.threads import result_of
from hexgate.store import Transaction, Work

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
    delegates: bool
    plain: bool | None = None
    relays: bool = False


# A tool runs in the context that its call was gathered in, and so does all that it starts.
_frame: ContextVar[_Frame | None] = ContextVar("hexgate_flow_frame", default=None)


class FlowObserver(Observer):
    """It stores nothing until it is shown the session, so a caller who is not admitted leaves no mark."""

    supplies = FLOW
    in_turn = is_read = True

    def __init__(self, run: RunInfo, flow: Flow) -> None:
        self._run, self._flow = run, flow
        self._id = run.invocation
        self._history: History | None = None
        self._opened = False
        self._state = StateWatch({})
        self._changes: list[Change] = []
        self._writes: set[Future[Any]] = set()
        self._cut_off: set[str] = set()
        self._reading = False
        self._failed = False

    async def gather(self, action: Action, call: Call, plan: Plan) -> Mapping[str, Any] | None:
        if action.subject.kind is Kind.ADMISSION and not plan.sinks:
            return None
        _mark_relay()
        key = rule_names(call.tool, call.route)[0]
        # Such a call only starts an agent, whose own calls are then tracked.
        delegates = action.subject.kind not in (Kind.TOOL, Kind.SKILL)
        frame = _Frame(call.args, delegates, relays=delegates)
        _frame.set(frame)

        def work(tx: Transaction) -> dict[str, Any]:
            shown = partial(_shown, call, plan)
            allowances = Allowances(self._session.ledger, tx, call, shown)
            findings = (
                check(self._session.ledger, tx, call, plan.sinks, shown, allowances) if plan.sinks else []
            )
            if self._is_untrusted_step(key):
                self._session.result(tx, Origin(key), None, Label.UNTRUSTED, own=False, plain=False)
            self._reading |= self._session.expect(tx, self._id, call.tool)
            # A held value is not marked as written, so the model can still look it up and try again.
            if not findings and not frame.relays:
                frame.plain = self._session.passing(tx, call.tool, call.args)
            offer = {OFFER: (allowances.offered, allowances.call_mark)} if allowances.offered else {}
            return {FINDINGS: findings, **offer}

        facts = await self._write(work)
        return facts if plan.sinks else None

    async def observe(self, content: Content) -> None:
        source = content.source
        if source is Source.SESSION:
            self._history, self._state = content.value, StateWatch(content.value.state)
            self._changes, self._opened = self._state.changes(), False
        elif source is Source.USER and self._history:
            await self._write(partial(self._session.user_said, text=content.value))
        elif source is Source.RESULT:
            await self._write(partial(self._result, content, _frame.get()))
        elif source is Source.MEMORY:
            _mark_relay()
            await self._write(partial(self._result, Content(Source.RESULT, content.value, tool=MEMORY), None))
        elif source is Source.ANSWER:
            _mark_relay()
        elif source is Source.STATE:
            self._changes += self._state.changes(content.value)
            if self._changes:
                await self._write(lambda tx: None)

    def ended(self, call: Call, status: Status) -> None:
        # Until its result is taken in, the tool may have put what it read into the session's state.
        self._cut_off.add(call.tool)

    async def closing(self) -> Work[object] | None:
        # A write goes on when its run is cancelled.
        for write in self._writes.copy():
            with contextlib.suppress(Exception):
                await result_of(write)
        changes, self._changes = self._changes + self._state.changes(), []
        reading, self._reading = self._reading, False
        cut_off, self._cut_off = self._cut_off, set()
        if not self._opened or not (changes or reading or self._failed):
            return None

        def work(tx: Transaction) -> None:
            self._session.close(tx, self._id, cut_off, failed=self._failed)
            self._session.state_changed(tx, changes)

        return work

    @cached_property
    def _session(self) -> Session:
        run = self._run
        return Session(
            Ledger(run.keyring.writer.key, self._flow, (run.app, run.caller.user_id, run.caller.session_id))
        )

    async def _write(self, work: Callable[[Transaction], T]) -> T:
        changes, self._changes = self._changes + self._state.changes(), []
        opened = self._opened

        def steps(tx: Transaction) -> T:
            if not opened:
                self._session.open(tx, self._id, self._history or History(None, {}))
                tx.after_commit(partial(setattr, self, "_opened", True))
            self._session.state_changed(tx, [change for change in changes if change.inherited])
            done = work(tx)
            # A tool's own result comes first, as that may be what it has put into the state.
            self._session.state_changed(tx, [change for change in changes if not change.inherited])
            return done

        def note_failure(write: Future[T]) -> None:
            if write.exception():
                self._failed, self._changes = True, changes + self._changes
            self._writes.discard(write)

        self._writes.add(write := self._run.store.start(steps))
        write.add_done_callback(note_failure)
        return await result_of(write)

    def _result(self, content: Content, frame: _Frame | None, tx: Transaction) -> None:
        tool, call = content.tool or "", content.call
        label = label_of(self._flow, tool)
        if call is None:
            if content.value is None and label is Label.UNLISTED:
                label = Label.UNTRUSTED
            own, plain = label is Label.TRUSTED, False
        else:
            if frame is None or frame.args is not call.args:
                frame = _Frame(call.args, delegates=False, relays=True)
            if frame.plain is None and not frame.delegates:
                frame.plain = self._session.passing(tx, tool, call.args)
            own, plain = not frame.relays, bool(frame.plain)
            tx.after_commit(partial(self._cut_off.discard, tool))
        origin = Origin(tool, content.record)
        self._session.result(tx, origin, readable(content.value), label, own=own, plain=plain)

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
