"""A policy after reading: checked, with inheritance applied, and every part knowing its place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from hexgate.policy.document import Scalar
from hexgate.policy.engine import expressions as x
from hexgate.policy.faults import Span
from hexgate.runtime import Outcome
from hexgate.runtime.decision import DEFAULT_APPROVAL_SECONDS, Limit

DEFAULT_ROLE = "default"
STRICTNESS = {Outcome.ALLOW: 0, Outcome.APPROVAL_REQUIRED: 1, Outcome.DENY: 2}

ADMISSION = "agent.run"
MODEL = "model.request"
# The keys of the blocks that hold one rule each.
SINGLE_KEYS = {"admission": ADMISSION, "model": MODEL}
AGENT_KEYS = {"handoff": "agent.handoff:", "tool": "agent.tool:"}
SKILL_KEYS = {"instructions": "skill:", "resource": "skill.resource:", "script": "skill.script:"}
KEY_PREFIXES = (*AGENT_KEYS.values(), *SKILL_KEYS.values())

# A route that starts with this lists the other names of a tool, whose rules must hold beside its own.
ALIASES = "aliases:"


def rule_names(tool: str, route: str | None) -> tuple[str, ...]:
    """Each name under which a call can meet a rule. The first is the one that must grant it."""
    if not route:
        return (tool,)
    return (tool, *route.removeprefix(ALIASES).split(",")) if route.startswith(ALIASES) else (route, tool)


def is_reserved(name: str) -> bool:
    """Whether `name` is a key that `admission`, `model`, `agents` or `skills` gives its rules."""
    return name in (ADMISSION, MODEL) or name.startswith(KEY_PREFIXES)


@dataclass(slots=True, eq=False)
class Constraint:
    """`reads` has each path in the condition, as written, and `now` if it tells the time.

    A refusal gives `reason`, if there is one, in place of the text.
    """

    text: str
    condition: x.Condition
    node: Scalar
    reads: frozenset[str]
    reason: str | None = None

    @property
    def span(self) -> Span:
        return self.node.span

    @property
    def reads_constants(self) -> bool:
        return any(path.startswith("consts.") for path in self.reads)


class TrustBar(NamedTuple):
    """What the agent's identity must have been attested to."""

    min_tier: int = 2
    require_sma: bool = True
    deny_on_violation: str | None = "high"


@dataclass(slots=True, eq=False)
class Tier:
    """One outcome and what it takes. A `file_scope` is among the constraints."""

    mode: Outcome
    span: Span
    constraints: tuple[Constraint, ...] = ()
    limits: tuple[Limit, ...] = ()
    approvers: tuple[str, ...] = ()
    expires_in: int = DEFAULT_APPROVAL_SECONDS
    redact: tuple[str, ...] = ()
    trust: TrustBar | None = None
    hide: tuple[str, ...] = ()
    quorum: int = 1
    confirm: bool = False

    def outranks(self, later: Tier) -> bool:
        """Whether a call could gain by skipping this tier for a later one."""
        if later.mode is not Outcome.DENY and not set(self.hide) <= set(later.hide):
            return True
        if self.mode is later.mode:
            asks_more = self.quorum > later.quorum or self.confirm > later.confirm
            return bool(self.limits or self.approvers or self.trust or asks_more)
        return STRICTNESS[self.mode] > STRICTNESS[later.mode]


@dataclass(slots=True, eq=False)
class Rule:
    """`name` is a tool, a glob, a reserved key or `default_policy`."""

    name: str
    span: Span
    tiers: tuple[Tier, ...]


@dataclass(slots=True, eq=False)
class Role:
    """`rules` is keyed by tool name, glob and reserved key. `constraints` bind every call."""

    name: str
    span: Span
    rules: Mapping[str, Rule]
    default: Rule | None
    constraints: tuple[Constraint, ...]
    consts: Mapping[str, Any]


@dataclass(slots=True, eq=False)
class Forbid:
    span: Span
    tools: tuple[str, ...]
    when: Constraint | None
    reason: str | None


@dataclass(slots=True, eq=False)
class Sink:
    """One flow rule for the tool or glob `tool`. An empty path in `args` stands for all the arguments.

    `sources` is `from`, as pairs of a tool or glob and a path in its result.
    """

    tool: str
    span: Span
    args: tuple[tuple[str, ...], ...]
    links: tuple[tuple[str, ...], ...]
    known: tuple[str, ...]
    sources: tuple[tuple[str, tuple[str, ...]], ...]
    keep_out: tuple[str, ...]
    otherwise: Outcome
    approvers: tuple[str, ...]
    expires_in: int
    quorum: int = 1
    confirm: bool = False


@dataclass(slots=True, eq=False)
class Flow:
    span: Span
    untrusted: tuple[str, ...]
    trusted: tuple[str, ...]
    sinks: tuple[Sink, ...]


@dataclass(slots=True, eq=False)
class Lookup:
    """A call of one of the application's functions. `needs` names the lookups that its arguments read."""

    function: str
    arguments: tuple[x.Operand, ...]
    needs: tuple[str, ...]
    node: Scalar

    @property
    def span(self) -> Span:
        return self.node.span


class Price(NamedTuple):
    """Dollars for a million tokens."""

    input: Decimal
    output: Decimal
    cached_input: Decimal


@dataclass(slots=True, eq=False)
class Policy:
    """`roles` holds those that a caller can have, so no mixins.

    `gates` has the single keys and the key prefixes that some role has switched on. `usage_required` is
    `usage.on_unavailable: deny`.
    """

    roles: Mapping[str, Role]
    forbids: tuple[Forbid, ...] = ()
    gates: frozenset[str] = frozenset()
    guards: Mapping[str, tuple[bool, Span]] = field(default_factory=dict)
    usage_required: bool = False
    flow: Flow | None = None
    lookups: Mapping[str, Lookup] = field(default_factory=dict)
    prices: Mapping[str, Price] = field(default_factory=dict)
