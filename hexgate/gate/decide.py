"""Whether an action may run. This is the only place that says yes.

The checks come in this order, and the first that refuses gives the answer:

1. A ban on the user, on an agent or on the tool.
2. The run has stopped or ended.
3. The action is invalid: its arguments cannot be read, or it cannot be gated.
4. A guard refused it.
5. The policy, whose facts include what is left of each budget.
6. The call lacks a required argument, so it would be charged for doing nothing.
7. Approval, if the policy asks for it or the call is being resumed or confirmed.

Nothing here reads a clock or a store, or changes anything. Where more must be known, the verdict says what.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from hexgate.approvals import ApprovalRequest
from hexgate.approvals.grants import MAX_CALL_BYTES, Found, standing
from hexgate.approvals.requests import APPROVED, DENIED
from hexgate.gate.action import Confirmation
from hexgate.limits import Ban
from hexgate.policy import Plan, PolicySet
from hexgate.policy.engine.budgeting import amount_of, value_of
from hexgate.policy.engine.facts import LOOKUP
from hexgate.runtime import Call, Decision, Outcome, Ruling
from hexgate.runtime.decision import SCOPES, Limit, refusal

ALLOW, DENY = Outcome.ALLOW, Outcome.DENY
DECLINED = "Do not repeat this call. Tell the user that it was declined."
_ALREADY_ALLOWED = Ruling(ALLOW, "it needs no rule")


class Answer(NamedTuple):
    """What the approval handler said to a request, and after how many seconds."""

    request_id: str
    approved: bool
    seconds: float
    reason: str | None = None


class Case(NamedTuple):
    """All that is known of one action."""

    call: Call
    plan: Plan
    ban: Ban | None = None
    stopped: str | None = None
    unreadable: str | None = None
    obstacle: str | None = None
    guard: str | None = None
    missing: tuple[str, ...] = ()
    already_allowed: bool = False
    """An agent starts because of a call that the policy has allowed under that agent's key."""
    grant: str | None = None
    """The request that is being resumed, if this is the call that it holds."""
    repeats_approved: bool = False
    """The call was approved once, and is made again only to get back to the held call inside it."""
    can_wait: bool = True
    has_handler: bool = False
    answer: Answer | None = None
    found: Found | None = None
    confirmation: Confirmation | None = None

    @property
    def bound_to(self) -> str | None:
        """The request that this call is made for. The call runs on that request's grant, or not at all."""
        return self.grant or (self.confirmation.request_id if self.confirmation else None)


class Next(Enum):
    """What the gate must do about approval."""

    NOTHING = auto()
    FIND_REQUESTS = auto()
    """Decide again with `Case.found`."""
    ASK_HANDLER = auto()
    """Decide again with `Case.answer`."""
    TAKE_CONFIRMATION = auto()
    """Answer the request in the caller's name, and decide again with a new `Case.found`."""
    OPEN_REQUEST = auto()
    WAIT = auto()
    SPEND_GRANT = auto()


class Verdict(NamedTuple):
    """The action may start only if `runs`. That differs from `decision.allowed` in shadow mode alone."""

    decision: Decision
    runs: bool = False
    next: Next = Next.NOTHING
    request: ApprovalRequest | None = None
    incomplete: bool = False


def decide(policy: PolicySet, case: Case, *, shadow: bool) -> Verdict:
    call, plan = case.call, case.plan
    if case.ban:
        return Verdict(refusal(call, str(case.ban)))
    # Where no rule could allow the call anyway, that is the more useful reason to give.
    obstacle = case.obstacle if plan.possible else None
    if objection := case.stopped or case.unreadable or obstacle or case.guard:
        decision = refusal(call, objection)
    else:
        decision = Decision(_ALREADY_ALLOWED, call) if case.already_allowed else policy.evaluate(call)
    # Shadow mode runs what these checks refuse. A grant is still good for one call only.
    if shadow and not case.bound_to:
        return Verdict(decision, runs=True)
    outcome = decision.ruling.outcome
    if outcome is DENY:
        return Verdict(decision)
    # Where nothing is counted, the framework's own answer to such a call costs nothing.
    if case.missing and (outcome is not ALLOW or decision.ruling.limits or policy.facts):
        names = ", ".join(f"`{name}`" for name in case.missing)
        return Verdict(refusal(call, f"it lacks a required argument: {names}"), incomplete=True)
    if outcome is ALLOW and not case.bound_to:
        return Verdict(decision, runs=True)
    return _approval(decision, case)


def covers(policy: PolicySet, call: Call, args: Mapping[str, Any]) -> bool:
    """Whether the policy allows `call` with `args` too, at the same cost. An approval is for no other arguments."""
    changed = call._replace(args=args)
    if results := call.facts.get(LOOKUP):
        # A result says nothing of another record. Each comes after those that its arguments read.
        kept: dict[str, Any] = {}
        changed = changed._replace(facts={**call.facts, LOOKUP: kept})
        for name, result in results.items():
            if policy.lookup_arguments(name, changed) == policy.lookup_arguments(name, call):
                kept[name] = result
    before, after = policy.evaluate(call).ruling, policy.evaluate(changed).ruling
    same_terms = (after.limits, after.hide) == (before.limits, before.hide)
    return (
        after.outcome is ALLOW
        and same_terms
        and all(_cost(each, changed) == _cost(each, call) for each in after.limits)
    )


def _cost(limit: Limit, call: Call) -> tuple[object, ...]:
    return amount_of(limit, call.args), limit.per in SCOPES or value_of(limit, call)


def _approval(decision: Decision, case: Case) -> Verdict:
    if case.repeats_approved:
        return _approved(decision, "it was approved, and leads to a call that now is too", None)
    ruling, bound_to = decision.ruling, case.bound_to
    # The handler is one answer from someone unknown, so it cannot stand for several people or for the caller.
    has_handler = case.has_handler and ruling.quorum == 1 and not ruling.confirm
    if case.answer and (has_handler or not case.answer.approved):
        return _answered(decision, case.answer)
    if not case.can_wait:
        return Verdict(decision, next=Next.ASK_HANDLER if has_handler else Next.NOTHING)
    if case.found is None:
        return Verdict(decision, next=Next.FIND_REQUESTS)
    if confirming := _confirming(case, case.found):
        return Verdict(decision, next=Next.TAKE_CONFIRMATION, request=confirming)
    request = standing(case.found.requests, ruling)
    if request and request.status == APPROVED and bound_to in (None, request.id):
        people = " and ".join(each.user for each in request.approvals)
        approved = _approved(decision, f"{people} approved it", request.id)
        return approved._replace(next=Next.SPEND_GRANT, request=request)
    if case.grant:
        reason = f"the grant of request {case.grant} is spent, has expired, or no longer fits this call"
        return _denied(decision, reason, request_id=case.grant)
    if bound_to and not (request and request.id == bound_to):
        reason = f"request {bound_to} is spent, has expired, or is not for this caller and this call"
        return _denied(decision, reason, request_id=bound_to)
    if has_handler and not bound_to:
        return Verdict(decision, next=Next.ASK_HANDLER)
    if request and request.status == DENIED:
        reason = f"{request.answered_by} declined request {request.id}"
        reason += f" ({request.answer_reason})" if request.answer_reason else ""
        return _denied(decision, reason, advice=DECLINED, request_id=request.id)
    if request:
        return Verdict(decision.amended(request_id=request.id), next=Next.WAIT)
    if case.found.too_large:
        too_large = f"its arguments are over the {MAX_CALL_BYTES >> 20} MiB that a request holds"
        return _denied(decision, f"{decision.reason}, and {too_large}")
    if case.found.no_room:
        return _denied(decision, f"{decision.reason}, and {case.found.no_room}")
    return Verdict(decision, next=Next.OPEN_REQUEST)


def _confirming(case: Case, found: Found) -> ApprovalRequest | None:
    """The request for this exact call that has yet to take the answer which came with the call."""
    given, caller = case.confirmation, case.call.caller
    for request in found.requests:
        if given and request.id == given.request_id and request.confirm:
            refused = request.why_not(caller.user_id, (), caller.tenant, approve=given.confirmed)
            return None if refused else request
    return None


def _answered(decision: Decision, answer: Answer) -> Verdict:
    if not answer.approved:
        reason = f"{decision.reason}, which was not given"
        reason += f" ({answer.reason})" if answer.reason else ""
        return Verdict(decision.amended(reason=reason, advice=DECLINED, request_id=answer.request_id))
    if answer.seconds >= decision.ruling.expires_in:
        return _denied(decision, "its approval came too late", request_id=answer.request_id)
    return _approved(decision, "the approval handler approved it", answer.request_id)


def _approved(decision: Decision, reason: str, request_id: str | None) -> Verdict:
    return Verdict(decision.amended(outcome=ALLOW, reason=reason, request_id=request_id), runs=True)


def _denied(decision: Decision, reason: str, **more: str) -> Verdict:
    return Verdict(decision.amended(outcome=DENY, reason=reason, **more))
