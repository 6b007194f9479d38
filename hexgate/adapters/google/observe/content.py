"""Shows a run's observers what reaches its models and what they say. The gate itself shows them tools' results."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.models import LlmResponse
from google.adk.sessions import State
from google.adk.tools import BaseTool
from google.genai import types

from hexgate.adapters.google.enforce import adk_internals
from hexgate.adapters.google.enforce.adk_run import AdkRun
from hexgate.adapters.google.resume.telling import is_news
from hexgate.gate.observer import Content, History, Source
from hexgate.gate.run import Run, parent_call
from hexgate.policy.engine.flow_rules import AGENT_REQUEST, ATTACHMENT, REMOTE_AGENT
from hexgate.policy.engine.tree import ADMISSION

_MAX_REPLAYED_EVENTS = 2000
# These tools of ADK's do their reading later, for whatever their result names. A toolset may prefix the last two.
_LOADER = re.compile(r"load_artifacts|(?s:.*_)?(load_mcp_resource|load_skill_resource)")


def newest_message(invocation: InvocationContext) -> types.Content | None:
    # In an invocation that is being resumed, `user_content` is the message that first began it.
    events = invocation.session.events
    if events and events[-1].author == "user" and not is_news(events[-1]):
        return events[-1].content
    return invocation.user_content


def is_continued(invocation: InvocationContext, message: types.Content | None) -> bool:
    """Whether ADK had paused this invocation, as for a confirmation, and now goes on with it."""
    acted = (event for event in reversed(invocation.session.events) if event.author != "user")
    return (
        not is_new_words(message)
        or getattr(next(acted, None), "invocation_id", None) == invocation.invocation_id
    )


def is_new_words(message: types.Content | None) -> bool:
    """Whether a request would end with this message. ADK leaves an empty one out, and ends with what came before."""
    parts = _parts(message)
    spoken = any(part.text and not part.thought for part in parts)
    return spoken and not any(part.function_response or part.function_call for part in parts)


async def observe_for_admission(run: Run, message: types.Content | None) -> None:
    """The message is not in the session yet, and a rule on `admission` may ask what was found in it."""
    policy = run.info.policy
    if policy.facts and not run.resume and policy.plan(run.info.caller.user_roles, ADMISSION).facts:
        for part in _parts(message):
            if part.text:
                await run.observe(Content(Source.USER, part.text))


async def observe_session(run: Run, invocation: InvocationContext) -> None:
    """Show what the session brings to an admitted run, with its newest message, and watch its memory searches."""
    events = invocation.session.events
    if not (events and events[-1].author == "user" and is_new_words(events[-1].content)):
        # With no new words, a loader would read on the word of any result that a client has sent.
        for result in (
            each for event in events if event.author == "user" for each in event.get_function_responses()
        ):
            if loader := _loader(result):
                run.stop(f"a client sent a result for '{loader}'")
    acted = (event for event in reversed(events) if event.author != "user" and _parts(event.content))
    recent = events[-_MAX_REPLAYED_EVENTS:]
    history = History(
        next((event.invocation_id for event in acted), None),
        invocation.session.state,
        lambda: [part.text for each in _users_messages(invocation) for part in _parts(each) if part.text],
        lambda: [call.args for event in recent for call in event.get_function_calls()],
    )
    await run.observe(Content(Source.SESSION, history))
    _observe_memory(run, invocation)
    if not run.resume:
        await observe_message(run, invocation, newest_message(invocation))


async def observe_message(run: Run, invocation: InvocationContext, message: types.Content | None) -> None:
    relayed = message is not None and message not in _users_messages(invocation)
    for part in _parts(message):
        if part.text and relayed:
            await run.observe(Content(Source.RESULT, part.text, tool=AGENT_REQUEST))
        elif part.text:
            await run.observe(Content(Source.USER, part.text))
        elif response := part.function_response:
            # The client delivers a long-running tool's result this way.
            await run.observe(Content(Source.RESULT, response.response, tool=response.name))
        elif part.inline_data or part.file_data:
            await run.observe(Content(Source.RESULT, None, tool=ATTACHMENT))


async def observe_event(run: Run, event: Event) -> None:
    """Call before the event is stored."""
    if event.content and adk_internals.is_from_remote_agent(event):
        text = "\n".join(part.text for part in _parts(event.content) if part.text)
        await run.observe(Content(Source.RESULT, text or None, event.author, REMOTE_AGENT))
    if event.long_running_tool_ids:
        await run.pause()
    delta = event.actions.state_delta
    if delta and not await run.observe(Content(Source.STATE, delta)) and not run.info.shadow:
        # The run has stopped. No other session may hold what could not be tracked, and the rest of the event stands.
        for key in [key for key in delta if key.startswith((State.APP_PREFIX, State.USER_PREFIX))]:
            del delta[key]


async def observe_reply(run: Run, agent: str, response: LlmResponse) -> None:
    if response.content and not response.partial:
        for part in response.content.parts or ():
            if part.text:
                await run.observe(
                    Content(Source.THOUGHT if part.thought else Source.ANSWER, part.text, agent)
                )


def loaded(agent: str, contents: list[types.Content]) -> list[Content]:
    """The files that a loader has put after its result. A skill's are the author's own."""
    files: list[str | None] = []
    for content in reversed(contents):
        parts = _parts(content)
        if content.role == "model":
            break
        if adk_internals.is_loaded_file(parts):
            files.append(parts[1].text)
        for result in (part.function_response for part in parts) if files else ():
            if result and _loader(result) in ("load_artifacts", "load_mcp_resource"):
                return [Content(Source.RESULT, text, agent, result.name) for text in files]
    return []


async def observe_descriptions(adk_run: AdkRun, agent: str, tools: Iterable[BaseTool]) -> None:
    clean = adk_run.gate.enforcer.parts.monitor.screen.clean_descriptions
    for tool in tools:
        if tool.description in clean:
            continue
        if tool.description and (described := (tool.name, tool.description)) not in adk_run.described:
            adk_run.described.add(described)
            await adk_run.run.observe(Content(Source.DESCRIPTION, tool.description, agent, tool.name))


def _observe_memory(run: Run, invocation: InvocationContext) -> None:
    """Have every search of the invocation's memory seen, by whatever tool."""
    service = invocation.memory_service
    if service is None:
        return

    async def search_memory(**query: Any) -> Any:
        found = await service.search_memory(**query)
        for memory in found.memories:
            text = "\n".join(part.text for part in memory.content.parts or () if part.text)
            await run.observe(Content(Source.MEMORY, text, memory.author))
        # What could not be tracked must not reach the session.
        return found.model_copy(update={"memories": []}) if run.stop_message else found

    invocation.memory_service = adk_internals.memory_with(service, search_memory)


def _loader(result: types.FunctionResponse) -> str | None:
    match = _LOADER.fullmatch(result.name or "")
    return (match[1] or match[0]) if match else None


def _parts(content: types.Content | None) -> list[types.Part]:
    return (content.parts if content else None) or []


def _users_messages(invocation: InvocationContext) -> Iterator[types.Content | None]:
    """Newest first. ADK also puts a model's words in the user's role: a tool's request, and a node's input."""
    if adk_internals.outermost(invocation) is invocation and parent_call.get() is None:
        for event in islice(reversed(invocation.session.events), _MAX_REPLAYED_EVENTS):
            if event.author == "user" and not event.node_info.path and not is_news(event):
                yield event.content
