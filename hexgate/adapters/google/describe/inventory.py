"""What can be known of an agent without running it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.tools import AgentTool, BaseTool, FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import BaseNode

from hexgate.adapters.google.enforce import adk_internals, nodes, subjects
from hexgate.adapters.google.enforce.subjects import CODE_EXECUTION
from hexgate.adapters.google.enforce.tools import ToolList
from hexgate.analysis.surface import Kind
from hexgate.policy.engine.routing import HANDOFF
from hexgate.runtime import call

# ADK's tools that the provider runs, by class, with the name that each has in a request.
_BUILT_IN = {
    "GoogleSearchTool": "google_search",
    "UrlContextTool": "url_context",
    "EnterpriseWebSearchTool": "enterprise_web_search",
    "GoogleMapsGroundingTool": "google_maps",
    "VertexAiSearchTool": "vertex_ai_search",
    "VertexAiRagRetrieval": "retrieval",
}


class Part(NamedTuple):
    """`name` is what a policy calls it, `agent` is its owner, and `source` is the ADK object."""

    kind: Kind
    name: str
    agent: str
    source: Any


def inventory(root: BaseNode) -> list[Part]:
    """Every part that is reachable from `root`, once for each owner."""
    return list(_node(root, root.name, set()))


def parts_of_tools(tools: Iterable[BaseTool], owner: str) -> list[Part]:
    """The parts behind the tools that one of `owner`'s toolsets gave."""
    return [part for tool in tools for part in _tool(tool, owner, set())]


def _node(node: BaseNode, owner: str, seen: set[tuple[str, str]]) -> Iterator[Part]:
    # Agents have unique names, and a sub-agent that is also a tool is two objects in a guarded copy.
    key = ("" if isinstance(node, BaseAgent) else owner, node.name)
    if key in seen:
        return
    if not getattr(node, "parallel_worker", isinstance(node, adk_internals.ParallelWorker)):
        seen.add(key)
    if isinstance(node, adk_internals.ToolNode):
        yield from _tool(node.tool, owner, seen)
    elif isinstance(node, BaseAgent):
        yield Part(
            "agent" if isinstance(node, subjects.TRANSPARENT) else "opaque_agent", node.name, owner, node
        )
        owner = node.name
    elif nodes.is_function(node):
        yield Part("node", node.name, owner, node)
    if isinstance(node, LlmAgent):
        for tool in node.tools:
            yield from _tool(adk_internals.as_offered(tool, node), owner, seen)
        if node.code_executor:
            kind: Kind = "built_in" if isinstance(node.code_executor, BuiltInCodeExecutor) else "code"
            yield Part(kind, CODE_EXECUTION, owner, node.code_executor)
    for child in (
        node.sub_agents if isinstance(node, LlmAgent) else (*adk_internals.children(node), *_held(node))
    ):
        yield from _node(child, owner, seen)


def _held(node: BaseNode) -> Iterator[BaseNode]:
    """The nodes that a custom agent keeps in its own fields."""
    for name, value in vars(node).items() if isinstance(node, BaseAgent) else ():
        items = (
            value.values()
            if isinstance(value, dict)
            else value
            if isinstance(value, list | tuple)
            else [value]
        )
        yield from (item for item in items if isinstance(item, BaseNode) and name != "parent_agent")


def _tool(tool: Any, owner: str, seen: set[tuple[str, str]]) -> Iterator[Part]:
    if isinstance(tool, ToolList):
        (tool,) = tool.tools
    if isinstance(tool, adk_internals.ComputerUseToolset):
        yield Part("built_in", "computer_use", owner, tool)
    if isinstance(tool, BaseToolset):
        yield Part("toolset", tool.tool_name_prefix or type(tool).__name__, owner, tool)
        return
    if not isinstance(tool, BaseTool):
        tool = adk_internals.NodeTool(tool) if isinstance(tool, BaseNode) else FunctionTool(tool)
    classes = adk_internals.adk_classes(tool)
    if built_in := next((_BUILT_IN[name] for name in classes if name in _BUILT_IN), None):
        yield Part("built_in", built_in, owner, tool)
    elif isinstance(tool, AgentTool):
        yield Part("agent_tool", tool.name, owner, tool)
        if "GoogleSearchAgentTool" in classes:
            # ADK makes this agent for each request, and all that it does is to search.
            yield Part("built_in", "google_search", owner, tool)
        else:
            yield from _node(tool.agent, owner, seen)
    elif "ExampleTool" not in classes:
        subject = subjects.subject_of(tool)
        free = subject.kind is call.Kind.CONTROL or subject.via == HANDOFF or "PreloadMemoryTool" in classes
        yield Part("control" if free else "tool", tool.name, owner, tool)
        if isinstance(tool, adk_internals.NodeTool) and not nodes.is_function(tool.node):
            yield from _node(tool.node, owner, seen)
