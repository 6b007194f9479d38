"""Ends a graph's branch at a node that was refused, as the nodes after it expect it to have run."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from google.adk.agents.context import Context
from google.adk.events import Event

from hexgate.adapters.google import private

_NODES, _REFUSAL = "hexgate_refused_nodes", "hexgate_refusal"


def graph_around(context: Context) -> Context | None:
    parent = context.parent_ctx
    return parent if parent and isinstance(parent.node, (private.Workflow, private.ParallelWorker)) else None


def halt(context: Context, refusal: str) -> None:
    """Tell the graphs around this context's node that it was refused. Code that started a node gets the text."""
    while (node := context.node) and (parent := graph_around(context)):
        vars(parent).setdefault(_NODES, set()).add(node.name)
        vars(parent)[_REFUSAL] = refusal
        context = parent


async def halting_agent(
    context: Context, name: str, events: AsyncGenerator[Event, None], refusals: Sequence[dict[str, str]]
) -> AsyncGenerator[Event, None]:
    """An agent node's events. An agent is decided once it is running, so each gate's `refusals` are read after."""
    async with aclosing(events):
        async for event in events:
            yield event
    for each in refusals:
        if refusal := each.pop(name, None):
            halt(context, refusal)


def was_refused(graph: Context, name: str) -> bool:
    """Ask once as each run of a node ends, since its next may be allowed."""
    names = vars(graph).get(_NODES, set())
    refused = name in names
    names.discard(name)
    return refused


async def with_refusal(graph: Context, events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    """A graph's events. If a refusal has left it with no output, the refusal is its output."""
    async with aclosing(events):
        async for event in events:
            yield event
    if graph.output is None and not graph.interrupt_ids and (refusal := vars(graph).get(_REFUSAL)):
        yield Event(output=refusal)
