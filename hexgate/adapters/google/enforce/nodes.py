"""Graph nodes, for which ADK has no hook.

A node runs as a copy of itself whose class also derives from `GatedNode`. That copy's context gates each
node that it starts in turn, so the whole graph is covered, with the nodes that are made at run time.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar, cast

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.workflow import BaseNode

from hexgate.adapters.google.enforce import adk_internals, arguments, notices
from hexgate.adapters.google.enforce.adk_internals import marks_of
from hexgate.adapters.google.enforce.adk_run import AdkGate, AdkRun, runs_of, split_event
from hexgate.adapters.google.enforce.tools import check_wrappers
from hexgate.adapters.google.resume import branches
from hexgate.adapters.google.resume.waiting import is_held, pausing
from hexgate.gate.action import Action, Arguments, NoEffect, as_sent
from hexgate.gate.generated import Filled
from hexgate.gate.refusals import Refusal
from hexgate.policy.engine.routing import AS_TOOL
from hexgate.runtime import UsageError
from hexgate.runtime.call import Kind, Subject

N = TypeVar("N", bound=BaseNode)
Events = AsyncGenerator[Event, None]

_GATES, _DECIDED = "hexgate_gates", "hexgate_decided"


def is_function(node: BaseNode) -> bool:
    """Whether the node's body is the application's code, and so needs a rule as a tool does."""
    if isinstance(node, (BaseAgent, adk_internals.ToolNode)) or type(node) is BaseNode:
        return False
    return not (adk_internals.is_graph(node) or adk_internals.is_plain_join(node))


def convert(node: N, gate: AdkGate | None = None) -> N:
    """Turn a node that nobody else holds into a gated one. With `gate`, it is gated under any runner."""
    if not isinstance(node, GatedNode):
        adk_internals.mix_in(node, GatedAgent if isinstance(node, BaseAgent) else GatedNode)
    if gate is not None and gate not in gates_of(node):
        adk_internals.set_note(node, _GATES, (*gates_of(node), gate))
    return node


def gates_of(node: Any) -> tuple[AdkGate, ...]:
    return adk_internals.note(node, _GATES) or ()


def _prepare(context: Context, node: BaseNode) -> BaseNode:
    marks = marks_of(context)
    decided, marks.next_node_is_decided = marks.next_node_is_decided, False
    if isinstance(node, GatedNode) and not decided:
        return node
    duplicate = convert(copy.copy(node))
    if decided:
        adk_internals.set_note(duplicate, _DECIDED, True)
    return duplicate


_prepare_nodes = adk_internals.node_preparer(_prepare)


def gate_nodes(context: Context, *, own_node: bool = False) -> None:
    """Gate each node that this context starts. With `own_node` the next is a tool's body, already decided."""
    _prepare_nodes(context)
    marks_of(context).next_node_is_decided = own_node


class GatedNode:
    __slots__ = ()

    def run(self, *, ctx: Context, node_input: Any) -> Events:
        node = cast(BaseNode, self)
        return _joined(node, adk_internals.invocation_of(ctx), partial(_gated, node, ctx, node_input), ctx)


class GatedAgent(GatedNode):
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
    for gate in gates_of(node):
        await gate.join(invocation, node, ctx)
    try:
        async with aclosing(start(invocation)) as events:
            async for event in events:
                yield event
    except BaseException as error:
        await _leave(node, invocation, error)
        raise
    await _leave(node, invocation)


async def _leave(node: BaseNode, invocation: InvocationContext, error: BaseException | None = None) -> None:
    for gate in gates_of(node):
        await gate.leave(invocation, error)


def _ungated(node: BaseNode, ctx: Context, node_input: Any) -> Events:
    return super(GatedNode, node).run(ctx=ctx, node_input=node_input)  # type: ignore[misc,no-any-return]


def _gated(node: BaseNode, ctx: Context, node_input: Any, invocation: InvocationContext) -> Events:
    gate_nodes(ctx)
    runs = runs_of(invocation)
    for each in runs:
        each.temporary.enter(invocation.session)
    events = _judged(node, ctx, node_input, runs)
    if isinstance(node, LlmAgent) and notices.keeps_output(node) and _answers_as_node(node, ctx):
        events = notices.as_output(events)
    if not branches.graph_around(ctx):
        return events
    turned_away = [each.turned_away for each in runs] if isinstance(node, BaseAgent) else []
    return branches.routed(ctx, node.name, events, turned_away, is_held([each.run for each in runs], node))


def _answers_as_node(agent: LlmAgent, ctx: Context) -> bool:
    """Whether ADK takes the agent's words as the output of its node."""
    parent = ctx.parent_ctx and ctx.parent_ctx.node
    return agent.mode == "single_turn" or (agent.mode is None and not isinstance(parent, BaseAgent | None))


def _judged(node: BaseNode, ctx: Context, node_input: Any, runs: list[AdkRun]) -> Events:
    if isinstance(node, adk_internals.ToolNode):
        node = copy.copy(node)
        for each in runs:
            node.tool = each.gate.gated_tool(node.tool)
            if each.replay:
                node_input = each.replay.args_of(node.tool.name) or node_input
    elif not isinstance(node, BaseAgent) and adk_internals.is_graph(node):
        branches.recall(ctx)
        if isinstance(node, adk_internals.Workflow):
            for each in runs:
                node = pausing(node, ctx, each.run, each.replay)
        return branches.with_refusal(ctx, _ungated(node, ctx, node_input))
    elif (
        getattr(node, "mode", None) == "task" and ctx.parent_ctx and isinstance(ctx.parent_ctx.node, LlmAgent)
    ):
        return _delegation(node, ctx, node_input if isinstance(node_input, Mapping) else {}, node_input, runs)
    elif is_function(node) and not adk_internals.note(node, _DECIDED):
        return _function(node, ctx, None, node_input, runs)
    return _ungated(node, ctx, node_input)


async def _call(
    adk_run: AdkRun, action: Action, node: BaseNode, ctx: Context, start: Callable[[dict[str, Any]], Events]
) -> Events:
    """The events of a node, whose output is the refusal if it may not run."""

    async def body(passed: dict[str, Any]) -> AsyncGenerator[Any, None]:
        paused = False
        async with aclosing(start(passed)) as events:
            async for event in events:
                paused = paused or bool(event.long_running_tool_ids)
                yield event
        # ADK runs such a node again from its start, and that run is charged.
        if paused and node.rerun_on_resume:
            yield NoEffect(None, paused=True)

    async def execute(passed: dict[str, Any]) -> AsyncGenerator[Any, None]:
        return body(passed)

    result = await adk_run.run.call(action, execute, split=split_event)
    if not isinstance(result, Refusal):
        async with aclosing(result) as events:
            async for result in events:
                if not isinstance(result, Refusal):
                    yield result
    if isinstance(result, Refusal):
        branches.halt(ctx, result.text)
        yield Event(output=result.text)


def _delegation(
    node: BaseNode, ctx: Context, args: Mapping[str, Any], node_input: Any, rest: list[AdkRun]
) -> Events:
    if not rest:
        return _ungated(node, ctx, dict(args) if isinstance(node_input, Mapping) else node_input)
    parent, made = cast(Any, ctx.parent_ctx).node, adk_internals.task_call(ctx)

    def translate(args: Mapping[str, Any]) -> Arguments:
        if made and isinstance(args, Filled):
            return arguments.for_task(node, args)
        translated = arguments.for_task(node, made) if made else arguments.for_agent(node, args)
        if made and args not in (made, translated.judged):
            raise UsageError("a task agent reads the call as it was made, so a guard cannot rewrite it")
        return translated

    action = rest[0].action(
        Subject(Kind.AGENT, node.name, node.name, AS_TOOL), parent, made or args, translate
    )
    return _call(
        rest[0],
        action,
        node,
        ctx,
        lambda passed: _delegation(node, ctx, args if made else passed, node_input, rest[1:]),
    )


def _function(
    node: BaseNode, ctx: Context, args: Mapping[str, Any] | None, node_input: Any, rest: list[AdkRun]
) -> Events:
    if args is None:
        args = _arguments(node, ctx, node_input, rest)
    if rest:
        agent, translate = adk_internals.invocation_of(ctx).agent, partial(_translate, node, args)
        action = rest[0].action(Subject(Kind.TOOL, node.name), agent, args, translate)
        return _call(
            rest[0], action, node, ctx, lambda passed: _function(node, ctx, passed, node_input, rest[1:])
        )
    node = copy.copy(node)
    if not isinstance(node, adk_internals.FunctionNode):
        adk_internals.pin_input(node)
        return _ungated(node, ctx, args["node_input"])
    adk_internals.pin_parameters(node, ctx, args)
    check_wrappers(node, node.name)
    return _ungated(node, ctx, node_input)


def _arguments(node: BaseNode, ctx: Context, node_input: Any, runs: list[AdkRun]) -> Mapping[str, Any]:
    for each in runs:
        if each.replay and (stored := each.replay.args_of(node.name)) is not None:
            return stored
    if isinstance(node, adk_internals.FunctionNode):
        return adk_internals.bound_parameters(node, ctx, node_input)
    return {"node_input": adk_internals.validated_input(node, node_input)}


def _translate(node: BaseNode, bound: Mapping[str, Any], args: Mapping[str, Any]) -> Arguments:
    if args is not bound and isinstance(node, adk_internals.FunctionNode):
        parameters = adk_internals.node_parameters(node)
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        args = defaults | adk_internals.coerced_parameters(node, args)
    elif args is not bound:
        args = {"node_input": adk_internals.validated_input(node, args["node_input"])}
    return as_sent(args)
