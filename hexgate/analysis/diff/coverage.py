"""Keeps a part of the policy tree that nothing compares from passing as "no change"."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from hexgate.analysis.diff.report import Undecided
from hexgate.policy.engine.tree import Flow, Forbid, Policy, Role, Rule, Sink, Tier, TrustBar
from hexgate.runtime.decision import Limit

# List a field here only with the code that compares it. `span` and `reason` decide nothing.
COMPARED: dict[type, set[str]] = {
    Policy: {"roles", "forbids", "gates", "guards", "usage_required", "flow", "lookups", "prices"},
    Role: {"name", "span", "rules", "default", "constraints", "consts"},
    Rule: {"name", "span", "tiers"},
    Tier: {
        "mode",
        "span",
        "constraints",
        "limits",
        "approvers",
        "expires_in",
        "redact",
        "trust",
        "hide",
        "quorum",
        "confirm",
    },
    Forbid: {"span", "tools", "when", "reason"},
    Flow: {"span", "untrusted", "trusted", "sinks"},
    Sink: {
        "tool",
        "span",
        "args",
        "links",
        "known",
        "sources",
        "keep_out",
        "otherwise",
        "approvers",
        "expires_in",
        "quorum",
        "confirm",
    },
    Limit: {"rule", "argument", "max", "per", "window"},
    TrustBar: {"min_tier", "require_sma", "deny_on_violation"},
}


def defaults(cls: Any) -> dict[str, Any]:
    """Each field of a dataclass or named tuple, with its default or else `dataclasses.MISSING`."""
    if not dataclasses.is_dataclass(cls):
        return {name: cls._field_defaults.get(name, dataclasses.MISSING) for name in cls._fields}
    return {
        each.name: each.default if each.default_factory is dataclasses.MISSING else each.default_factory()
        for each in dataclasses.fields(cls)
    }


def uncompared(policies: Iterable[Policy]) -> list[Undecided]:
    """A finding for each field outside `COMPARED` that a policy uses, whether or not it changed."""
    unknown: dict[type, dict[str, Any]] = {}
    used: set[str] = set()
    for part in (part for policy in policies for part in _parts(policy)):
        cls = type(part)
        if cls not in unknown:
            known = next(COMPARED[base] for base in cls.__mro__ if base in COMPARED)
            unknown[cls] = {name: value for name, value in defaults(cls).items() if name not in known}
        used.update(name for name, default in unknown[cls].items() if getattr(part, name) != default)
    return [Undecided(reason=f"a policy uses `{name}`, which cannot be compared") for name in sorted(used)]


def rules_of(policy: Policy) -> set[Rule]:
    return {rule for role in policy.roles.values() for rule in (*role.rules.values(), role.default) if rule}


def _parts(policy: Policy) -> Iterator[object]:
    yield from (policy, *policy.roles.values(), *policy.forbids)
    if policy.flow:
        yield from (policy.flow, *policy.flow.sinks)
    for rule in rules_of(policy):
        yield rule
        for tier in rule.tiers:
            yield from (tier, *tier.limits)
            if tier.trust:
                yield tier.trust
