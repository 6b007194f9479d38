"""Takes the calls and agents of one ADK run to the gate, and carries out what it says."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from types import AsyncGeneratorType
from typing import Any, NamedTuple

from google.adk.agents import BaseAgent
from google.adk.agents.context import Context
from google.adk.events import Event

from hexgate.adapters.google import routes
from hexgate.adapters.google.arguments import Translator
from hexgate.adapters.google.halting import halt
from hexgate.adapters.google.resuming import Retrace
from hexgate.adapters.google.routes import HANDOFF
from hexgate.enforcer.attempts import Attempt, Kind, Step, Ticket, Translation
from hexgate.enforcer.gate import Gate
from hexgate.enforcer.run import Run
from hexgate.enforcer.witness import Seen, Source
from hexgate.policy.tree import ADMISSION, AGENT_KEYS
from hexgate.runtime import FREE, Decision, Outcome
from hexgate.runtime.context import Scope, current_scope


class Enclosure(NamedTuple):
    """The governed call that the running code is inside."""

    supervisor: Supervisor
    attempt: Attempt
    outer: Enclosure | None


enclosure: ContextVar[Enclosure | None] = ContextVar("hexgate_enclosure", default=None)


def enclosed_by(gate: Gate) -> Enclosure | None:
    """The innermost call of this gate that the running code is inside."""
    inside = enclosure.get()
    while inside and inside.supervisor.gate is not gate:
        inside = inside.outer
    return inside


class Supervisor:
    def __init__(self, gate: Gate, run: Run, retrace: Retrace | None = None) -> None:
        self.gate = gate
        self.run = run
        self.retrace = retrace
        self.scope = Scope(run.caller, None)
        self.refusal: str | None = None
        self.ambiguous: set[str] = set()
        self.described: set[tuple[str, str]] = set()
        self.entered: set[str] = set()
        self.turned_away: dict[str, str] = {}
        self._ways_in: set[tuple[str, str]] = set()
        self._arrivals: dict[str, tuple[str, str, bool]] = {}

    @property
    def stop_message(self) -> str | None:
        stopped = self.run.stopped
        return self.refusal or (stopped and f"[run_stopped] Hexgate stopped this run: {stopped.rstrip('.')}.")

    async def start(self, root: object) -> None:
        """Decide admission. A caller who is refused leaves `refusal` set."""
        route = None if ADMISSION in self.run.policy.tree.gates else FREE
        if refusal := await self._pass(ADMISSION, {"agent": self.run.agent}, route, root):
            self.refusal = refusal
            self.run.stopped = self.run.stopped or "the caller was not admitted"

    async def end(self) -> None:
        self.scope.caller = None
        await self.gate.end(self.run)

    def observe(self, seen: Seen) -> Awaitable[None]:
        return self.gate.observe(self.run, seen)

    def trail(self) -> tuple[Step, ...]:
        """The calls of this run that the running code is inside."""
        if (inside := enclosed_by(self.gate)) and inside.supervisor is self:
            outer = inside.attempt
            return (*outer.trail, Step(outer.agent, outer.tool, outer.sent))
        return ()

    def attempt(self, tool: str, agent: object, args: Mapping[str, Any], translate: Translator) -> Attempt:
        """`agent` is the ADK agent that is making the call."""
        attempt = Attempt(tool, getattr(agent, "name", self.run.agent), args, translate)
        while agent := getattr(agent, "parent_agent", None):
            attempt.within += (agent.name,)
        if (inside := enclosed_by(self.gate)) and inside.supervisor is self:
            outer = inside.attempt
            attempt.within += (outer.agent, *outer.within)
            attempt.trail = self.trail()
        if tool in self.ambiguous:
            attempt.obstacle = "two different tools have this name, so no rule can tell them apart"
        return attempt

    async def call(
        self,
        attempt: Attempt,
        execute: Callable[[dict[str, Any]], Awaitable[Any]],
        leads_to: tuple[str, str] | None = None,
    ) -> Any:
        """The call's result, or its refusal. `leads_to` is the agent that it would start, and the way."""
        ticket = await self._admit(attempt, leads_to)
        if not ticket.runs:
            return ticket.decision.as_error_message()
        inside = enclosure.set(Enclosure(self, attempt, enclosure.get()))
        scope = current_scope.set(self.scope)
        try:
            result = await execute(ticket.passed)
        except BaseException as error:
            await self._failed(ticket, error)
            raise
        finally:
            current_scope.reset(scope)
            enclosure.reset(inside)
        if isinstance(result, AsyncGeneratorType):
            return self._streamed(ticket, result)
        shown = await self._shown(ticket, result)
        await self.gate.finish(self.run, ticket, result)
        return shown

    async def node(
        self,
        attempt: Attempt,
        context: Context,
        start: Callable[[dict[str, Any]], AsyncGenerator[Event, None]],
        leads_to: tuple[str, str] | None = None,
    ) -> AsyncGenerator[Event, None]:
        """The events of a graph node, whose output is the refusal if it may not run."""
        ticket = await self._admit(attempt, leads_to)
        if not ticket.runs:
            halt(context, refusal := ticket.decision.as_error_message())
            yield Event(output=refusal)
            return
        # ADK gives each node a context of its own, or resumes the parent only after the node has ended.
        outer, scope = enclosure.get(), current_scope.get()
        enclosure.set(Enclosure(self, attempt, outer))
        current_scope.set(self.scope)
        try:
            async with aclosing(self._streamed(ticket, start(ticket.passed))) as events:
                async for event in events:
                    yield event
        finally:
            if (inside := enclosure.get()) and inside.attempt is attempt:
                enclosure.set(outer)
                current_scope.set(scope)

    async def hand_off(self, agent: object, target: str) -> str | None:
        """Decide a transfer that a tool has set up. Gives the refusal, if it is refused."""
        source = getattr(agent, "name", self.run.agent)
        key = routes.reach_key(self.run.policy, self.run.agent, target, HANDOFF)
        arguments = routes.reach_arguments(source, target, HANDOFF)
        route, obstacle = None if key else FREE, routes.barred_transfer(agent, target)
        refusal = await self._pass(
            key or AGENT_KEYS[HANDOFF] + target, arguments, route, agent, target, obstacle=obstacle
        )
        if refusal is None:
            self._arrivals[target] = (source, HANDOFF, True)
        return refusal

    async def enter(self, agent: BaseAgent) -> str | None:
        """Decide whether an agent may start, however it was reached. Gives the refusal, if it is refused."""
        name, parent, policy = agent.name, agent.parent_agent, self.run.policy
        if name == self.run.agent and not self.entered:
            self.entered.add(name)
            self._ways_in.add((name, HANDOFF))
            return None
        if arrival := self._arrival(name):
            source, way, settled = arrival
            gated = routes.reach_key(policy, self.run.agent, name, way) is not None
        else:
            way, gated = routes.way_into(policy, self.run.agent, agent)
            source, settled = parent.name if parent else self.run.agent, (name, way) in self._ways_in
        arguments = routes.reach_arguments(source, name, way)
        refusal = await self._pass(
            AGENT_KEYS[way] + name, arguments, None if gated else FREE, agent, settled=settled
        )
        if refusal is None:
            self.entered.add(name)
            self._ways_in.add((name, way))
        else:
            self.turned_away[name] = refusal
        return refusal

    def _arrival(self, name: str) -> tuple[str, str, bool] | None:
        """The call that led to this agent. A delegation speaks only for what starts inside it."""
        arrival = self._arrivals.get(name)
        if arrival and arrival[1] != HANDOFF:
            inside = enclosed_by(self.gate)
            return arrival if inside and inside.attempt.within[-1:] == (name,) else None
        return arrival

    async def _pass(
        self,
        key: str,
        args: dict[str, Any],
        route: str | None,
        agent: object,
        *target: str,
        settled: bool = False,
        obstacle: str | None = None,
    ) -> str | None:
        attempt = self.attempt(key, agent, args, partial(_keyed, route))
        opaque = isinstance(agent, BaseAgent) and not isinstance(agent, routes.TRANSPARENT)
        attempt.kind = Kind.ENTRY if opaque else Kind.PASSAGE
        attempt.within += target
        attempt.resumable, attempt.settled, attempt.obstacle = False, settled, obstacle
        ticket = await self.gate.admit(self.run, attempt)
        if ticket.runs:
            return None
        return _not_admitted(ticket.decision) if key == ADMISSION else ticket.decision.as_error_message()

    async def _admit(self, attempt: Attempt, leads_to: tuple[str, str] | None) -> Ticket:
        if leads_to:
            attempt.within += (leads_to[0],)
        if self.retrace:
            self.retrace.claim(attempt)
        ticket = await self.gate.admit(self.run, attempt)
        if self.retrace and not ticket.runs:
            self.retrace.steps.clear()
        if leads_to and ticket.runs:
            route = ticket.decision.call.route
            self._arrivals[leads_to[0]] = (
                attempt.agent,
                leads_to[1],
                route == AGENT_KEYS[leads_to[1]] + leads_to[0],
            )
        return ticket

    async def _shown(self, ticket: Ticket, result: Any) -> Any:
        if self.run.after:
            result = await self.gate.review(self.run, ticket, result)
        await self._observe_result(ticket, result)
        return result

    async def _failed(self, ticket: Ticket, error: BaseException) -> None:
        if isinstance(error, Exception):
            # An error callback may hand the message to the model.
            await self._observe_result(ticket, str(error))
        await self.gate.finish(self.run, ticket, error=error)

    def _observe_result(self, ticket: Ticket, value: Any) -> Awaitable[None]:
        call = ticket.decision.call
        return self.gate.observe(
            self.run, Seen(Source.RESULT, value, call.agent, call.tool, call, ticket.record)
        )

    async def _streamed(self, ticket: Ticket, items: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        last = None
        try:
            async with aclosing(items):
                async for item in items:
                    if not isinstance(item, Event):
                        last = item
                        item = await self._shown(ticket, item)
                    elif item.output is not None:
                        last = item.output
                        item.output = await self._shown(ticket, item.output)
                    yield item
        except BaseException as error:
            await self._failed(ticket, error)
            raise
        await self.gate.finish(self.run, ticket, last)


def _not_admitted(decision: Decision) -> str:
    """A person reads this and no model does, so it names no tool."""
    held = decision.outcome is Outcome.APPROVAL_REQUIRED
    advice = decision.ruling.advice or ""
    if held and decision.request_id and not advice:
        advice = f"Send the message again once request {decision.request_id} is approved."
    marker, reason = "approval_required" if held else "policy_denied", decision.reason.rstrip(".")
    return f"[{marker}] The agent did not start: {reason}. {advice}".rstrip()


def _keyed(route: str | None, args: Mapping[str, Any]) -> Translation:
    return Translation(dict(args), {}, route)
