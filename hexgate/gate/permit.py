"""The committed right to run once, and the one outcome that each such right gets."""

from __future__ import annotations

import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from hexgate.audit.writer import Written
from hexgate.gate.action import Form
from hexgate.gate.commit import Committed, Proposal, is_counted
from hexgate.gate.counts import Counts
from hexgate.gate.decide import covers
from hexgate.gate.observer import Status
from hexgate.gate.refusals import ToolError
from hexgate.gate.state import RunState
from hexgate.runtime.plain import has_plain_form, plain
from hexgate.store import Transaction, Work


class Permit:
    """Made only from a committed verdict that lets the action run.

    A call is first given its `end`, which the run's later calls can see at once, and is then settled. Settling
    never waits, so no cancellation can come between a call and its outcome.
    """

    def __init__(self, state: RunState, proposal: Proposal, committed: Committed) -> None:
        self.proposal = proposal
        self.decision = committed.verdict.decision
        self.record = committed.record
        self.withheld: str | None = None
        self.changed: dict[str, Any] = {}
        self.was_received = False
        self._state = state
        self._give_back = committed.give_back
        self._began = time.perf_counter()
        self._fields: dict[str, Any] | None = None
        self._settled = False

    def check_received(self, received: Mapping[str, Any]) -> None:
        """Raises `ToolError` if a wrapper has changed an argument to a value that this permit does not cover."""
        judged, info = self.decision.call, self._state.info
        readable = {name: plain(value) for name, value in received.items() if has_plain_form(value)}
        changed = {name: value for name, value in readable.items() if judged.args.get(name, value) != value}
        if changed and not info.shadow and not covers(info.policy, judged, {**judged.args, **changed}):
            self.changed = changed
            raise ToolError("a wrapper changed its arguments to values that the policy does not allow")
        self.was_received = True

    def end(self, status: Status, *, error: str | None = None, effect: bool = True) -> None:
        """Say how the call that started has ended. Only the first word on it counts."""
        if self._fields is not None:
            return
        state, call = self._state, self.decision.call
        self._fields = {"status": status, "ms": int((time.perf_counter() - self._began) * 1e6) / 1000}
        if error:
            self._fields["error"] = self.proposal.masker.text(error)
        if not effect:
            self._fields["effect"] = False
            return
        if status is Status.OK:
            state.change(Counts.add_success, call.tool)
        elif status is Status.ERROR:
            state.change(Counts.add, "errors")
        for observer in state.observers:
            observer.ended(call, status)

    def withdraw(self) -> Future[None] | None:
        """Settle an action that never started."""
        self.end(Status.CANCELLED, effect=False)
        return self.settle()

    def settle(self) -> Future[None] | None:
        """Record the outcome, once. If the call took no effect, the future ends when its charges are back."""
        state = self._state
        with state.lock:
            if self._settled or self.record is None:
                return None
            self._settled = True
        self.end(Status.CANCELLED)
        assert self._fields is not None
        deferred, returned = state.info.store.deferred, None
        if "effect" in self._fields:
            if is_counted(self.proposal):
                state.change(Counts.add_call, self.decision.tool, -1)
                state.use({"tool_calls": -1})
            saving = state.saving() if state.reads_usage or state.counts.part else None
            if self._give_back or saving:
                returned = deferred.start(self._outcome(*self._give_back, saving))
        if returned is None:
            deferred.add(self._outcome())
        if state.ended:
            deferred.add_closing(state.info.keyring.writer.seal)
        return returned

    def withdraw_if_stored(self) -> None:
        """For a commit that was reported as failed. If its connection broke, it may have taken effect."""
        self.end(Status.CANCELLED, effect=False)
        info, record, work = self._state.info, self.record, self._outcome(*self._give_back)
        writer = info.keyring.writer
        if record:
            info.store.deferred.add(lambda tx: writer.is_stored(tx, record) and work(tx), takes_locks=True)

    def _outcome(self, *first: Work[None] | None) -> Work[None]:
        """The write that records the outcome, after the work in `first`. It can safely be tried again."""
        assert self.record is not None and self._fields is not None
        masker, writer, at = self.proposal.masker, self._state.info.keyring.writer, time.time()
        is_call = self.proposal.action.form is Form.CALL
        fields = self._state.about(self.decision.call, masker)
        fields["decision"] = self.record.id
        fields.update(self._fields)
        if self.withheld:
            fields["withheld"] = masker.text(self.withheld)
        if self.decision.ruling.request_id:
            fields["request"] = self.decision.ruling.request_id
        tries: list[Written] = []

        def work(tx: Transaction) -> None:
            if tries and writer.is_stored(tx, tries[-1]):
                return
            for each in filter(None, first):
                each(tx)
            if is_call or first:
                tries[:] = [writer.add(tx, "outcome", fields, at)]

        return work
