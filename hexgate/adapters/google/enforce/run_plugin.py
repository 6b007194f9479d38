"""The plugin that stands first in one run, and in the runs that ADK nests inside it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any, cast

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.events import Event
from google.adk.models import LlmRequest, LlmResponse
from google.adk.tools import BaseTool, FunctionTool
from google.genai import types

from hexgate.adapters.google.enforce import adk_internals, model_tools, models, notices, tool_callbacks
from hexgate.adapters.google.enforce.adk_run import AdkRun, RunHolder
from hexgate.adapters.google.enforce.code import gated_executor
from hexgate.adapters.google.enforce.nodes import gate_nodes
from hexgate.adapters.google.enforce.tools import GatedTools, ToolList, gated
from hexgate.adapters.google.observe import content
from hexgate.adapters.google.resume import history
from hexgate.adapters.google.resume.telling import HAS_HELD
from hexgate.adapters.google.resume.waiting import waiting_message
from hexgate.gate.observer import Content, Source
from hexgate.policy.engine.flow_rules import REMOTE_AGENT

STOPPED = "HEXGATE_RUN_STOPPED"
_FEW_TOOLS = 2


def said(text: str) -> types.Content:
    return types.Content(role="model", parts=[types.Part(text=text)])


class RunPlugin(RunHolder):
    """Gates each agent as it starts, which reaches those that are built at run time.

    `owned` says that something else will end the run, and `joined` that the run began outside the gate.
    `open_nodes` counts the gated nodes that are running.
    """

    def __init__(self, adk_run: AdkRun, *, owned: bool = False) -> None:
        super().__init__(adk_run)
        self.run = adk_run.run
        self.owned = owned
        self.joined = False
        self.open_nodes = 0
        self._has_read_session = False
        self._withheld: dict[str, set[str]] = {}
        self._live_agents: set[str] = set()
        self._requests = models.Requests(self.run)

    async def read_session(self, invocation: InvocationContext) -> None:
        """Call once the user's message is in the session."""
        self._has_read_session = True
        if not self.run.stop_message:
            await content.observe_session(self.run, invocation)

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> types.Content | None:
        if self._has_read_session or self.joined:
            return None
        await self.read_session(invocation_context)
        return said(message) if (message := self.run.stop_message) else None

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        await self._requests.settle()
        if self.run.stop_message:
            adk_internals.skip_compaction(invocation_context)
        if not self.owned and invocation_context.invocation_id == self.run.info.invocation:
            await self.run.end()

    async def on_run_error_callback(self, *, invocation_context: InvocationContext, error: Exception) -> None:
        await self.after_run_callback(invocation_context=invocation_context)

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Event) -> None:
        notices.reveal(event)
        await content.observe_event(self.run, event)
        # What a live model says reaches no model callback.
        if event.author in self._live_agents:
            await self._take_reply(event.author, event.branch, event)

    async def before_agent_callback(
        self, *, agent: BaseAgent, callback_context: Context
    ) -> types.Content | None:
        run, replay, invocation = self.run, self.adk_run.replay, adk_internals.invocation_of(callback_context)
        gate_nodes(callback_context)
        self.adk_run.temporary.enter(invocation.session)
        first = not run.any_agent_started
        if replay and replay.skips(agent, first=first):
            return types.Content(role="model", parts=[])
        refusal = run.stop_message or waiting_message(run, agent) or await self.adk_run.start_agent(agent)
        if refusal is None:
            if isinstance(invocation.agent, LlmAgent):
                models.gate_compaction(invocation, run)
                invocation.agent = self._for_this_run(invocation.agent, invocation)
            elif isinstance(agent, adk_internals.ManagedAgent):
                await run.observe(Content(Source.RESULT, None, agent.name, REMOTE_AGENT))
            return None
        # A loop around this agent would otherwise go on asking for it.
        callback_context.actions.escalate = True
        if first and isinstance(agent.parent_agent, LlmAgent) and not run.stop_message:
            # The session was left with an agent that this caller may not use. Its parent takes over.
            callback_context.actions.transfer_to_agent = agent.parent_agent.name
        return notices.in_place_of(agent, invocation, refusal)

    async def after_agent_callback(self, *, agent: BaseAgent, callback_context: Context) -> None:
        gate_nodes(callback_context)

    async def before_model_callback(
        self, *, callback_context: Context, llm_request: LlmRequest
    ) -> LlmResponse | None:
        invocation, agent = adk_internals.invocation_of(callback_context), callback_context.agent_name
        gate_nodes(callback_context)
        self.gate_tools(llm_request)
        for loaded in content.loaded(agent, llm_request.contents):
            await self.run.observe(loaded)
        if message := await self._next_turn(invocation, llm_request.tools_dict.values()):
            return _stopping(callback_context, message)
        if agent in self._live_agents and llm_request.contents:
            await content.observe_message(self.run, invocation, llm_request.contents[-1])
        replay, own = self.adk_run.replay, invocation.agent
        if replay and isinstance(own, LlmAgent) and (reply := replay.reply(own, invocation.session)):
            return reply
        if self._last_before_model not in getattr(own, "canonical_before_model_callbacks", ()):
            return await self._last_before_model(callback_context, llm_request)
        return None

    async def after_model_callback(self, *, callback_context: Context, llm_response: LlmResponse) -> None:
        gate_nodes(callback_context)
        parts = llm_response.content.parts if llm_response.content and not llm_response.partial else None
        if calls := sum(part.function_call is not None for part in parts or ()):
            invocation = adk_internals.invocation_of(callback_context)
            self.adk_run.expect_calls(invocation, 1 if tool_callbacks.come_between(invocation) else calls)
        await self._take_reply(
            callback_context.agent_name, adk_internals.invocation_of(callback_context).branch, llm_response
        )

    async def on_model_error_callback(
        self, *, callback_context: Context, llm_request: LlmRequest, error: Exception
    ) -> None:
        gate_nodes(callback_context)
        self.run.note(
            "model_error", {"agent": callback_context.agent_name, "error": type(error).__name__[:80]}
        )

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context
    ) -> Any:
        gate_nodes(tool_context)
        invocation = adk_internals.invocation_of(tool_context)
        await self._requests.settle()
        # No model callback comes between live calls.
        if invocation.live_request_queue is not None and not await self._next_turn(
            invocation, invocation.canonical_tools_cache or ()
        ):
            await self._send(invocation, None)
        return await tool_callbacks.before_tool(self.adk_run, tool, tool_args, tool_context)

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, result: Any
    ) -> Any:
        if self.run.waiting and HAS_HELD not in tool_context.state:
            tool_context.actions.state_delta[HAS_HELD] = True
        if adk_internals.marks_of(tool_context).reached_gate:
            return None
        return await tool_callbacks.answered_elsewhere(tool, tool_args, tool_context, result)

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, error: Exception
    ) -> None:
        await tool_callbacks.tool_raised(self.adk_run, tool_context, error)

    def gate_tools(self, request: LlmRequest) -> None:
        gate = self.adk_run.gate
        if not isinstance(request.tools_dict, GatedTools) or gate not in request.tools_dict.gates:
            adk_internals.set_tools_table(request, GatedTools(request.tools_dict, gate))

    async def prepare_request(self, invocation: InvocationContext, request: LlmRequest) -> None:
        self.gate_tools(request)
        history.close_replayed_turns(invocation.agent, request)
        withheld = self._withheld.setdefault(getattr(invocation.agent, "name", ""), set())
        await model_tools.withhold_provider_tools(self.adk_run, invocation.agent, request, withheld)
        if self.adk_run.gate.enforcer.parts.hides_tools:
            model_tools.hide_impossible_tools(self.adk_run, request)

    def _for_this_run(self, agent: LlmAgent, invocation: InvocationContext) -> LlmAgent:
        """The agent, or a copy of it with what this run needs. Most agents need nothing."""
        fields: dict[str, Any] = {}
        # What the application's callbacks add to a request is decided after the last of them.
        if tool_callbacks.come_between(invocation, "before_model_callback"):
            fields["before_model_callback"] = [
                *agent.canonical_before_model_callbacks,
                self._last_before_model,
            ]
        if may_replay := _may_replay(invocation):
            fields["canonical_tools"] = partial(self._gated_tools, agent)
        if agent.after_tool_callback:
            fields["after_tool_callback"] = [
                tool_callbacks.skip_if_refused,
                *agent.canonical_after_tool_callbacks,
            ]
        if agent.code_executor and not isinstance(agent.code_executor, BuiltInCodeExecutor):
            fields["code_executor"] = gated_executor(agent.code_executor, self.adk_run)
        if len(agent.tools) > _FEW_TOOLS and all(type(tool) is FunctionTool for tool in agent.tools):
            # For each request, ADK starts a task for each entry. One entry gives the same request.
            fields["tools"] = [ToolList(cast(list[BaseTool], agent.tools))]
        elif invocation.memory_service is not None:
            fields["tools"] = [model_tools.gated_preload(tool, self.adk_run) for tool in agent.tools]
        live = invocation.live_request_queue is not None and agent.mode != "single_turn"
        cfc = invocation.run_config is not None and invocation.run_config.support_cfc
        if live or cfc or (may_replay and not _has_lone_search(agent)):
            fields["tools"] = [*fields.get("tools", agent.tools), _RequestHook(self, live=live or cfc)]
        if live and not cfc:
            self._live_agents.add(agent.name)
        return adk_internals.agent_with(agent, fields) if fields else agent

    async def _gated_tools(self, agent: LlmAgent, ctx: Any = None) -> list[BaseTool]:
        return [gated(tool, self.adk_run.gate) for tool in await agent.canonical_tools(ctx)]

    async def _last_before_model(
        self, callback_context: Context, llm_request: LlmRequest
    ) -> LlmResponse | None:
        invocation = adk_internals.invocation_of(callback_context)
        await self.prepare_request(invocation, llm_request)
        message = await self._send(invocation, llm_request.model)
        return _stopping(callback_context, message) if message else None

    async def _send(self, invocation: InvocationContext, model: str | None) -> str | None:
        """Decide a request to the agent's model. Gives the reason, if the run must go no further."""
        agent: Any = invocation.agent
        model = model or (agent.canonical_model.model if isinstance(agent, LlmAgent) else "")
        if reason := await self._requests.send(getattr(agent, "name", ""), invocation.branch, model):
            self.run.stop(reason)
        return self._stop_message(invocation)

    def _stop_message(self, invocation: InvocationContext) -> str | None:
        if (message := self.run.stop_message) and invocation.live_request_queue is not None:
            invocation.live_request_queue.close()
        return message

    async def _next_turn(self, invocation: InvocationContext, tools: Iterable[BaseTool]) -> str | None:
        """Gives the reason, if the run must go no further."""
        self.run.next_turn()
        if message := self._stop_message(invocation):
            return message
        agent = getattr(invocation.agent, "name", "")
        self._note_names(agent, invocation.canonical_tools_cache or ())
        await content.observe_descriptions(self.adk_run, agent, tools)
        return None

    async def _take_reply(self, agent: str, branch: str | None, response: LlmResponse) -> None:
        await content.observe_reply(self.run, agent, response)
        await self._requests.take(agent, branch, response)
        if response.error_code and response.error_code != STOPPED:
            self.run.note("model_error", {"agent": agent, "error": str(response.error_code)[:80]})

    def _note_names(self, agent: str, offered: Iterable[BaseTool]) -> None:
        tools = [tool for tool in offered if type(tool) is not _RequestHook]
        names = {tool.name for tool in tools}
        clashes: set[str] = set()
        if len(names) < len(tools):
            distinct = {
                (tool.name, id(getattr(tool, "func", tool)))
                for tool in tools
                if adk_internals.declaration(tool)
            }
            clashes = {name for name, count in Counter(name for name, _ in distinct).items() if count > 1}
            self.adk_run.ambiguous |= clashes
        self.adk_run.gate.note_tools(agent, names, clashes)


def _stopping(context: Context, message: str) -> LlmResponse:
    context.actions.escalate = True
    words = None if notices.keeps_output(adk_internals.invocation_of(context).agent) else said(message)
    return LlmResponse(content=words, error_code=STOPPED, error_message=message)


def _may_replay(invocation: InvocationContext) -> bool:
    """Whether ADK may make calls from the session's history, without asking the model."""
    newest = next((event for event in reversed(invocation.session.events) if event.author == "user"), None)
    return invocation.is_resumable or bool(newest and newest.get_function_responses())


def _has_lone_search(agent: LlmAgent) -> bool:
    """ADK would turn such a tool into an agent if it had another beside it."""
    return len(agent.tools) == 1 and getattr(agent.tools[0], "bypass_multi_tools_limit", False)


class _RequestHook(BaseTool):
    """Stands last among an agent's tools, where model callbacks do not get the request.

    Live mode shows them only a copy, and a resumed run replays its calls before it reaches them.
    """

    def __init__(self, plugin: RunPlugin, *, live: bool) -> None:
        super().__init__(name=plugin.name, description="")
        self._plugin = plugin
        self._live = live

    async def process_llm_request(self, *, tool_context: Context, llm_request: LlmRequest) -> None:
        self._plugin.gate_tools(llm_request)
        if self._live:
            await self._plugin.prepare_request(adk_internals.invocation_of(tool_context), llm_request)
