"""How each part of an agent is governed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from google.adk.workflow import BaseNode

from hexgate.adapters.google.describe.inventory import Part, inventory
from hexgate.adapters.google.enforce import subjects
from hexgate.analysis.surface import Kind
from hexgate.policy import PolicySet
from hexgate.policy.engine.routing import route
from hexgate.runtime import call
from hexgate.runtime.call import Subject

Governed = Literal["each_call", "offer", "entry", "refused"]

_HOW: dict[Kind, tuple[Governed, str]] = {
    "tool": ("each_call", "each call is decided on the arguments that the tool receives"),
    "control": ("each_call", "ADK adds or runs it unasked: it needs no rule, and obeys one that names it"),
    "agent_tool": ("each_call", "each delegation is decided, and so is each call that the agent makes"),
    "node": ("each_call", "each run of the node is decided on the parameters that it receives"),
    "code": ("each_call", "each block of code is decided, as `args.code`"),
    "built_in": (
        "offer",
        "the provider runs it, so it is offered or withheld, and its arguments cannot be checked",
    ),
    "toolset": (
        "each_call",
        "its tools are known only at run time, and each call is decided under the tool's name",
    ),
    "agent": ("each_call", "its start is decided, and so is each call that it makes"),
    "opaque_agent": (
        "entry",
        "its start is decided; what its own code or a remote service then does is not gated",
    ),
}


@dataclass(frozen=True, slots=True)
class Coverage:
    """One part. `agent` is its owner, and `roles` are those for which some use of it can be allowed or approved."""

    name: str
    kind: Kind
    agent: str
    governed: Governed
    detail: str
    roles: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"{self.agent}: {self.kind} {self.name}: {self.detail}; roles: {', '.join(self.roles) or 'none'}"
        )


def coverage(
    root: BaseNode, policy: PolicySet, seen: Mapping[str, Collection[str]], ambiguous: Collection[str]
) -> list[Coverage]:
    parts = inventory(root)
    known = {(part.agent, getattr(part.source, "name", part.name)) for part in parts}
    found = [(agent, name) for agent, names in list(seen.items()) for name in sorted(names)]
    parts += [Part("tool", name, agent, None) for agent, name in found if (agent, name) not in known]
    report = []
    for part in parts:
        governed, detail = _HOW[part.kind]
        roles = _roles(part, root.name, policy)
        if part.kind == "tool" and part.name in ambiguous:
            governed, detail, roles = (
                "refused",
                "two different tools clash on this name; set a tool_name_prefix",
                (),
            )
        report.append(Coverage(part.name, part.kind, part.agent, governed, detail, roles))
    return report


def _roles(part: Part, root: str, policy: PolicySet) -> tuple[str, ...]:
    if part.kind == "toolset":
        return policy.roles
    found = route(policy, _subject(part, root), root)
    return tuple(role for role in policy.roles if policy.plan((role,), found.tool, found.route).possible)


def _subject(part: Part, root: str) -> Subject:
    if part.kind in ("agent", "opaque_agent"):
        return Subject(call.Kind.ADMISSION) if part.name == root else subjects.start_of(part.source)
    if part.kind == "agent_tool":
        return subjects.subject_of(part.source)
    return Subject(call.Kind.CONTROL if part.kind == "control" else call.Kind.TOOL, part.name)
