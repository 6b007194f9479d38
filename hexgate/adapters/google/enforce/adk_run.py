"""One run of the gate, with what the adapter keeps beside it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Protocol, TypeVar

from google.adk.agents import BaseAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.plugins import BasePlugin
from google.adk.tools import BaseTool
from google.adk.workflow import BaseNode

from hexgate.adapters.google.enforce import subjects
from hexgate.adapters.google.resume.replay import Replay
from hexgate.adapters.google.resume.temporary import TemporaryState
from hexgate.enforcer.policy_enforcer import PolicyEnforcer
from hexgate.gate.action import NOTHING, Action, Form, Translator, as_sent
from hexgate.gate.order import Reply
from hexgate.gate.run import Run, whole_item
from hexgate.policy.engine.routing import HANDOFF
from hexgate.runtime.call import Kind, Subject

N = TypeVar("N", bound=BaseNode)


class AdkGate(Protocol):
    """What gated tools and nodes need of the `HexgatePlugin` that made them."""

    name: str
    enforcer: PolicyEnforcer

    def gated_tool(self, tool: BaseTool) -> BaseTool: ...

    def gated_agent(self, node: N) -> N: ...

    def gate_nodes(self, context: Context, *, own_node: bool = False) -> None: ...

    def note_tools(self, agent: str, names: set[str], clashes: set[str]) -> None: ...

    def lone_run(self, context: object) -> AbstractAsyncContextManager[AdkRun]: ...

    async def join(self, invocation: InvocationContext, node: BaseNode, context: Context | None) -> None: ...

    async def leave(self, invocation: InvocationContext, error: BaseException | None) -> None: ...


class AdkRun:
    """`ambiguous` has the names that two tools share. `turned_away` has the refusal of each refused agent."""

    def __init__(self, gate: AdkGate, run: Run) -> None:
        self.gate = gate
        self.run = run
        self.replay = Replay(run.resume) if run.resume else None
        self.temporary = TemporaryState(run)
        self.ambiguous: set[str] = set()
        self.described: set[tuple[str, str]] = set()
        self.turned_away: dict[str, str] = {}
        self._replies: dict[tuple[object, ...], Reply] = {}

    def action(
        self,
        subject: Subject,
        agent: object,
        sent: Mapping[str, Any] = NOTHING,
        translate: Translator = as_sent,
        form: Form = Form.CALL,
        obstacle: str | None = None,
        *,
        is_graph: bool = False,
    ) -> Action:
        """`agent` is the ADK agent that is acting. A graph's own nodes have none."""
        name, within = getattr(agent, "name", self.run.info.agent), []
        while agent := getattr(agent, "parent_agent", None):
            within.append(agent.name)
        if subject.tool in self.ambiguous:
            obstacle = obstacle or "two different tools have this name, so no rule can tell them apart"
        return Action(subject, name, sent, translate, form, tuple(within), obstacle, True, is_graph)

    def expect_calls(self, invocation: InvocationContext, count: int) -> None:
        self._replies[_reply_key(invocation)] = Reply(count)

    def reply(self, invocation: InvocationContext) -> Reply | None:
        """The line for the calls of this agent's latest reply. The branches of a graph have no order."""
        if invocation.agent is None:
            return None
        key = _reply_key(invocation)
        return self._replies.get(key) or self._replies.setdefault(key, Reply())

    async def start_agent(self, agent: BaseAgent) -> str | None:
        """Decide whether an agent may start, however it was reached. Gives the refusal, if it is refused."""
        source = {"agent": agent.parent_agent.name if agent.parent_agent else self.run.info.agent}
        action = self.action(subjects.start_of(agent), agent, source, form=subjects.start_form(agent))
        if refusal := await self.run.start_agent(action):
            self.turned_away[agent.name] = refusal.text
            return refusal.text
        return None

    async def hand_off(self, agent: object, target: str) -> str | None:
        """Decide a transfer that a tool has set up. Gives the refusal, if it is refused."""
        subject, obstacle = (
            Subject(Kind.AGENT, target=target, via=HANDOFF),
            subjects.barred_transfer(agent, target),
        )
        refusal = await self.run.check(
            self.action(subject, agent, form=subjects.start_form(agent), obstacle=obstacle)
        )
        return refusal.text if refusal else None


def _reply_key(invocation: InvocationContext) -> tuple[object, ...]:
    # Live mode can run a tool on a loop of its own, in another thread.
    agent = getattr(invocation.agent, "name", None)
    return invocation.invocation_id, invocation.branch, agent, asyncio.get_running_loop()


class RunHolder(BasePlugin):
    """A plugin that ties an invocation to its run. It is in that invocation's own copy of the list of plugins."""

    def __init__(self, adk_run: AdkRun) -> None:
        super().__init__(adk_run.gate.name)
        self.adk_run = adk_run


def runs_of(invocation: InvocationContext) -> list[AdkRun]:
    """One for each gate that governs the invocation."""
    return [each.adk_run for each in invocation.plugin_manager.plugins if isinstance(each, RunHolder)]


def split_event(item: Any) -> tuple[Any, Callable[[Any], Any]] | None:
    """Of an event in a stream, only the output is the tool's result."""
    if not isinstance(item, Event):
        return whole_item(item)
    return None if item.output is None else (item.output, partial(_with_output, item))


def _with_output(event: Event, output: Any) -> Event:
    event.output = output
    return event
