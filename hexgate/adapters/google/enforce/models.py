"""ADK's requests to models, for the gate to decide and count. Some of them reach no model callback."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.agents.invocation_context import InvocationContext
from google.adk.apps.base_events_summarizer import BaseEventsSummarizer
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.events import Event
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.genai import types

from hexgate.adapters.google.enforce import adk_internals
from hexgate.gate import model_use
from hexgate.gate.refusals import ToolError
from hexgate.gate.run import Run, parent_call
from hexgate.limits.prices import Tokens


def tokens_of(usage: types.GenerateContentResponseUsageMetadata) -> Tokens:
    total, given = usage.total_token_count or 0, max(0, usage.prompt_token_count or 0)
    answer, thoughts = max(0, usage.candidates_token_count or 0), max(0, usage.thoughts_token_count or 0)
    # Gemini counts thoughts beside the answer, and OpenAI inside it. Only the total tells which this is.
    made = max(answer, total - given) if 0 < total < given + answer + thoughts else answer + thoughts
    return Tokens(given, made, max(total, given + made), max(0, usage.cached_content_token_count or 0))


class Requests:
    """The latest request of each agent on each branch. A reply can come in parts, of which one has the usage."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._models: dict[str, str] = {}
        self._sent: dict[tuple[str, str | None], str] = {}
        self._uncounted: set[tuple[str, str | None]] = set()

    async def send(self, agent: str, branch: str | None, model: str) -> str | None:
        """Gives the reason, if the request must not be sent."""
        await self.settle()
        self._models[agent] = self._sent[agent, branch] = model
        return await model_use.request(self._run, agent, model)

    async def take(self, agent: str, branch: str | None, response: LlmResponse) -> None:
        key = (agent, branch)
        if response.partial:
            return
        if response.usage_metadata:
            self._uncounted.discard(key)
            model = self._sent.pop(key, None) or self._models.get(agent, "")
            await model_use.reply(self._run, model, tokens_of(response.usage_metadata))
        elif response.content and key in self._sent and self._run.info.policy.reads_cost:
            self._uncounted.add(key)

    async def settle(self) -> None:
        """Count each reply that has ended without its usage, whose cost is not known."""
        while self._uncounted:
            await model_use.reply(self._run, self._models[self._uncounted.pop()[0]], None)


def gated_model(model: BaseLlm) -> BaseLlm:
    """A copy of a model that a tool calls directly, from inside its own call."""

    async def generate_content_async(
        llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        parent = parent_call.get()
        assert parent is not None
        requests, agent = Requests(parent.run), parent.action.agent
        if reason := await requests.send(agent, None, llm_request.model or model.model):
            raise ToolError(reason)
        async with aclosing(model.generate_content_async(llm_request, stream=stream)) as responses:
            async for response in responses:
                await requests.take(agent, None, response)
                yield response
        await requests.settle()

    gated = model.model_copy()
    vars(gated)["generate_content_async"] = generate_content_async
    return gated


def gate_compaction(invocation: InvocationContext, run: Run) -> None:
    config, agent = invocation.events_compaction_config, invocation.agent
    if config is None or (isinstance(config.summarizer, _GatedSummarizer) and config.summarizer.run is run):
        return
    if config.summarizer is not None or isinstance(agent, LlmAgent):
        summarizer = _GatedSummarizer(config.summarizer, agent, run)
        invocation.events_compaction_config = config.model_copy(update={"summarizer": summarizer})


class _GatedSummarizer(BaseEventsSummarizer):
    """With no summarizer of the application's, it makes the one that ADK would."""

    def __init__(self, summarizer: BaseEventsSummarizer | None, agent: Any, run: Run) -> None:
        self._summarizer, self._agent, self.run = summarizer, agent, run

    async def maybe_summarize_events(self, *, events: list[Event]) -> Event | None:
        summarizer = self._summarizer or LlmEventSummarizer(llm=self._agent.canonical_model)
        run, model = self.run, adk_internals.model_of_summarizer(summarizer)
        # Under a host's runner the last summary is made after the run has ended, when it can only be counted.
        if model and not run.has_ended and await model_use.request(run, run.info.agent, model):
            return None
        event = await summarizer.maybe_summarize_events(events=events)
        usage = event and event.usage_metadata
        if event and (model or usage):
            await model_use.reply(run, model or "", tokens_of(usage) if usage else None)
            if run.has_ended:
                await run.save()
        return event
