"""The plugin that stands first in one run, and in the runs that ADK nests inside it."""

from __future__ import annotations

import copy
import logging
from collections import Counter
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
from hexgate.adapters.google.tools import GATED, Front, GatedTools, front_of, gated
from hexgate.adapters.google.waiting import waiting_message
from hexgate.enforcer.witness import Seen, Source

if TYPE_CHECKING:
    from hexgate.adapters.google.entry import Entry

logger = logging.getLogger("hexgate")

STOPPED = "HEXGATE_RUN_STOPPED"


def said(text: str) -> types.Content:
    return types.Content(role="model", parts=[types.Part(text=text)])


class Watch(BasePlugin):
    """Arms each agent as it starts, which reaches those that are built at run time.

    `owned` says that a `HexgateRunner` will end the run.
    """

    def __init__(self, entry: Entry, supervisor: Supervisor, *, owned: bool = False) -> None:
        super().__init__(entry.name)
        self.entry = entry
        self.supervisor = supervisor
        self.owned = owned
        self._withheld: dict[str, set[str]] = {}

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
            return None
        # A loop around this agent would otherwise go on asking for it.
        callback_context.actions.escalate = True
        if first and isinstance(agent.parent_agent, LlmAgent) and not supervisor.stop_message:
            # The session was left with an agent that this caller may not use. Its parent takes over.
            callback_context.actions.transfer_to_agent = agent.parent_agent.name
        return said(refusal)

    async def after_agent_callback(self, *, agent: BaseAgent, callback_context: Context) -> None:
        arm_context(callback_context)

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Event) -> None:
        await hearing.hear_event(self.supervisor, event)

    async def before_model_callback(
        self, *, callback_context: Context, llm_request: LlmRequest
    ) -> LlmResponse | None:
        supervisor, invocation = self.supervisor, private.invocation_of(callback_context)
        arm_context(callback_context)
        llm_request.tools_dict = GatedTools(llm_request.tools_dict, self.entry)
        supervisor.run.next_turn()
        if message := supervisor.stop_message:
            callback_context.actions.escalate = True
            if invocation.live_request_queue is not None:
                invocation.live_request_queue.close()
            return LlmResponse(content=said(message), error_code=STOPPED, error_message=message)
        self._take_stock(invocation)
        await hearing.hear_descriptions(
            supervisor, callback_context.agent_name, llm_request.tools_dict.values()
        )
        if not isinstance(invocation.agent, LlmAgent):
            await self._last_before_model(callback_context, llm_request)
        elif supervisor.retrace:
            return supervisor.retrace.reply(invocation.agent)
        return None

    async def after_model_callback(self, *, callback_context: Context, llm_response: LlmResponse) -> None:
        arm_context(callback_context)
        await hearing.hear_model(self.supervisor, callback_context.agent_name, llm_response)
        usage = llm_response.usage_metadata
        if usage and not llm_response.partial:
            total, given = usage.total_token_count or 0, usage.prompt_token_count or 0
            made = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
            await self._count(input_tokens=given, output_tokens=made, total_tokens=max(total, given + made))
        if llm_response.error_code:
            await self._note_failure(callback_context, str(llm_response.error_code))

    async def on_model_error_callback(
        self, *, callback_context: Context, llm_request: LlmRequest, error: Exception
    ) -> None:
        arm_context(callback_context)
        await self._note_failure(callback_context, type(error).__name__)

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context
    ) -> Any:
        """Refuse early what could never run, ahead of any confirmation prompt and of any plugin's cached result."""
        supervisor, front = self.supervisor, front_of(tool, self.entry)
        arm_context(tool_context)
        if isinstance(tool, private.TaskAgentTool):
            return None
        obstacle = None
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
            if not obstacle and (supervisor.gate.shadow or requests.is_possible(supervisor, tool)):
                return None
        attempt = (front or Front(tool, self.entry)).attempt(
            supervisor, private.invocation_of(tool_context).agent, tool_args
        )
        attempt.obstacle = None if routes.is_control(tool) else obstacle
        ticket = await supervisor.gate.admit(supervisor.run, attempt)
        vars(tool_context)[GATED] = not ticket.runs
        return None if ticket.runs else {"result": ticket.decision.as_error_message()}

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
        if invocation.live_request_queue is not None or (
            invocation.run_config and invocation.run_config.support_cfc
        ):
            fields["tools"] = [*agent.tools, _LiveRequestHook(self)]
        return armed

    async def _gated_tools(self, agent: LlmAgent, ctx: Any = None) -> list[BaseTool]:
        return [gated(tool, self.entry) for tool in await agent.canonical_tools(ctx)]

    async def _last_before_model(self, callback_context: Context, llm_request: LlmRequest) -> None:
        await self.prepare_request(private.invocation_of(callback_context), llm_request)
        await self._count(llm_calls=1)

    async def prepare_request(self, invocation: InvocationContext, request: LlmRequest) -> None:
        if not isinstance(request.tools_dict, GatedTools) or self.entry not in request.tools_dict.entries:
            request.tools_dict = GatedTools(request.tools_dict, self.entry)
        refused = self._withheld.setdefault(getattr(invocation.agent, "name", ""), set())
        await requests.withhold_provider_tools(self.supervisor, invocation.agent, request, refused)
        if self.supervisor.gate.hides_tools:
            requests.hide_impossible_tools(self.supervisor, request)

    def _take_stock(self, invocation: InvocationContext) -> None:
        tools = invocation.canonical_tools_cache or ()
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

    async def _count(self, **amounts: int) -> None:
        await self.supervisor.gate.count(self.supervisor.run, amounts)

    async def _note_failure(self, context: Context, error: str) -> None:
        await self.supervisor.gate.note(
            self.supervisor.run, "model_error", {"agent": context.agent_name, "error": error[:80]}
        )


class _LiveRequestHook(BaseTool):
    """Stands last among a live agent's tools, as live mode shows callbacks only a copy of the request."""

    def __init__(self, watch: Watch) -> None:
        super().__init__(name=watch.name, description="")
        self._watch = watch

    async def process_llm_request(self, *, tool_context: Context, llm_request: LlmRequest) -> None:
        await self._watch.prepare_request(private.invocation_of(tool_context), llm_request)
