"""The plugin that stands first in one run, and in the runs that ADK nests inside it."""

from __future__ import annotations

import copy
import logging
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.events import Event
from google.adk.models import LlmRequest, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools import BaseTool
from google.genai import types

from hexgate.adapters.google import hearing, private, requests, routes
from hexgate.adapters.google.arguments import drop_undeclared
from hexgate.adapters.google.nodes import arm_context
from hexgate.adapters.google.supervisor import Supervisor
from hexgate.adapters.google.tools import GATED, Front, GatedTools, front_of, gated, refused
from hexgate.adapters.google.waiting import waiting_message
from hexgate.enforcer.witness import Seen, Source
from hexgate.policy.flow_rules import REMOTE_AGENT

if TYPE_CHECKING:
    from hexgate.adapters.google.entry import Entry

logger = logging.getLogger("hexgate")

STOPPED = "HEXGATE_RUN_STOPPED"


def said(text: str) -> types.Content:
    return types.Content(role="model", parts=[types.Part(text=text)])


class Watch(BasePlugin):
    """Arms each agent as it starts, which reaches those that are built at run time.

    `owned` says that a `HexgateRunner` will end the run, and `joined` that the run began outside the gate.
    """

    def __init__(self, entry: Entry, supervisor: Supervisor, *, owned: bool = False) -> None:
        super().__init__(entry.name)
        self.entry = entry
        self.supervisor = supervisor
        self.owned = owned
        self.joined = False
        self.open_nodes = 0
        self._withheld: dict[str, set[str]] = {}
        self._live_agents: set[str] = set()

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        if not self.owned and invocation_context.invocation_id == self.supervisor.run.invocation:
            await self.supervisor.end()

    async def on_run_error_callback(self, *, invocation_context: InvocationContext, error: Exception) -> None:
        await self.after_run_callback(invocation_context=invocation_context)

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Event) -> None:
        await hearing.hear_event(self.supervisor, event)
        # What a live model says reaches no model callback.
        if event.author in self._live_agents:
            await self._take_reply(event.author, event)

    async def before_agent_callback(
        self, *, agent: BaseAgent, callback_context: Context
    ) -> types.Content | None:
        supervisor, invocation = self.supervisor, private.invocation_of(callback_context)
        arm_context(callback_context)
        first = not supervisor.entered
        if supervisor.retrace and supervisor.retrace.skips(agent, first=first):
            return types.Content(role="model", parts=[])
        refusal = (
            supervisor.stop_message or waiting_message(supervisor, agent) or await supervisor.enter(agent)
        )
        if refusal is None:
            if isinstance(invocation.agent, LlmAgent):
                invocation.agent = self._armed(invocation.agent, invocation)
            elif isinstance(agent, private.ManagedAgent):
                await supervisor.observe(Seen(Source.RESULT, None, agent.name, REMOTE_AGENT))
            return None
        # A loop around this agent would otherwise go on asking for it.
        callback_context.actions.escalate = True
        if first and isinstance(agent.parent_agent, LlmAgent) and not supervisor.stop_message:
            # The session was left with an agent that this caller may not use. Its parent takes over.
            callback_context.actions.transfer_to_agent = agent.parent_agent.name
        return said(refusal)

    async def after_agent_callback(self, *, agent: BaseAgent, callback_context: Context) -> None:
        arm_context(callback_context)

    async def before_model_callback(
        self, *, callback_context: Context, llm_request: LlmRequest
    ) -> LlmResponse | None:
        supervisor, invocation = self.supervisor, private.invocation_of(callback_context)
        arm_context(callback_context)
        self.gate_tools(llm_request)
        for seen in hearing.loaded(callback_context.agent_name, llm_request.contents):
            await supervisor.observe(seen)
        if message := await self._next_turn(invocation, llm_request.tools_dict.values()):
            callback_context.actions.escalate = True
            # ADK would check the words against the agent's output schema, and raise.
            words = None if getattr(invocation.agent, "output_schema", None) else said(message)
            return LlmResponse(content=words, error_code=STOPPED, error_message=message)
        if callback_context.agent_name in self._live_agents and llm_request.contents:
            await hearing.hear_user(supervisor, invocation, llm_request.contents[-1])
        if not isinstance(invocation.agent, LlmAgent):
            await self._last_before_model(callback_context, llm_request)
        elif supervisor.retrace:
            return supervisor.retrace.reply(invocation.agent)
        return None

    async def after_model_callback(self, *, callback_context: Context, llm_response: LlmResponse) -> None:
        arm_context(callback_context)
        await self._take_reply(callback_context.agent_name, llm_response)

    async def on_model_error_callback(
        self, *, callback_context: Context, llm_request: LlmRequest, error: Exception
    ) -> None:
        arm_context(callback_context)
        await self._note_failure(callback_context.agent_name, type(error).__name__)

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context
    ) -> Any:
        """Refuse early what could never run, ahead of any confirmation prompt and of any plugin's cached result."""
        supervisor, front = self.supervisor, front_of(tool, self.entry)
        arm_context(tool_context)
        if isinstance(tool, private.TaskAgentTool):
            return None
        invocation, obstacle, reaches_gate = private.invocation_of(tool_context), None, True
        if invocation.live_request_queue is not None:
            # No model callback comes between live calls, and ADK answers `stop_streaming` without running it.
            await self._next_turn(invocation, invocation.canonical_tools_cache or ())
            reaches_gate = tool.name != "stop_streaming" or "function_name" not in tool_args
        if front is None:
            unknown = type(tool) is BaseTool
            obstacle = (
                "the agent has no such tool" if unknown else "it came by a route that Hexgate cannot gate"
            )
        else:
            try:
                drop_undeclared(tool, tool_args)
            except Exception as error:
                obstacle = f"its declaration could not be read ({type(error).__name__})"
            if (
                reaches_gate
                and not obstacle
                and (
                    supervisor.gate.shadow or requests.is_possible(supervisor, tool, ordinary=front.ordinary)
                )
            ):
                return None
        attempt = (front or Front(tool, self.entry)).attempt(supervisor, invocation.agent, tool_args)
        attempt.obstacle = None if routes.is_control(tool) else obstacle
        ticket = await supervisor.gate.admit(supervisor.run, attempt)
        vars(tool_context)[GATED] = not ticket.runs
        return None if ticket.runs else refused(tool_context, ticket.decision.as_error_message())

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, result: Any
    ) -> None:
        if not vars(tool_context).get(GATED):
            # A callback or a plugin answered in the tool's place, as a cache does.
            await self.supervisor.observe(Seen(Source.RESULT, result, tool_context.agent_name, tool.name))

    def _armed(self, agent: LlmAgent, invocation: InvocationContext) -> LlmAgent:
        armed = copy.copy(agent)
        fields = vars(armed)
        fields["before_model_callback"] = [*agent.canonical_before_model_callbacks, self._last_before_model]
        # A call that is resumed after a confirmation or a sign-in takes its tool from here.
        fields["canonical_tools"] = partial(self._gated_tools, agent)
        if agent.code_executor and not isinstance(agent.code_executor, BuiltInCodeExecutor):
            fields["code_executor"] = requests.gated_executor(agent.code_executor, self.supervisor)
        if invocation.memory_service is not None:
            fields["tools"] = [requests.gated_preload(tool, self.supervisor) for tool in agent.tools]
        live = invocation.live_request_queue is not None and agent.mode != "single_turn"
        cfc = invocation.run_config is not None and invocation.run_config.support_cfc
        if live or cfc or (_may_replay(invocation) and not _has_lone_search(agent)):
            fields["tools"] = [*armed.tools, _RequestHook(self, live=live or cfc)]
        if live and not cfc:
            self._live_agents.add(agent.name)
        return armed

    async def _gated_tools(self, agent: LlmAgent, ctx: Any = None) -> list[BaseTool]:
        return [gated(tool, self.entry) for tool in await agent.canonical_tools(ctx)]

    async def _last_before_model(self, callback_context: Context, llm_request: LlmRequest) -> None:
        await self.prepare_request(private.invocation_of(callback_context), llm_request)
        await self.supervisor.gate.count(self.supervisor.run, {"llm_calls": 1})

    def gate_tools(self, request: LlmRequest) -> None:
        if not isinstance(request.tools_dict, GatedTools) or self.entry not in request.tools_dict.entries:
            request.tools_dict = GatedTools(request.tools_dict, self.entry)

    async def prepare_request(self, invocation: InvocationContext, request: LlmRequest) -> None:
        self.gate_tools(request)
        withheld = self._withheld.setdefault(getattr(invocation.agent, "name", ""), set())
        await requests.withhold_provider_tools(self.supervisor, invocation.agent, request, withheld)
        if self.supervisor.gate.hides_tools:
            requests.hide_impossible_tools(self.supervisor, request)

    async def _next_turn(self, invocation: InvocationContext, tools: Iterable[BaseTool]) -> str | None:
        """Gives the reason, if the run must go no further."""
        self.supervisor.run.next_turn()
        if message := self.supervisor.stop_message:
            if invocation.live_request_queue is not None:
                invocation.live_request_queue.close()
            return message
        self._take_stock(invocation)
        await hearing.hear_descriptions(self.supervisor, getattr(invocation.agent, "name", ""), tools)
        return None

    async def _take_reply(self, agent: str, response: LlmResponse) -> None:
        await hearing.hear_model(self.supervisor, agent, response)
        usage = response.usage_metadata
        if usage and not response.partial:
            total, given = usage.total_token_count or 0, usage.prompt_token_count or 0
            made = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
            if total := max(total, given + made):
                tokens = {"input_tokens": given, "output_tokens": made, "total_tokens": total}
                await self.supervisor.gate.count(self.supervisor.run, tokens)
        if response.error_code and response.error_code != STOPPED:
            await self._note_failure(agent, str(response.error_code))

    def _take_stock(self, invocation: InvocationContext) -> None:
        tools = [tool for tool in invocation.canonical_tools_cache or () if type(tool) is not _RequestHook]
        names = {tool.name for tool in tools}
        self.entry.note_tools(getattr(invocation.agent, "name", ""), names)
        if len(names) < len(tools):
            distinct = {
                (tool.name, id(getattr(tool, "func", tool))) for tool in tools if private.declaration(tool)
            }
            clashes = {name for name, count in Counter(name for name, _ in distinct).items() if count > 1}
            for name in clashes - self.entry.ambiguous:
                logger.error(
                    "Two tools are named %r, so calls to it are refused. Set a tool_name_prefix.", name
                )
            self.entry.ambiguous |= clashes
            self.supervisor.ambiguous |= clashes

    async def _note_failure(self, agent: str, error: str) -> None:
        await self.supervisor.gate.note(
            self.supervisor.run, "model_error", {"agent": agent, "error": error[:80]}
        )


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

    def __init__(self, watch: Watch, *, live: bool) -> None:
        super().__init__(name=watch.name, description="")
        self._watch = watch
        self._live = live

    async def process_llm_request(self, *, tool_context: Context, llm_request: LlmRequest) -> None:
        self._watch.gate_tools(llm_request)
        if self._live:
            await self._watch.prepare_request(private.invocation_of(tool_context), llm_request)
