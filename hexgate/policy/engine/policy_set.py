"""A compiled policy, and the pure `evaluate`."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce
from typing import Any

from hexgate.policy.bounds import PatternBudget, PatternBudgetError, add_characters
from hexgate.policy.engine import flow_rules, judges
from hexgate.policy.engine.compiler import Compiler, Lists, Read, Test
from hexgate.policy.engine.expressions import ExpressionError, Path
from hexgate.policy.engine.facts import COST, COUNTED_ROOTS, FACTS, LOOKUP, NOW
from hexgate.policy.engine.patterns import GlobIndex, PatternCompiler, compile_pattern, is_glob, narrowest
from hexgate.policy.engine.tree import (
    AGENT_KEYS,
    DEFAULT_ROLE,
    KEY_PREFIXES,
    STRICTNESS,
    Constraint,
    Forbid,
    Policy,
    Role,
    Rule,
    Sink,
    TrustBar,
    is_reserved,
    rule_names,
)
from hexgate.policy.faults import Fault, Faults, Source, Span, quoted
from hexgate.runtime import FREE, Call, Decision, Outcome, Ruling
from hexgate.runtime.decision import Limit

logger = logging.getLogger("hexgate")

MAX_JUDGED_ROLES = 32
MAX_TOOL_NAME = 256
_MAX_PLANS = 20_000
_GATHERED = frozenset((*FACTS, LOOKUP, NOW))


@dataclass(frozen=True, slots=True)
class Plan:
    """All that follows from a caller's roles and a tool's name, before the arguments are known.

    `possible` is false when no call could run, and `ruled` when no rule has any say. `facts` holds the
    paths, such as `run.tool_calls`, that must be gathered for `judge`, as must `limits` and `bars`.
    `sinks` are the flow rules that the call must pass. `may_ask` is false when no call could need approval.
    """

    judge: judges.Judge
    possible: bool
    ruled: bool = True
    facts: frozenset[str] = frozenset()
    limits: tuple[Limit, ...] = ()
    bars: tuple[TrustBar, ...] = ()
    redact: frozenset[str] = frozenset()
    sinks: tuple[Sink, ...] = ()
    may_ask: bool = False

    @property
    def roots(self) -> frozenset[str]:
        return _roots(self.facts)


@lru_cache(maxsize=4096)
def _roots(paths: frozenset[str]) -> frozenset[str]:
    return frozenset(path.partition(".")[0] for path in paths)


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
        self._lists: Lists = {}
        # Names that are known to stand for an ordinary tool under this policy.
        self.plain_names: set[str] = set()
        self._globs = {name: GlobIndex(filter(is_glob, role.rules)) for name, role in tree.roles.items()}
        self._forbids: dict[str, list[Forbid]] = {}
        for forbid in tree.forbids:
            for name in forbid.tools:
                self._forbids.setdefault(name, []).append(forbid)
        self._forbid_globs = GlobIndex(filter(is_glob, self._forbids))
        self._limits: dict[Limit, Span] = {}
        self._redacted: dict[str, set[str]] = {}
        self._compile(faults)
        self._lookup_reads = self._compile_lookups(faults)
        self._redacted_globs = GlobIndex(filter(is_glob, self._redacted))
        faults.raise_errors()
        self.warnings: tuple[Fault, ...] = faults.warnings
        self.facts = _facts((constraint for _, constraint in self._tests), self._limits)

    @property
    def roles(self) -> tuple[str, ...]:
        """The roles that a caller can have."""
        return tuple(self.tree.roles)

    @cached_property
    def has_trust_bars(self) -> bool:
        rules = (rule for role in self.tree.roles.values() for rule in (*role.rules.values(), role.default))
        return any(tier.trust for rule in rules if rule for tier in rule.tiers)

    @cached_property
    def reads_cost(self) -> bool:
        return any(path.startswith(tuple(f"{root}.{COST}" for root in COUNTED_ROOTS)) for path in self.facts)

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
        return Decision(ruling, call)

    def plan(self, roles: tuple[str, ...], tool: str, route: str | None = None) -> Plan:
        plan = self._plans.get((roles, tool, route))
        if plan is not None:
            return plan
        if len(tool) > MAX_TOOL_NAME or len(route or "") > MAX_TOOL_NAME:
            return _LONG_NAME
        plan = self._make_plan(roles, tool, route)
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        self._plans[roles, tool, route] = plan
        return plan

    def judged_roles(self, roles: Sequence[str]) -> list[tuple[str | None, Role]]:
        """Each name that the caller is judged under, with the role whose rules it gets."""
        defined = self.tree.roles
        names: Sequence[str | None] = roles[:MAX_JUDGED_ROLES] or [None]
        found = ((name, defined.get(name or DEFAULT_ROLE) or defined.get(DEFAULT_ROLE)) for name in names)
        return [(name, role) for name, role in found if role is not None]

    def rules_for(self, role: Role, tool: str) -> list[Rule]:
        """The rule with this name, else each glob that fits and has no other inside it, else the default.

        A call must pass them all, so the strictest wins, and it comes first. A reserved key is matched
        only by its own kind.
        """
        if tool in role.rules:
            return [role.rules[tool]]
        if globs := _fitting(self._globs[role.name], tool):
            return sorted((role.rules[glob] for glob in narrowest(globs)), key=_strictest_first)
        return [role.default] if role.default and not is_reserved(tool) else []

    def forbids_for(self, tool: str) -> list[Forbid]:
        names = (tool, *_fitting(self._forbid_globs, tool))
        found = {forbid for name in names for forbid in self._forbids.get(name, ())}
        return sorted(found, key=lambda forbid: forbid.span.place)

    def names(self, key: str) -> bool:
        """Whether any role has a rule of exactly this name."""
        return any(key in role.rules for role in self.tree.roles.values())

    def compiler(self, role: Role | None, patterns: PatternCompiler = compile_pattern) -> Compiler:
        """Compiles under the role's constants, or with none as for `forbid`."""
        return Compiler(
            role.consts if role else {},
            lookups=self.tree.lookups,
            usage_required=self.tree.usage_required,
            lists=self._lists,
            patterns=patterns,
        )

    def test(self, role: Role | None, constraint: Constraint) -> Test:
        """The closure that `constraint` was compiled to for this role."""
        return self._tests.get((None, constraint)) or self._tests[role.name if role else None, constraint]

    def lookup_arguments(self, name: str, call: Call) -> list[Any]:
        """What the function of the lookup `name` is given for `call`."""
        return [read(call, None, None) for read in self._lookup_reads[name]]

    def _compile(self, faults: Faults) -> None:
        """One closure serves every role, unless the constraint reads a constant."""
        wanted: dict[tuple[str | None, Constraint], Role | None] = {}
        total = 0
        for role, constraint in self._constraints():
            key = (role.name if role and constraint.reads_constants else None, constraint)
            if key not in wanted:
                wanted[key] = role
                total = add_characters(total, constraint.text, constraint.span)
        patterns = PatternBudget().compile
        for (owner, constraint), role in wanted.items():
            try:
                self._tests[owner, constraint] = self.compiler(role, patterns).test(constraint.condition)
            except ExpressionError as error:
                message = f"{error.message} for role {quoted(owner)}" if owner else error.message
                faults.error(error.code, message, constraint.node.within(*error.at), error.help)
            except PatternBudgetError as error:
                help = (
                    "write `+` in place of a long repeat such as `{1,300}`, and bound the length with `count`"
                )
                faults.error("too-large", str(error), constraint.span, help)
                faults.raise_errors()

    def _compile_lookups(self, faults: Faults) -> dict[str, list[Read]]:
        """What each lookup's function is given. Checks the lookups that limits read, too."""
        compiler, arguments = self.compiler(None), {}
        for name, lookup in self.tree.lookups.items():
            try:
                arguments[name] = list(map(compiler.read, lookup.arguments))
            except ExpressionError as error:
                faults.error(error.code, error.message, lookup.node.within(*error.at), error.help)
        for limit, span in self._limits.items():
            for root, *fields in (path.split(".") for path in limit.reads):
                try:
                    compiler.read(Path((0, 0), root, tuple(fields)))
                except ExpressionError as error:
                    faults.error(error.code, error.message, span, error.help)
        return arguments

    def _constraints(self) -> Iterator[tuple[Role | None, Constraint]]:
        """Each constraint under each role that may change it. Notes limits and redactions on the way."""
        yield from ((None, forbid.when) for forbid in self.tree.forbids if forbid.when)
        per_role: dict[Rule, list[Constraint]] = {}
        for role in self.tree.roles.values():
            pending = list(role.constraints)
            for rule in filter(None, (*role.rules.values(), role.default)):
                if rule in per_role:
                    pending += per_role[rule]
                    continue
                constraints = [each for tier in rule.tiers for each in tier.constraints]
                per_role[rule] = [each for each in constraints if each.reads_constants]
                pending += constraints
                self._limits.update((limit, tier.span) for tier in rule.tiers for limit in tier.limits)
                if redact := [path for tier in rule.tiers for path in tier.redact]:
                    name = "*" if rule is role.default else rule.name
                    self._redacted.setdefault(name, set()).update(redact)
            yield from ((role, constraint) for constraint in pending)

    def governing(self, role: Role, tool: str, route: str | None) -> list[Rule]:
        """The rules that must all let the call through for this role. Empty if it has none to ask."""
        route = self._binding(route)
        first, *others = rule_names(tool, route)
        if route == FREE and tool not in role.rules:
            return []
        asked = self.rules_for(role, tool if route == FREE else first)
        return [*asked, *(role.rules[name] for name in others if name in role.rules)] if asked else []

    def needs_no_rule(self, route: str | None) -> bool:
        return self._binding(route) == FREE

    def forbids_over(self, tool: str, route: str | None) -> list[Forbid]:
        return list(
            dict.fromkeys(each for name in rule_names(tool, route) for each in self.forbids_for(name))
        )

    def _binding(self, route: str | None) -> str | None:
        """A key whose block is off can only restrict: a transfer is free, and any other call needs its own rule."""
        for prefix in KEY_PREFIXES:
            if route and route.startswith(prefix) and prefix not in self.tree.gates:
                return FREE if prefix == AGENT_KEYS["handoff"] else None
        return route

    def _make_plan(self, roles: tuple[str, ...], tool: str, route: str | None) -> Plan:
        candidates = [
            (name, role, self.governing(role, tool, route)) for name, role in self.judged_roles(roles)
        ]
        names, forbids = rule_names(tool, route), self.forbids_over(tool, route)
        unruled = self.needs_no_rule(route) and not (candidates and all(rules for _, _, rules in candidates))
        sinks = flow_rules.sinks_for(self.tree.flow, names) if self.tree.flow else ()
        if unruled and not forbids and not sinks:
            return _UNRULED
        ruled = [] if unruled else [(name, role, rules) for name, role, rules in candidates if rules]
        granting = [(name, role, rules) for name, role, rules in ruled if all(map(can_grant, rules))]
        answers = [self._role_judge(*each) for each in granting or ruled[:1]]
        if not answers:
            answers = [_UNRULED.judge if unruled else judges.constant(_no_rule(roles, candidates))]
        tiers = [tier for _, _, rules in granting for rule in rules for tier in rule.tiers]
        constraints = [each for tier in tiers for each in tier.constraints]
        constraints += [each for _, role, _ in granting for each in role.constraints]
        constraints += [forbid.when for forbid in forbids if forbid.when]
        # What one role's rule masks is masked for all: a refused caller sends the same secret.
        masked = [each for name in names for each in (name, *self._redacted_globs.fitting(name))]
        judge = judges.forbidding(forbids, partial(self.test, None), judges.most_permissive(answers))
        limits = tuple(dict.fromkeys(limit for tier in tiers for limit in tier.limits))
        return Plan(
            flow_rules.guarding(sinks, judge),
            possible=(unruled or bool(granting)) and all(forbid.when for forbid in forbids),
            facts=_facts(constraints, limits) | (flow_rules.FLOW_FACTS if sinks else frozenset()),
            limits=limits,
            bars=tuple({tier.trust for tier in tiers if tier.trust}),
            redact=frozenset(path for name in masked for path in self._redacted.get(name, ())),
            sinks=sinks,
            may_ask=bool(sinks)
            or any(tier.trust or tier.mode is Outcome.APPROVAL_REQUIRED for tier in tiers),
        )

    def _role_judge(self, name: str | None, role: Role, rules: list[Rule]) -> judges.Judge:
        tests = partial(self.test, role)
        return reduce(
            judges.strictest, (judges.rule_judge(rule, role.constraints, name, tests) for rule in rules)
        )


def can_grant(rule: Rule) -> bool:
    return any(tier.mode is not Outcome.DENY for tier in rule.tiers)


def _fitting(index: GlobIndex, tool: str) -> list[str]:
    return [glob for glob in index.fitting(tool) if is_reserved(glob) or not is_reserved(tool)]


def _strictest_first(rule: Rule) -> tuple[int, str]:
    return -min(STRICTNESS[tier.mode] for tier in rule.tiers), rule.name


def _facts(constraints: Iterable[Constraint], limits: Iterable[Limit]) -> frozenset[str]:
    paths = {path for each in constraints for path in each.reads}.union(*(each.reads for each in limits))
    return frozenset(path for path in paths if path.partition(".")[0] in _GATHERED)


def _no_rule(roles: tuple[str, ...], candidates: Sequence[tuple[str | None, Role, object]]) -> Ruling:
    who = judges.describe(roles[0] if roles else None)
    if len(roles) > 1:
        who = f"any of the roles {quoted(', '.join(roles))}"
    if len(roles) > MAX_JUDGED_ROLES:
        who += f", of which only the first {MAX_JUDGED_ROLES} are judged"
    name, role, _ = candidates[0] if candidates else (None, None, None)
    return judges.denial(f"no rule allows it for {who}", name, role.span if role else None)
