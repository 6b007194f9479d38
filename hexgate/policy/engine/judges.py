"""Rules to closures that pick a `Ruling`. Every ruling is made here, ahead of the call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hexgate.policy.engine.budgeting import EXACT, amount_of, cap_of, value_of
from hexgate.policy.engine.compiler import Test
from hexgate.policy.engine.facts import LIMITS, LOOKUP, TRUST
from hexgate.policy.engine.tree import STRICTNESS, Constraint, Forbid, Rule, Tier
from hexgate.policy.faults import Span, quoted
from hexgate.runtime import Call, Outcome, Ruling
from hexgate.runtime.decision import SCOPES

Judge = Callable[[Call], Ruling]
Tests = Callable[[Constraint], Test]
# A constraint's test, and the rulings for when it is false and unknown.
Check = tuple[Test, Ruling, Ruling]

ALLOW, DENY = Outcome.ALLOW, Outcome.DENY
_UNUSABLE = "a value that it reads is missing, of the wrong type or not finite"
_UNCHECKED = "the rule has a trust bar, which is checked only in a run"
_ADJUST = "You may call it again with arguments that fit, if the user would want that. If not, tell the user."


def denial(reason: str, role: str | None, span: Span | None, **more: Any) -> Ruling:
    return Ruling(DENY, reason, role, span.file if span else None, span.line if span else None, **more)


def constant(ruling: Ruling) -> Judge:
    return lambda call: ruling


def describe(role: str | None) -> str:
    return "a caller with no roles" if role is None else f"role {quoted(role)}"


def rule_judge(rule: Rule, shared: Sequence[Constraint], role: str | None, tests: Tests) -> Judge:
    """One role's answer under `rule`. `shared` are its role-wide constraints."""
    if all(tier.mode is DENY for tier in rule.tiers):
        return constant(denial(f"the policy denies it to {describe(role)}", role, rule.span))
    if len(rule.tiers) == 1:
        tier = rule.tiers[0]
        return _checked([*shared, *tier.constraints], role, tests, _grant(tier, role))
    return _checked(shared, role, tests, _tiered(rule.tiers, role, tests))


def _check(constraint: Constraint, role: str | None, tests: Tests) -> Check:
    needs = constraint.reason or f"{describe(role)} needs {quoted(constraint.text)}"
    doubt = (
        f"{needs.rstrip('. ')} (this could not be checked, as {_UNUSABLE})"
        if constraint.reason
        else f"{needs}, and {_UNUSABLE}"
    )
    more = {"advice": _ADJUST} if any(path.startswith("args") for path in constraint.reads) else {}
    untrue, unknown = (denial(why, role, constraint.span, **more) for why in (needs, doubt))
    return tests(constraint), untrue, unknown


def _checked(
    constraints: Sequence[Constraint], role: str | None, tests: Tests, then: Ruling | Judge
) -> Judge:
    checks = tuple(_check(each, role, tests) for each in constraints)
    granted = then if isinstance(then, Ruling) else None
    if not checks:
        return constant(then) if isinstance(then, Ruling) else then

    def judge(call: Call) -> Ruling:
        for test, untrue, unknown in checks:
            truth = test(call, role, None)
            if truth is not True:
                return unknown if truth is None else untrue
        return granted or then(call)  # type: ignore[operator]

    return judge


def _tiered(tiers: Sequence[Tier], role: str | None, tests: Tests) -> Judge:
    steps = [
        (tier, [_check(each, role, tests) for each in tier.constraints], _grant(tier, role)) for tier in tiers
    ]
    granting = [(tier, checks) for tier, checks, _ in steps if tier.mode is not DENY]
    unmatched = denial(f"no tier of the rule fits for {describe(role)}", role, tiers[-1].span)

    def judge(call: Call) -> Ruling:
        undecided: list[tuple[Tier, Ruling]] = []
        for tier, checks, granted in steps:
            doubt = None
            for test, _, unknown in checks:
                truth = test(call, role, None)
                if truth is False:
                    break
                if truth is None:
                    doubt = doubt or unknown
            else:
                if doubt:
                    undecided.append((tier, doubt))
                    continue
                # An unusable value must not carry a call past a tier that would have held it back.
                for skipped, refusal in undecided:
                    if skipped.outranks(tier):
                        return refusal
                return granted if isinstance(granted, Ruling) else granted(call)
        return _obstacle(granting, call, role) or unmatched

    return judge


def _obstacle(tiers: Sequence[tuple[Tier, list[Check]]], call: Call, role: str | None) -> Ruling | None:
    """What stands in the way of a call that fits no tier: the first fault in the tier that it comes closest to.

    A test of a value that another tier accepts, such as `amount > 50` beside `amount <= 50`, only chooses
    between the tiers. So a tier that fails such a test is further away than one that does not.
    """
    faults: list[list[tuple[frozenset[str], Ruling]]] = []
    accepted: set[frozenset[str]] = set()
    for tier, checks in tiers:
        own, passed, is_settled = [], set(), False
        for constraint, (test, untrue, unknown) in zip(tier.constraints, checks, strict=True):
            # No lookup is made only to word a refusal.
            if is_settled and any(path.startswith(LOOKUP) for path in constraint.reads):
                continue
            if truth := test(call, role, None):
                passed.add(constraint.reads)
            else:
                own.append((constraint.reads, unknown if truth is None else untrue))
                is_settled = is_settled or truth is False
        faults.append(own)
        accepted |= passed.difference(reads for reads, _ in own)
    ranked = [(sum(reads in accepted for reads, _ in own), len(own), own) for own in reversed(faults) if own]
    if not ranked:
        return None
    closest = min(ranked, key=lambda each: each[:2])[2]
    return min(closest, key=lambda fault: fault[0] in accepted)[1]


def _grant(tier: Tier, role: str | None) -> Ruling | Judge:
    reason = {
        ALLOW: f"{describe(role)} may call it",
        Outcome.APPROVAL_REQUIRED: f"{describe(role)} needs {'to confirm' if tier.confirm else 'approval for'} it",
        DENY: f"the policy denies it to {describe(role)}",
    }[tier.mode]
    if shown := [quoted(each.text) for each in tier.constraints if not each.reason]:
        reason += " when " + " and ".join(shown)
    elif tier.constraints and tier.mode is DENY:
        reason = " ".join(str(each.reason) for each in tier.constraints)
    granted = Ruling(tier.mode, reason, role, tier.span.file, tier.span.line)
    granted = replace(
        granted, limits=tier.limits, approvers=tier.approvers, expires_in=tier.expires_in, hide=tier.hide
    )
    granted = replace(granted, quorum=tier.quorum, confirm=tier.confirm)
    if not tier.limits and not tier.trust:
        return granted
    budgets = [
        (
            limit,
            denial(f"the limit of {limit} needs an amount that is a number from zero up", role, tier.span),
            denial(f"the limit of {limit} cannot be checked, as {_UNUSABLE}", role, tier.span),
            denial(f"it would pass the limit of {limit}", role, tier.span, spent=limit),
        )
        for limit in tier.limits
    ]

    def judge(call: Call) -> Ruling:
        if tier.trust and (unmet := call.facts.get(TRUST, {}).get(tier.trust, _UNCHECKED)) is not None:
            return denial(unmet, role, tier.span)
        used = call.facts.get(LIMITS)
        for limit, unusable, unknown, spent in budgets:
            amount = amount_of(limit, call.args)
            if amount is None:
                return unusable
            cap = cap_of(limit, call)
            if cap is None or (limit.per not in SCOPES and value_of(limit, call) is None):
                return unknown
            if (amount if used is None else EXACT.add(used[limit], amount)) > cap:
                return spent
        return granted

    return judge


def most_permissive(judges: Sequence[Judge]) -> Judge:
    """Across roles: allow beats approval, which beats deny, and the first to give it is credited.

    Of two roles that give the same, the one that hides less is credited.
    """
    if len(judges) == 1:
        return judges[0]

    def judge(call: Call) -> Ruling:
        best = None
        for each in judges:
            ruling = each(call)
            if ruling.outcome is ALLOW and not ruling.hide:
                return ruling
            if best is None or _cost(ruling) < _cost(best):
                best = ruling
        assert best is not None
        return best

    return judge


def _cost(ruling: Ruling) -> tuple[int, int, bool]:
    # Of two denials, one for a spent limit can say when to try again.
    return STRICTNESS[ruling.outcome], len(ruling.hide), not ruling.spent


def strictest(first: Judge, second: Judge) -> Judge:
    """For a call that two rules govern. It spends the limits of both, and needs the answers of both."""

    def judge(call: Call) -> Ruling:
        looser, ruling = sorted((second(call), first(call)), key=lambda each: STRICTNESS[each.outcome])
        if ruling.outcome is DENY:
            return ruling
        ruling = replace(ruling, limits=ruling.limits + looser.limits, hide=ruling.hide + looser.hide)
        if looser.outcome is ALLOW:
            return ruling
        approvers = ruling.approvers or looser.approvers
        if looser.approvers:
            approvers = tuple(each for each in approvers if each in looser.approvers)
            if not approvers:
                return Ruling(DENY, "its two rules share no approver", ruling.role, ruling.file, ruling.line)
        quorum, confirm = max(ruling.quorum, looser.quorum), ruling.confirm or looser.confirm
        ruling = replace(ruling, quorum=quorum, confirm=confirm)
        return replace(ruling, approvers=approvers, expires_in=min(ruling.expires_in, looser.expires_in))

    return judge


def forbidding(forbids: Sequence[Forbid], tests: Tests, then: Judge) -> Judge:
    checks = []
    for forbid in forbids:
        reason = forbid.reason or "it is forbidden" + (
            f" when {quoted(forbid.when.text)}" if forbid.when else ""
        )
        holds = denial(reason, None, forbid.span)
        if forbid.when is None:
            return constant(holds)
        unknown = f"{reason.strip().rstrip('.')} ({quoted(forbid.when.text)} counts as true, as {_UNUSABLE})"
        checks.append((tests(forbid.when), holds, denial(unknown, None, forbid.span)))

    def judge(call: Call) -> Ruling:
        for test, holds, unknown in checks:
            truth = test(call, None, None)
            if truth is not False:
                return holds if truth else unknown
        return then(call)

    return judge if checks else then
