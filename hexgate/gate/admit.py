"""Takes one action from its arrival to a permit or a refusal. Whatever goes wrong on the way refuses it."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import inspect
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hexgate.approvals import ApprovalRequest
from hexgate.approvals.held_runs import Step
from hexgate.audit.masking import Masker
from hexgate.gate.action import Action, Form
from hexgate.gate.commit import Commit, Committed, Proposal, find_bans
from hexgate.gate.decide import Answer, Case, Next, Verdict, decide
from hexgate.gate.generated import as_requested
from hexgate.gate.guards import Refuse
from hexgate.gate.lookups import Lookups
from hexgate.gate.observer import Decided
from hexgate.gate.order import Place, Reply
from hexgate.gate.permit import Permit
from hexgate.gate.prepare import gathered, guarded, routed, translated
from hexgate.gate.refusals import Refusal
from hexgate.gate.resume import UNCLAIMED, Claim
from hexgate.gate.state import RunState, log_failure
from hexgate.limits import Ban, bans
from hexgate.notices.notifier import Notifier
from hexgate.policy import Plan
from hexgate.policy.engine.facts import LOOKUP
from hexgate.policy.engine.routing import route
from hexgate.runtime import Call, Decision
from hexgate.runtime.decision import refusal
from hexgate.runtime.threads import in_thread, result_of, running_future
from hexgate.store import StoreError, Transaction

logger = logging.getLogger("hexgate")

# A call that waited longer than this for the calls before it looks for a ban again.
BANS_FRESH_SECONDS = 0.002


@dataclass(slots=True)
class Shared:
    """What the runs of one gate have in common."""

    approval_handler: Callable[[Decision], Any] | None = None
    on_approval_request: Callable[[ApprovalRequest], Any] | None = None
    trace_id: Callable[[], str | None] = lambda: None
    lookups: Lookups = field(default_factory=lambda: Lookups(()))
    notifier: Notifier | None = None
    saw_no_bans: bool = False


class Admitter:
    def __init__(self, state: RunState, shared: Shared) -> None:
        self._state, self._info, self._shared = state, state.info, shared
        self._reads_other_runs = state.reads_usage or any(each.is_read for each in state.observers)
        self._in_turn = bool(state.guards_before) or any(each.in_turn for each in state.observers)

    async def admit(
        self,
        action: Action,
        reply: Reply,
        trail: tuple[Step, ...] = (),
        claim: Claim = UNCLAIMED,
        already_allowed: bool = False,
    ) -> Permit | Refusal:
        """The caller must start the action, or settle its permit, before it awaits anything else."""
        began, place = time.perf_counter(), reply.join()
        try:
            place.proposal = await self._prepare(action, reply, place, trail, claim, already_allowed)
            committed = await self._decide(reply, place)
            proposal = place.proposal
        except Exception as error:
            self._abandon(place)
            cause = log_failure("A call was refused because it could not be recorded", error)
            call = Call(route(self._info.policy, action.subject).tool, {}, self._info.caller, action.agent)
            proposal, committed = (
                None,
                Committed(Verdict(refusal(call, f"it could not be recorded, as {cause}"))),
            )
        except BaseException:
            self._abandon(place)
            raise
        finally:
            reply.leave(place)
        verdict, decision = committed.verdict, committed.verdict.decision
        if committed.record or not verdict.runs:
            tool = (proposal.masker if proposal else Masker()).label(decision.tool)
            is_call = action.form is Form.CALL and not verdict.incomplete
            record = committed.record.id if committed.record else None
            decided = Decided(decision, is_call, tool, record, time.perf_counter() - began)
            for observer in self._state.observers:
                observer.decided(decided)
        if proposal and verdict.runs:
            return Permit(self._state, proposal, committed)
        text = decision.as_error_message()
        if action.form is Form.CALL:
            self._state.note_refusal(decision, text)
        if committed.opened and self._shared.on_approval_request:
            await _call_back("on_approval_request", self._shared.on_approval_request, committed.opened)
        return Refusal(
            decision, text, missing=proposal.case.missing if proposal and verdict.incomplete else ()
        )

    async def _prepare(
        self, action: Action, reply: Reply, place: Place, trail: tuple[Step, ...], claim: Claim, allowed: bool
    ) -> Proposal:
        state, guard = self._state, None
        # A guard or a fact may depend on what an earlier call of the reply does, so such a call waits for it.
        if self._in_turn:
            await reply.turn_of(place)
        arguments, unreadable = translated(action, action.sent)
        sent = action.sent
        if arguments.typed is not None:
            sent, arguments = await as_requested(state, action, arguments, claim)
        if state.guards_before and not unreadable:
            arguments, guard = await guarded(state, action._replace(sent=sent), arguments)
        action, call, plan = routed(state, action, arguments)
        if plan.facts:
            await reply.turn_of(place)
            # Another policy's runs in this process may have used or seen what this one reads.
            if self._reads_other_runs and (written := self._info.store.deferred.hurry()):
                await result_of(written)
        if (plan.possible or self._info.shadow) and not (unreadable or guard or allowed or state.objection):
            call = await gathered(state, action, call, plan)
            if plan.facts:
                call = await self._looked_up(call, plan)
        case = Case(
            call,
            plan,
            unreadable=unreadable,
            obstacle=action.obstacle,
            guard=guard,
            missing=arguments.missing,
            already_allowed=allowed,
            grant=claim.grant,
            can_wait=action.form is not Form.OFFER,
            has_handler=self._shared.approval_handler is not None,
            confirmation=action.confirmation,
        )
        masker = Masker(plan.redact)
        masked = masker.arguments(call.args)
        return Proposal(action, arguments, case, claim, trail, masker, masked, self._shared.trace_id())

    async def _looked_up(self, call: Call, plan: Plan) -> Call:
        if LOOKUP not in plan.roots:
            return call
        return await self._shared.lookups.gather(self._info.policy, call, plan)

    async def _decide(self, reply: Reply, place: Place) -> Committed:
        """Returns a verdict that runs only when the action is first in its line."""
        assert place.proposal is not None
        case = place.proposal.case
        if place.proposal.action.form is not Form.CALL and (case.already_allowed or not case.plan.ruled):
            # No rule has a say, so this needs a record only if it is refused.
            known = case._replace(ban=await self._find_ban(place.proposal), stopped=self._state.objection)
            verdict = decide(self._info.policy, known, shadow=self._info.shadow)
            if verdict.decision.allowed:
                return Committed(verdict)
        if reply.expected > 0 and reply.is_first(place) and not self._in_turn:
            await asyncio.sleep(0)
        while True:
            led = False
            while place.commit is None:
                if led := reply.is_first(place):
                    await self._commit(reply)
                else:
                    await place.woken()
            committed = (await result_of(place.commit))[place.index]
            if committed.verdict.next is Next.ASK_HANDLER:
                answer = await self._ask_handler(committed.verdict.decision)
                # A person may take an hour, and the records may have changed meanwhile.
                call = await self._looked_up(case.call, case.plan) if answer.approved else case.call
                place.proposal = place.proposal._replace(case=case._replace(call=call, answer=answer))
            elif led or not committed.verdict.runs:
                return committed
            else:
                await reply.turn_of(place)
                if await self._still_holds(reply, place.proposal):
                    return committed
                # The refusal that it now gets has a record of its own.
                self._abandon(place)
                place.proposal = place.proposal._replace(case=place.proposal.case._replace(answer=None))
            place.commit = None

    async def _commit(self, reply: Reply) -> None:
        """Decide the first call of the line, and those that are ready behind it, in one transaction."""
        state, done = self._state, running_future()
        while True:
            with state.lock:
                if (earlier := state.deciding) is None or earlier.done():
                    state.deciding = done
                    break
            with contextlib.suppress(Exception):
                await result_of(earlier)
        places = list(reply.ready())
        proposals = [place.proposal for place in places if place.proposal]
        for index, place in enumerate(places):
            place.commit, place.index = done, index
        usage = state.take_usage()
        results: list[Committed] = []

        def work(tx: Transaction) -> list[Committed]:
            results.clear()
            reply.bans_read = (time.monotonic(), bans.made_here())
            commit = Commit(state, tx, usage, self._shared.notifier)
            results.extend(commit.decide_all(proposals, self._bans(tx, proposals)))
            return results

        def finish(tried: Future[list[Committed]]) -> None:
            if (error := tried.exception()) is None:
                done.set_result(results)
                return
            state.use(usage)
            for proposal, committed in zip(proposals, results, strict=False):
                if committed.verdict.runs:
                    Permit(state, proposal, committed).withdraw_if_stored()
            done.set_exception(error)

        self._info.store.start(work).add_done_callback(finish)
        try:
            await result_of(done)
        finally:
            for place in places:
                place.wake()

    def _bans(self, tx: Transaction, proposals: list[Proposal]) -> list[Ban | None]:
        in_force, found = find_bans(self._state, tx, proposals)
        self._shared.saw_no_bans = not in_force
        return found

    async def _find_ban(self, proposal: Proposal) -> Ban | None:
        try:
            return (await self._info.store.submit(partial(self._bans, proposals=[proposal]), write=False))[0]
        except StoreError:
            # Nobody was banned, so the model may still speak, and tell the user why each of its calls is refused.
            if proposal.action.form is Form.START and self._shared.saw_no_bans:
                return None
            raise

    async def _still_holds(self, reply: Reply, proposal: Proposal) -> bool:
        """Whether nothing has come since the commit that stops a call which had to wait for its turn."""
        now, made = time.monotonic(), bans.made_here()
        read_at, made_then = reply.bans_read
        if not self._shared.saw_no_bans or made != made_then or now - read_at > BANS_FRESH_SECONDS:
            if await self._find_ban(proposal):
                return False
            reply.bans_read = (now, made)
        return self._info.shadow or not self._state.objection

    def _abandon(self, place: Place) -> None:
        """Give back what an action is charged that will not start. Its commit may still be under way."""
        commit, proposal, index, state = place.commit, place.proposal, place.index, self._state
        place.commit = None

        def withdraw(done: Future[list[Committed]]) -> None:
            if proposal and done.exception() is None and done.result()[index].verdict.runs:
                Permit(state, proposal, done.result()[index]).withdraw()

        if commit:
            commit.add_done_callback(withdraw)

    async def _ask_handler(self, decision: Decision) -> Answer:
        assert self._shared.approval_handler is not None and decision.request_id is not None
        shown = Decision(decision.ruling, decision.call._replace(args=copy.deepcopy(decision.args)))
        asked = time.time()
        said = await _call_back("approval_handler", self._shared.approval_handler, shown)
        reason = Masker().text(str(said.reason)) if isinstance(said, Refuse) else None
        return Answer(decision.request_id, said is True, time.time() - asked, reason)


async def _call_back(name: str, function: Callable[[Any], Any], argument: object) -> object:
    """The application's answer, or None if it raised. A plain function may wait for a person, so it gets a thread."""
    try:
        is_async = inspect.iscoroutinefunction(function)
        answer = function(argument) if is_async else await in_thread(function, argument)
        return await answer if inspect.isawaitable(answer) else answer
    except Exception as error:
        logger.error("%s raised %s, so nothing was approved.", name, type(error).__name__)
        return None
