"""Which tools an agent, and everything below it, can offer."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import BaseNode, FunctionNode, Workflow

from hexgate.identity.errors import log


@dataclass(slots=True)
class Inventory:
    """Tool names. Plugins never see the `hidden` ones run. `complete` is false if a toolset gave no list."""

    visible: set[str] = field(default_factory=set)
    hidden: set[str] = field(default_factory=set)
    complete: bool = True


async def take_inventory(root: object, context: ReadonlyContext, *, ask_toolsets: bool) -> Inventory:
    """Toolsets may need the network, so only hidden ones are listed without `ask_toolsets`."""
    inventory = Inventory()
    for tool, hidden in _tools(root, hidden=False, seen=set()):
        names = inventory.hidden if hidden else inventory.visible
        if not isinstance(tool, BaseToolset):
            names.add(tool.name if isinstance(tool, BaseTool | BaseNode) else _function_name(tool))
        elif ask_toolsets or hidden:
            try:
                names.update(listed.name for listed in await tool.get_tools_with_prefix(context))
            except Exception as error:  # A toolset is a user's code or a remote server.
                log.warning("%s did not list its tools: %s", type(tool).__name__, type(error).__name__)
                inventory.complete = False
    return inventory


def _tools(holder: object, *, hidden: bool, seen: set[tuple[int, bool]]) -> Iterator[tuple[object, bool]]:
    if (id(holder), hidden) in seen:
        return
    seen.add((id(holder), hidden))
    if isinstance(holder, BaseTool | BaseToolset):
        yield holder, hidden
        hidden = hidden or (isinstance(holder, AgentTool) and not holder.include_plugins)
    elif isinstance(holder, BaseNode):
        yield from ((tool, hidden) for tool in getattr(holder, "tools", None) or () if callable(tool))
    else:
        return
    held = [value for name, value in vars(holder).items() if name != "parent_agent"]
    if isinstance(holder, Workflow) and holder.graph:
        held.append(holder.graph.nodes)
        yield from ((node, True) for node in holder.graph.nodes if isinstance(node, FunctionNode))
    for value in held:
        for item in value if isinstance(value, list | tuple) else [value]:
            # A toolset's own fields may hold tools under names that its prefix or filter will change.
            if not isinstance(holder, BaseToolset) or isinstance(item, BaseNode):
                yield from _tools(item, hidden=hidden, seen=seen)


def _function_name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
