"""A model that says what it is told to."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from typing import Any

from google.adk.events import Event
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.genai import types
from pydantic import Field

Reply = str | types.Part | Sequence[types.Part] | LlmResponse
ScriptStep = Reply | Callable[[LlmRequest], Reply]


def call(tool: str, /, **args: Any) -> types.Part:
    """A step in which the model calls a tool. A list of these is a turn of parallel calls."""
    return types.Part(function_call=types.FunctionCall(name=tool, args=args))


def say(text: str) -> types.Part:
    return types.Part(text=text)


def tool_results(events: Iterable[Event]) -> list[Any]:
    """What the model was given for each call, in order. A refusal is its text."""
    responses = [each.response or {} for event in events for each in event.get_function_responses()]
    return [response["result"] if response.keys() == {"result"} else response for response in responses]


class ScriptedModel(BaseLlm):
    """Plays its steps, one for each request, and then says "Done.".

    The place in the script is the number of model turns since the user last spoke, so each message plays
    the script from its start and any number of runs can share one model. A step may be a function of the
    request. `requests` keeps the latest ones.
    """

    # ADK offers its built-in tools to this family of names only.
    model: str = "gemini-scripted"
    steps: list[Any] = Field(default_factory=list)
    requests: list[LlmRequest] = Field(default_factory=list, repr=False)
    keep: int = 100

    def __init__(self, steps: Iterable[ScriptStep] = (), **fields: Any) -> None:
        super().__init__(**{"steps": list(steps), **fields})

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        self.requests.append(llm_request)
        del self.requests[: max(0, len(self.requests) - self.keep)]
        turn = _turns_since_user(llm_request.contents)
        step = self.steps[turn] if turn < len(self.steps) else "Done."
        reply = step(llm_request) if callable(step) else step
        if isinstance(reply, LlmResponse):
            yield reply.model_copy(deep=True)
            return
        parts = (
            [say(reply)] if isinstance(reply, str) else [reply] if isinstance(reply, types.Part) else reply
        )
        yield LlmResponse(content=types.Content(role="model", parts=list(map(_fresh, parts))))


def _fresh(part: types.Part) -> types.Part:
    # ADK writes an id into each call, which the next run must not find there.
    return part.model_copy(update={"function_call": copy.copy(part.function_call)})


def _turns_since_user(contents: Sequence[types.Content]) -> int:
    turns = 0
    for content in reversed(contents):
        parts = content.parts or []
        if content.role == "model":
            turns += 1
        # ADK passes on tool results, code results and other agents' words in the user's role.
        elif not any(part.function_response or (part.text or "").startswith(_RELAYED) for part in parts):
            break
    return turns


_RELAYED = ("For context:", "```tool_output")
