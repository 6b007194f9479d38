"""What an agent says in place of starting, which must not become its output.

ADK checks an agent's words against its `output_schema` and saves them under its `output_key`, even if a callback
said them. So such an agent's event is empty at first, and gets its words once ADK has looked at it.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing

from google.adk.agents import LlmAgent
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.genai import types

from hexgate.adapters.google.enforce import adk_internals

_NOTICE = "hexgate_notice"


def keeps_output(agent: object) -> bool:
    """Whether ADK would check or save this agent's words."""
    return bool(getattr(agent, "output_key", None) or getattr(agent, "output_schema", None))


def in_place_of(agent: object, invocation: InvocationContext, text: str) -> types.Content:
    # An `AgentTool` checks the last words of its run against the schema once more, and passes an error on as it is.
    as_error = _ends_with_schema(agent) and adk_internals.outermost(invocation) is not invocation
    if not (as_error or keeps_output(agent)):
        return types.Content(role="model", parts=[types.Part(text=text)])
    empty = types.Content(parts=[])
    adk_internals.set_note(empty, _NOTICE, (text, as_error))
    return empty


def _ends_with_schema(agent: object) -> bool:
    if isinstance(agent, LlmAgent):
        return bool(agent.output_schema)
    steps = getattr(agent, "sub_agents", [])
    return bool(steps) and _ends_with_schema(steps[-1])


def reveal(event: Event) -> str | None:
    """Give an event from `in_place_of` its words, and return them. Any other event is left as it is."""
    notice: tuple[str, bool] | None = adk_internals.note(event.content, _NOTICE) if event.content else None
    if notice is None:
        return None
    text, as_error = notice
    event.content = types.Content(role="model", parts=[] if as_error else [types.Part(text=text)])
    if as_error:
        event.error_message = text
    return text


async def as_output(events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    """The events of an agent that runs as a node. Whoever started the node gets the notice as its output."""
    async with aclosing(events):
        async for event in events:
            if text := reveal(event):
                event.output = text
            yield event
