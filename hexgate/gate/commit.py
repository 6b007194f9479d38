"""The transaction that decides calls: bans, budgets, the grant and the record, all or nothing.

The calls of one reply share it, and are decided in their order. Every transaction takes its locks in one
order: budgets, the agent's usage, the user's usage, the run's parts, and last the user's requests.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from hexgate.approvals import ApprovalRequest, follow_ups, grants, held_runs, requests
from hexgate.approvals.grants import Held
from hexgate.approvals.held_runs import Step
from hexgate.audit.masking import Masker
from hexgate.audit.secrets import MASK
from hexgate.audit.writer import Written
from hexgate.gate.action import Action, Arguments, Form
from hexgate.gate.counts import Counts, lock_usage, new_part, read_usage, run_key
from hexgate.gate.decide import Case, Next, Verdict, decide
from hexgate.gate.recording import facts_read
from hexgate.gate.resume import Claim, approved_as, was_approved
from hexgate.gate.state import RunState
from hexgate.limits import Ban, bans, budgets
from hexgate.limits.budgets import Bucket, Charge, Resolved, Tally
from hexgate.limits.retry import with_retry_time
from hexgate.notices.notifier import Notifier
from hexgate.policy.engine.budgeting import cap_of, value_of
from hexgate.policy.engine.facts import LIMITS, NOW
from hexgate.runtime import Decision, Outcome
from hexgate.runtime.call import Kind
from hexgate.runtime.decision import SCOPES, Limit
from hexgate.store import Transaction, Work


class Proposal(NamedTuple):
    """An action that is ready to be decided. `case` lacks only what the store knows."""

    action: Action
    arguments: Arguments
    case: Case
    claim: Claim
    trail: tuple[Step, ...]
    """The calls that this one is inside."""
    masker: Masker
    masked_args: dict[str, Any]
    trace: str | None


class Committed(NamedTuple):
    """A verdict with its record. `give_back` undoes in the store what the action was charged."""

    verdict: Verdict
    record: Written | None = None
    give_back: Sequence[Work[None]] = ()
    opened: ApprovalRequest | None = None


def find_bans(
    state: RunState, tx: Transaction, proposals: Sequence[Proposal]
) -> tuple[bool, list[Ban | None]]:
    """Whether any ban is in force, and the one that stops each action."""
    info, now = state.info, time.time()
    if state.store_generation is None:
        state.store_generation = info.store.generation
    elif state.store_generation != info.store.generation:
        # The bans, budgets and records that this run began under are gone.
        state.stop_for_fault("its store was deleted or replaced")
    if not bans.any_in_force(tx, now):
        return False, [None] * len(proposals)
    return True, [
        bans.stopping(
            tx,
            now,
            info.caller.user_id,
            (info.agent, each.action.agent, *each.action.within),
            (each.case.call.tool, *each.action.subject.aliases),
            info.caller.tenant,
        )
        for each in proposals
    ]


class Commit:
    """One try at the transaction. It works on a copy of the run's counts, and they change once it commits."""

    def __init__(
        self, state: RunState, tx: Transaction, usage: dict[str, int], notifier: Notifier | None
    ) -> None:
        self._notifier = notifier
        self._state, self._info, self._tx = state, state.info, tx
        self._writer = state.info.keyring.writer
        self._usage = dict(usage)
        self._now = time.time()
        self._counts = state.snapshot()
        self._changes: list[tuple[Callable[..., None], tuple[object, ...]]] = []

    def decide_all(self, proposals: Sequence[Proposal], found_bans: Sequence[Ban | None]) -> list[Committed]:
        state, info, tx = self._state, self._info, self._tx
        charged = [self._buckets(each) for each in proposals]
        for name in sorted({bucket.name for each in charged for bucket in each}):
            tx.lock(name)
        if state.reads_usage:
            lock_usage(tx, info)
        if part := self._counts.part:
            tx.lock(key := run_key(info))
            self._change(Counts.set, "other_parts", held_runs.parts(tx, key, but=part))
        results = list(map(self._decide, proposals, found_bans, charged))
        if state.reads_usage:
            state.store_usage(tx, self._usage)
        self._counts.save_part(tx, info)
        tx.after_commit(self._apply)
        return results

    def _change(self, method: Callable[..., None], *args: object) -> None:
        method(self._counts, *args)
        self._changes.append((method, args))

    def _use(self, metric: str, amount: int = 1) -> None:
        self._usage[metric] = self._usage.get(metric, 0) + amount

    def _apply(self) -> None:
        with self._state.lock:
            for method, args in self._changes:
                method(self._state.counts, *args)
            if not self._state.reads_usage:
                self._state.use(self._usage)

    def _buckets(self, proposal: Proposal) -> list[Bucket]:
        info, limits = self._info, proposal.case.plan.limits
        # A step on the way back to a held call paid when it first ran.
        if not limits or proposal.claim.repeated or proposal.case.already_allowed:
            return []
        caller = info.caller
        resolved = tuple([_resolved(limit, proposal) for limit in limits])
        return budgets.buckets(
            limits,
            caller.user_id,
            info.app,
            caller.session_id,
            info.id,
            proposal.action.agent,
            resolved,
            caller.tenant,
        )

    def _decide(self, proposal: Proposal, ban: Ban | None, buckets: list[Bucket]) -> Committed:
        info, tx = self._info, self._tx
        tally = Tally(tx, buckets, self._now) if buckets else None
        case = self._completed(proposal, ban, tally)
        verdict, held = decide(info.policy, case, shadow=info.shadow), None
        if verdict.next is Next.FIND_REQUESTS:
            held = self._held(proposal, verdict.decision)
            verdict = decide(info.policy, case._replace(found=grants.find(tx, held)), shadow=info.shadow)
            if verdict.next is Next.TAKE_CONFIRMATION:
                self._take_confirmation(proposal)
                verdict = decide(info.policy, case._replace(found=grants.find(tx, held)), shadow=info.shadow)
        if verdict.next is Next.ASK_HANDLER:
            return Committed(self._requested(proposal, verdict, requests.new_id()))
        give_back: list[Work[None]] = []
        opened = None
        if case.answer:
            give_back += self._note_answer(proposal, verdict)
        if held and verdict.next is Next.OPEN_REQUEST:
            opened = grants.open_request(tx, held, requests.new_id())
            verdict = self._requested(proposal, verdict, opened.id)
            self._change(Counts.keep_in_store, new_part())
            if self._notifier:
                self._notifier.opened(tx, opened)
            if proposal.action.resumable:
                follow_ups.add(tx, opened, info.app, info.agent)
        if held and verdict.decision.outcome is Outcome.DENY and (ended := verdict.decision.request_id):
            # This refusal tells the agent that the request is over.
            follow_ups.set_told(tx, ended)
        if held and verdict.next in (Next.OPEN_REQUEST, Next.WAIT):
            waiting = {**self._counts.waiting, str(verdict.decision.request_id): held_runs.places(held.steps)}
            self._change(Counts.set, "waiting", waiting)
        if verdict.next is Next.SPEND_GRANT:
            give_back.append(self._spend_grant(proposal, verdict))
        decision = verdict.decision
        if tally and verdict.runs and decision.allowed:
            charges: list[Charge] = tally.spend(decision.ruling.limits, decision.args)
            give_back[:0] = [partial(budgets.give_back, charge=charge) for charge in charges]
        elif tally and decision.ruling.spent:
            verdict = verdict._replace(decision=with_retry_time(decision, tally, info.policy.evaluate))
        self._count(proposal, verdict, ban)
        record = self._writer.add(tx, "decision", self._record(proposal, verdict.decision))
        return Committed(verdict, record, give_back, opened)

    def _completed(self, proposal: Proposal, ban: Ban | None, tally: Tally | None) -> Case:
        """The case with what only the store knows. These facts replace any of their names from an observer."""
        case, counts = proposal.case, self._counts
        call, plan = case.call, case.plan
        facts: dict[str, Any] = {}
        if tally:
            facts[LIMITS] = tally.used
        if plan.facts:
            facts |= read_usage(self._tx, self._info, counts, plan.facts, self._now)
            facts[NOW] = self._now
            facts["run"] = counts.facts(self._info, call.tool, counted=proposal.claim.repeated)
        if facts:
            case = case._replace(call=call._replace(facts={**call.facts, **facts}))
        if proposal.claim.repeated:
            case = case._replace(
                repeats_approved=was_approved(proposal.action, call.tool, counts.other_parts)
            )
        # The run can stop while a call waits for its facts, for a handler or for the store.
        if stopped := self._state.objection:
            case = case._replace(stopped=stopped)
        return case._replace(ban=ban) if ban else case

    def _held(self, proposal: Proposal, decision: Decision) -> Held:
        info, action = self._info, proposal.action
        steps = (*proposal.trail, Step(action.agent, decision.tool, action.sent))
        return grants.held(
            decision, info.policy, info.app, info.id, steps, action.resumable, self._writer.key, self._now
        )

    def _requested(self, proposal: Proposal, verdict: Verdict, request_id: str) -> Verdict:
        decision = verdict.decision
        self._change(Counts.add, "approvals")
        fields = {
            "request": request_id,
            "args": proposal.masked_args,
            "approvers": decision.ruling.approvers,
            "quorum": decision.ruling.quorum,
            "confirm": decision.ruling.confirm,
            "rule": decision.rule,
        }
        self._writer.append(self._tx, "request", self._state.about(decision.call, proposal.masker) | fields)
        return verdict._replace(decision=decision.amended(request_id=request_id))

    def _take_confirmation(self, proposal: Proposal) -> None:
        given, caller = proposal.case.confirmation, self._info.caller
        assert given is not None
        user, roles, tenant = caller.user_id, caller.user_roles, caller.tenant
        request = requests.answer(
            self._tx,
            given.request_id,
            approve=given.confirmed,
            user=user,
            roles=roles,
            reason=None,
            now=self._now,
            tenant=tenant,
        )
        if self._notifier:
            self._notifier.answered(self._tx, request, user, None)
        fields = requests.answer_record(request, user, roles, tenant, None)
        self._writer.append(
            self._tx, "answer", self._state.about(proposal.case.call, proposal.masker) | fields
        )

    def _note_answer(self, proposal: Proposal, verdict: Verdict) -> list[Work[None]]:
        answer, decision = proposal.case.answer, verdict.decision
        assert answer is not None
        fields = {"request": answer.request_id, "approved": answer.approved, "approver": grants.HANDLER}
        if answer.reason:
            fields["reason"] = answer.reason
        self._writer.append(self._tx, "answer", self._state.about(decision.call, proposal.masker) | fields)
        if not (verdict.runs and decision.request_id == answer.request_id and proposal.case.can_wait):
            return []
        # If the call takes no effect, the handler's yes becomes a grant, so that nobody is asked twice.
        return [lambda tx: grants.keep_answer(tx, self._held(proposal, decision), answer.request_id)]

    def _spend_grant(self, proposal: Proposal, verdict: Verdict) -> Work[None]:
        assert verdict.request is not None
        give_back = grants.spend(self._tx, verdict.request)
        if proposal.claim.grant:
            # What follows several held calls goes on once, after the last of them.
            waiting = held_runs.still_waiting(self._tx, self._counts.other_parts)
        else:
            waiting = {id: each for id, each in self._counts.waiting.items() if id != verdict.request.id}
        self._change(Counts.set, "waiting", waiting)
        return give_back

    def _count(self, proposal: Proposal, verdict: Verdict, ban: Ban | None) -> None:
        decision = verdict.decision
        if is_counted(proposal) and verdict.runs:
            self._change(Counts.add_call, decision.tool)
            self._use("tool_calls")
        if verdict.runs and decision.request_id:
            self._change(Counts.add_approved, approved_as(proposal.action, decision.tool))
        if proposal.action.form is Form.CALL and decision.outcome is Outcome.DENY and not verdict.incomplete:
            self._change(Counts.add, "denials")
            self._use("denials")
        if proposal.action.subject.kind is Kind.ADMISSION and not verdict.runs:
            # Otherwise a caller who kept asking would never come back under a cap on invocations.
            self._usage["invocations"] = 0
        if ban and (ban.kind == "user" or (ban.kind, ban.name) == ("agent", self._info.agent)):
            self._tx.after_commit(partial(self._state.stop, str(ban)))

    def _record(self, proposal: Proposal, decision: Decision) -> dict[str, Any]:
        info, masker, ruling, call = self._info, proposal.masker, decision.ruling, decision.call
        fields = self._state.about(call, masker)
        fields.update(
            app=info.app,
            roles=info.caller.user_roles,
            attributes=self._state.attributes,
            args=proposal.masked_args,
            outcome=ruling.outcome,
            reason=masker.label(ruling.reason),
            role=ruling.role,
            rule=decision.rule,
            policy=info.policy.hash,
            trace=proposal.trace,
        )
        if info.agent != call.agent:
            fields["root"] = info.agent
        if masker.altered:
            fields["masked"] = masker.altered
        if call.route is not None:
            fields["route"] = masker.label(call.route)
        if ruling.request_id:
            fields["request"] = ruling.request_id
        if paths := proposal.case.plan.facts:
            fields |= facts_read(call, paths, proposal.case.plan.redact)
        if ruling.hide:
            fields["hide"] = ruling.hide
        return fields


def _resolved(limit: Limit, proposal: Proposal) -> Resolved | None:
    call = proposal.case.call
    if (cap := cap_of(limit, call)) is None:
        return None
    if limit.per in SCOPES:
        return Resolved(cap)
    if (value := value_of(limit, call)) is None:
        return None
    path = limit.per.partition(".")[2]
    shown = Masker(proposal.case.plan.redact).arguments({path: value})[path]
    is_secret = shown != value or any(f"{path}.".startswith(f"{each}.") for each in proposal.masker.altered)
    return Resolved(cap, value, MASK if is_secret else value)


def is_counted(proposal: Proposal) -> bool:
    """Whether the action adds to `run.tool_calls` if it runs."""
    return proposal.action.form is Form.CALL and not proposal.claim.repeated
