"""Ends a graph's branch at a node that was refused or held, as the nodes after it expect it to have run.

Such a node takes the route `HALTED`. ADK stores a route with the node's events, so it also holds when a
paused graph is replayed.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

from google.adk.agents.context import Context
from google.adk.events import Event, EventActions
from pydantic import ValidationError

from hexgate.adapters.google.enforce import adk_internals
from hexgate.adapters.google.enforce.adk_internals import marks_of

Events = AsyncGenerator[Event, None]

HALTED = "hexgate:halted"


def graph_around(context: Context) -> Context | None:
    parent = context.parent_ctx
    return parent if parent and adk_internals.is_graph(parent.node) else None


def halt(context: Context, refusal: object) -> None:
    """Note that this context's node was refused, and so was each graph around it."""
    inside: Context | None = context
    while inside:
        marks_of(inside).refusal = refusal
        inside = graph_around(inside)


def recall(graph: Context) -> None:
    """Call as a graph starts. ADK replays what its nodes did before a pause, and does not run them again."""
    for event in graph.session.events:
        if (
            event.actions.route == HALTED
            and event.invocation_id == graph.invocation_id
            and event.node_info.path.rpartition("/")[0] == graph.node_path
        ):
            halt(graph, output_of(event) or marks_of(graph).refusal or "")


def output_of(event: Event) -> object:
    """ADK stores an agent's output only as its message."""
    if event.output is not None or not event.node_info.message_as_output:
        return event.output
    parts = event.content.parts or () if event.content else ()
    return "".join(part.text or "" for part in parts if not part.thought)


async def routed(
    context: Context,
    name: str,
    events: Events,
    turned_away: Sequence[dict[str, str]],
    is_held: Callable[[], bool],
) -> Events:
    """The events of a node in a graph. An agent is decided once it is running, and shows up in `turned_away`."""

    def is_refused() -> bool:
        for each in turned_away:
            if refusal := each.pop(name, None):
                halt(context, refusal)
        return marks_of(context).refusal is not None

    try:
        async with aclosing(events):
            async for event in events:
                if event.output is not None and (is_refused() or is_held()):
                    event.actions.route = HALTED
                yield event
    except ValidationError:
        # ADK checks a refusal against the node's output schema.
        if not is_refused():
            raise
        yield Event(output=marks_of(context).refusal, actions=EventActions(route=HALTED))
    if context.route != HALTED and not context.interrupt_ids and (is_refused() or is_held()):
        context.route = HALTED


async def with_refusal(graph: Context, events: Events) -> Events:
    """A graph's events. If a refusal has left it with no output, the refusal is its output."""
    async with aclosing(events):
        async for event in events:
            yield event
    if graph.output is None and not graph.interrupt_ids and (refusal := marks_of(graph).refusal):
        yield Event(output=refusal)
