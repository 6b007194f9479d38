"""A `default` role that gets more than a named one, so that misspelling a role gains access."""

from __future__ import annotations

from collections.abc import Iterator

from hexgate.analysis.calls import make_call
from hexgate.analysis.findings import Finding, warning
from hexgate.analysis.reach import can_hold, conditions_of
from hexgate.analysis.samples import guesses, tool_for
from hexgate.policy import PolicySet
from hexgate.policy.engine.policy_set import can_grant
from hexgate.policy.engine.tree import DEFAULT_ROLE, STRICTNESS, Role, Rule, Tier
from hexgate.policy.faults import quoted
from hexgate.runtime import Decision, Outcome

_UNLISTED = "unlisted"


def wide_default(policy: PolicySet) -> Iterator[Finding]:
    """Each rule of `default` that gives a caller with an unknown role more than some named role gets."""
    roles = policy.tree.roles
    default, reported = roles.get(DEFAULT_ROLE), set()
    if default is None:
        return
    for role in roles.values():
        for tool in dict.fromkeys(map(tool_for, ("*", *default.rules, *role.rules))):
            rules = policy.rules_for(default, tool)
            if not rules or (rule := rules[0]) in reported or not can_grant(rule):
                continue
            if found := _wider(policy, default, role, tool):
                reported.add(rule)
                example, narrower = found
                message = (
                    f"`default` is wider than the role {quoted(role.name)}, which gets {narrower} for this"
                )
                help = "a misspelt role is judged as `default`; narrow it, or let the named role inherit it"
                yield warning("wide-default", message, rule.span, help, example)


def _wider(policy: PolicySet, default: Role, role: Role, tool: str) -> tuple[Decision, Outcome] | None:
    rules = [policy.rules_for(each, tool) for each in (default, role)]
    if rules[0] == rules[1] and (default.constraints, default.consts) == (role.constraints, role.consts):
        return None
    if rules[1] and all(
        any(_is_covered(policy, default, one, role, each) for one in rules[0]) for each in rules[1]
    ):
        return None
    conditions = [
        (policy.compiler(holder), each.condition)
        for holder, own in zip((default, role), rules, strict=True)
        for group in (*(tier.constraints for rule in own for tier in rule.tiers), holder.constraints)
        for each in group
    ]
    spared = [each.when.condition for each in policy.forbids_for(tool) if each.when]
    conditions += [(policy.compiler(None), each) for each in spared]
    stranger = _UNLISTED
    while stranger in policy.roles:
        stranger += "_"
    for decision in guesses(policy, tool, [stranger], conditions):
        if decision.outcome is Outcome.DENY:
            continue
        call = decision.call
        named = policy.evaluate(
            make_call(policy, tool, call.args, roles=[role.name], attributes=call.caller.attributes)
        )
        if STRICTNESS[decision.outcome] < STRICTNESS[named.outcome]:
            return decision, named.outcome
    return None


def _is_covered(policy: PolicySet, default: Role, given: Rule, role: Role, own: Rule) -> bool:
    """Whether `own` is sure to give as much as `given`, which saves trying hundreds of calls."""
    theirs = [*default.constraints, *(each for tier in given.tiers for each in tier.constraints)]
    if any(path in ("role", "user.roles") for each in theirs for path in each.reads) or (
        default.consts != role.consts and any(each.reads_constants for each in theirs)
    ):
        return False
    for granting in (tier for tier in given.tiers if tier.mode is not Outcome.DENY):
        covering: list[Tier] = []
        for tier in own.tiers:
            stricter = STRICTNESS[tier.mode] > STRICTNESS[granting.mode]
            # A fresh run has room for one call, but not for any amount.
            capped = any(limit.argument or limit.reads or limit.max == 0 for limit in tier.limits)
            if stricter or capped or any(earlier.outranks(tier) for earlier in covering):
                break
            covering.append(tier)
        granted = conditions_of([*default.constraints, *granting.constraints])
        groups = [conditions_of([*role.constraints, *tier.constraints]) for tier in covering]
        if can_hold(policy.compiler(role), granted, groups):
            return False
    return True
