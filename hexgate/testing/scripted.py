"""A model that says what it is told to."""

from __future__ import annotations

import asyncio
import copy
import re
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from google.adk.events import Event
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.models.base_llm_connection import BaseLlmConnection
from google.genai import types
from pydantic import Field

Reply = str | types.Part | Sequence[types.Part] | LlmResponse
ScriptStep = Reply | Callable[[LlmRequest], Reply]

# How ADK opens what it sends in the user's role: other agents' words, code results, instructions, memories
# and loaded files.
_FROM_ADK = re.compile(
    r"For context: below is a transcript|```tool_output|The text between <<<BEGIN_SYSTEM_INSTRUCTION>>>"
    r"|The following content is from your previous conversations|The content of binary file"
    r"|(Artifact|Resource) .* is:\Z"
)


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
    """Plays its steps, one for each request, and then says "Done.". Give each agent a model of its own.

    The place in the script is the number of this agent's turns since the user last spoke, so each message
    plays the script from its start and any number of runs can share one model. A step may be a function of
    the request. `requests` keeps the latest ones. In live mode, each connection plays the script once.
    """

    # ADK offers its built-in tools to this family of names only.
    model: str = "gemini-scripted"
    steps: list[Any] = Field(default_factory=list)
    requests: list[LlmRequest] = Field(default_factory=list, repr=False)
    keep: int = 100

    def __init__(self, steps: Iterable[ScriptStep] = (), **fields: Any) -> None:
        if isinstance(steps, str | types.Part):
            raise TypeError("ScriptedModel takes a list of steps")
        super().__init__(**{"steps": list(steps), **fields})

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        self._remember(llm_request)
        response = self._reply(_turns_since_user(llm_request.contents), llm_request)
        if stream and response.content:
            for part in response.content.parts or ():
                if part.text:
                    yield LlmResponse(content=types.Content(role="model", parts=[_fresh(part)]), partial=True)
        yield response

    @asynccontextmanager
    async def connect(self, llm_request: LlmRequest) -> AsyncGenerator[BaseLlmConnection, None]:
        self._remember(llm_request)
        yield _Connection(self._reply, llm_request)

    def _remember(self, request: LlmRequest) -> None:
        self.requests.append(request)
        del self.requests[: max(0, len(self.requests) - self.keep)]

    def _reply(self, turn: int, request: LlmRequest) -> LlmResponse:
        step = self.steps[turn] if turn < len(self.steps) else "Done."
        reply = step(request) if callable(step) else step
        if isinstance(reply, LlmResponse):
            return reply.model_copy(deep=True)
        parts = (
            [say(reply)] if isinstance(reply, str) else [reply] if isinstance(reply, types.Part) else reply
        )
        return LlmResponse(
            content=types.Content(role="model", parts=list(map(_fresh, parts))),
            usage_metadata=types.GenerateContentResponseUsageMetadata(
                prompt_token_count=0, candidates_token_count=0, total_token_count=0
            ),
        )


class _Connection(BaseLlmConnection):
    """Speaks once it is opened, and again when its calls are answered. It hangs up after a step with no call.

    What it is sent is added to the request's `contents`.
    """

    def __init__(self, reply: Callable[[int, LlmRequest], LlmResponse], request: LlmRequest) -> None:
        self._reply = reply
        self._request = request
        self._turn = 0
        self._open = True
        self._awaited = 0
        self._answered = asyncio.Event()

    async def send_history(self, history: list[types.Content]) -> None:
        pass

    async def send_realtime(self, blob: object) -> None:
        pass

    async def send_context_update(self, **changes: object) -> None:
        pass

    async def send_content(self, content: types.Content) -> None:
        self._request.contents.append(content)
        self._awaited -= sum(1 for part in content.parts or () if part.function_response)
        if self._awaited <= 0:
            self._answered.set()

    async def receive(self) -> AsyncGenerator[LlmResponse, None]:
        while self._open:
            response = self._reply(self._turn, self._request)
            self._turn += 1
            self._awaited = len(response.get_function_calls())
            self._answered.clear()
            if self._awaited:
                yield response
                await self._answered.wait()
            else:
                self._open = False
                yield response
                yield LlmResponse(turn_complete=True)

    async def close(self) -> None:
        self._open = False
        self._answered.set()


def _fresh(part: types.Part) -> types.Part:
    # ADK writes an id into each call, which the next run must not find there.
    return part.model_copy(update={"function_call": copy.copy(part.function_call)})


def _turns_since_user(contents: Sequence[types.Content]) -> int:
    turns = 0
    for content in reversed(contents):
        if content.role == "model":
            turns += 1
        elif not any(
            part.function_response or _FROM_ADK.match(part.text or "") for part in content.parts or ()
        ):
            break
    return turns
