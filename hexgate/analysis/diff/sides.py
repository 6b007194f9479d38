"""What each policy says to one caller about one action, in a form that is equal when the meaning is.

Places, spacing, the names of constants and the role that a rule came from are all gone, so the many
callers and tools that an edit does not touch are settled by `==`, and the rest share their questions.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hexgate.analysis.diff.actions import Action
from hexgate.analysis.diff.names import Unlisted
from hexgate.analysis.diff.terms import Terms, terms_of
from hexgate.policy import PolicySet
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.facts import USAGE_ROOTS
from hexgate.policy.engine.policy_set import can_grant
from hexgate.policy.engine.tree import Constraint, Role, Rule, Tier


@dataclass(frozen=True, slots=True)
class Stranger:
    """Any role name that neither policy defines. `sample` is one."""

    sample: str


class Tail(NamedTuple):
    """An unlisted name, less its first `skip` characters."""

    name: Unlisted
    skip: int


RoleName = str | Stranger
Caller = tuple[RoleName, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Test:
    """A condition with what its names stand for. Tests that must agree are one object."""

    condition: x.Condition
    reads: frozenset[str]
    consts: Mapping[str, Any]
    role: RoleName | None
    tool: str | Tail | None
    usage_required: bool


# A number stands for a test of which nothing is assumed.
Check = Test | int


class Step(NamedTuple):
    """A tier. Only the mode and the terms of `tier` count, and tiers that agree on those share it."""

    tier: Tier
    checks: tuple[Check, ...]


class Answer(NamedTuple):
    """One role's rule, under its role-wide constraints."""

    shared: tuple[Check, ...]
    steps: tuple[Step, ...]


class Side(NamedTuple):
    """A call passes when no forbid holds and some role grants it under each of its answers.

    A role with no answers needs no rule.
    """

    forbids: tuple[Check, ...]
    roles: tuple[tuple[Answer, ...], ...]


_NEVER = Side((), ())


def role_name(role: RoleName) -> str:
    return role if isinstance(role, str) else role.sample


def _checks_in(side: Side) -> Iterator[Check]:
    yield from side.forbids
    for answers in side.roles:
        for answer in answers:
            yield from answer.shared
            for step in answer.steps:
                yield from step.checks


def tests_in(*sides: Side) -> list[Test]:
    return [each for side in sides for each in _checks_in(side) if isinstance(each, Test)]


def fingerprint(node: Any, consts: Mapping[str, Any]) -> Hashable:
    """Equal for expressions that differ only in layout, or in naming a constant."""
    if isinstance(node, x.Path) and node.root == "consts":
        return repr(consts[node.fields[0]])
    if isinstance(node, x.Literal):
        return repr(node.value)
    if isinstance(node, tuple):
        return tuple(fingerprint(each, consts) for each in node)
    if isinstance(node, str):
        return node
    parts = (getattr(node, name) for name in node.__dataclass_fields__ if name != "at")
    return (type(node), *(fingerprint(part, consts) for part in parts))


def outline(old: Side, new: Side) -> tuple[Side, Side]:
    """The two sides with each test that they share reduced to a number. What holds of these holds of them."""
    kept = set(_checks_in(new))
    numbers = {check: number for number, check in enumerate(_checks_in(old)) if check in kept}

    def blank(checks: tuple[Check, ...]) -> tuple[Check, ...]:
        return tuple([numbers.get(check, check) for check in checks])

    def blank_answer(answer: Answer) -> Answer:
        return Answer(blank(answer.shared), tuple([Step(tier, blank(own)) for tier, own in answer.steps]))

    def blank_side(side: Side) -> Side:
        return Side(blank(side.forbids), tuple([tuple(map(blank_answer, each)) for each in side.roles]))

    return blank_side(old), blank_side(new)


class Reader:
    """Builds sides. Those that are to be compared must come from one reader."""

    def __init__(self) -> None:
        self._tests: dict[Hashable, Test] = {}
        self._prints: dict[Hashable, Hashable] = {}
        self._tiers: dict[Terms, Tier] = {}

    def side(self, policy: PolicySet, caller: Caller, action: Action) -> Side:
        """Mirrors `PolicySet.plan`."""
        tool, route = action.asked(policy, action.name)
        operand: str | Tail = route or tool
        if isinstance(action.subject, Unlisted) and (route or not action.carried or action.by_own_name):
            operand = Tail(action.subject, len(action.name) - len(operand))
        forbids = policy.forbids_over(tool, route)
        checks = tuple([self.test(policy, each.when, None, None, operand) for each in forbids if each.when])
        if len(checks) < len(forbids):
            return _NEVER
        names = {role_name(each): each for each in caller}
        found = [
            (None if name is None else names[name], role, policy.governing(role, tool, route))
            for name, role in policy.judged_roles(list(names))
        ]
        if policy.needs_no_rule(route) and not (found and all(rules for _, _, rules in found)):
            return Side(checks, ((),))
        roles = [
            tuple([self.answer(policy, name, role, rule, operand) for rule in rules])
            for name, role, rules in found
            if rules and all(map(can_grant, rules))
        ]
        return Side(checks, tuple(roles)) if roles else _NEVER

    def answer(
        self, policy: PolicySet, name: RoleName | None, role: Role, rule: Rule, tool: str | Tail
    ) -> Answer:
        def tests(constraints: tuple[Constraint, ...]) -> tuple[Test, ...]:
            return tuple([self.test(policy, each, role, name, tool) for each in constraints])

        steps = [
            Step(self._tiers.setdefault(terms_of(tier), tier), tests(tier.constraints)) for tier in rule.tiers
        ]
        return Answer(tests(role.constraints), tuple(steps))

    def test(
        self,
        policy: PolicySet,
        constraint: Constraint,
        role: Role | None,
        name: RoleName | None,
        tool: str | Tail,
    ) -> Test:
        reads, consts = constraint.reads, role.consts if role else {}
        place = (constraint.text, role if consts and constraint.reads_constants else None)
        if place not in self._prints:
            self._prints[place] = fingerprint(constraint.condition, consts)
        context = (
            name if "role" in reads else None,
            tool if "tool" in reads else None,
            policy.tree.usage_required and any(path.startswith(USAGE_ROOTS) for path in reads),
        )
        key = (self._prints[place], context)
        if (test := self._tests.get(key)) is None:
            test = self._tests[key] = Test(constraint.condition, reads, consts, *context)
        return test
