"""Roles against tools."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hexgate.analysis.approvers import by_whom
from hexgate.analysis.surface import Surface
from hexgate.policy import PolicySet
from hexgate.policy.engine.expressions import Junction
from hexgate.policy.engine.tree import STRICTNESS, Constraint, Role, Rule
from hexgate.policy.faults import Span
from hexgate.policy.names import route_ahead
from hexgate.runtime import FREE, Outcome

OTHER_TOOLS = "*"


@dataclass(frozen=True, slots=True)
class Cell:
    """What a role can get for a tool.

    `outcomes` go from loosest to strictest, and hold deny only if nothing else is possible. `conditions` has
    all that a call must also meet, and `span` is the deciding rule's place, if there is one.
    """

    outcomes: tuple[Outcome, ...]
    conditions: tuple[str, ...] = ()
    span: Span | None = None

    def __str__(self) -> str:
        return "/".join(self.outcomes) + "*" * bool(self.conditions)

    def as_data(self) -> dict[str, Any]:
        return {
            "outcomes": [each.value for each in self.outcomes],
            "conditions": list(self.conditions),
            "file": self.span.file if self.span else None,
            "line": self.span.line if self.span else None,
        }


@dataclass(frozen=True, slots=True)
class Matrix:
    """`cells[tool][role]`. A row for a glob stands for the tools that fit it and have no row of their own."""

    roles: tuple[str, ...]
    cells: Mapping[str, Mapping[str, Cell]]

    def as_data(self) -> dict[str, Any]:
        rows = {
            tool: {role: cell.as_data() for role, cell in row.items()} for tool, row in self.cells.items()
        }
        return {"roles": list(self.roles), "tools": rows}


def matrix(policy: PolicySet, surface: Surface | None = None) -> Matrix:
    """Each role against the agent's tools, or against every name that the policy has."""
    roles = policy.tree.roles
    if surface:
        tools = [each.name for each in surface.ruled]
    else:
        named = {name for role in roles.values() for name in role.rules}
        named.update(name for forbid in policy.tree.forbids for name in forbid.tools)
        others = OTHER_TOOLS in named or any(role.default for role in roles.values())
        tools = [*sorted(named - {OTHER_TOOLS}), *[OTHER_TOOLS] * others]
    kinds = {each.name: each.stated_kind for each in surface.ruled} if surface else {}
    cells = {tool: _row(policy, tool, route_ahead(policy, tool, kinds.get(tool))) for tool in tools}
    return Matrix(policy.roles, cells)


def _row(policy: PolicySet, tool: str, route: str | None) -> dict[str, Cell]:
    forbids = policy.forbids_over(tool, route)
    if always := [forbid for forbid in forbids if forbid.when is None]:
        return dict.fromkeys(policy.roles, Cell((Outcome.DENY,), span=always[0].span))
    shared = [f"not ({forbid.when.text})" for forbid in forbids if forbid.when]
    shared += [
        f"flow, or else {sink.otherwise}{by_whom(sink) * (sink.quorum != 1)}"
        for sink in policy.plan((), tool, route).sinks
    ]
    return {
        name: _cell(role, policy.governing(role, tool, route), route, [*shared])
        for name, role in policy.tree.roles.items()
    }


def _cell(role: Role, rules: list[Rule], route: str | None, conditions: list[str]) -> Cell:
    if not rules:
        return Cell((Outcome.ALLOW,), tuple(conditions)) if route == FREE else Cell((Outcome.DENY,))
    floor = max(min(STRICTNESS[mode] for mode in _modes(rule)) for rule in rules)
    modes = {mode for rule in rules for mode in _modes(rule) if STRICTNESS[mode] >= floor} - {Outcome.DENY}
    if not modes:
        return Cell((Outcome.DENY,), span=rules[0].span)
    conditions += [each.text for each in role.constraints]
    for tier in (tier for rule in rules for tier in rule.tiers):
        own = [*(each.text for each in tier.constraints), *(f"at most {each}" for each in tier.limits)]
        own += [f"trust tier {tier.trust.min_tier}"] if tier.trust else []
        own += [f"hides {', '.join(tier.hide)}"] if tier.hide else []
        own += [f"answered{by_whom(tier)}"] if tier.quorum != 1 else []
        if own[1:]:
            own[: len(tier.constraints)] = map(_bracketed, tier.constraints)
        conditions += [f"{tier.mode}: {' and '.join(own)}"] if own else []
    return Cell(tuple(sorted(modes, key=STRICTNESS.__getitem__)), tuple(conditions), rules[0].span)


def _bracketed(constraint: Constraint) -> str:
    """Its text, fit to stand beside an `and`."""
    condition = constraint.condition
    return (
        f"({constraint.text})"
        if isinstance(condition, Junction) and condition.op == "or"
        else constraint.text
    )


def _modes(rule: Rule) -> list[Outcome]:
    """Those of the tiers up to the first that takes every call."""
    last = next((at for at, tier in enumerate(rule.tiers) if not tier.constraints), len(rule.tiers))
    return [tier.mode for tier in rule.tiers[: last + 1]]
