"""One run, as an adapter uses it. The tool is run here, and only with a permit."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from types import AsyncGeneratorType
from typing import Any, NamedTuple

from hexgate.approvals import follow_ups, held_runs
from hexgate.approvals.held_runs import Part, Step, Waiting
from hexgate.gate import refusals
from hexgate.gate.action import Action, Form, NoEffect, as_sent
from hexgate.gate.admit import Admitter, Shared
from hexgate.gate.arrivals import Arrivals
from hexgate.gate.counts import Counts
from hexgate.gate.guards import Refuse, Rewrite
from hexgate.gate.hiding import CannotHide, hidden
from hexgate.gate.observer import Content, Source, Status
from hexgate.gate.order import Reply
from hexgate.gate.permit import Permit
from hexgate.gate.refusals import Refusal, ToolError
from hexgate.gate.resume import UNCLAIMED, Resume
from hexgate.gate.state import RunState, log_failure
from hexgate.limits.usage import UNPRICED
from hexgate.runtime.call import Kind, Subject
from hexgate.runtime.context import current_scope
from hexgate.runtime.failure import reports_failure
from hexgate.runtime.tenants import tenant_field
from hexgate.runtime.threads import result_of
from hexgate.store import StoreError, Transaction, Work

logger = logging.getLogger("hexgate")

Execute = Callable[[dict[str, Any]], Awaitable[Any]]
# For an item of a stream: its content and how to put that back, or None if it has none for a model.
Split = Callable[[Any], tuple[Any, Callable[[Any], Any]] | None]


class ParentCall(NamedTuple):
    """A call that the running code is inside. `outer` is the one around it, of any run."""

    run: Run
    permit: Permit
    trail: tuple[Step, ...]
    outer: ParentCall | None

    @property
    def action(self) -> Action:
        return self.permit.proposal.action


parent_call: ContextVar[ParentCall | None] = ContextVar("hexgate_parent_call", default=None)


def check_received(tool: str, received: Mapping[str, Any], parent: ParentCall | None = None) -> None:
    """Call from inside a tool's wrappers, just before its function, with the arguments that it is about to get.

    If the permit does not cover them this raises, and the call is refused however the wrappers handle that.
    Give `parent` if it is known, because a wrapper may run the function on a thread that has no context.
    """
    parent, asked = parent or parent_call.get(), list[Run]()
    # Under two gates, the same call has a permit from each.
    while parent and parent.action.subject.tool == tool and parent.run not in asked:
        parent.permit.check_received(received)
        asked.append(parent.run)
        parent = parent.outer


def whole_item(item: Any) -> tuple[Any, Callable[[Any], Any]]:
    return item, lambda content: content


class Run:
    """Made by `Gate.begin`. Call `admit` first, and `end` however the run ends."""

    def __init__(self, state: RunState, shared: Shared, resume: Resume | None) -> None:
        self.info = state.info
        self.shared = shared
        self.resume = resume
        self._state = state
        self._admitter = Admitter(state, shared)
        self._arrivals = Arrivals(state.info)
        self._not_admitted: str | None = None
        self._unread_streams: set[Permit] = set()

    @property
    def stop_message(self) -> str | None:
        """What to tell the user, if the run must go no further."""
        stopped = self._state.stopped
        return self._not_admitted or (stopped and refusals.stopped(stopped))

    @property
    def waiting(self) -> Waiting:
        return self._state.counts.waiting

    @property
    def other_parts(self) -> Sequence[Part]:
        return self._state.counts.other_parts

    @property
    def any_agent_started(self) -> bool:
        return self._arrivals.any_started

    @property
    def has_ended(self) -> bool:
        return self._state.ended

    def cost_is_unknown(self) -> None:
        """For the rest of this run. Nothing is stored, so a price that is added later takes effect at once."""
        self._state.change(Counts.add, UNPRICED)

    def keep_while_held(self, read: Callable[[], Mapping[str, Mapping[str, Any]]]) -> None:
        """`read` gives what the framework has only in memory. It is called only while a request holds the run."""
        self._state.change(Counts.set, "read_temporary", read)

    def stop(self, reason: str) -> None:
        self._state.stop(reason)

    def next_turn(self) -> None:
        """Call before each request to a model. It stops the run if the model keeps making refused calls."""
        self._state.next_turn()

    def observe(self, content: Content) -> Awaitable[bool]:
        """Show the observers what reaches a model or comes from one. Tools' results are shown by `call`."""
        return self._state.observe(content)

    def inside(self) -> ParentCall | None:
        """The innermost call of this run that the running code is inside."""
        parent = parent_call.get()
        while parent and parent.run is not self:
            parent = parent.outer
        return parent

    async def admit(self, form: Form = Form.START, agent: str | None = None) -> bool:
        """Decide whether the caller may use the agent at all. If not, the run stops."""
        action = Action(
            Subject(Kind.ADMISSION), agent or self.info.agent, {"agent": self.info.agent}, form=form
        )
        if refusal := await self.check(action):
            self._not_admitted = refusals.not_admitted(refusal.decision)
            self.stop("the caller was not admitted")
        return refusal is None

    async def check(self, action: Action, reply: Reply | None = None) -> Refusal | None:
        """Decide an action that the framework carries out itself, such as a handoff or the offer of a tool."""
        permit = await self._permit(action._replace(resumable=False), reply or Reply())
        if isinstance(permit, Refusal):
            return permit
        if action.form is Form.CALL:
            permit.end(Status.OK)
            await self._settle(permit)
        return None

    async def start_agent(self, action: Action) -> Refusal | None:
        """Decide whether `action.agent` may start. The subject says how, going by its place among the agents."""
        if self._arrivals.is_root(action):
            return None
        parent = self.inside()
        action, allowed = self._arrivals.resolve(action._replace(resumable=False), parent and parent.action)
        action, trail = _nested(action, parent)
        claim = self.resume.claim_passage(action) if self.resume else UNCLAIMED
        permit = await self._admitter.admit(action, Reply(), trail, claim, already_allowed=allowed)
        if isinstance(permit, Refusal):
            return permit
        self._arrivals.started(permit.decision.call)
        return None

    async def call(
        self, action: Action, execute: Execute, reply: Reply | None = None, split: Split = whole_item
    ) -> Any:
        """The tool's result as the model may see it, or a `Refusal`. Calls that share `reply` start in order.

        If `execute` gives an async generator, so does this, and the call lasts until that is read or closed.
        """
        permit = await self._permit(action, reply or Reply())
        if isinstance(permit, Refusal):
            return permit
        is_stream = False
        try:
            result = await self._inside(permit, execute, permit.proposal.arguments.passed)
            if permit.changed:
                return await self._refuse_changed(permit)
            if is_stream := isinstance(result, AsyncGeneratorType):
                self._unread_streams.add(permit)
                return self._stream(permit, result, split)
            ended = self._end(permit, result)
            return None if ended is None and ended is not result else await self._review(permit, ended)
        except Exception as error:
            if permit.changed:
                return await self._refuse_changed(permit)
            if (replaced := await self._fail(permit, error)) is None:
                raise
        finally:
            if not is_stream:
                await self._settle(permit)
        # Raised out here, it does not carry the original along as its context.
        raise replaced

    async def count(self, amounts: Mapping[str, int]) -> None:
        """Count a model's use. If the policy reads usage and it cannot be stored, the run stops."""
        state = self._state
        with state.lock:
            for metric, amount in amounts.items():
                state.counts.add(metric, amount)
        state.use(amounts)
        if state.reads_usage and (saving := state.saving()):
            stored: list[bool] = []

            def save(tx: Transaction) -> None:
                saving(tx)
                tx.after_commit(lambda: stored.append(True))

            await result_of(self.info.store.deferred.start(save))
            if not stored:
                state.stop_for_fault("its usage could not be recorded")

    def note(self, kind: str, fields: Mapping[str, Any]) -> None:
        """Record something about the run that is not a call. `fields` holds no secrets."""
        info, writer = self.info, self.info.keyring.writer
        about = {"user": info.caller.user_id, "session": info.caller.session_id, "run": info.id}
        record = {**about, **tenant_field(info.caller.tenant), "shadow": info.shadow, **fields}
        info.store.deferred.add(lambda tx: writer.append(tx, kind, record))

    async def pause(self) -> None:
        """The framework will go on with this invocation later, and `run.*` must count the whole of it."""
        info = self.info
        if any(path.startswith("run.") for path in info.policy.facts):
            self._state.change(Counts.keep_in_store)
        if info.id != info.invocation:
            key = held_runs.key(info.app, info.caller.user_id, info.invocation, info.caller.tenant)
            try:
                await info.store.submit(lambda tx: held_runs.note_pause(tx, key, info.id))
            except StoreError as error:
                cause = log_failure("A run's counts could not be kept", error)
                self._state.stop_for_fault(f"its counts could not be kept ({cause})")

    def refuse_more(self) -> None:
        """Let nothing more start. Calls that are under way go on to their outcomes."""
        self._state.end()

    async def end(self) -> None:
        self._state.end()
        self._state.scope.caller = None
        for permit in self._unread_streams.copy():
            self._unread_streams.discard(permit)
            permit.withdraw()
        await self.save()

    async def save(self) -> None:
        """Store what the run has counted and seen, and seal its records. It waits only for what a policy reads."""
        state, deferred, waits = self._state, self.info.store.deferred, []
        try:
            works: list[tuple[Work[object] | None, bool]] = [
                (state.saving(), state.reads_usage or state.counts.part is not None)
            ]
            works += [(await observer.closing(), observer.is_read) for observer in state.observers]
            if self.waiting:
                works.append((partial(follow_ups.release, ids=list(self.waiting)), True))
            for work, is_read in works:
                if work and is_read:
                    waits.append(deferred.start(work))
                elif work:
                    deferred.add(work, takes_locks=True)
        finally:
            deferred.add_closing(self.info.keyring.writer.seal)
        for each in waits:
            await result_of(each)

    async def _permit(self, action: Action, reply: Reply) -> Permit | Refusal:
        resume, claim = self.resume if action.form is Form.CALL else None, UNCLAIMED
        if resume:
            action, claim = resume.claim(action)
        elif self.resume:
            claim = self.resume.claim_passage(action)
        action, trail = _nested(action, self.inside())
        permit = await self._admitter.admit(action, reply, trail, claim)
        if isinstance(permit, Permit):
            if action.subject.kind is Kind.AGENT:
                self._arrivals.note(permit.proposal.action, permit.decision.call)
        elif resume:
            resume.abandon()
            resume.refusal = permit.text if claim.grant else resume.refusal
        return permit

    async def _inside(self, permit: Permit, function: Callable[..., Awaitable[Any]], *args: object) -> Any:
        """Run a part of the tool, as this run's caller and inside this call."""
        proposal = permit.proposal
        trail = (*proposal.trail, Step(proposal.action.agent, permit.decision.tool, proposal.action.sent))
        parent = parent_call.set(ParentCall(self, permit, trail, parent_call.get()))
        scope = current_scope.set(self._state.scope)
        try:
            return await function(*args)
        finally:
            current_scope.reset(scope)
            parent_call.reset(parent)

    def _end(self, permit: Permit, result: Any) -> Any:
        """Tell the permit how its call ended, and give the tool's own result."""
        ending, result = (result, result.result) if type(result) is NoEffect else (None, result)
        # A workflow that is used as a tool gives the refusal of a node inside it as its result.
        if ending and ending.paused:
            permit.end(Status.PAUSED, effect=False)
        elif reports_failure(result) or (type(result) is str and result in self._state.refusal_texts):
            permit.end(Status.ERROR, error="the tool returned an error", effect=not ending)
        else:
            permit.end(Status.OK, effect=not ending)
        return result

    async def _refuse_changed(self, permit: Permit) -> Refusal | None:
        """If the function never ran, the refusal has a record, with what it would have received."""
        if permit.was_received:
            reason = "a wrapper called its function again, with values that the rule does not allow"
            permit.end(Status.ERROR, error=reason)
            return refusals.withheld(permit.decision, reason)
        permit.end(Status.CANCELLED, effect=False)
        await self._settle(permit)
        names = ", ".join(f"`{name}`" for name in permit.changed)
        action = permit.proposal.action._replace(
            sent={**permit.proposal.arguments.judged, **permit.changed},
            translate=as_sent,
            obstacle=f"a wrapper around its function changed {names} to a value that the rule does not allow",
        )
        return await self.check(action)

    async def _review(self, permit: Permit, result: Any) -> Any:
        """A result, or one item of a stream, as the guards and `hide` leave it. Observers see the same."""
        call, shown = permit.decision.call, result
        for guard in self._state.guards_after:
            answer = await guard.ask(call, result)
            if isinstance(answer, Rewrite):
                result = shown = answer.value
            elif isinstance(answer, Refuse):
                permit.withheld = answer.reason
                if not self.info.shadow:
                    result = refusals.withheld(permit.decision, answer.reason)
                    shown = result.text
                    break
        if permit.decision.ruling.hide and not (self.info.shadow or isinstance(result, Refusal)):
            try:
                result = shown = hidden(result, permit.decision.ruling.hide)
            except Exception as error:
                permit.withheld = (
                    str(error) if isinstance(error, CannotHide) else "its fields could not be hidden"
                )
                result = refusals.withheld(permit.decision, permit.withheld)
                shown = result.text
        record = permit.record.id if permit.record else None
        await self._state.observe(Content(Source.RESULT, shown, call.agent, call.tool, call, record))
        return result

    async def _fail(self, permit: Permit, error: Exception) -> ToolError | None:
        """The error to raise in place of the tool's, if a guard changed it. A callback may hand it to the model."""
        permit.end(Status.ERROR, error=f"{type(error).__name__}: {error}")
        reviewed = await self._review(permit, {"error": str(error)})
        if isinstance(reviewed, Refusal):
            return ToolError(reviewed.text)
        message = reviewed.get("error", reviewed) if isinstance(reviewed, Mapping) else reviewed
        return None if message == str(error) else ToolError(f"{type(error).__name__}: {message}")

    async def _stream(
        self, permit: Permit, items: AsyncGenerator[Any, None], split: Split
    ) -> AsyncGenerator[Any, None]:
        last = done = object()
        try:
            with self._state.lock:
                if permit not in self._unread_streams:
                    # The run ended before anything read the stream, and took the permit back.
                    return
                self._unread_streams.discard(permit)
            while (item := await self._inside(permit, anext, items, done)) is not done:
                if type(item) is NoEffect:
                    last = item
                    continue
                if parts := split(item):
                    last, reviewed = parts[0], await self._review(permit, parts[0])
                    item = parts[1](reviewed.text if isinstance(reviewed, Refusal) else reviewed)
                yield item
            if permit.changed:
                yield await self._refuse_changed(permit)
            self._end(permit, None if last is done else last)
            return
        except Exception as error:
            if permit.changed:
                yield await self._refuse_changed(permit)
                return
            if (replaced := await self._fail(permit, error)) is None:
                raise
        finally:
            try:
                await self._inside(permit, items.aclose)
            finally:
                await self._settle(permit)
        raise replaced

    async def _settle(self, permit: Permit) -> None:
        if returned := permit.settle():
            # The same call may be made again at once, in any process.
            await result_of(returned)
        if self._state.ended:
            await self.save()


def _nested(action: Action, parent: ParentCall | None) -> tuple[Action, tuple[Step, ...]]:
    """The action with the agents around its parent call, and the calls that it is inside."""
    if parent is None:
        return action, ()
    return action._replace(within=(*action.within, parent.action.agent, *parent.action.within)), parent.trail
