"""Where a run comes under a gate, and where it ends.

The run's state lives in a `RunPlugin` that is put into that invocation's own copy of the plugin list. So
nothing is looked up by id, and nothing is left behind however the run ends.
"""

from __future__ import annotations

import asyncio
import copy
import itertools
import logging
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.plugins import BasePlugin
from google.adk.tools import BaseTool, FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import BaseNode
from google.genai import types

from hexgate.adapters.google.enforce import adk_internals, models, nodes, subjects, tenant_sessions, tools
from hexgate.adapters.google.enforce.adk_run import AdkRun, runs_of
from hexgate.adapters.google.enforce.callers import Roles, caller_of
from hexgate.adapters.google.enforce.run_plugin import RunPlugin
from hexgate.adapters.google.observe import content
from hexgate.adapters.google.observe.tracing import trace_hosted_run
from hexgate.adapters.google.resume import telling
from hexgate.adapters.google.resume.replay import request_in
from hexgate.approvals import ApprovalError
from hexgate.enforcer.policy_enforcer import PolicyEnforcer
from hexgate.gate.resume import Resume
from hexgate.gate.run import Run, parent_call
from hexgate.runtime import HexgateContext, HexgateError, UsageError, get_current_context
from hexgate.runtime.context import NOBODY

logger = logging.getLogger("hexgate")

N = TypeVar("N", bound=BaseNode)
_MAX_NOTED_TOOLS = 10_000
_numbers = itertools.count(1)


@dataclass(slots=True)
class OwnedRun:
    """Passes between a `HexgateRunner` and the run that it starts, and will end."""

    plugin: HexgatePlugin
    resume: Resume | None
    adk_run: AdkRun | None = None


owned_run: ContextVar[OwnedRun | None] = ContextVar("hexgate_owned_run", default=None)


@dataclass(slots=True)
class ResumerRun:
    """Passes between a resumer and the run that it starts. There is no client here to ask who the caller is."""

    plugin: HexgatePlugin
    caller: HexgateContext
    adk_run: AdkRun | None = None


resumer_run: ContextVar[ResumerRun | None] = ContextVar("hexgate_resumer_run", default=None)


class HexgatePlugin(BasePlugin):
    """One enforcer's presence in an application. `seen` and `ambiguous` hold what runs have learnt of its tools."""

    gate_nodes = staticmethod(nodes.gate_nodes)

    def __init__(self, enforcer: PolicyEnforcer) -> None:
        super().__init__(f"hexgate_{next(_numbers)}")
        self.enforcer = enforcer
        self.roles: Roles | None = None
        self.seen: dict[str, set[str]] = {}
        self.ambiguous: set[str] = set()
        self.has_tenants = False
        self._adk_runs: WeakValueDictionary[int, AdkRun] = WeakValueDictionary()

    def __deepcopy__(self, memo: object) -> HexgatePlugin:
        return self

    def gated_tool(self, tool: BaseTool) -> BaseTool:
        return tools.gated(tool, self)

    def gated_agent(self, node: N) -> N:
        """A copy of an agent, with all below it, or of a graph, that is gated under any runner."""
        if not isinstance(node, BaseAgent):
            return nodes.convert(copy.copy(node), self)
        root = node.clone()
        root.parent_agent = node.parent_agent
        pending: list[BaseAgent] = [root]
        while pending:
            agent = nodes.convert(pending.pop(), self)
            pending += agent.sub_agents
            if isinstance(agent, LlmAgent):
                has_tasks = any(isinstance(tool, adk_internals.TaskAgentTool) for tool in agent.tools)
                agent.tools = [self._gated_union(tool, has_tasks) for tool in agent.tools]
        return root

    def note_tools(self, agent: str, names: set[str], clashes: set[str]) -> None:
        seen = self.seen.setdefault(agent, set()) if len(self.seen) < _MAX_NOTED_TOOLS else set()
        if len(seen) < _MAX_NOTED_TOOLS:
            seen |= names
        for name in clashes - self.ambiguous:
            logger.error("Two tools are named %r, so calls to it are refused. Set a tool_name_prefix.", name)
        self.ambiguous |= clashes

    async def admit(self, invocation: InvocationContext, message: types.Content | None) -> RunPlugin:
        """Begin the run, unless it has begun. If it is refused, ADK stores nothing of it and calls no model."""
        if plugin := self._run_plugin(invocation):
            return plugin
        owned = owned_run.get()
        if owned is None or owned.plugin is not self or owned.adk_run is not None:
            owned = None
        hosted = owned is None and adk_internals.outermost(invocation) is invocation
        adk_run = await self._begin(
            invocation, invocation.agent, message, owned, request_in(message) if hosted else None
        )
        adk_internals.put_first(invocation, plugin := RunPlugin(adk_run, owned=owned is not None))
        if adk_run.run.stop_message:
            adk_internals.store_nothing(invocation)
        models.gate_compaction(invocation, adk_run.run)
        return plugin

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, user_message: types.Content
    ) -> types.Content | None:
        plugin = await self.admit(invocation_context, user_message)
        if telling.HAS_HELD in invocation_context.session.state and content.is_new_words(user_message):
            await telling.tell_before_message(plugin.run, invocation_context)
        # An answer keeps the other plugins from acting on the message, as by saving its files.
        return _without_files(user_message) if plugin.run.stop_message else None

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> types.Content | None:
        # Some of ADK's paths keep to the runner's list of plugins, and the others reach the run's own.
        plugin = await self.admit(invocation_context, content.newest_message(invocation_context))
        return await plugin.before_run_callback(invocation_context=invocation_context)

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        if plugin := self._run_plugin(invocation_context):
            await plugin.after_run_callback(invocation_context=invocation_context)

    async def on_run_error_callback(self, *, invocation_context: InvocationContext, error: Exception) -> None:
        await self.after_run_callback(invocation_context=invocation_context)

    async def close(self) -> None:
        await self.enforcer.parts.close()

    async def join(self, invocation: InvocationContext, node: BaseNode, context: Context | None) -> None:
        """Gate an invocation whose runner does not have this plugin, from the first gated node on."""
        if plugin := self._run_plugin(invocation):
            plugin.open_nodes += 1
            return
        if outer := self._enclosing():
            plugin = RunPlugin(outer, owned=True)
        else:
            message, first = content.newest_message(invocation), _hears_the_user(invocation, node)
            request = request_in(message) if first and not runs_of(invocation) else None
            plugin = RunPlugin(await self._begin(invocation, node, message, request=request))
            await plugin.read_session(invocation)
            if first and telling.HAS_HELD in invocation.session.state and content.is_new_words(message):
                await telling.tell_after_message(plugin.run, invocation, node)
        plugin.open_nodes, plugin.joined = 1, True
        adk_internals.put_first(invocation, plugin)
        # A transfer starts the next agent from the context above this one.
        while context and (context := context.parent_ctx) and context.node is None:
            adk_internals.put_first(adk_internals.invocation_of(context), plugin)

    async def leave(self, invocation: InvocationContext, error: BaseException | None) -> None:
        """Undo a `join`. ADK tells no plugin of a run that is cancelled or dropped, so such a run ends here."""
        plugin = self._run_plugin(invocation)
        if plugin is None or plugin.owned:
            return
        plugin.open_nodes -= 1
        if plugin.open_nodes:
            return
        # A parent that is not gated may close a gated agent's stream, and start the agent again.
        if isinstance(error, asyncio.CancelledError) or (
            isinstance(error, GeneratorExit) and not plugin.joined
        ):
            await plugin.run.end()
        else:
            await plugin.run.save()

    @asynccontextmanager
    async def lone_run(self, context: object) -> AsyncIterator[AdkRun]:
        """The run for a gated tool that is called outside any gated invocation."""
        if outer := self._enclosing():
            yield outer
        elif isinstance(context, Context):
            invocation = adk_internals.invocation_of(context)
            adk_run = await self._begin(invocation, None, content.newest_message(invocation))
            try:
                await RunPlugin(adk_run).read_session(invocation)
                yield adk_run
            finally:
                await adk_run.run.end()
        else:
            caller, app = get_current_context() or NOBODY, str(self.enforcer.agent_name)
            async with self.enforcer.run(caller, app=app, run_id=f"call-{uuid.uuid4()}") as run:
                yield self._adk_run(run)

    def _gated_union(self, tool: Any, has_tasks: bool) -> Any:
        if isinstance(tool, BaseToolset | BaseNode):
            return tool
        if isinstance(tool, BaseTool):
            return self.gated_tool(tool)
        gated = self.gated_tool(FunctionTool(tool))
        # In a reply that also delegates a task, ADK runs an entry that has a `name` before the task, and any
        # other after it. A function has no `name`, and a list of tools has none either.
        return tools.ToolList([gated]) if has_tasks else gated

    def _run_plugin(self, invocation: InvocationContext) -> RunPlugin | None:
        for plugin in invocation.plugin_manager.plugins:
            if type(plugin) is RunPlugin and plugin.adk_run.gate is self:
                return plugin
        return None

    def _enclosing(self) -> AdkRun | None:
        """The run of the innermost call of this gate that the running code is inside."""
        parent = parent_call.get()
        while parent and parent.run.shared is not self.enforcer.parts.gate.shared:
            parent = parent.outer
        return self._adk_run(parent.run) if parent else None

    def _adk_run(self, run: Run) -> AdkRun:
        return self._adk_runs.get(id(run)) or self._adk_runs.setdefault(id(run), AdkRun(self, run))

    async def _begin(
        self,
        invocation: InvocationContext,
        root: object,
        message: types.Content | None,
        owned: OwnedRun | None = None,
        request: str | None = None,
    ) -> AdkRun:
        """`request` is the one that a host's client asks to resume."""
        resume, fault = owned.resume if owned else None, None
        resumer = resumer_run.get()
        if resumer and (resumer.plugin is not self or resumer.adk_run):
            resumer = None
        try:
            caller = resumer.caller if resumer else await caller_of(invocation, self.roles)
        except Exception as error:
            cause = str(error) if isinstance(error, UsageError) else type(error).__name__
            logger.error("The caller could not be identified, so the run is refused: %s", cause)
            caller = HexgateContext(user_id=invocation.user_id, session_id=invocation.session.id)
            fault = "the caller could not be identified"
        outer = adk_internals.outermost(invocation)
        if not fault and not await tenant_sessions.take(
            outer.session_service, outer.session, caller, outer.invocation_id
        ):
            logger.error(
                "A run is refused, as its session is another tenant's. Run it under own_user_id(context)."
            )
            fault, self.has_tenants = "this session is not the caller's", True
        if request and not fault:
            try:
                resume = await self.enforcer.parts.gate.find_resume(request, caller, invocation.app_name)
            except HexgateError as error:
                fault = str(error) if isinstance(error, ApprovalError) else "the request could not be read"
        run = await self.enforcer.begin(
            caller,
            app=invocation.app_name,
            run_id=invocation.invocation_id,
            resume=resume,
            continues=content.is_continued(invocation, message),
        )
        adk_run = self._adk_run(run)
        if resumer:
            resumer.adk_run = adk_run
        if owned:
            owned.adk_run = adk_run
        else:
            trace_hosted_run(caller, run.info.agent)
        if fault:
            run.stop(fault)
        await content.observe_for_admission(run, message)
        await run.admit(subjects.start_form(root), getattr(root, "name", None))
        return adk_run


def _hears_the_user(invocation: InvocationContext, node: BaseNode) -> bool:
    """Whether this node is the first to act on the user's message, and not one step among others."""
    events, parent = invocation.session.events, getattr(node, "parent_agent", None)
    return (
        bool(events and events[-1].author == "user" and not events[-1].node_info.path)
        and (parent is None or isinstance(parent, LlmAgent))
        and adk_internals.outermost(invocation) is invocation
    )


def _without_files(message: types.Content) -> types.Content:
    parts = [types.Part(text="") if part.inline_data else part for part in message.parts or ()]
    return types.Content(role=message.role, parts=parts)
