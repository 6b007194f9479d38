"""A policy against an agent's real tools. It solves nothing, so a runner can afford it as it starts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

from hexgate.analysis.calls import make_call
from hexgate.analysis.findings import Finding, error, in_order, warning
from hexgate.analysis.reach import tests_in
from hexgate.analysis.schemas import Place
from hexgate.analysis.signatures import Misfit, Signature
from hexgate.analysis.surface import Ability, Surface
from hexgate.policy import PolicySet
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.facts import LOOKUP
from hexgate.policy.engine.flow_rules import UNTRUSTED_UNLESS_NAMED, fits
from hexgate.policy.engine.patterns import glob_matches, is_glob
from hexgate.policy.engine.policy_set import can_grant
from hexgate.policy.engine.tree import AGENT_KEYS, Constraint, Forbid, Role, Rule, is_reserved
from hexgate.policy.faults import MAX_FAULTS, Span, quoted, suggest
from hexgate.policy.names import CONTROL_TOOLS, route_ahead
from hexgate.runtime import FREE, Decision, Outcome

_WHAT = {"node": "node", "code": "code executor", "built_in": "built-in", "agent_tool": "agent tool"}


def misfits(policy: PolicySet, surface: Surface) -> list[Finding]:
    """Names and types that the agent does not have, tools with no rule, and routes that rules cannot hold."""
    fit = _Fit(policy, surface)
    # Finding the closest name is slow, and a policy that is for another agent can have thousands.
    unknown = islice(fit.unknown_names(), MAX_FAULTS)
    return in_order(
        [*unknown, *fit.unruled(), *fit.arguments(), *fit.lookups(), *fit.sinks(), *fit.ungated()]
    )


class _Fit:
    def __init__(self, policy: PolicySet, surface: Surface) -> None:
        self.policy, self.surface = policy, surface
        self.roles = list(policy.tree.roles.values())
        self.top = self.roles[0].span
        self.tools = {each.name: each for each in surface.ruled}
        self.routes = {name: route_ahead(policy, name, tool.stated_kind) for name, tool in self.tools.items()}
        # A sub-agent in task or single-turn mode is called as a tool of its own name.
        self.agents = {each.name for each in surface.of("agent", "opaque_agent")}
        self._known: dict[tuple[x.Condition, str, Role | None], list[Misfit]] = {}

    @cached_property
    def governed(self) -> dict[Rule, dict[str, Role]]:
        """For each rule, the tools that it decides, each with a role for which it does."""
        found: dict[Rule, dict[str, Role]] = {}
        for name in self.tools:
            for role in self.roles:
                for rule in self.policy.governing(role, name, self.routes[name]):
                    found.setdefault(rule, {}).setdefault(name, role)
        return found

    def unknown_names(self) -> Iterator[Finding]:
        tree = self.policy.tree
        names = [(name, rule.span) for role in self.roles for name, rule in role.rules.items()]
        names += [(name, forbid.span) for forbid in tree.forbids for name in forbid.tools]
        if flow := tree.flow:
            flowing = [(name, flow.span) for name in (*flow.untrusted, *flow.trusted)]
            for sink in flow.sinks:
                flowing += [(name, sink.span) for name in (sink.tool, *sink.keep_out, *dict(sink.sources))]
            names += [(name, span) for name, span in flowing if name not in UNTRUSTED_UNLESS_NAMED]
        tools = {*self.tools, *self.agents, *CONTROL_TOOLS}
        # What a toolset holds could have any name, and be an agent.
        for name, span in () if self.surface.of("toolset") else dict.fromkeys(names):
            if name.startswith(tuple(AGENT_KEYS.values())):
                yield from self._unknown("agent", name.partition(":")[2], span, self.agents)
            elif not is_reserved(name):
                yield from self._unknown("tool", name, span, tools)

    def _unknown(self, what: str, name: str, span: Span, known: set[str]) -> Iterator[Finding]:
        if name not in known and not (is_glob(name) and any(glob_matches(name, each) for each in known)):
            message = (
                f"{quoted(self.surface.name)} has no {what} {'that fits ' * is_glob(name)}{quoted(name)}"
            )
            yield warning(f"unknown-{what}", message, span, suggest(name, sorted(known - set(CONTROL_TOOLS))))

    def unruled(self) -> Iterator[Finding]:
        ruled = {name for tools in self.governed.values() for name in tools}
        for name, tool in self.tools.items():
            if (
                name not in ruled
                and self.routes[name] != FREE
                and all(forbid.when for forbid in self.policy.forbids_for(name))
            ):
                what = _WHAT.get(tool.kind, "tool")
                message = f"no role has a rule for the {what} {quoted(name)}, so it is always denied"
                block = "agents" if self.routes[name] else "tools"
                help = f"add a rule under `{block}`; `mode: deny` says that you mean it"
                yield warning("no-rule", message, Span(self.top.source), help)

    def arguments(self) -> Iterator[Finding]:
        for rule, tools in self.governed.items():
            if not is_reserved(rule.name):
                for tier in rule.tiers:
                    for constraint in tier.constraints:
                        yield from self._constraint(constraint, tools)
                yield from self._named_arguments(rule, tools)
        granted: dict[Constraint, dict[str, Role]] = {}
        for role in self.roles:
            for constraint in role.constraints:
                granted.setdefault(constraint, {}).update(dict.fromkeys(self._runnable(role), role))
        for constraint, tools in granted.items():
            yield from self._constraint(constraint, tools)
        forbidden: dict[Forbid, list[str]] = {}
        for name in self.tools:
            for forbid in self.policy.forbids_for(name):
                forbidden.setdefault(forbid, []).append(name)
        for forbid, names in forbidden.items():
            if forbid.when:
                holder = next((role for role in self.roles if self._runnable(role, names)), self.roles[0])
                yield from self._constraint(forbid.when, dict.fromkeys(names, holder))

    def _runnable(self, role: Role, tools: Iterable[str] = ()) -> list[str]:
        """Those of these tools, or of all, for which the role has a rule that can grant."""
        return [
            name
            for name in tools or self.tools
            if (rules := self.policy.rules_for(role, name)) and all(map(can_grant, rules))
        ]

    def _constraint(self, constraint: Constraint, tools: Mapping[str, Role]) -> Iterator[Finding]:
        """A shared constraint may name what only some of its tools have, if it can still be true for the rest."""
        if not any(path.startswith("args") for path in constraint.reads):
            return
        found = {name: self._misfits(constraint, name, role) for name, role in tools.items()}
        everywhere = (
            set.intersection(*({each.at for each in own} for own in found.values())) if found else set()
        )
        for name, own in found.items():
            for misfit in own:
                if misfit.at in everywhere or (
                    misfit.code != "impossible-value" and _is_needed(constraint, own)
                ):
                    span, example = constraint.node.within(*misfit.at), self._example(name, tools[name])
                    yield error(misfit.code, misfit.message, span, misfit.help, example)

    def _named_arguments(self, rule: Rule, tools: Mapping[str, Role]) -> Iterator[Finding]:
        for tier in rule.tiers:
            for limit in tier.limits:
                for name, role in tools.items() if limit.argument else ():
                    yield from self._placed(self._summed(name, limit.argument or ()), tier.span, name, role)
                for name, role in tools.items() if limit.per.startswith("args.") else ():
                    yield from self._placed(
                        self._lacking(name, tuple(limit.per.split(".")[1:])), tier.span, name, role
                    )
            # A bare name is masked at any depth, so it is wrong only for tools whose arguments are all flat.
            for path in tier.redact:
                fields = tuple(path.split("."))
                lacking = [self._lacking(name, fields) for name in tools]
                if all(lacking) and all(_is_flat(self._place(name)) for name in tools):
                    yield error(*lacking[0][0][:2], tier.span, lacking[0][0].help)

    def _summed(self, tool: str, fields: tuple[str, ...]) -> list[Misfit]:
        place: Place | None = self._place(tool)
        for name in fields:
            place = place and place.field(name)
        if place and "number" not in (place.kinds or ("number",)):
            message = f"`args.{'.'.join(fields)}` of {quoted(tool)} is not a number, so it cannot be summed"
            return [Misfit("impossible-type", message, (0, 0), "sum a numeric argument, or count `calls`")]
        return self._lacking(tool, fields)

    def _lacking(self, tool: str, fields: tuple[str, ...]) -> list[Misfit]:
        place = self._place(tool)
        return list(Signature(tool, place, self.policy.compiler(None)).unknown(place, fields, (0, 0)))

    def _placed(self, found: Iterable[Misfit], span: Span, tool: str, role: Role) -> Iterator[Finding]:
        return (error(each.code, each.message, span, each.help, self._example(tool, role)) for each in found)

    def lookups(self) -> Iterator[Finding]:
        """A lookup that is given an argument which the tool lacks is never made."""
        lookups = self.policy.tree.lookups
        for name in self.tools if lookups else ():
            plans = (self.policy.plan((role.name,), name, self.routes[name]) for role in self.roles)
            read = {path.split(".")[1] for plan in plans for path in plan.facts if path.startswith(LOOKUP)}
            signature = Signature(name, self._place(name), self.policy.compiler(None))
            for lookup in map(lookups.__getitem__, sorted(read)):
                for each in (each for argument in lookup.arguments for each in signature.misfits(argument)):
                    yield warning(each.code, each.message, lookup.node.within(*each.at), each.help)

    def sinks(self) -> Iterator[Finding]:
        """A sink that names an argument which none of its tools has would protect nothing."""
        for sink in self.policy.tree.flow.sinks if self.policy.tree.flow else ():
            tools = [name for name in self.tools if fits(sink.tool, name)]
            for path in filter(None, sink.args + sink.links):
                lacking = [self._lacking(name, path[:1]) for name in tools]
                if lacking and all(lacking):
                    yield error(*lacking[0][0][:2], sink.span, lacking[0][0].help)

    def ungated(self) -> Iterator[Finding]:
        for rule, tools in self.governed.items():
            for name in (name for name in tools if self.tools[name].kind == "built_in" and name == rule.name):
                for tier in (tier for tier in rule.tiers if tier.mode is Outcome.APPROVAL_REQUIRED):
                    message = f"the provider runs {quoted(name)}, so no call of it can be held for approval"
                    help = (
                        "it is offered only if an `approval_handler` agrees; otherwise use `allow` or `deny`"
                    )
                    yield warning("ungated-route", message, tier.span, help)
        for agent in self.surface.of("opaque_agent"):
            if agent.name != self.surface.name and not self._decides_start(agent):
                message = f"no rule says who may start {quoted(agent.name)}, whose own code is not gated"
                help = "say who may, with a rule for it under `agents`"
                yield warning("ungated-route", message, Span(self.top.source), help)

    def _decides_start(self, agent: Ability) -> bool:
        keys = [prefix + agent.name for prefix in AGENT_KEYS.values()]
        named = any(self.policy.rules_for(role, key) for role in self.roles for key in keys)
        return named or agent.name in self.tools or any(map(self.policy.forbids_for, keys))

    def _place(self, tool: str) -> Place:
        schema = self.tools[tool].schema
        if schema and self.routes[tool] is not None:
            # A gated agent or skill is shown more than its tool's own arguments.
            schema = {**schema, "additionalProperties": True}
        return Place.of(schema)

    def _misfits(self, constraint: Constraint, tool: str, role: Role) -> list[Misfit]:
        """Roles often write the same constraint, which is parsed once and so can be looked at once."""
        key = (constraint.condition, tool, role if constraint.reads_constants else None)
        if key not in self._known:
            signature = Signature(tool, self._place(tool), self.policy.compiler(role))
            self._known[key] = list(signature.misfits(constraint.condition))
        return self._known[key]

    def _example(self, tool: str, role: Role) -> Decision:
        args = self._place(tool).sample_arguments()
        return self.policy.evaluate(
            make_call(self.policy, tool, args, roles=[role.name], kind=self.tools[tool].stated_kind)
        )


def _is_flat(place: Place) -> bool:
    fields = (place.field(name) for name in place.fields)
    return all(each and each.kinds and not each.kinds & {"list", "mapping"} for each in fields)


def _is_needed(constraint: Constraint, found: Sequence[Misfit]) -> bool:
    """Whether the constraint is unknown whatever else holds, as each of its tests has one of these misfits."""
    places = (test.at for test in tests_in(constraint.condition))
    return all(any(start <= each.at[0] < end for each in found) for start, end in places)
