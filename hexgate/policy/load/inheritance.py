"""Role bodies, as written, to roles with their parents applied."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from hexgate.policy.engine.tree import (
    AGENT_KEYS,
    SINGLE_KEYS,
    SKILL_KEYS,
    Constraint,
    Policy,
    Role,
    Rule,
    is_reserved,
)
from hexgate.policy.faults import Faults, Span, quoted, suggest
from hexgate.policy.load.rule_format import build_rule, check_tool_name
from hexgate.policy.load.shapes import Fields, Named

MAX_RESOLVED_ENTRIES = 2_000_000


@dataclass(slots=True)
class _Body:
    """`reach` holds the rules of one agent or skill together, as a later entry replaces them whole."""

    tools: dict[str, Rule] = field(default_factory=dict)
    reach: dict[tuple[str, str], list[Rule]] = field(default_factory=dict)
    consts: dict[str, Any] = field(default_factory=dict)
    guards: dict[str, tuple[bool, Span]] = field(default_factory=dict)
    constraints: dict[str, Constraint] = field(default_factory=dict)
    default: Rule | None = None
    single: dict[str, Rule] = field(default_factory=dict)
    usage: str | None = None

    def apply(self, parent: _Body) -> None:
        self.tools |= parent.tools
        self.reach |= parent.reach
        self.consts |= parent.consts
        self.guards |= parent.guards
        self.constraints |= parent.constraints
        self.default = parent.default
        self.single |= parent.single
        self.usage = parent.usage or self.usage

    def size(self) -> int:
        return len(self.tools) + len(self.reach) + len(self.consts) + len(self.guards) + len(self.constraints)


def resolve(
    written: Iterable[Named], shared: Iterable[Constraint], faults: Faults, *, generated: bool
) -> Policy:
    """The roles of a policy. Each value of `written` is a role's `Fields`, or None for an empty role."""
    entries = {entry.name: entry for entry in written}
    if "" in entries:
        faults.error(
            "bad-name", "a role needs a name", entries[""].span, "`default` serves callers with no role"
        )
    parents = {name: _parents(entry.value, entries, faults) for name, entry in entries.items()}
    bodies: dict[str, _Body] = {}
    total = 0
    for name in _parents_first(parents, entries, faults):
        body = bodies[name] = _Body(constraints={each.text: each for each in shared})
        inherited = [bodies[parent] for parent in parents[name] if parent in bodies]
        total += body.size() + sum(parent.size() for parent in inherited)
        if total > MAX_RESOLVED_ENTRIES:
            message = f"inheritance copies more than {MAX_RESOLVED_ENTRIES:,} rules"
            faults.error("too-large", message, entries[name].span, "use globs, or fewer roles")
            faults.raise_errors()
        for parent in inherited:
            body.apply(parent)
        if entries[name].value is not None:
            _apply_own(body, entries[name].value, faults, generated=generated)
    selectable = {
        name: bodies[name] for name, entry in entries.items() if not (entry.value or {}).get("is_mixin")
    }
    if entries and not selectable:
        span = next(iter(entries.values())).span
        faults.error("no-roles", "every role is a mixin", span, "add a role that callers can have")
    roles = {name: _role(entries[name], body) for name, body in selectable.items()}
    _require_agreement(selectable, entries, faults)
    first = next(iter(selectable.values()), _Body())
    return Policy(
        roles, gates=_gates(roles.values()), guards=first.guards, usage_required=first.usage == "deny"
    )


def _parents(fields: Fields | None, entries: dict[str, Named], faults: Faults) -> list[str]:
    nodes = fields.get("inherits", ()) if fields else ()
    for node in nodes:
        if node.text not in entries:
            faults.error(
                "unknown-role",
                f"no role is named {quoted(node.text)}",
                node.span,
                suggest(node.text, entries),
            )
    return [node.text for node in nodes if node.text in entries]


def _parents_first(parents: dict[str, list[str]], entries: dict[str, Named], faults: Faults) -> list[str]:
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"roles inherit in a circle: {quoted(' -> '.join(cycle))}"
        faults.error(
            "cycle", message, entries[cycle[0]].value.key("inherits"), "move what they share to a mixin"
        )
        return list(parents)


def _apply_own(body: _Body, fields: Fields, faults: Faults, *, generated: bool) -> None:
    for name, span, tiers in fields.get("tools", ()):
        if is_reserved(name) and not generated:
            help = "write it under `admission`, `model`, `agents` or `skills`"
            faults.error("reserved-name", f"{quoted(name)} is a reserved key, not a tool", span, help)
        rule = body.tools[name] = build_rule(name, span, tiers, faults)
        check_tool_name(name, span, faults, restricts=any(tier.mode != "allow" for tier in rule.tiers))
    body.reach |= _reach("agents", AGENT_KEYS, fields, faults) | _reach("skills", SKILL_KEYS, fields, faults)
    body.consts |= {name: value for name, _, value in fields.get("consts", ())}
    body.guards |= {name: (switch["enabled"], span) for name, span, switch in fields.get("guards", ())}
    body.constraints |= {each.text: each for each in fields.get("constraints", ())}
    if "default_policy" in fields:
        body.default = build_rule(
            "default_policy", fields.key("default_policy"), fields["default_policy"], faults
        )
    for block, key in SINGLE_KEYS.items():
        if tiers := fields.get(block):
            body.single[key] = build_rule(key, fields.key(block), tiers, faults)
        elif block in fields:
            body.single.pop(key, None)
    if fields.get("usage") is not None:
        body.usage = fields["usage"].get("on_unavailable", "allow")


def _reach(
    block: str, keys: dict[str, str], fields: Fields, faults: Faults
) -> dict[tuple[str, str], list[Rule]]:
    found: dict[tuple[str, str], list[Rule]] = {}
    for written, span, tiers in fields.get(block, ()):
        name = written.strip()
        if not name or (block, name) in found:
            faults.error(
                "bad-name", f"{quoted(written)} is blank, or is given twice", span, "give each name once"
            )
        by_way = {
            prefix: tuple(tier for tier in tiers if way in tier.get("via", keys))
            for way, prefix in keys.items()
        }
        found[block, name] = [
            build_rule(prefix + name, span, own, faults) for prefix, own in by_way.items() if own
        ]
    return found


def _role(entry: Named, body: _Body) -> Role:
    extra = [rule for rules in body.reach.values() for rule in rules] + [*body.single.values()]
    rules = body.tools | {rule.name: rule for rule in extra} if extra else body.tools
    return Role(entry.name, entry.span, rules, body.default, tuple(body.constraints.values()), body.consts)


def _gates(roles: Iterable[Role]) -> frozenset[str]:
    gates: set[str] = set()
    for name in filter(is_reserved, set().union(*(role.rules for role in roles))):
        if name.startswith("skill"):
            gates.update(SKILL_KEYS.values())
        elif name in SINGLE_KEYS.values():
            gates.add(name)
        else:
            gates.update((AGENT_KEYS["handoff"], name[: name.index(":") + 1]))
    return frozenset(gates)


def _require_agreement(bodies: dict[str, _Body], entries: dict[str, Named], faults: Faults) -> None:
    settings = {
        name: {
            "usage": body.usage or "allow",
            "guards": {guard for guard, (on, _) in body.guards.items() if not on},
        }
        for name, body in bodies.items()
    }
    first = next(iter(settings), "")
    for name, own in settings.items():
        for block in own:
            if own[block] != settings[first][block]:
                message = f"`{block}` differs between the roles {quoted(first)} and {quoted(name)}"
                faults.error(
                    "roles-disagree", message, entries[name].span, "set it in a mixin that all inherit"
                )
