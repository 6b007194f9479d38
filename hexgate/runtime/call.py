"""One attempt to cause an effect."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from hexgate.runtime.context import HexgateContext

NO_FACTS: Mapping[str, Any] = MappingProxyType({})
FREE = ""


class Call(NamedTuple):
    """Everything that a decision may depend on.

    `route` says which rule is asked. None is the tool's own. `FREE` is for a step that needs no rule
    and obeys one that names it. A reserved key, such as `agent.tool:billing`, is asked in the tool's
    place, and a rule that names the tool must hold as well.

    `facts` holds what was gathered for this call, under the names in `hexgate.policy.facts`.
    """

    tool: str
    args: Mapping[str, Any]
    caller: HexgateContext
    agent: str | None = None
    route: str | None = None
    facts: Mapping[str, Any] = NO_FACTS
