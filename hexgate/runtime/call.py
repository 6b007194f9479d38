"""An action as a policy reads it."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import Any, NamedTuple

from hexgate.runtime.context import HexgateContext

NO_FACTS: Mapping[str, Any] = MappingProxyType({})
# The route of an action that needs no rule. It is empty because records and grants store it so.
FREE = ""


class Kind(StrEnum):
    """What sort of thing an action does, which decides the rule that is asked."""

    TOOL = "tool"
    """Call one of the application's tools."""
    CONTROL = "control"
    """Call a tool that the framework adds for its own control flow."""
    AGENT = "agent"
    """Reach another agent, by a handoff or as a tool."""
    STEP = "step"
    """Start an agent that the application's own code chose, as a step of a workflow."""
    SKILL = "skill"
    """Load a skill's instructions or resource, or run its script."""
    ADMISSION = "admission"
    """Start a run."""
    MODEL = "model"
    """Send a request to a model."""


class Subject(NamedTuple):
    """What an action is about, apart from its arguments.

    `tool` is empty if no tool carries the action, as when an agent starts. `target` is the agent or skill
    that it reaches, and `via` is the way. `aliases` are other names under which the same tool is offered.
    """

    kind: Kind
    tool: str = ""
    target: str = ""
    via: str = ""
    aliases: tuple[str, ...] = ()


class Call(NamedTuple):
    """Everything that a decision may depend on.

    `route` comes from `hexgate.policy.engine.routing`, and says which rule is asked. None is the tool's own.
    `FREE` is for an action that needs no rule, and obeys one that names it. A reserved key, such as
    `agent.tool:billing`, is asked in the tool's place, and a rule that names the tool must hold as well.

    `facts` holds what was gathered for this call, under the names in `hexgate.policy.engine.facts`.
    """

    tool: str
    args: Mapping[str, Any]
    caller: HexgateContext
    agent: str | None = None
    route: str | None = None
    facts: Mapping[str, Any] = NO_FACTS
