"""Rules that cannot do what they appear to, whatever the agent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hexgate.analysis.calls import make_call
from hexgate.analysis.explain import explain
from hexgate.analysis.findings import Finding, warning
from hexgate.analysis.reach import can_hold
from hexgate.analysis.samples import guesses
from hexgate.policy import PolicySet
from hexgate.policy import expressions as x
from hexgate.policy.faults import quoted
from hexgate.policy.patterns import is_glob
from hexgate.policy.tree import DEFAULT_ROLE, STRICTNESS, Constraint, Forbid, Role, Rule, Tier
from hexgate.runtime import Decision, Outcome

_UNLISTED = "unlisted"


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
    for rule, roles in holders.items():
        for tier in rule.tiers:
            found = (_dead(policy, role, rule, tier) for role in roles.values())
            if (first := next(found)) and all(found):
                yield first


def _dead(policy: PolicySet, role: Role, rule: Rule, tier: Tier) -> Finding | None:
    compiler, earlier = policy.compiler(role), rule.tiers[: rule.tiers.index(tier)]
    forbids = _forbids(policy, rule) if tier.mode is not Outcome.DENY else []
    if always := [forbid for forbid in forbids if forbid.when is None]:
        message = f"this rule lets no call through, as the `forbid` at {always[0].span} covers them all"
        denied = policy.evaluate(make_call(policy, _instance(rule.name), roles=[role.name]))
        return warning("never-holds", message, tier.span, "remove one, or give the `forbid` a `when`", denied)
    own = _conditions([*role.constraints, *tier.constraints])
    spared = [x.Not(each.when.condition.at, each.when.condition) for each in forbids if each.when]
    if can_hold(compiler, own + spared, [_conditions(each.constraints) for each in earlier]):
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


def _conditions(constraints: Sequence[Constraint]) -> list[x.Condition]:
    return [each.condition for each in constraints]


def _instance(name: str) -> str:
    return "other_tool" if name in ("default_policy", "*") else name.replace("*", "x").replace("?", "x")


def _fitting(policy: PolicySet, role: Role, rule: Rule, tier: Tier) -> Decision | None:
    """A call that this tier appears to be for, or if there is none, one that comes close."""
    conditions = [(policy.compiler(role), each.condition) for each in (*tier.constraints, *role.constraints)]
    first = None
    for decision in guesses(policy, _instance(rule.name), [role.name], conditions):
        first = decision if first is None else first
        steps = (step for top in explain(policy, decision.call).steps for _, step in top.walk())
        if any(step.kind == "tier" and step.span == tier.span and step.holds for step in steps):
            return decision
    return first


def wide_default(policy: PolicySet) -> Iterator[Finding]:
    """Each rule of `default` that gives a caller with an unknown role more than some named role gets."""
    roles = policy.tree.roles
    default, reported = roles.get(DEFAULT_ROLE), set()
    if default is None:
        return
    for role in roles.values():
        for tool in dict.fromkeys(map(_instance, ("*", *default.rules, *role.rules))):
            rule = policy.rule_for(default, tool)
            if rule is None or rule in reported or all(tier.mode is Outcome.DENY for tier in rule.tiers):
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
    rules = [policy.rule_for(each, tool) for each in (default, role)]
    if rules[0] is rules[1] and (default.constraints, default.consts) == (role.constraints, role.consts):
        return None
    conditions = [
        (policy.compiler(holder), each.condition)
        for holder, rule in zip((default, role), rules, strict=True)
        for group in (*(tier.constraints for tier in (rule.tiers if rule else ())), holder.constraints)
        for each in group
    ]
    spared = [each.when.condition for each in policy.forbids_for(tool) if each.when]
    conditions += [(policy.compiler(None), each) for each in spared]
    stranger = _UNLISTED
    while stranger in policy.roles:
        stranger += "_"
    for decision in guesses(policy, tool, [stranger], conditions):
        call = decision.call
        named = policy.evaluate(
            make_call(policy, tool, call.args, roles=[role.name], attributes=call.caller.attributes)
        )
        if STRICTNESS[decision.outcome] < STRICTNESS[named.outcome]:
            return decision, named.outcome
    return None
