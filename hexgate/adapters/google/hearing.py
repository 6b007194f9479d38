"""Shows a run's witnesses what reaches its models and what they say. Tools' results come by the supervisor."""

from __future__ import annotations

import copy
import logging
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.models import LlmResponse
from google.adk.tools import AgentTool, BaseTool
from google.genai import types

from hexgate.adapters.google import private
from hexgate.adapters.google.supervisor import Supervisor, enclosure
from hexgate.enforcer.control import Control
from hexgate.enforcer.resumption import end_pause, note_pause
from hexgate.enforcer.run import Run
from hexgate.enforcer.witness import Seen, Source
from hexgate.policy.flow_rules import AGENT_REQUEST, ATTACHMENT, REMOTE_AGENT
from hexgate.store import StoreError

logger = logging.getLogger("hexgate")

_MAX_REPLAYED_EVENTS = 2000
# These tools of ADK's do their reading later, for whatever their result names. A toolset may prefix the last two.
_LOADER = re.compile(r"load_artifacts|(?s:.*_)?(load_mcp_resource|load_skill_resource)")


async def hear_session(supervisor: Supervisor, invocation: InvocationContext) -> None:
    """Call first in a run. Flow rules then know what the session brings to it, and follow its state."""
    events = invocation.session.events
    if not (events and _is_new_words(events[-1])):
        await _hear_resumption(supervisor, events)
    if flow := supervisor.run.flow:
        from hexgate.flow import History

        acted = (event for event in reversed(events) if event.author != "user" and _parts(event.content))
        recent = events[-_MAX_REPLAYED_EVENTS:]
        history = History(
            next((event.invocation_id for event in acted), None),
            lambda: [part.text for each in _users_messages(invocation) for part in _parts(each) if part.text],
            lambda: [call.args for event in recent for call in event.get_function_calls()],
        )
        flow.follow(history, invocation.session.state)


async def hear_user(
    supervisor: Supervisor, invocation: InvocationContext, content: types.Content | None
) -> None:
    relayed = content is not None and content not in _users_messages(invocation)
    for part in _parts(content):
        if part.text and relayed:
            await supervisor.observe(Seen(Source.RESULT, part.text, tool=AGENT_REQUEST))
        elif part.text:
            await supervisor.observe(Seen(Source.USER, part.text))
        elif response := part.function_response:
            # The client delivers a long-running tool's result this way.
            await supervisor.observe(Seen(Source.RESULT, response.response, tool=response.name))
        elif part.inline_data or part.file_data:
            await supervisor.observe(Seen(Source.RESULT, None, tool=ATTACHMENT))


async def hear_event(supervisor: Supervisor, event: Event) -> None:
    """Call before the event is stored."""
    if (
        event.custom_metadata
        and event.content
        and any(key.startswith("a2a:") for key in event.custom_metadata)
    ):
        text = "\n".join(part.text for part in _parts(event.content) if part.text)
        await supervisor.observe(Seen(Source.RESULT, text or None, event.author, REMOTE_AGENT))
    if event.long_running_tool_ids:
        _keep_counts(supervisor.run)
        await _or_stop(supervisor, note_pause)
    if event.actions.state_delta and (flow := supervisor.run.flow):
        try:
            await flow.state_changes(event.actions.state_delta)
        except StoreError:
            if not supervisor.gate.shadow:
                raise


async def hear_model(supervisor: Supervisor, agent: str, response: LlmResponse) -> None:
    if response.content and not response.partial:
        for part in response.content.parts or ():
            if part.text:
                await supervisor.observe(
                    Seen(Source.THOUGHT if part.thought else Source.ANSWER, part.text, agent)
                )


def loaded(agent: str, contents: list[types.Content]) -> list[Seen]:
    """The files that a loader has put after its result, each as a label and a part. A skill's are the author's own."""
    files: list[str | None] = []
    for content in reversed(contents):
        parts = _parts(content)
        if content.role == "model":
            break
        if len(parts) == 2 and (parts[0].text or "").endswith(" is:"):
            files.append(parts[1].text)
        for result in (part.function_response for part in parts) if files else ():
            if result and _loader(result) in ("load_artifacts", "load_mcp_resource"):
                return [Seen(Source.RESULT, text, agent, result.name) for text in files]
    return []


async def hear_descriptions(supervisor: Supervisor, agent: str, tools: Iterable[BaseTool]) -> None:
    flow, clean = supervisor.run.flow, supervisor.gate.monitor.screen.clean_descriptions
    for tool in tools:
        if flow and isinstance(tool, AgentTool):
            flow.delegates.add((agent, tool.name))
        if tool.description in clean:
            continue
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
        # What could not be tracked must not reach the session.
        return found.model_copy(update={"memories": []}) if supervisor.run.stopped else found

    front = copy.copy(service)
    # The two share their state, so what one stores the other finds.
    for name in ("add_session_to_memory", "add_events_to_memory", "add_memory"):
        vars(front)[name] = getattr(service, name)
    vars(front)["search_memory"] = search_memory
    invocation.memory_service = front


async def _hear_resumption(supervisor: Supervisor, events: list[Event]) -> None:
    """For a run that has no new words. A loader would read on the word of any result that a client has sent."""
    run = supervisor.run
    _keep_counts(run)
    await _or_stop(supervisor, end_pause)
    for result in (
        each for event in events if event.author == "user" for each in event.get_function_responses()
    ):
        if loader := _loader(result):
            run.stopped = run.stopped or f"a client sent a result for '{loader}'"


def _is_new_words(event: Event) -> bool:
    """Whether a request would end with this message. ADK leaves an empty one out, and ends with what came before."""
    parts = _parts(event.content) if event.author == "user" else []
    spoken = any(part.text and not part.thought for part in parts)
    return spoken and not any(part.function_response or part.function_call for part in parts)


def _loader(result: types.FunctionResponse) -> str | None:
    match = _LOADER.fullmatch(result.name or "")
    return (match[1] or match[0]) if match else None


async def _or_stop(supervisor: Supervisor, step: Callable[[Control, Run], Awaitable[None]]) -> None:
    try:
        await step(supervisor.gate.control, supervisor.run)
    except StoreError as error:
        logger.error("A run's counts could not be kept: %s", error)
        if not supervisor.gate.shadow:
            supervisor.run.stopped = supervisor.run.stopped or f"its counts could not be kept ({error.told})"


def _keep_counts(run: Run) -> None:
    """ADK pauses an invocation for a confirmation or an answer, and `run.*` counts the whole of it."""
    if any(path.startswith("run.") for path in run.policy.facts):
        run.hold()


def _parts(content: types.Content | None) -> list[types.Part]:
    return (content.parts if content else None) or []


def _users_messages(invocation: InvocationContext) -> Iterator[types.Content | None]:
    """Newest first. ADK also puts a model's words in the user's role: a tool's request, and a node's input."""
    if private.outermost(invocation) is invocation and enclosure.get() is None:
        for event in islice(reversed(invocation.session.events), _MAX_REPLAYED_EVENTS):
            if event.author == "user" and not event.node_info.path:
                yield event.content
