"""Shows a run's witnesses what reaches its models and what they say. Tools' results come by the supervisor."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.models import LlmResponse
from google.adk.tools import BaseTool
from google.genai import types

from hexgate.adapters.google.supervisor import Supervisor
from hexgate.enforcer.witness import Seen, Source


async def hear_user(supervisor: Supervisor, content: types.Content | None) -> None:
    for part in (content.parts if content else None) or ():
        if part.text:
            await supervisor.observe(Seen(Source.USER, part.text))
        elif response := part.function_response:
            # The client delivers a long-running tool's result this way.
            await supervisor.observe(Seen(Source.RESULT, response.response, tool=response.name))


async def hear_model(supervisor: Supervisor, agent: str, response: LlmResponse) -> None:
    if response.content and not response.partial:
        for part in response.content.parts or ():
            if part.text:
                await supervisor.observe(
                    Seen(Source.THOUGHT if part.thought else Source.ANSWER, part.text, agent)
                )


async def hear_descriptions(supervisor: Supervisor, agent: str, tools: Iterable[BaseTool]) -> None:
    for tool in tools:
        if tool.description and (described := (tool.name, tool.description)) not in supervisor.described:
            supervisor.described.add(described)
            await supervisor.observe(Seen(Source.DESCRIPTION, tool.description, agent, tool.name))


def hear_memory(supervisor: Supervisor, invocation: InvocationContext) -> None:
    """Give the invocation a front for its memory service, so that every search is seen, by whatever tool."""
    service = invocation.memory_service
    if service is None:
        return

    async def search_memory(**query: Any) -> Any:
        found = await service.search_memory(**query)
        for memory in found.memories:
            text = "\n".join(part.text for part in memory.content.parts or () if part.text)
            await supervisor.observe(Seen(Source.MEMORY, text, memory.author))
        return found

    front = copy.copy(service)
    # The two share their state, so what one stores the other finds.
    for name in ("add_session_to_memory", "add_events_to_memory", "add_memory"):
        vars(front)[name] = getattr(service, name)
    vars(front)["search_memory"] = search_memory
    invocation.memory_service = front
