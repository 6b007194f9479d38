"""Gated copies of tools.

A copy only stands for its original, which keeps its own state and does the work. The decision is made in
`run_async`, after every callback has had its chance to change the arguments, and whoever calls it.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import cached_property
from types import AsyncGeneratorType
from typing import Any

from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.models import BaseLlm, LlmRequest
from google.adk.tools import AgentTool, BaseTool, FunctionTool, ToolContext
from google.adk.tools.base_toolset import BaseToolset

from hexgate.adapters.google.enforce import adk_internals, arguments, confirming, models, subjects, wrappers
from hexgate.adapters.google.enforce.adk_internals import marks_of
from hexgate.adapters.google.enforce.adk_run import AdkGate, AdkRun, runs_of, split_event
from hexgate.adapters.google.resume.branches import halt
from hexgate.gate.action import Action, Arguments, NoEffect, Translator
from hexgate.gate.refusals import Refusal
from hexgate.gate.run import parent_call
from hexgate.policy.engine.routing import HANDOFF, route
from hexgate.policy.engine.tree import is_reserved
from hexgate.runtime.failure import reports_failure


def gated(tool: BaseTool, gate: AdkGate) -> BaseTool:
    return tool if gated_by(tool, gate) else adk_internals.tool_behind(GatedTool(tool, gate), tool)


def gated_by(tool: BaseTool, gate: AdkGate) -> GatedTool | None:
    """Under two gates, one gated copy stands for another."""
    found: GatedTool | None = adk_internals.gate_on(tool)
    return found if found is None or found.gate is gate else gated_by(found.tool, gate)


def refused(context: ToolContext, refusal: str) -> Any:
    """A refusal in the form that ADK would give a tool's text: a node's output, or a response for the model."""
    halt(context, refusal)
    result = refusal if isinstance(context.node, adk_internals.ToolNode) else {"result": refusal}
    marks_of(context).in_place_of_result = result
    return result


class GatedTool:
    def __init__(self, tool: BaseTool, gate: AdkGate) -> None:
        self.tool = tool
        self.gate = gate
        self.subject = subjects.subject_of(tool)
        self.runs_unasked = adk_internals.runs_unasked(tool)
        self._may_run_as_node = adk_internals.may_run_as_node(tool)
        self._is_graph = isinstance(tool, adk_internals.NodeTool) and isinstance(
            tool.node, adk_internals.Workflow
        )
        inner: GatedTool | None = adk_internals.gate_on(tool)
        self.depth: int = inner.depth + 1 if inner else 0
        self._has_open_target = subjects.has_open_target(self.subject)
        # An MCP server names its own tools.
        self._obstacle = (
            "its name is one that a policy keeps for agents and skills" if is_reserved(tool.name) else None
        )

    def __deepcopy__(self, memo: object) -> GatedTool:
        return self

    def is_possible(self, adk_run: AdkRun) -> bool:
        """False if no call of this tool could run for this caller, whatever its arguments."""
        info = adk_run.run.info
        found = route(info.policy, self.subject, info.agent)
        return (
            self._has_open_target
            or info.policy.plan(info.caller.user_roles, found.tool, found.route).possible
        )

    def action(
        self, adk_run: AdkRun, agent: object, args: Mapping[str, Any], obstacle: str | None = None
    ) -> Action:
        if self.subject.via == HANDOFF:
            obstacle = subjects.barred_transfer(agent, str(args.get("agent_name")))
        return adk_run.action(
            self.subject,
            agent,
            args,
            self._translate,
            obstacle=obstacle or self._obstacle,
            is_graph=self._is_graph,
        )

    async def process_llm_request(self, *, tool_context: ToolContext, llm_request: LlmRequest) -> None:
        await self.tool.process_llm_request(tool_context=tool_context, llm_request=llm_request)
        if dict.get(llm_request.tools_dict, self.tool.name) is self.tool:
            llm_request.tools_dict[self.tool.name] = gated(self.tool, self.gate)

    async def check_require_confirmation(self, args: dict[str, Any], tool_context: ToolContext) -> bool:
        """ADK shows one prompt for a call. If the policy may need it, the tool's own question comes after the gate."""
        required = await self.tool.check_require_confirmation(args, tool_context)
        if required is True and isinstance(tool_context, Context):
            for adk_run in runs_of(adk_internals.invocation_of(tool_context)):
                if adk_run.gate is self.gate and confirming.may_ask(adk_run.run, self.subject):
                    marks_of(tool_context).own_question_waits = True
                    return False
        return required

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        if isinstance(self.tool, adk_internals.TaskAgentTool):
            # This call does nothing. The delegation is decided where ADK starts the agent.
            return await self.tool.run_async(args=args, tool_context=tool_context)
        invocation = adk_internals.invocation_of(tool_context) if isinstance(tool_context, Context) else None
        for adk_run in runs_of(invocation) if invocation else ():
            if adk_run.gate is self.gate:
                self.gate.gate_nodes(tool_context)
                return await self._run(adk_run, invocation, without_made_up(args, tool_context), tool_context)
        async with self.gate.lone_run(tool_context) as adk_run:
            result = await self._run(adk_run, None, args, tool_context)
            # The run must last as long as the call does.
            return (
                _replayed([item async for item in result])
                if isinstance(result, AsyncGeneratorType)
                else result
            )

    async def _run(
        self,
        adk_run: AdkRun,
        invocation: InvocationContext | None,
        args: dict[str, Any],
        context: ToolContext,
    ) -> Any:
        # A graph's invocation has no agent, and a call outside any governed run has no invocation.
        agent = invocation and invocation.agent
        interrupts: list[BaseException] = []
        action = self.action(adk_run, agent, args)
        if invocation and (confirmation := confirming.answer_in(context, self.depth)):
            action = action._replace(confirmation=confirmation)

        async def execute(passed: dict[str, Any]) -> Any:
            if invocation is None:
                return await self._worker.run_async(args=passed, tool_context=context)
            if action.confirmation and not (marks_of(context).own_question_waits or self._obeys_rejection):
                # A function may ask a question of its own, which this yes does not answer.
                context.tool_confirmation = None
            try:
                return await self._execute(passed, context)
            except adk_internals.NodeInterruptedError as interrupt:
                interrupts.append(interrupt)
                return NoEffect(None, paused=True)

        reply = adk_run.reply(invocation) if invocation else None
        result = await adk_run.run.call(action, execute, reply, split_event)
        if interrupts:
            raise interrupts[0]
        if isinstance(result, Refusal):
            if result.missing:
                return await self._lacking(result.missing, args, context)
            if invocation is None:
                return result.text
            if not result.withheld:
                if confirming.ask(adk_run.run, context, result.decision, self.depth):
                    # The call pauses and is made again, so the graph around it is not halted.
                    result = marks_of(context).in_place_of_result = {"result": result.text}
                    return result
                return refused(context, result.text)
            result = marks_of(context).in_place_of_result = result.text
        elif isinstance(result, AsyncGeneratorType):
            return _with_refusal_text(result)
        target = agent is not None and context.actions.transfer_to_agent
        is_decided = self.subject.via == HANDOFF and target == args.get("agent_name")
        if target and not is_decided and (refusal := await adk_run.hand_off(agent, target)):
            context.actions.transfer_to_agent = None
            return {"result": result, "transfer": refusal}
        return result

    async def _execute(self, passed: dict[str, Any], context: ToolContext) -> Any:
        if marks_of(context).own_question_waits and (
            answer := await adk_internals.ask_own_question(self.tool, passed, context)
        ):
            return NoEffect(answer, paused=is_paused(context))
        as_node = self._may_run_as_node and adk_internals.runs_as_node(self.tool, context)
        if as_node:
            self.gate.gate_nodes(context, own_node=True)
        try:
            result = await self._worker.run_async(args=passed, tool_context=context)
        finally:
            if as_node:
                self.gate.gate_nodes(context)
        if is_paused(context):
            return NoEffect(result, paused=True)
        if adk_internals.gate_on(self.tool) and result is marks_of(context).in_place_of_result is not None:
            # The other gate refused it, unless it only withheld the result.
            return result if marks_of(context).refusal is None else NoEffect(result)
        if was_rejected(context) and self._obeys_rejection and reports_failure(result):
            return NoEffect(result)
        return result

    async def _lacking(self, missing: tuple[str, ...], args: dict[str, Any], context: ToolContext) -> Any:
        """The model is told to try again, as it is under bare ADK."""
        if isinstance(self.tool, FunctionTool) and not arguments.is_customised(self.tool):
            return await adk_internals.answer_without_running(self.tool, args, context)
        return {"error": f"`{self.tool.name}` did not run. Call it again with: {', '.join(missing)}"}

    def _translate(self, args: Mapping[str, Any]) -> Arguments:
        translated = self._translator(args)
        return (
            subjects.with_target(translated, self.tool, self.subject) if self._has_open_target else translated
        )

    @cached_property
    def _translator(self) -> Translator:
        return arguments.translator(self.tool)

    @cached_property
    def _obeys_rejection(self) -> bool:
        """Whether ADK's own code asks for the confirmation. An application's function could do anything."""
        return not isinstance(
            self.tool, (FunctionTool, adk_internals.NodeTool)
        ) and not arguments.is_customised(self.tool)

    @property
    def _worker(self) -> BaseTool:
        """The tool that runs. One with wrappers is made for each call, as it is checked against that call's permit."""
        tool = self._shared_worker
        if (
            isinstance(tool, FunctionTool)
            and wrappers.is_wrapped(tool.func)
            and not isinstance(tool, adk_internals.ComputerUseTool)
        ):
            return adk_internals.view(tool, func=wrappers.checked(tool.func, tool.name, parent_call.get()))
        if isinstance(tool, adk_internals.NodeTool) and isinstance(tool.node, adk_internals.FunctionNode):
            node = copy.copy(tool.node)
            check_wrappers(node, tool.name)
            return adk_internals.view(tool, node=node)
        return tool

    @cached_property
    def _shared_worker(self) -> BaseTool:
        tool = self.tool
        # Computer use scales coordinates to the screen, and rules are written in the model's scale.
        if isinstance(tool, FunctionTool) and not isinstance(tool, adk_internals.ComputerUseTool):
            is_plain = type(tool) is FunctionTool
            worker = adk_internals.taking_coerced(tool) if is_plain else tool
            if not (wrappers.is_wrapped(tool.func) or is_plain or self._may_run_as_node):
                return adk_internals.view(worker, func=wrappers.checked(tool.func, tool.name))
            return worker
        if isinstance(advisor := getattr(tool, "advisor_model", None), BaseLlm):
            return adk_internals.view(tool, advisor_model=models.gated_model(advisor))
        if not isinstance(tool, AgentTool) or isinstance(tool, adk_internals.SingleTurnAgentTool):
            return tool
        # An `AgentTool` starts a runner of its own, which may have none of our plugins.
        agent_tool = copy.copy(tool)
        agent_tool.agent = self.gate.gated_agent(tool.agent)
        return agent_tool


def check_wrappers(node: adk_internals.FunctionNode, name: str) -> None:
    """Make this copy of a node show the gate what gets through its wrappers. Call it inside the node's call."""
    if wrappers.is_wrapped(function := adk_internals.node_function(node)):
        adk_internals.set_node_function(node, wrappers.checked(function, name, parent_call.get()))


def without_made_up(args: dict[str, Any], context: ToolContext) -> dict[str, Any]:
    """`args` without those that the model made up, unless a callback has since set them."""
    marks = marks_of(context)
    made_up, marks.made_up, marks.reached_gate = marks.made_up, {}, True
    if not made_up:
        return args
    return {name: value for name, value in args.items() if name not in made_up or value != made_up[name]}


def is_paused(context: ToolContext) -> bool:
    """Whether the call has asked for a sign-in or a confirmation, after which ADK makes it again."""
    return bool(context.actions.requested_auth_configs or context.actions.requested_tool_confirmations)


def was_rejected(context: ToolContext) -> bool:
    return context.tool_confirmation is not None and not context.tool_confirmation.confirmed


async def _with_refusal_text(items: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
    async with aclosing(items):
        async for item in items:
            yield item.text if isinstance(item, Refusal) else item


async def _replayed(items: list[Any]) -> AsyncGenerator[Any, None]:
    for item in items:
        yield item


class GatedTools(dict[str, BaseTool]):
    """A request's table of tools, which gates each as it is looked up, whenever and by whom it was added."""

    def __init__(self, tools: Mapping[str, BaseTool], gate: AdkGate) -> None:
        super().__init__(tools)
        self.gates: list[AdkGate] = list(dict.fromkeys([*getattr(tools, "gates", ()), gate]))

    def __getitem__(self, name: str) -> BaseTool:
        tool = super().__getitem__(name)
        for gate in self.gates:
            tool = self[name] = gated(tool, gate)
        return tool

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class ToolList(BaseToolset):
    """Gated tools that stand as one entry among an agent's tools."""

    def __init__(self, tools: list[BaseTool]) -> None:
        super().__init__()
        self.tools = tools

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        return self.tools
