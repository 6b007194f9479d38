"""How one call is decided: each rule and constraint that has a say, with its value and place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from hexgate.analysis.approvers import by_whom
from hexgate.analysis.calls import as_data, budget_name
from hexgate.policy import PolicySet
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.budgeting import amount_of, cap_of, value_at, value_of
from hexgate.policy.engine.facts import LIMITS, TRUST
from hexgate.policy.engine.flow_rules import FINDINGS, FLOW
from hexgate.policy.engine.judges import describe
from hexgate.policy.engine.tree import Constraint, Forbid, Role, Rule, Tier
from hexgate.policy.engine.values import MISSING, Truth, settle
from hexgate.policy.faults import Span
from hexgate.runtime import Call, Decision, Outcome
from hexgate.runtime.decision import SCOPES
from hexgate.runtime.plain import plain


@dataclass(frozen=True, slots=True)
class Step:
    """One part of the policy, with the parts inside it.

    `holds` is None for unknown. A forbid holds if it applies, a tier if its constraints do, a rule if one
    of its tiers does, a role if its constraints and rules do, and a flow rule if it has no objection.
    `values` has what a constraint read, and
    `missing` what it could not.
    """

    kind: Literal["forbid", "role", "rule", "tier", "constraint", "limit", "trust", "hide", "flow"]
    text: str
    holds: Truth
    span: Span
    steps: tuple[Step, ...] = ()
    values: dict[str, Any] = field(default_factory=dict)
    missing: tuple[str, ...] = ()

    def walk(self, depth: int = 0) -> Iterator[tuple[int, Step]]:
        """This step and all inside it, in order, each with its depth."""
        yield depth, self
        for step in self.steps:
            yield from step.walk(depth + 1)

    def as_data(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "text": self.text,
            "holds": self.holds,
            "file": self.span.file,
            "line": self.span.line,
            "values": self.values,
            "missing": list(self.missing),
            "steps": [step.as_data() for step in self.steps],
        }


@dataclass(frozen=True, slots=True)
class Explanation:
    """`decision` is the engine's own. `steps` has each forbid that names the tool, each role, and each sink."""

    decision: Decision
    steps: tuple[Step, ...]

    def as_data(self) -> dict[str, Any]:
        decision = self.decision
        return as_data(decision.call) | {
            "outcome": decision.outcome.value,
            "reason": decision.reason,
            "role": decision.role,
            "file": decision.file,
            "line": decision.line,
            "approvers": list(decision.ruling.approvers),
            "quorum": decision.ruling.quorum if decision.outcome is Outcome.APPROVAL_REQUIRED else None,
            "confirm": decision.ruling.confirm,
            "steps": [step.as_data() for step in self.steps],
        }


def explain(policy: PolicySet, call: Call) -> Explanation:
    """Decide `call`, which `calls.make_call` makes, and show the working."""
    steps = [_forbid(policy, forbid, call) for forbid in policy.forbids_over(call.tool, call.route)]
    for name, role in policy.judged_roles(call.caller.user_roles):
        steps.append(_Asking(policy, call, name, role).role())
    findings = call.facts.get(FLOW, {}).get(FINDINGS, ())
    for at, sink in enumerate(policy.plan(call.caller.user_roles, call.tool, call.route).sinks):
        reasons = [each["reason"] for each in findings if each["sink"] == at]
        text = f"{sink.tool}, or else {sink.otherwise}{by_whom(sink)}"
        steps.append(Step("flow", text, not reasons, sink.span, (), {"findings": reasons} if reasons else {}))
    return Explanation(policy.evaluate(call), tuple(steps))


def _forbid(policy: PolicySet, forbid: Forbid, call: Call) -> Step:
    when = (_Asking(policy, call, None, None).constraint(forbid.when),) if forbid.when else ()
    return Step("forbid", ", ".join(forbid.tools), _all(when), forbid.span, when)


def _all(steps: tuple[Step, ...]) -> Truth:
    return settle((step.holds for step in steps), False)


@dataclass(slots=True)
class _Asking:
    policy: PolicySet
    call: Call
    name: str | None
    held: Role | None

    def role(self) -> Step:
        role, call = self.held, self.call
        assert role is not None
        text = role.name if self.name == role.name else f"{role.name}, for {describe(self.name)}"
        rules = self.policy.governing(role, call.tool, call.route)
        if not rules:
            free = self.policy.needs_no_rule(call.route)
            return Step("role", f"{text}: {'needs' if free else 'has'} no rule for it", free, role.span)
        steps = (*map(self.constraint, role.constraints), *map(self.rule, rules))
        return Step("role", text, _all(steps), role.span, steps)

    def rule(self, rule: Rule) -> Step:
        tiers = tuple(map(self.tier, rule.tiers))
        return Step("rule", rule.name, settle((tier.holds for tier in tiers), True), rule.span, tiers)

    def tier(self, tier: Tier) -> Step:
        constraints = tuple(map(self.constraint, tier.constraints))
        text = tier.mode.value + by_whom(tier)
        return Step("tier", text, _all(constraints), tier.span, (*constraints, *self._conditions(tier)))

    def constraint(self, constraint: Constraint) -> Step:
        compiler = self.policy.compiler(self.held)
        read = {
            str(node): compiler.read(node)(self.call, self.name, None)
            for node in x.walk(constraint.condition)
            if isinstance(node, x.Path) and node.root != x.ELEMENT
        }
        holds = self.policy.test(self.held, constraint)(self.call, self.name, None)
        values = {path: plain(value) for path, value in read.items() if value is not MISSING}
        missing = tuple(path for path in read if path not in values)
        return Step("constraint", constraint.text, holds, constraint.span, (), values, missing)

    def _conditions(self, tier: Tier) -> Iterator[Step]:
        facts = self.call.facts
        if tier.trust:
            met = facts.get(TRUST, {}).get(tier.trust, "") is None
            text = ", ".join(f"{name}: {value}" for name, value in tier.trust._asdict().items())
            yield Step("trust", text, met, tier.span)
        for limit in tier.limits:
            used, amount = facts.get(LIMITS, {}).get(limit, 0), amount_of(limit, self.call.args)
            cap, has_owner = (
                cap_of(limit, self.call),
                limit.per in SCOPES or value_of(limit, self.call) is not None,
            )
            fits = None if amount is None or cap is None or not has_owner else used + amount <= cap
            read = {path: value_at(path, self.call) for path in limit.reads}
            values = {path: plain(value) for path, value in read.items() if value is not MISSING}
            shown = int(used) if used == int(used) else float(used)
            missing = tuple(path for path in read if path not in values)
            yield Step(
                "limit", str(limit), fits, tier.span, (), {budget_name(limit): shown} | values, missing
            )
        if tier.hide:
            yield Step("hide", ", ".join(tier.hide), True, tier.span)
