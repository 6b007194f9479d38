"""Every private name of ADK that Hexgate relies on. A new ADK release is checked against this file."""

from __future__ import annotations

import copy
import importlib
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from google.adk.agents import BaseAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.apps import App
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.tools import BaseTool, FunctionTool
from google.adk.tools._forwarding_artifact_service import ForwardingArtifactService
from google.adk.tools.agent_tool import _get_input_schema, _SingleTurnAgentTool, _TaskAgentTool
from google.adk.workflow import BaseNode, JoinNode
from google.genai import types


class _Unloaded:
    """Stands for a class whose module is slow to import. Until that is loaded, nothing can be an instance."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = f"google.adk.{module}", name

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get(self._module), self._name, ()))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(self._module), self._name)(*args, **kwargs)


if TYPE_CHECKING:
    from google.adk.agents import LoopAgent, ParallelAgent, SequentialAgent
    from google.adk.agents._managed_agent import ManagedAgent
    from google.adk.agents.llm.task._finish_task_tool import FinishTaskTool
    from google.adk.tools._node_tool import NodeTool
    from google.adk.tools.computer_use.computer_use_tool import ComputerUseTool
    from google.adk.tools.google_api_tool.google_api_tool import GoogleApiTool
    from google.adk.tools.openapi_tool.openapi_spec_parser.rest_api_tool import RestApiTool
    from google.adk.workflow import Edge, FunctionNode, Workflow
    from google.adk.workflow._parallel_worker import _ParallelWorker as ParallelWorker
    from google.adk.workflow._tool_node import _ToolNode as ToolNode
else:
    ComputerUseTool = _Unloaded("tools.computer_use.computer_use_tool", "ComputerUseTool")
    Edge = _Unloaded("workflow._graph", "Edge")
    FinishTaskTool = _Unloaded("agents.llm.task._finish_task_tool", "FinishTaskTool")
    FunctionNode = _Unloaded("workflow._function_node", "FunctionNode")
    GoogleApiTool = _Unloaded("tools.google_api_tool.google_api_tool", "GoogleApiTool")
    LoopAgent = _Unloaded("agents.loop_agent", "LoopAgent")
    ManagedAgent = _Unloaded("agents._managed_agent", "ManagedAgent")
    NodeTool = _Unloaded("tools._node_tool", "NodeTool")
    ParallelAgent = _Unloaded("agents.parallel_agent", "ParallelAgent")
    ParallelWorker = _Unloaded("workflow._parallel_worker", "_ParallelWorker")
    RestApiTool = _Unloaded("tools.openapi_tool.openapi_spec_parser.rest_api_tool", "RestApiTool")
    SequentialAgent = _Unloaded("agents.sequential_agent", "SequentialAgent")
    ToolNode = _Unloaded("workflow._tool_node", "_ToolNode")
    Workflow = _Unloaded("workflow._workflow", "Workflow")

__all__ = [
    "ComputerUseTool",
    "Edge",
    "FinishTaskTool",
    "FunctionNode",
    "LoopAgent",
    "ManagedAgent",
    "NodeTool",
    "ParallelAgent",
    "ParallelWorker",
    "SequentialAgent",
    "ToolNode",
    "Workflow",
]

SingleTurnAgentTool = _SingleTurnAgentTool
TaskAgentTool = _TaskAgentTool


def resolve_app(
    app: App | None, app_name: str | None, agent: BaseAgent | None, node: Any, plugins: Any
) -> App:
    return Runner._resolve_app(app, app_name, agent, node, plugins)


def invocation_of(context: ReadonlyContext) -> InvocationContext:
    """The invocation itself, where the public accessor gives a copy."""
    return context._invocation_context


def outermost(invocation: InvocationContext) -> InvocationContext:
    """The invocation that the user began. An `AgentTool` runs its agent in another, with a session of its own."""
    while isinstance(invocation.artifact_service, ForwardingArtifactService):
        invocation = invocation_of(invocation.artifact_service.tool_context)
    return invocation


def context_class(prepare: Callable[[Context, BaseNode], BaseNode]) -> type[Context]:
    """A `Context` that passes each node through `prepare` before it runs it, however the node was scheduled."""

    class Prepared(Context):
        async def _run_node_standalone(self, node: BaseNode, *args: Any, **kwargs: Any) -> Context:
            return await super()._run_node_standalone(prepare(self, node), *args, **kwargs)

    return Prepared


def children(node: BaseNode) -> Iterator[BaseNode]:
    return node._iter_static_children()


def is_graph(node: BaseNode | None) -> bool:
    """Whether all that the node does is to run others: along edges, or once for each item."""
    return isinstance(node, (Workflow, ParallelWorker)) or getattr(node, "parallel_worker", False)


def is_plain_join(node: BaseNode) -> bool:
    return type(node)._run_impl in (JoinNode._run_impl, _finished()._run_impl)


def count_output(graph: Any, original: Any, name: str, *, counts: bool) -> None:
    """Say whether this copy of a graph may take its output from the node, if that is one of its last."""
    if name in original._terminal_node_names:
        others = graph._terminal_node_names - {name}
        graph._terminal_node_names = others | {name} if counts else others


def declaration(tool: BaseTool) -> types.FunctionDeclaration | None:
    return tool._get_declaration()


def rest_operation(tool: BaseTool) -> tuple[str, list[Any]] | None:
    """The method and parameters of an OpenAPI tool, or of the one inside a Google API tool."""
    inner = tool._rest_api_tool if isinstance(tool, GoogleApiTool) else tool
    if not isinstance(inner, RestApiTool):
        return None
    return inner.endpoint.method, inner._operation_parser.get_parameters()


def agent_input_schema(agent: Any) -> Any:
    return _get_input_schema(agent) if isinstance(agent, BaseAgent) else agent.input_schema


def task_call(context: Context) -> dict[str, Any] | None:
    """The arguments that ADK will show a task agent. It finds them in the session, not in the node's input."""
    scope = context.isolation_scope
    calls = (each for event in context.session.events for each in event.get_function_calls())
    return next((each.args for each in calls if each.id == scope and each.args), None) if scope else None


def parameters(tool: FunctionTool) -> list[inspect.Parameter] | None:
    """The parameters that a model can fill, or None if the function has no signature."""
    if not tool._spec.has_signature:
        return None
    return [
        each
        for name, each in tool._spec.signature.parameters.items()
        if name not in tool._ignore_params and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]


def coerced(tool: FunctionTool, args: dict[str, Any]) -> dict[str, Any]:
    return tool._preprocess_args_with_validation(args)[0]


def coerces_its_own_way(tool: FunctionTool) -> bool:
    """ADK invites a subclass to override how arguments are prepared, so none is known to be left alone."""
    hooks = ("_preprocess_args", "_preprocess_args_with_validation")
    return any(getattr(type(tool), name) is not getattr(FunctionTool, name) for name in hooks)


class Coerced(dict[str, Any]):
    """Arguments that have been through ADK's coercion already."""


class _TakesCoerced(FunctionTool):
    def _preprocess_args_with_validation(self, args: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        return (args, []) if type(args) is Coerced else super()._preprocess_args_with_validation(args)


def taking_coerced(tool: FunctionTool) -> FunctionTool:
    """A view that shares all of the tool's state, and gives `Coerced` arguments to the function as they are."""
    view = object.__new__(_TakesCoerced)
    view.__dict__ = vars(tool)
    return view


def may_run_as_node(tool: BaseTool) -> bool:
    return isinstance(tool, NodeTool) or (isinstance(tool, FunctionTool) and tool._spec.is_generator)


def runs_as_node(tool: BaseTool, context: Context) -> bool:
    """Whether the tool's body is the first node that its context starts."""
    return isinstance(tool, NodeTool) or (
        isinstance(tool, FunctionTool) and tool._should_run_generator_as_node(context)
    )


def validated_input(node: BaseNode, node_input: Any) -> Any:
    return node._validate_input_data(node_input)


def input_as_tool(node: BaseNode, node_input: Any) -> Any:
    """What the node's body gets: for a function that takes its parameters from the input, those parameters."""
    # The tool validates the input, and the node then validates the result.
    data = validated_input(node, validated_input(node, node_input))
    if isinstance(node, FunctionNode) and node.parameter_binding == "node_input":
        return dict(data if node._validates_by_resolving() else node._resolve_parameters(data))
    return data


def bound_parameters(node: FunctionNode, context: Context, node_input: Any) -> dict[str, Any]:
    bound = node._bind_parameters(context, node._validate_input_data(node_input))
    return {name: value for name, value in bound.items() if name != node._context_param_name}


def node_parameters(node: FunctionNode) -> list[inspect.Parameter]:
    return [each for name, each in node._sig.parameters.items() if name != node._context_param_name]


def coerced_parameters(node: FunctionNode, args: Mapping[str, Any]) -> dict[str, Any]:
    hints = node._type_hints
    return {
        name: node._coerce_param(name, value, hints[name]) if name in hints else value
        for name, value in args.items()
    }


def pin_parameters(node: FunctionNode, context: Context, args: Mapping[str, Any]) -> None:
    """Make this copy of a node call its function with `args`, whatever the session's state has become."""
    name = node._context_param_name
    bound = {**args, name: context} if name in node._sig.parameters else args
    vars(node)["_bind_parameters"] = lambda ctx, node_input: dict(bound)
    pin_input(node)


def pin_input(node: BaseNode) -> None:
    """Make this copy of a node take its input as it is, which has been validated already."""
    vars(node)["_validate_input_data"] = lambda data: data


def unvalidated_while(node: BaseNode, condition: Callable[[], bool]) -> BaseNode:
    """A copy of the node that takes any input for as long as `condition` holds."""
    duplicate, validate = copy.copy(node), node._validate_input_data
    vars(duplicate)["_validate_input_data"] = lambda data: data if condition() else validate(data)
    return duplicate


def local_skill(tool: BaseTool, name: str) -> Any:
    return tool._toolset._get_skill(name)  # type: ignore[attr-defined]


def finished_node(name: str, output: Any) -> BaseNode:
    """Stands in for a node that has run already, and whose output a join still needs."""
    node: BaseNode = _finished()(name=name, output=output)
    return node


@cache
def _finished() -> Any:
    """Made when first needed, as pydantic takes milliseconds over a class."""

    class Finished(JoinNode):
        output: Any = None

        async def _run_impl(self, *, ctx: Context, node_input: Any) -> AsyncGenerator[Event, None]:
            yield Event(output=self.output)

    return Finished
