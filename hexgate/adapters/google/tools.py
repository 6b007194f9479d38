"""Gated copies of tools.

A copy only fronts for its original, which keeps its own state and does the work. The decision is made in
`run_async`, after every callback has had its chance to change the arguments, and whoever calls it.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.models import LlmRequest
from google.adk.tools import AgentTool, BaseTool, FunctionTool, ToolContext

from hexgate.adapters.google import arguments, private, routes
from hexgate.adapters.google.halting import halt
from hexgate.adapters.google.supervisor import Supervisor
from hexgate.enforcer.attempts import Attempt, Translation

if TYPE_CHECKING:
    from hexgate.adapters.google.entry import Entry

# Set on a tool's context once its call has been to the gate.
GATED = "hexgate_gated"
_FRONT = "hexgate_front"


def gated(tool: BaseTool, entry: Entry) -> BaseTool:
    if front_of(tool, entry):
        return tool
    front = Front(tool, entry)
    duplicate = copy.copy(tool)
    vars(duplicate).update({_FRONT: front, "run_async": front.run_async})
    if type(tool) is not FunctionTool:
        vars(duplicate)["process_llm_request"] = front.process_llm_request
    return duplicate


def front_of(tool: BaseTool, entry: Entry) -> Front | None:
    front: Front | None = vars(tool).get(_FRONT)
    return front if front is None or front.entry is entry else front_of(front.tool, entry)


def refused(context: ToolContext, refusal: str) -> Any:
    """A refusal in the form that ADK would give a tool's text: a node's output, or a response for the model."""
    halt(context, refusal)
    return refusal if isinstance(context.node, private.ToolNode) else {"result": refusal}


class Front:
    def __init__(self, tool: BaseTool, entry: Entry) -> None:
        self.tool = tool
        self.entry = entry
        self.ordinary = routes.is_ordinary(tool)
        self._may_run_as_node = private.may_run_as_node(tool)

    def __deepcopy__(self, memo: object) -> Front:
        return self

    @cached_property
    def _translator(self) -> arguments.Translator:
        return arguments.translator(self.tool)

    @cached_property
    def _worker(self) -> BaseTool:
        if type(self.tool) is FunctionTool:
            return private.taking_coerced(self.tool)
        if not isinstance(self.tool, AgentTool) or isinstance(self.tool, private.SingleTurnAgentTool):
            return self.tool
        # An `AgentTool` starts a runner of its own, which may have none of our plugins.
        worker = copy.copy(self.tool)
        worker.agent = self.entry.guard(self.tool.agent)
        return worker

    def attempt(self, supervisor: Supervisor, agent: object, args: Mapping[str, Any]) -> Attempt:
        def translate(args: Mapping[str, Any]) -> Translation:
            translation = self._translator(args)
            if self.ordinary:
                return translation
            return routes.routed(translation, self.tool, supervisor.run.policy, supervisor.run.agent, name)

        name = getattr(agent, "name", supervisor.run.agent)
        attempt = supervisor.attempt(self.tool.name, agent, args, translate)
        if not self.ordinary:
            attempt.obstacle = routes.obstacle(self.tool, agent, args) or attempt.obstacle
        return attempt

    async def process_llm_request(self, *, tool_context: ToolContext, llm_request: LlmRequest) -> None:
        await self.tool.process_llm_request(tool_context=tool_context, llm_request=llm_request)
        if dict.get(llm_request.tools_dict, self.tool.name) is self.tool:
            llm_request.tools_dict[self.tool.name] = gated(self.tool, self.entry)

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        if isinstance(self.tool, private.TaskAgentTool):
            # This call does nothing. The delegation is decided where ADK starts the agent.
            return await self.tool.run_async(args=args, tool_context=tool_context)
        supervisor = self.entry.supervisor_of(tool_context)
        if supervisor is not None:
            vars(tool_context)[GATED] = True
            self.entry.arm_context(tool_context)
            return await self._run(supervisor, private.invocation_of(tool_context), args, tool_context)
        async with self.entry.lone_call(tool_context) as supervisor:
            return await self._run(supervisor, None, args, tool_context)

    async def _run(
        self,
        supervisor: Supervisor,
        invocation: InvocationContext | None,
        args: dict[str, Any],
        context: ToolContext,
    ) -> Any:
        # A graph's invocation has no agent, and a call outside any governed run has no invocation.
        agent, started = invocation and invocation.agent, False

        async def execute(passed: dict[str, Any]) -> Any:
            nonlocal started
            started = True
            if invocation is None or not (self._may_run_as_node and private.runs_as_node(self.tool, context)):
                return await self._worker.run_async(args=passed, tool_context=context)
            self.entry.arm_context(context, own_node=True)
            try:
                return await self._worker.run_async(args=passed, tool_context=context)
            finally:
                self.entry.arm_context(context)

        leads_to = None if self.ordinary else routes.destination(self.tool, args)
        result = await supervisor.call(self.attempt(supervisor, agent, args), execute, leads_to)
        if not started and invocation is not None:
            return refused(context, result)
        target = agent is not None and context.actions.transfer_to_agent
        if (
            target
            and leads_to != (target, routes.HANDOFF)
            and (refusal := await supervisor.hand_off(agent, target))
        ):
            context.actions.transfer_to_agent = None
            return {"result": result, "transfer": refusal}
        return result


class GatedTools(dict[str, BaseTool]):
    """A request's table of tools, which gates each as it is looked up, whenever and by whom it was added."""

    def __init__(self, tools: Mapping[str, BaseTool], entry: Entry) -> None:
        super().__init__(tools)
        self.entries: list[Entry] = list(dict.fromkeys([*getattr(tools, "entries", ()), entry]))

    def __getitem__(self, name: str) -> BaseTool:
        tool = super().__getitem__(name)
        for entry in self.entries:
            tool = self[name] = gated(tool, entry)
        return tool

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401
