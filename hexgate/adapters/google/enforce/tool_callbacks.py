"""What happens around a tool, where the application's callbacks and plugins can answer in its place."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.plugins import BasePlugin
from google.adk.tools import BaseTool

from hexgate.adapters.google.enforce import adk_internals, arguments
from hexgate.adapters.google.enforce.adk_internals import marks_of
from hexgate.adapters.google.enforce.adk_run import AdkRun, RunHolder, runs_of
from hexgate.adapters.google.enforce.tools import (
    GatedTool,
    gated_by,
    is_paused,
    refused,
    was_rejected,
    without_made_up,
)
from hexgate.gate.action import Action, Arguments, NoEffect
from hexgate.gate.observer import Content, Source
from hexgate.gate.refusals import Refusal
from hexgate.policy.engine.routing import HANDOFF
from hexgate.runtime import HexgateError
from hexgate.runtime.call import Kind


def come_between(invocation: InvocationContext, name: str = "before_tool_callback") -> bool:
    """Whether the application has a callback or a plugin for this step of each call."""
    return bool(getattr(invocation.agent, name, None)) or any(
        not isinstance(plugin, RunHolder) and getattr(type(plugin), name) is not getattr(BasePlugin, name)
        for plugin in invocation.plugin_manager.plugins
    )


async def before_tool(adk_run: AdkRun, tool: BaseTool, args: dict[str, Any], context: Context) -> Any:
    """Refuse early what could never run, ahead of any confirmation prompt and of any plugin's cached result."""
    if isinstance(tool, adk_internals.TaskAgentTool):
        return None
    invocation = adk_internals.invocation_of(context)
    gated, obstacle = gated_by(tool, adk_run.gate), None
    if not come_between(invocation):
        if gated and gated.runs_unasked and invocation.live_request_queue is None:
            return None
    elif reply := adk_run.reply(invocation):
        # Under bare ADK, the callbacks of one call see what the calls before it have done.
        await reply.all_started()
    if gated is None:
        gated = GatedTool(tool, adk_run.gate)
        if gated.subject.via == HANDOFF and context.tool_confirmation is not None:
            return await _confirmed_transfer(tool, args, context)
        if gated.subject.kind is not Kind.CONTROL:
            unknown = type(tool) is BaseTool
            obstacle = (
                "the agent has no such tool" if unknown else "it came by a route that Hexgate cannot gate"
            )
    else:
        try:
            marks_of(context).made_up = arguments.undeclared(tool, args)
        except Exception as error:
            obstacle = f"its declaration could not be read ({type(error).__name__})"
        # In live mode, ADK answers this call without running the tool.
        is_answered = invocation.live_request_queue is not None and tool.name == "stop_streaming"
        reaches_gate = not (is_answered and "function_name" in args)
        if reaches_gate and not obstacle and (adk_run.run.info.shadow or gated.is_possible(adk_run)):
            return None
    action = gated.action(adk_run, invocation.agent, without_made_up(args, context), obstacle)
    refusal = await adk_run.run.check(action, adk_run.reply(invocation))
    return refused(context, refusal.text) if refusal else None


async def _confirmed_transfer(tool: BaseTool, args: dict[str, Any], context: Context) -> Any:
    """After a confirmation ADK makes a new transfer tool, which has no gate. A gated copy answers in its place."""
    for adk_run in runs_of(adk_internals.invocation_of(context)):
        tool = adk_run.gate.gated_tool(tool)
    return await tool.run_async(args=args, tool_context=context) or {"result": None}


async def answered_elsewhere(tool: BaseTool, args: dict[str, Any], context: Context, result: Any) -> Any:
    """Judge a call that a callback or a plugin has answered, as a cache does. Gives what replaces the answer."""
    invocation, shown = adk_internals.invocation_of(context), result
    args = without_made_up(args, context)
    # ADK's own prompt for a confirmation is no answer. The call comes to the gate once it is confirmed.
    is_answer = not (
        is_paused(context) or was_rejected(context) or isinstance(tool, adk_internals.TaskAgentTool)
    )

    async def execute(passed: dict[str, Any]) -> NoEffect:
        return NoEffect(shown)

    for adk_run in runs_of(invocation):
        if not is_answer:
            if result is not None:
                await adk_run.run.observe(Content(Source.RESULT, result, context.agent_name, tool.name))
            continue
        action = (gated_by(tool, adk_run.gate) or GatedTool(tool, adk_run.gate)).action(
            adk_run, invocation.agent, args
        )
        action = action._replace(translate=partial(_as_answered, action))
        answer = await adk_run.run.call(action, execute, adk_run.reply(invocation))
        if not isinstance(answer, Refusal):
            shown = answer
        elif not answer.missing:
            return refused(context, answer.text)
    return None if shown is result else {"result": None} if shown is None else shown


def _as_answered(action: Action, args: Mapping[str, Any]) -> Arguments:
    """The answer is to the call as it was sent, so it must not be judged as any other."""
    translated = action.translate(args)
    if args is not action.sent and translated.judged != action.translate(action.sent).judged:
        raise HexgateError("a guard changed them after a callback had answered the call")
    return translated


def skip_if_refused(tool: BaseTool, args: dict[str, Any], tool_context: Context, tool_response: Any) -> Any:
    """Stands first among an agent's `after_tool_callback`s, which expect the tool's own result."""
    return tool_response if tool_response is marks_of(tool_context).in_place_of_result else None


async def tool_raised(adk_run: AdkRun, context: Context, error: BaseException) -> None:
    """An error that nothing handles cancels the reply's other calls. Under bare ADK those have started by then."""
    invocation = adk_internals.invocation_of(context)
    is_fatal = isinstance(error, Exception) and not come_between(invocation, "on_tool_error_callback")
    if is_fatal and (reply := adk_run.reply(invocation)):
        await reply.all_started()
