"""A compiled policy, and the pure `evaluate`."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hexgate.policy import judges
from hexgate.policy.compiler import Compiler, Test
from hexgate.policy.expressions import ExpressionError
from hexgate.policy.facts import FACTS
from hexgate.policy.faults import Fault, Faults, Source, quoted
from hexgate.policy.patterns import GlobIndex, is_glob, specificity
from hexgate.policy.tree import (
    DEFAULT_ROLE,
    STRICTNESS,
    Constraint,
    Forbid,
    Policy,
    Role,
    Rule,
    TrustBar,
    is_reserved,
)
from hexgate.runtime import FREE, Call, Decision, Outcome, Ruling
from hexgate.runtime.decision import Limit

logger = logging.getLogger("hexgate")

MAX_JUDGED_ROLES = 32
MAX_TOOL_NAME = 256
_MAX_PLANS = 20_000
_new = tuple.__new__


@dataclass(frozen=True, slots=True)
class Plan:
    """All that follows from a caller's roles and a tool's name, before the arguments are known.

    `possible` is false when no call could run, and `ruled` when no rule has any say. `facts` holds the
    paths, such as `run.tool_calls`, that must be gathered for `judge`, as must `limits` and `bars`.
    """

    judge: judges.Judge
    possible: bool
    ruled: bool = True
    facts: frozenset[str] = frozenset()
    limits: tuple[Limit, ...] = ()
    bars: tuple[TrustBar, ...] = ()
    redact: frozenset[str] = frozenset()


_UNRULED = Plan(judges.constant(Ruling(Outcome.ALLOW, "it needs no rule")), possible=True, ruled=False)
_LONG_NAME = Plan(
    judges.constant(Ruling(Outcome.DENY, f"its name is over {MAX_TOOL_NAME} characters")), False
)


class PolicySet:
    """Safe to share between threads. `hash` is the SHA-256 that the audit log knows it by."""

    def __init__(self, tree: Policy, sources: Sequence[Source], digest: str, faults: Faults) -> None:
        self.tree = tree
        self.sources = tuple(sources)
        self.hash = digest
        self._plans: dict[tuple[tuple[str, ...], str, str | None], Plan] = {}
        self._tests: dict[tuple[str | None, Constraint], Test] = {}
        self._globs = {name: GlobIndex(filter(is_glob, role.rules)) for name, role in tree.roles.items()}
        self._forbids: dict[str, list[Forbid]] = {}
        for forbid in tree.forbids:
            for name in forbid.tools:
                self._forbids.setdefault(name, []).append(forbid)
        self._forbid_globs = GlobIndex(filter(is_glob, self._forbids))
        self._redacted: dict[str, set[str]] = {}
        self._compile(faults)
        self._redacted_globs = GlobIndex(filter(is_glob, self._redacted))
        faults.raise_errors()
        self.warnings: tuple[Fault, ...] = faults.warnings
        self.facts = _facts(constraint for _, constraint in self._tests)

    @property
    def roles(self) -> tuple[str, ...]:
        """The roles that a caller can have."""
        return tuple(self.tree.roles)

    def evaluate(self, call: Call) -> Decision:
        """Decide whether `call` may run, and name the rule that settled it.

        Reads no clock or store, so equal inputs give equal decisions. It never raises: a call that
        cannot be evaluated is denied.
        """
        try:
            key = (call.caller.user_roles, call.tool, call.route)
            ruling = (self._plans.get(key) or self.plan(*key)).judge(call)
        except Exception as error:
            logger.warning("A call could not be evaluated, and is denied: %s", type(error).__name__)
            ruling = Ruling(Outcome.DENY, f"its arguments could not be evaluated ({type(error).__name__})")
        return _new(Decision, (ruling, call))

    def plan(self, roles: tuple[str, ...], tool: str, route: str | None = None) -> Plan:
        plan = self._plans.get((roles, tool, route))
        if plan is not None:
            return plan
        if len(tool) > MAX_TOOL_NAME or len(route or "") > MAX_TOOL_NAME:
            return _LONG_NAME
        if not route:
            plan = self._make_plan(roles, tool, free=route == FREE)
        else:
            plan = _both(self._make_plan(roles, route, free=False), self._make_plan(roles, tool, free=True))
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        self._plans[roles, tool, route] = plan
        return plan

    def judged_roles(self, roles: Sequence[str]) -> list[tuple[str | None, Role]]:
        """Each name that the caller is judged under, with the role whose rules it gets."""
        defined = self.tree.roles
        names: Sequence[str | None] = roles[:MAX_JUDGED_ROLES] or [None]
        found = ((name, defined.get(name or "") or defined.get(DEFAULT_ROLE)) for name in names)
        return [(name, role) for name, role in found if role is not None]

    def rule_for(self, role: Role, tool: str) -> Rule | None:
        """The rule with this name, else the most specific glob, else the default.

        Of two equally specific globs the stricter wins. A reserved key is matched only by its own kind.
        """
        if tool in role.rules:
            return role.rules[tool]
        if globs := _fitting(self._globs[role.name], tool):
            return max((role.rules[glob] for glob in globs), key=_precedence)
        return None if is_reserved(tool) else role.default

    def forbids_for(self, tool: str) -> list[Forbid]:
        names = (tool, *_fitting(self._forbid_globs, tool))
        found = {forbid for name in names for forbid in self._forbids.get(name, ())}
        return sorted(found, key=lambda forbid: (forbid.span.file, forbid.span.line, forbid.span.column))

    def compiler(self, role: Role | None) -> Compiler:
        """Compiles under the role's constants, or with none as for `forbid`."""
        return Compiler(role.consts if role else {}, usage_required=self.tree.usage_required)

    def test(self, role: Role | None, constraint: Constraint) -> Test:
        """The closure that `constraint` was compiled to for this role."""
        return self._tests.get((None, constraint)) or self._tests[role.name if role else None, constraint]

    def _compile(self, faults: Faults) -> None:
        for forbid in self.tree.forbids:
            if forbid.when:
                self._compile_constraint(None, forbid.when, faults)
        finished: set[Rule] = set()
        for role in self.tree.roles.values():
            for constraint in role.constraints:
                self._compile_constraint(role, constraint, faults)
            for rule in (*role.rules.values(), role.default):
                if rule is None or rule in finished:
                    continue
                shared = [
                    self._compile_constraint(role, each, faults)
                    for tier in rule.tiers
                    for each in tier.constraints
                ]
                if all(shared):
                    finished.add(rule)
                if redact := {path for tier in rule.tiers for path in tier.redact}:
                    self._redacted.setdefault("*" if rule is role.default else rule.name, set()).update(
                        redact
                    )

    def _compile_constraint(self, role: Role | None, constraint: Constraint, faults: Faults) -> bool:
        """Returns whether the closure serves every role, as it does when it reads no constant."""
        owner = role.name if role and constraint.reads_constants else None
        if (owner, constraint) not in self._tests:
            try:
                self._tests[owner, constraint] = self.compiler(role).test(constraint.condition)
            except ExpressionError as error:
                message = f"{error.message} for role {quoted(owner)}" if owner else error.message
                faults.error(error.code, message, constraint.node.within(*error.at), error.help)
        return owner is None

    def _make_plan(self, roles: tuple[str, ...], tool: str, *, free: bool) -> Plan:
        candidates = [
            (name, role, role.rules.get(tool) if free else self.rule_for(role, tool))
            for name, role in self.judged_roles(roles)
        ]
        forbids = self.forbids_for(tool)
        unruled = free and (not candidates or any(rule is None for _, _, rule in candidates))
        if unruled and not forbids:
            return _UNRULED
        ruled = [] if unruled else [(name, role, rule) for name, role, rule in candidates if rule]
        granting = [each for each in ruled if any(tier.mode is not Outcome.DENY for tier in each[2].tiers)]
        deciding = granting or ruled[:1]
        answers = [
            judges.rule_judge(rule, role.constraints, name, partial(self.test, role))
            for name, role, rule in deciding
        ]
        if not answers:
            answers = [_UNRULED.judge if unruled else judges.constant(_no_rule(roles, candidates))]
        tiers = [tier for _, _, rule in granting for tier in rule.tiers]
        constraints = [each for tier in tiers for each in tier.constraints]
        constraints += [each for _, role, _ in granting for each in role.constraints]
        constraints += [forbid.when for forbid in forbids if forbid.when]
        # What one role's rule masks is masked for all: a refused caller sends the same secret.
        masked = (tool, *self._redacted_globs.fitting(tool))
        return Plan(
            judges.forbidding(forbids, partial(self.test, None), judges.most_permissive(answers)),
            possible=(unruled or bool(granting)) and all(forbid.when for forbid in forbids),
            facts=_facts(constraints),
            limits=tuple(dict.fromkeys(limit for tier in tiers for limit in tier.limits)),
            bars=tuple({tier.trust for tier in tiers if tier.trust}),
            redact=frozenset(path for name in masked for path in self._redacted.get(name, ())),
        )


def _fitting(index: GlobIndex, tool: str) -> list[str]:
    return [glob for glob in index.fitting(tool) if is_reserved(glob) or not is_reserved(tool)]


def _precedence(rule: Rule) -> tuple[object, ...]:
    loosest = min(STRICTNESS[tier.mode] for tier in rule.tiers)
    return (specificity(rule.name), loosest, sum(len(tier.constraints) for tier in rule.tiers), rule.name)


def _facts(constraints: Iterable[Constraint]) -> frozenset[str]:
    return frozenset(path for each in constraints for path in each.reads if path.partition(".")[0] in FACTS)


def _no_rule(roles: tuple[str, ...], candidates: Sequence[tuple[str | None, Role, object]]) -> Ruling:
    who = judges.describe(roles[0] if roles else None)
    if len(roles) > 1:
        who = f"any of the roles {quoted(', '.join(roles))}"
    if len(roles) > MAX_JUDGED_ROLES:
        who += f", of which only the first {MAX_JUDGED_ROLES} are judged"
    name, role, _ = candidates[0] if candidates else (None, None, None)
    return judges.denial(f"no rule allows it for {who}", name, role.span if role else None)


def _both(keyed: Plan, named: Plan) -> Plan:
    if not named.ruled:
        return keyed
    return replace(
        keyed,
        judge=judges.strictest(keyed.judge, named.judge),
        possible=keyed.possible and named.possible,
        facts=keyed.facts | named.facts,
        limits=keyed.limits + named.limits,
        bars=keyed.bars + named.bars,
        redact=keyed.redact | named.redact,
    )
