"""Rules that cannot do what they appear to, whatever the agent."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from hexgate.analysis.calls import make_call
from hexgate.analysis.explain import explain
from hexgate.analysis.findings import Finding, warning
from hexgate.analysis.reach import can_hold, conditions_of
from hexgate.analysis.samples import guesses, tool_for
from hexgate.policy import PolicySet
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.patterns import is_glob
from hexgate.policy.engine.tree import Forbid, Role, Rule, Tier
from hexgate.policy.faults import quoted
from hexgate.runtime import Decision, Outcome


def dead_rules(policy: PolicySet) -> Iterator[Finding]:
    """Each forbid and tier that decides no call. An inherited one is dead only if it is for every heir."""
    for forbid in policy.tree.forbids:
        when = forbid.when
        if when and not can_hold(policy.compiler(None), [when.condition]):
            message = "this is never true, so it forbids only calls for which it is unknown"
            yield warning("never-holds", message, when.span, "look for `and` where you meant `or`")
    holders: dict[Rule, dict[object, Role]] = {}
    for role in policy.tree.roles.values():
        view = (role.constraints, repr(role.consts))
        for rule in filter(None, (*role.rules.values(), role.default)):
            holders.setdefault(rule, {}).setdefault(view, role)
    alive: set[Hashable] = set()
    for rule, roles in holders.items():
        for tier in rule.tiers:
            found = (_dead(policy, role, rule, tier, alive) for role in roles.values())
            if (first := next(found)) and all(found):
                yield first


def _dead(policy: PolicySet, role: Role, rule: Rule, tier: Tier, alive: set[Hashable]) -> Finding | None:
    """`alive` remembers the questions that had no finding, as roles often write the same constraints."""
    compiler, earlier = policy.compiler(role), rule.tiers[: rule.tiers.index(tier)]
    forbids = _forbids(policy, rule) if tier.mode is not Outcome.DENY else []
    if always := [forbid for forbid in forbids if forbid.when is None]:
        message = f"this rule lets no call through, as the `forbid` at {always[0].span} covers them all"
        denied = policy.evaluate(make_call(policy, tool_for(rule.name), roles=[role.name]))
        return warning("never-holds", message, tier.span, "remove one, or give the `forbid` a `when`", denied)
    groups = [(*role.constraints, *tier.constraints), *(each.constraints for each in earlier)]
    consts = repr(role.consts) if any(each.reads_constants for group in groups for each in group) else None
    own, *before = map(conditions_of, groups)
    question = (consts, *forbids, tuple(own), *map(tuple, before))
    if question in alive:
        return None
    spared = [x.Not(each.when.condition.at, each.when.condition) for each in forbids if each.when]
    if can_hold(compiler, own + spared, before):
        alive.add(question)
        return None
    example = _fitting(policy, role, rule, tier)
    if not can_hold(compiler, own):
        message, help = (
            "no call can meet all of these constraints",
            "they must all be true; for either, use `or`",
        )
    elif not can_hold(compiler, own + spared):
        message, help = "each call that meets these constraints is forbidden", "a `forbid` beats every role"
    else:
        message = (
            f"this tier of {quoted(rule.name)} is never reached, as earlier ones take every call that fits it"
        )
        return warning("unreachable-tier", message, tier.span, "put the narrowest tier first", example)
    return warning("never-holds", message, tier.span, help, example)


def _forbids(policy: PolicySet, rule: Rule) -> list[Forbid]:
    if rule.name == "default_policy" or is_glob(rule.name):
        return [forbid for forbid in policy.tree.forbids if rule.name in forbid.tools]
    return policy.forbids_for(rule.name)


def _fitting(policy: PolicySet, role: Role, rule: Rule, tier: Tier) -> Decision | None:
    """A call that this tier appears to be for, or if there is none, one that comes close."""
    conditions = [(policy.compiler(role), each.condition) for each in (*tier.constraints, *role.constraints)]
    first = None
    for decision in guesses(policy, tool_for(rule.name), [role.name], conditions):
        first = decision if first is None else first
        steps = (step for top in explain(policy, decision.call).steps for _, step in top.walk())
        if any(step.kind == "tier" and step.span == tier.span and step.holds for step in steps):
            return decision
    return first
