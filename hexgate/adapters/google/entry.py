"""Where a run comes under a gate.

The run's state lives in a `Watch` that is put into that invocation's own copy of the plugin list. So
nothing is looked up by id, and nothing is left behind however the run ends.
"""

from __future__ import annotations

import asyncio
import copy
import inspect
import itertools
import logging
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.plugins import BasePlugin
from google.adk.tools import BaseTool, FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import BaseNode
from google.genai import types

from hexgate.adapters.google import nodes, private, tools
from hexgate.adapters.google.hearing import hear_memory, hear_session, hear_user
from hexgate.adapters.google.resuming import Retrace, request_in
from hexgate.adapters.google.supervisor import Supervisor, enclosed_by
from hexgate.adapters.google.tracing import trace_hosted_run
from hexgate.adapters.google.watch import Watch, said
from hexgate.approvals import ApprovalError
from hexgate.enforcer.gate import Gate
from hexgate.enforcer.resumption import held_call
from hexgate.enforcer.run import Run
from hexgate.runtime import HexgateContext, HexgateError, UsageError, get_current_context
from hexgate.runtime.context import NOBODY

logger = logging.getLogger("hexgate")

N = TypeVar("N", bound=BaseNode)
Roles = Callable[[ReadonlyContext], Any]
_MAX_NOTED_TOOLS = 10_000
_numbers = itertools.count(1)


@dataclass(slots=True)
class Launch:
    """Passes between a `HexgateRunner` and the run that it starts."""

    entry: Entry
    retrace: Retrace | None
    supervisor: Supervisor | None = None


launch: ContextVar[Launch | None] = ContextVar("hexgate_launch", default=None)


class Entry(BasePlugin):
    """One gate's presence in an application. `seen` and `ambiguous` hold what runs have learnt of its tools."""

    arm_context = staticmethod(nodes.arm_context)

    def __init__(self, gate: Gate, roles: Roles | None = None) -> None:
        super().__init__(f"hexgate_{next(_numbers)}")
        self.gate = gate
        self.seen: dict[str, set[str]] = {}
        self.ambiguous: set[str] = set()
        self._roles = roles

    def __deepcopy__(self, memo: object) -> Entry:
        return self

    def gated(self, tool: BaseTool) -> BaseTool:
        return tools.gated(tool, self)

    def guard(self, node: N) -> N:
        """A copy of an agent, with all below it, or of a graph, that is governed under any runner."""
        if not isinstance(node, BaseAgent):
            return nodes.convert(copy.copy(node), self)
        root = node.clone()
        root.parent_agent = node.parent_agent
        pending: list[BaseAgent] = [root]
        while pending:
            agent = nodes.convert(pending.pop(), self)
            pending += agent.sub_agents
            if isinstance(agent, LlmAgent):
                agent.tools = list(map(self._gated_union, agent.tools))
        return root

    def note_tools(self, agent: str, names: set[str]) -> None:
        seen = self.seen.setdefault(agent, set()) if len(self.seen) < _MAX_NOTED_TOOLS else set()
        if len(seen) < _MAX_NOTED_TOOLS:
            seen |= names

    def supervisor_of(self, context: object) -> Supervisor | None:
        watch = self._watch(private.invocation_of(context)) if isinstance(context, Context) else None
        return watch.supervisor if watch else None

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> types.Content | None:
        started = launch.get()
        if started is None or started.entry is not self or started.supervisor is not None:
            started = None
        hosted = started is None and private.outermost(invocation_context) is invocation_context
        request = request_in(_newest_message(invocation_context)) if hosted else None
        supervisor = await self._begin(invocation_context, invocation_context.agent, started, request)
        self._install(Watch(self, supervisor, owned=started is not None), invocation_context)
        return said(message) if (message := supervisor.stop_message) else None

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        # Some of ADK's paths keep to the runner's list of plugins, and the others reach the watch itself.
        if watch := self._watch(invocation_context):
            await watch.after_run_callback(invocation_context=invocation_context)

    async def on_run_error_callback(self, *, invocation_context: InvocationContext, error: Exception) -> None:
        await self.after_run_callback(invocation_context=invocation_context)

    async def close(self) -> None:
        await self.gate.close()

    async def join(
        self, invocation: InvocationContext, node: BaseNode, context: Context | None = None
    ) -> None:
        """Govern an invocation whose runner does not have this plugin, from the first guarded node on."""
        if watch := self._watch(invocation):
            watch.open_nodes += 1
            return
        if inside := enclosed_by(self.gate):
            watch = Watch(self, inside.supervisor, owned=True)
        else:
            watch = Watch(self, await self._begin(invocation, node, None))
        watch.open_nodes, watch.joined = 1, True
        self._install(watch, invocation)
        # A transfer starts the next agent from the context above this one.
        while context and (context := context.parent_ctx) and context.node is None:
            self._install(watch, private.invocation_of(context))

    async def leave(self, invocation: InvocationContext, error: BaseException | None) -> None:
        """Undo a `join`. ADK tells no plugin of a run that is cancelled or dropped, so such a run ends here."""
        watch = self._watch(invocation)
        if watch is None or watch.owned:
            return
        watch.open_nodes -= 1
        if watch.open_nodes:
            return
        # An ungoverned parent may close a guarded agent's stream, and start the agent again.
        if isinstance(error, asyncio.CancelledError) or (
            isinstance(error, GeneratorExit) and not watch.joined
        ):
            await watch.supervisor.end()
        else:
            await self.gate.flush(watch.supervisor.run)

    @asynccontextmanager
    async def lone_call(self, context: object) -> AsyncIterator[Supervisor]:
        """The run for a gated tool that is called outside any governed invocation."""
        if inside := enclosed_by(self.gate):
            yield inside.supervisor
            return
        if isinstance(context, Context):
            supervisor = await self._begin(private.invocation_of(context), None, None)
        else:
            run = await self.gate.begin(
                f"call-{uuid.uuid4()}", self.gate.agent, get_current_context() or NOBODY
            )
            supervisor = Supervisor(self.gate, run)
            await supervisor.start(None)
        try:
            yield supervisor
        finally:
            await supervisor.end()

    def _gated_union(self, tool: Any) -> Any:
        if isinstance(tool, BaseToolset | BaseNode):
            return tool
        return self.gated(tool if isinstance(tool, BaseTool) else FunctionTool(tool))

    def _watch(self, invocation: InvocationContext) -> Watch | None:
        for plugin in invocation.plugin_manager.plugins:
            if type(plugin) is Watch and plugin.entry is self:
                return plugin
        return None

    def _install(self, watch: Watch, invocation: InvocationContext) -> None:
        manager = copy.copy(invocation.plugin_manager)
        manager.plugins = [watch, *(plugin for plugin in manager.plugins if plugin.name != self.name)]
        invocation.plugin_manager = manager

    async def _begin(
        self, invocation: InvocationContext, root: object, started: Launch | None, request: str | None = None
    ) -> Supervisor:
        try:
            caller, fault = await self._caller(invocation), None
        except Exception as error:
            cause = str(error) if isinstance(error, UsageError) else type(error).__name__
            logger.error("The caller could not be identified, so the run is refused: %s", cause)
            caller = HexgateContext(user_id=invocation.user_id, session_id=invocation.session.id)
            fault = "the caller could not be identified"
        run = await self.gate.begin(invocation.invocation_id, invocation.app_name, caller)
        run.stopped = run.stopped or fault
        retrace = started.retrace if started else await self._retrace(run, request)
        supervisor = Supervisor(self.gate, run, retrace)
        if retrace:
            run.carry_on(retrace.snapshot)
        if started:
            started.supervisor = supervisor
        else:
            trace_hosted_run(caller, self.gate.agent)
        await hear_session(supervisor, invocation)
        hear_memory(supervisor, invocation)
        if not supervisor.retrace:
            await hear_user(supervisor, invocation, _newest_message(invocation))
        await supervisor.start(root)
        return supervisor

    async def _retrace(self, run: Run, request: str | None) -> Retrace | None:
        """The way back to the call that a host's client asks to resume. If there is none, the run stops."""
        if request is None or run.stopped:
            return None
        try:
            _, steps, snapshot = await held_call(self.gate.control, request, run.caller, run.app)
        except HexgateError as error:
            run.stopped = str(error) if isinstance(error, ApprovalError) else "the request could not be read"
            return None
        return Retrace(request, steps, snapshot)

    async def _caller(self, invocation: InvocationContext) -> HexgateContext:
        invocation = private.outermost(invocation)
        user_id, session_id = invocation.user_id, invocation.session.id
        if self._roles is None:
            return caller_for(get_current_context(), user_id, session_id)
        answer = self._roles(ReadonlyContext(invocation))
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, HexgateContext):
            return caller_for(answer, user_id, session_id)
        return HexgateContext(
            user_id=user_id, session_id=session_id, user_roles=() if answer is None else answer
        )


def _newest_message(invocation: InvocationContext) -> types.Content | None:
    # In an invocation that is being resumed, `user_content` is the message that first began it.
    events = invocation.session.events
    return events[-1].content if events and events[-1].author == "user" else invocation.user_content


def caller_for(context: HexgateContext | None, user_id: str | None, session_id: str | None) -> HexgateContext:
    """The caller of a run, with both ids filled in. An id that contradicts `context` is an error."""
    if context is None:
        if user_id is None:
            raise UsageError("pass hexgate_context=, or user_id= and session_id=")
        context = HexgateContext(user_id=user_id, session_id=session_id)
    elif not isinstance(context, HexgateContext):
        raise UsageError(f"hexgate_context must be a HexgateContext, not {type(context).__name__}")
    for name, given, own in (
        ("user_id", user_id, context.user_id),
        ("session_id", session_id, context.session_id),
    ):
        if given is not None and own is not None and given != own:
            raise UsageError(f"{name}={given!r} contradicts the HexgateContext, which has {own!r}")
    if context.session_id is None:
        if session_id is None:
            raise UsageError("no session is named: set session_id on the HexgateContext, or pass session_id=")
        context = context.in_session(session_id)
    return context
