"""Graph nodes, for which ADK has no hook.

A node runs as a copy of itself whose class also derives from `GuardedNode`. That copy's context guards each
node that it starts in turn, so the whole graph is covered, with the nodes that are made at run time.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakValueDictionary

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.workflow import BaseNode

from hexgate.adapters.google import arguments, halting, private, routes
from hexgate.adapters.google.supervisor import Supervisor
from hexgate.adapters.google.waiting import is_held, pausing
from hexgate.enforcer.attempts import Translation
from hexgate.runtime import UsageError

if TYPE_CHECKING:
    from hexgate.adapters.google.entry import Entry

N = TypeVar("N", bound=BaseNode)
Events = AsyncGenerator[Event, None]

_ENTRIES, _DECIDED = "hexgate_entries", "hexgate_decided"
_classes: WeakValueDictionary[type, type] = WeakValueDictionary()


def is_function(node: BaseNode) -> bool:
    """Whether the node's body is the application's code, and so needs a rule as a tool does."""
    if isinstance(node, (BaseAgent, private.ToolNode)) or type(node) is BaseNode:
        return False
    return not (private.is_graph(node) or private.is_plain_join(node))


def convert(node: N, entry: Entry | None = None) -> N:
    """Turn a node that nobody else holds into a guarded one. With `entry`, it brings its own governance."""
    cls = type(node)
    if not isinstance(node, GuardedNode):
        guard = GuardedAgent if isinstance(node, BaseAgent) else GuardedNode
        # ADK shows an agent's class in traces, and finds an application's folder from its module.
        namespace = {
            "__module__": cls.__module__,
            "__doc__": cls.__doc__,
            "model_config": {"defer_build": True},
        }
        guarded = _classes.get(cls) or _classes.setdefault(cls, type(cls.__name__, (guard, cls), namespace))
        object.__setattr__(node, "__class__", guarded)
    if entry is not None and entry not in _entries(node):
        _note(node, _ENTRIES, (*_entries(node), entry))
    return node


def _note(node: Any, name: str, value: object) -> None:
    # Pydantic copies private state with the model, and leaves it out of its fields and dumps.
    object.__setattr__(node, "__pydantic_private__", {**(node.__pydantic_private__ or {}), name: value})


def _entries(node: Any) -> tuple[Entry, ...]:
    return (node.__pydantic_private__ or {}).get(_ENTRIES, ())  # type: ignore[no-any-return]


def _prepare(context: Context, node: BaseNode) -> BaseNode:
    decided = vars(context).pop(_DECIDED, False)
    if isinstance(node, GuardedNode) and not decided:
        return node
    duplicate = convert(copy.copy(node))
    if decided:
        _note(duplicate, _DECIDED, True)
    return duplicate


_GuardingContext = private.context_class(_prepare)


def arm_context(context: Context, *, own_node: bool = False) -> None:
    """Guard each node that this context starts. With `own_node` the next is a tool's body, already decided."""
    if type(context) is Context:
        context.__class__ = _GuardingContext
    vars(context)[_DECIDED] = own_node


class GuardedNode:
    __slots__ = ()

    def run(self, *, ctx: Context, node_input: Any) -> Events:
        node = cast(BaseNode, self)
        return _joined(node, private.invocation_of(ctx), partial(_governed, node, ctx, node_input), ctx)


class GuardedAgent(GuardedNode):
    __slots__ = ()

    def run_async(self, parent_context: InvocationContext) -> Events:
        return _joined(self, parent_context, super().run_async)  # type: ignore[misc]

    def run_live(self, parent_context: InvocationContext) -> Events:
        return _joined(self, parent_context, super().run_live)  # type: ignore[misc]


async def _joined(
    node: Any,
    invocation: InvocationContext,
    start: Callable[[InvocationContext], Events],
    ctx: Context | None = None,
) -> Events:
    for entry in _entries(node):
        await entry.join(invocation, node, ctx)
    try:
        async with aclosing(start(invocation)) as events:
            async for event in events:
                yield event
    except BaseException as error:
        await _leave(node, invocation, error)
        raise
    await _leave(node, invocation)


async def _leave(node: BaseNode, invocation: InvocationContext, error: BaseException | None = None) -> None:
    for entry in _entries(node):
        await entry.leave(invocation, error)


def _unguarded(node: BaseNode, ctx: Context, node_input: Any) -> Events:
    return super(GuardedNode, node).run(ctx=ctx, node_input=node_input)  # type: ignore[misc,no-any-return]


def _governed(node: BaseNode, ctx: Context, node_input: Any, invocation: InvocationContext) -> Events:
    arm_context(ctx)
    watches: list[Any] = [each for each in invocation.plugin_manager.plugins if hasattr(each, "supervisor")]
    supervisors: list[Supervisor] = [watch.supervisor for watch in watches]
    events = _judged(node, ctx, node_input, watches, supervisors)
    if not halting.graph_around(ctx):
        return events
    turned_away = [each.turned_away for each in supervisors] if isinstance(node, BaseAgent) else []
    return halting.routed(ctx, node.name, events, turned_away, is_held(supervisors, node))


def _judged(
    node: BaseNode, ctx: Context, node_input: Any, watches: list[Any], supervisors: list[Supervisor]
) -> Events:
    if isinstance(node, private.ToolNode):
        node = copy.copy(node)
        for watch in watches:
            node.tool = watch.entry.gated(node.tool)
            if watch.supervisor.retrace:
                node_input = watch.supervisor.retrace.args_of(node.tool.name) or node_input
    elif not isinstance(node, BaseAgent) and private.is_graph(node):
        halting.recall(ctx)
        if isinstance(node, private.Workflow):
            for supervisor in supervisors:
                node = pausing(node, ctx, supervisor)
        return halting.with_refusal(ctx, _unguarded(node, ctx, node_input))
    elif (
        getattr(node, "mode", None) == "task" and ctx.parent_ctx and isinstance(ctx.parent_ctx.node, LlmAgent)
    ):
        return _delegation(
            node, ctx, node_input if isinstance(node_input, Mapping) else {}, node_input, supervisors
        )
    elif is_function(node) and not (node.__pydantic_private__ or {}).get(_DECIDED):
        return _function(node, ctx, None, node_input, supervisors)
    return _unguarded(node, ctx, node_input)


def _delegation(
    node: BaseNode, ctx: Context, args: Mapping[str, Any], node_input: Any, rest: list[Supervisor]
) -> Events:
    if not rest:
        return _unguarded(node, ctx, dict(args) if isinstance(node_input, Mapping) else node_input)
    supervisor, parent = rest[0], cast(Any, ctx.parent_ctx).node
    made = private.task_call(ctx)

    def translate(args: Mapping[str, Any]) -> Translation:
        run = supervisor.run
        own = arguments.for_task(node, made) if made else arguments.for_agent(node, args)
        translation = routes.reaching(own, run.policy, run.agent, parent.name, node.name, routes.AS_TOOL)
        if made and args not in (made, translation.judged):
            raise UsageError("a task agent reads the call as it was made, so a guard cannot rewrite it")
        return translation

    attempt = supervisor.attempt(node.name, parent, made or args, translate)
    return supervisor.node(
        attempt,
        ctx,
        lambda passed: _delegation(node, ctx, args if made else passed, node_input, rest[1:]),
        (node.name, routes.AS_TOOL),
    )


def _function(
    node: BaseNode, ctx: Context, args: Mapping[str, Any] | None, node_input: Any, rest: list[Supervisor]
) -> Events:
    if args is None:
        args = _arguments(node, ctx, node_input, rest)
    if rest:
        translate = partial(_translate, node, args)
        attempt = rest[0].attempt(node.name, private.invocation_of(ctx).agent, args, translate)
        return rest[0].node(attempt, ctx, lambda passed: _function(node, ctx, passed, node_input, rest[1:]))
    node = copy.copy(node)
    if not isinstance(node, private.FunctionNode):
        private.pin_input(node)
        return _unguarded(node, ctx, args["node_input"])
    private.pin_parameters(node, ctx, args)
    return _unguarded(node, ctx, node_input)


def _arguments(
    node: BaseNode, ctx: Context, node_input: Any, supervisors: list[Supervisor]
) -> Mapping[str, Any]:
    for step in (
        step for each in supervisors if each.retrace for step in each.retrace.steps if step.tool == node.name
    ):
        return dict(step.args)
    if isinstance(node, private.FunctionNode):
        return private.bound_parameters(node, ctx, node_input)
    return {"node_input": private.validated_input(node, node_input)}


def _translate(node: BaseNode, bound: Mapping[str, Any], args: Mapping[str, Any]) -> Translation:
    if args is not bound and isinstance(node, private.FunctionNode):
        defaults = {
            each.name: each.default
            for each in private.node_parameters(node)
            if each.default is not each.empty
        }
        args = defaults | private.coerced_parameters(node, args)
    elif args is not bound:
        args = {"node_input": private.validated_input(node, args["node_input"])}
    return arguments.as_sent(args)
