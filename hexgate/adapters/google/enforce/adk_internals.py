"""Every private name of ADK that Hexgate relies on, and every change that it makes to one of ADK's objects.

`NEEDED` lists the names, and a gate is not built if one is missing. A new ADK release is checked against this
file. No class of ADK is changed here: each patch is on one object, which is a copy where it can be.
Tracing, in `observe/tracing.py`, is the exception, because OpenInference instruments ADK as a whole.
"""

from __future__ import annotations

import copy
import importlib
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from functools import cache, lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.apps import App
from google.adk.code_executors import BaseCodeExecutor
from google.adk.events import Event
from google.adk.features import FeatureName, is_feature_enabled
from google.adk.models import LlmRequest
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions import Session
from google.adk.tools import BaseTool, FunctionTool
from google.adk.tools._forwarding_artifact_service import ForwardingArtifactService
from google.adk.tools.agent_tool import _get_input_schema, _SingleTurnAgentTool, _TaskAgentTool
from google.adk.workflow import BaseNode, JoinNode
from google.adk.workflow._errors import NodeInterruptedError
from google.genai import types

from hexgate.runtime.plain import copied

T = TypeVar("T")

NEEDED = {
    "agents._managed_agent": "ManagedAgent",
    "agents.context": "Context._run_node_standalone",
    "agents.invocation_context": "InvocationContext.plugin_manager InvocationContext.events_compaction_config"
    " InvocationContext.canonical_tools_cache",
    "agents.llm.task._finish_task_tool": "FinishTaskTool",
    "agents.llm_agent": "LlmAgent.canonical_tools",
    "agents.loop_agent": "LoopAgent",
    "agents.parallel_agent": "ParallelAgent",
    "agents.readonly_context": "ReadonlyContext._invocation_context",
    "agents.sequential_agent": "SequentialAgent",
    "apps.llm_event_summarizer": "LlmEventSummarizer._llm",
    "models.llm_request": "LlmRequest.tools_dict",
    "runners": "Runner._resolve_app Runner._append_state_delta_event",
    "tools._confirmation_utils": "apply_confirmation_gate",
    "tools._forwarding_artifact_service": "ForwardingArtifactService.tool_context",
    "tools._node_tool": "NodeTool.node",
    "tools.agent_tool": "_get_input_schema _SingleTurnAgentTool _TaskAgentTool",
    "tools.base_tool": "BaseTool._get_declaration BaseTool._api_variant",
    "tools.computer_use.computer_use_tool": "ComputerUseTool",
    "tools.computer_use.computer_use_toolset": "ComputerUseToolset",
    "tools.function_tool": "FunctionTool._spec FunctionTool._ignore_params FunctionTool._preprocess_args"
    " FunctionTool._preprocess_args_with_validation FunctionTool._should_run_generator_as_node"
    " FunctionTool._invoke_callable FunctionTool._get_mandatory_args FunctionTool._require_confirmation",
    "tools.google_api_tool.google_api_tool": "GoogleApiTool._rest_api_tool",
    "tools.openapi_tool.openapi_spec_parser.rest_api_tool": "RestApiTool._operation_parser",
    "tools.skill_toolset": "LoadSkillTool._toolset LoadSkillResourceTool RunSkillScriptTool SkillToolset._get_skill",
    "workflow._base_node": "BaseNode._iter_static_children BaseNode._run_impl BaseNode._validate_input_data",
    "workflow._errors": "NodeInterruptedError",
    "workflow._function_node": "FunctionNode._bind_parameters FunctionNode._coerce_param FunctionNode._func"
    " FunctionNode._context_param_name FunctionNode._resolve_parameters FunctionNode._sig"
    " FunctionNode._type_hints FunctionNode._validates_by_resolving",
    "workflow._graph": "Edge Graph._terminal_node_names Graph.get_next_pending_nodes",
    "workflow._parallel_worker": "_ParallelWorker",
    "workflow._tool_node": "_ToolNode",
    "workflow._workflow": "Workflow",
}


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
    from google.adk.tools.computer_use.computer_use_toolset import ComputerUseToolset
    from google.adk.tools.google_api_tool.google_api_tool import GoogleApiTool
    from google.adk.tools.openapi_tool.openapi_spec_parser.rest_api_tool import RestApiTool
    from google.adk.tools.skill_toolset import LoadSkillResourceTool, LoadSkillTool, RunSkillScriptTool
    from google.adk.workflow import Edge, FunctionNode, Workflow
    from google.adk.workflow._parallel_worker import _ParallelWorker as ParallelWorker
    from google.adk.workflow._tool_node import _ToolNode as ToolNode
else:
    ComputerUseTool = _Unloaded("tools.computer_use.computer_use_tool", "ComputerUseTool")
    ComputerUseToolset = _Unloaded("tools.computer_use.computer_use_toolset", "ComputerUseToolset")
    Edge = _Unloaded("workflow._graph", "Edge")
    FinishTaskTool = _Unloaded("agents.llm.task._finish_task_tool", "FinishTaskTool")
    FunctionNode = _Unloaded("workflow._function_node", "FunctionNode")
    GoogleApiTool = _Unloaded("tools.google_api_tool.google_api_tool", "GoogleApiTool")
    LoadSkillResourceTool = _Unloaded("tools.skill_toolset", "LoadSkillResourceTool")
    LoadSkillTool = _Unloaded("tools.skill_toolset", "LoadSkillTool")
    LoopAgent = _Unloaded("agents.loop_agent", "LoopAgent")
    ManagedAgent = _Unloaded("agents._managed_agent", "ManagedAgent")
    NodeTool = _Unloaded("tools._node_tool", "NodeTool")
    ParallelAgent = _Unloaded("agents.parallel_agent", "ParallelAgent")
    ParallelWorker = _Unloaded("workflow._parallel_worker", "_ParallelWorker")
    RestApiTool = _Unloaded("tools.openapi_tool.openapi_spec_parser.rest_api_tool", "RestApiTool")
    RunSkillScriptTool = _Unloaded("tools.skill_toolset", "RunSkillScriptTool")
    SequentialAgent = _Unloaded("agents.sequential_agent", "SequentialAgent")
    ToolNode = _Unloaded("workflow._tool_node", "_ToolNode")
    Workflow = _Unloaded("workflow._workflow", "Workflow")

__all__ = [
    "ComputerUseTool",
    "ComputerUseToolset",
    "Edge",
    "FinishTaskTool",
    "FunctionNode",
    "LoadSkillResourceTool",
    "LoadSkillTool",
    "LoopAgent",
    "ManagedAgent",
    "NodeInterruptedError",
    "NodeTool",
    "ParallelAgent",
    "ParallelWorker",
    "RunSkillScriptTool",
    "SequentialAgent",
    "ToolNode",
    "Workflow",
]

SingleTurnAgentTool = _SingleTurnAgentTool
TaskAgentTool = _TaskAgentTool


# What is read.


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


def children(node: BaseNode) -> Iterator[BaseNode]:
    return node._iter_static_children()


def is_graph(node: BaseNode | None) -> bool:
    """Whether all that the node does is to run others: along edges, or once for each item."""
    return isinstance(node, (Workflow, ParallelWorker)) or getattr(node, "parallel_worker", False)


def is_plain_join(node: BaseNode) -> bool:
    return type(node)._run_impl in (JoinNode._run_impl, _finished()._run_impl)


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


def required_parameters(tool: FunctionTool) -> list[str]:
    return tool._get_mandatory_args()


def runs_unasked(tool: BaseTool) -> bool:
    """Whether it is a plain function that ADK runs with no confirmation first."""
    return type(tool) is FunctionTool and tool._require_confirmation is False


async def ask_own_question(tool: BaseTool, args: dict[str, Any], context: Context) -> dict[str, str] | None:
    """What ADK answers for a tool whose `require_confirmation` is not met, or None if the tool may run."""
    from google.adk.tools._confirmation_utils import apply_confirmation_gate

    answer = await apply_confirmation_gate(tool, args, context)
    if answer and context.tool_confirmation is None:
        context.actions.skip_summarization = True
    return answer


def is_adks_own(thing: object) -> bool:
    return (getattr(thing, "__module__", None) or "").startswith("google.adk.")


def passes_extra_arguments(tool: FunctionTool) -> bool:
    """Whether one of ADK's own subclasses uses arguments that its function does not name."""
    return isinstance(tool, ComputerUseTool) or any(
        cls.__name__ == "CrewaiTool" for cls in type(tool).__mro__
    )


def adk_classes(tool: object) -> list[str]:
    return [cls.__name__ for cls in type(tool).__mro__ if is_adks_own(cls)]


def as_offered(tool: Any, agent: LlmAgent) -> Any:
    """Beside other tools, ADK swaps a search that has `bypass_multi_tools_limit` for a tool that it runs itself."""
    if not getattr(tool, "bypass_multi_tools_limit", False) or not (
        len(agent.tools) > 1 or _can_transfer(agent)
    ):
        return tool
    if "GoogleSearchTool" not in adk_classes(tool):
        # The real one needs a package and credentials, and only its name is wanted here.
        return BaseTool(name="discovery_engine_search", description="")
    from google.adk.tools.google_search_agent_tool import GoogleSearchAgentTool, create_google_search_agent

    return GoogleSearchAgentTool(create_google_search_agent(agent.model))


def _can_transfer(agent: LlmAgent) -> bool:
    parent = agent.parent_agent
    upward = isinstance(parent, LlmAgent) and not (
        agent.disallow_transfer_to_parent
        and (agent.disallow_transfer_to_peers or len(parent.sub_agents) == 1)
    )
    return bool(agent.sub_agents) or upward


def is_from_remote_agent(event: Event) -> bool:
    return any(key.startswith("a2a:") for key in event.custom_metadata or ())


def is_loaded_file(parts: list[types.Part]) -> bool:
    """A loader adds each file to the request as a label and a part."""
    return len(parts) == 2 and (parts[0].text or "").endswith(" is:")


def has_made_up_id(call: types.FunctionCall) -> bool:
    """ADK gives such an id to a call that came with none."""
    return (call.id or "").startswith("adk-")


def litellm_options(model: object) -> Mapping[str, Any]:
    """The keyword arguments that a `LiteLlm` was made with. Any other model has none."""
    return getattr(model, "_additional_args", None) or {}


def is_adks_state(key: str) -> bool:
    """Whether ADK keeps this `temp:` key for its own bookkeeping in one invocation."""
    return key.startswith(("temp:_adk", "temp:model_consult:"))


def node_names(path: str) -> list[str]:
    """The names in a node's path, without the number of each run."""
    return [segment.partition("@")[0] for segment in path.split("/")]


def node_function(node: FunctionNode) -> Callable[..., Any]:
    return node._func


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


def local_skill(tool: BaseTool, name: str) -> Any:
    return tool._toolset._get_skill(name)  # type: ignore[attr-defined]


# What is changed. Each docstring names the route that the change closes, or the promise that it keeps.


class Marks:
    """What Hexgate notes on one of ADK's contexts, which lasts for one call or one node."""

    reached_gate = False
    next_node_is_decided = False
    own_question_waits = False
    refusal: object = None
    in_place_of_result: object = None
    made_up: Mapping[str, Any] = MappingProxyType({})


def marks_of(context: Context) -> Marks:
    marks: Marks | None = vars(context).get("hexgate")
    if marks is None:
        marks = vars(context)["hexgate"] = Marks()
    return marks


def note(node: Any, name: str) -> Any:
    return (node.__pydantic_private__ or {}).get(name)


def set_note(node: Any, name: str, value: object) -> None:
    """Pydantic copies private state with the model, and leaves it out of its fields and dumps."""
    object.__setattr__(node, "__pydantic_private__", {**(node.__pydantic_private__ or {}), name: value})


def put_first(invocation: InvocationContext, plugin: BasePlugin) -> None:
    """The first plugin that answers silences the rest, so the gate's goes first, in a list of this invocation's own."""
    manager = copy.copy(invocation.plugin_manager)
    manager.plugins = [plugin, *(each for each in manager.plugins if each.name != plugin.name)]
    invocation.plugin_manager = manager


def model_of_summarizer(summarizer: object) -> str | None:
    """None for a summarizer of the application's own, which may use no model."""
    return getattr(getattr(summarizer, "_llm", None), "model", None)


def skip_compaction(invocation: InvocationContext) -> None:
    """Compaction calls a model after each invocation, with no callback before it."""
    invocation.events_compaction_config = None


def store_nothing(invocation: InvocationContext) -> None:
    """ADK stores a message and its `state_delta` before any plugin can refuse the run.

    So a refused invocation gets a marked copy of its session, and the session service skips events for such a copy.
    This is the one patch on an object of the application's, as the runner holds that service itself.
    """
    skip_compaction(invocation)
    service, session = invocation.session_service, copy.copy(invocation.session)
    if not isinstance(vars(service).get("append_event"), _SkipsUnsaved):
        vars(service)["append_event"] = _SkipsUnsaved(service.append_event)
    set_note(session, _UNSAVED, True)
    invocation.session = session


_UNSAVED = "hexgate_unsaved"


class _SkipsUnsaved:
    def __init__(self, append_event: Callable[..., Any]) -> None:
        self._append_event = append_event

    async def __call__(self, session: Session, event: Event) -> Any:
        return event if note(session, _UNSAVED) else await self._append_event(session=session, event=event)


class AdmitsFirst(Runner):
    """A `state_delta` that comes with no message is stored before any plugin is called."""

    async def admit(self, invocation: InvocationContext) -> None:
        """Called before such a change is stored."""

    async def _append_state_delta_event(self, ic: InvocationContext, *args: Any, **kwargs: Any) -> Any:
        await self.admit(ic)
        return await super()._append_state_delta_event(ic, *args, **kwargs)


def node_preparer(prepare: Callable[[Context, BaseNode], BaseNode]) -> Callable[[Context], None]:
    """A function that makes a context pass each node through `prepare`, however that node was scheduled."""

    class Prepared(Context):
        async def _run_node_standalone(self, node: BaseNode, *args: Any, **kwargs: Any) -> Context:
            return await super()._run_node_standalone(prepare(self, node), *args, **kwargs)

    def apply(context: Context) -> None:
        if type(context) is Context:
            context.__class__ = Prepared

    return apply


_mixed: WeakValueDictionary[type, type] = WeakValueDictionary()


def mix_in(node: BaseNode, mixin: type) -> None:
    """Put `mixin` ahead of the class of this copy of a node, as no plugin sees a node run."""
    cls = type(node)
    # ADK shows an agent's class in traces, and finds an application's folder from its module.
    namespace = {"__module__": cls.__module__, "__doc__": cls.__doc__, "model_config": {"defer_build": True}}
    mixed = _mixed.get(cls) or _mixed.setdefault(cls, type(cls.__name__, (mixin, cls), namespace))
    object.__setattr__(node, "__class__", mixed)


def agent_with(agent: LlmAgent, fields: Mapping[str, Any]) -> LlmAgent:
    """A copy for one run. A call that is resumed after a confirmation takes its tool from `canonical_tools`."""
    return _copy_with(agent, fields)


def set_tools_table(request: LlmRequest, table: dict[str, BaseTool]) -> None:
    """A callback can add a tool to a request at any time, so the table itself gates each."""
    request.tools_dict = table


def tool_with_request_step(tool: BaseTool, process_llm_request: Callable[..., Any]) -> BaseTool:
    """`preload_memory` does its work while the request is built, with no call."""
    return _copy_with(tool, {"process_llm_request": process_llm_request})


def executor_with(executor: BaseCodeExecutor, execute_code: Callable[..., Any]) -> BaseCodeExecutor:
    """No callback comes before code is executed."""
    return _copy_with(executor, {"execute_code": execute_code})


def memory_with(service: T, search_memory: Callable[..., Any]) -> T:
    """No callback sees a search of memory. The copy stores through the original, so each finds what the other has."""
    stores = {
        name: getattr(service, name)
        for name in ("add_session_to_memory", "add_events_to_memory", "add_memory")
    }
    return _copy_with(service, {**stores, "search_memory": search_memory})


def graph_with(workflow: Workflow, graph: Any, next_nodes: Callable[..., list[str]]) -> Workflow:
    """A copy that runs this copy of its graph. An edge with no route is always followed, even from a refused node."""
    vars(graph)["get_next_pending_nodes"] = next_nodes
    return _copy_with(workflow, {"graph": graph})


def count_output(graph: Any, original: Any, name: str, *, counts: bool) -> None:
    """Say whether this copy of a graph may take its output from the node, if that is one of its last."""
    if name in original._terminal_node_names:
        others = graph._terminal_node_names - {name}
        graph._terminal_node_names = others | {name} if counts else others


def _copy_with(original: T, attributes: Mapping[str, Any]) -> T:
    duplicate = copy.copy(original)
    vars(duplicate).update(attributes)
    return duplicate


# ADK's `AutoTracingPlugin` traces all code that a public attribute leads to, which would include the signing key.
_GATE = "_hexgate"


class _ToolGate(Protocol):
    async def check_require_confirmation(self, args: dict[str, Any], tool_context: Context) -> bool: ...

    async def run_async(self, *, args: dict[str, Any], tool_context: Context) -> Any: ...

    async def process_llm_request(self, *, tool_context: Context, llm_request: LlmRequest) -> None: ...


def tool_behind(gate: _ToolGate, tool: BaseTool) -> BaseTool:
    """A copy of the tool that runs only through `gate`. Callbacks can be silenced, and `run_async` cannot."""
    attributes = {_GATE: gate, "run_async": gate.run_async}
    if not runs_unasked(tool):
        attributes["check_require_confirmation"] = gate.check_require_confirmation
    if type(tool) is not FunctionTool:
        return _copy_with(tool, attributes | {"process_llm_request": gate.process_llm_request})
    return _copy_with(tool, {"_get_declaration": QuickDeclaration(tool)} | vars(tool) | attributes)


def gate_on(tool: BaseTool) -> Any:
    return vars(tool).get(_GATE)


class QuickDeclaration:
    """ADK deep-copies a function's declaration for each request. This makes an equal copy in a fifth of the time."""

    def __init__(self, tool: FunctionTool) -> None:
        self._tool = tool
        self._known: tuple[object, types.FunctionDeclaration | None] = (None, None)

    def __call__(self) -> types.FunctionDeclaration | None:
        tool, (known_key, known) = self._tool, self._known
        as_json = is_feature_enabled(FeatureName.JSON_SCHEMA_FOR_FUNC_DECL)
        if known_key != (key := (tool.func, tool._api_variant, as_json, *tool._ignore_params)):
            self._known = key, (known := tool._get_declaration())
        if known is None or known.parameters or known.response:
            return tool._get_declaration()
        duplicate = copy.copy(known)
        for name in ("parameters_json_schema", "response_json_schema"):
            vars(duplicate)[name] = copied(vars(known)[name])
        return duplicate


def view(original: T, **attributes: Any) -> T:
    """An object that shares all the state of `original`, and has these attributes in place of its own."""
    cls: Any = type(original)
    duplicate = object.__new__(_view_class(cls, tuple(attributes)))
    duplicate.__dict__ = vars(original)
    duplicate.hexgate_view = attributes
    return duplicate  # type: ignore[no-any-return]


@lru_cache(maxsize=1024)
def _view_class(cls: type, names: tuple[str, ...]) -> Any:
    # A property is found before the shared `__dict__`, and a slot is not in it.
    fixed = {name: property(lambda self, name=name: self.hexgate_view[name]) for name in names}  # type: ignore[misc]
    return type(cls.__name__, (cls,), {"__slots__": ("hexgate_view",), "__module__": cls.__module__, **fixed})


class Coerced(dict[str, Any]):
    """Arguments that have been through ADK's coercion already."""


class _TakesCoerced(FunctionTool):
    def _preprocess_args_with_validation(self, args: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        return (args, []) if type(args) is Coerced else super()._preprocess_args_with_validation(args)


def taking_coerced(tool: FunctionTool) -> FunctionTool:
    """The tool, but it takes `Coerced` arguments as they are. A validator that ran again could change them."""
    duplicate = object.__new__(_TakesCoerced)
    duplicate.__dict__ = vars(tool)
    return duplicate


async def answer_without_running(tool: FunctionTool, args: dict[str, Any], context: Context) -> Any:
    """ADK's own answer to a call that lacks an argument. The function cannot be reached from here."""

    async def unreachable(*_: object, **__: object) -> dict[str, str]:
        return {"error": f"`{tool.name}` did not run."}

    inert = view(tool, _invoke_callable=unreachable, _should_run_generator_as_node=lambda context: False)
    return await FunctionTool.run_async(inert, args=args, tool_context=context)


def set_node_function(node: FunctionNode, function: Callable[..., Any]) -> None:
    """Make this copy of a node call a function that shows the gate what it receives."""
    set_note(node, "_func", function)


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
