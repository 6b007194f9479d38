"""What an agent can do, as plain data that needs no framework."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from hexgate.policy.names import CARRIERS, TRANSFER

Schema = Mapping[str, Any]
Kind = Literal[
    "tool", "control", "agent_tool", "node", "code", "built_in", "toolset", "agent", "opaque_agent"
]


@dataclass(frozen=True)
class Ability:
    """One part of an agent. `name` is what a policy calls it, and `agent` is its owner.

    A `toolset` stands for tools that were not listed, and its `description` says why.
    """

    kind: Kind
    name: str
    agent: str
    description: str = ""
    read_schema: Callable[[], Schema | None] = lambda: None

    @property
    def stated_kind(self) -> str | None:
        """The `kind` that makes a question about this name mean this part."""
        if self.kind in ("control", "agent_tool"):
            return self.kind
        return None if self.name in CARRIERS.values() and self.name != TRANSFER else "tool"

    @cached_property
    def schema(self) -> Schema | None:
        """The JSON Schema of the arguments that rules are shown, or None if it could be shown any."""
        return self.read_schema()


@dataclass(frozen=True)
class Surface:
    """The agent called `name`, and all that it can reach."""

    name: str
    abilities: tuple[Ability, ...]

    def of(self, *kinds: Kind) -> list[Ability]:
        return [each for each in self.abilities if each.kind in kinds]

    @property
    def ruled(self) -> list[Ability]:
        """Those that run only if a rule lets them, once for each name."""
        found: dict[str, Ability] = {}
        for each in self.of("tool", "agent_tool", "node", "code", "built_in"):
            found.setdefault(each.name, each)
        return list(found.values())
