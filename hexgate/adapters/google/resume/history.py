"""Makes a call in the model's place, in a form that the model's provider accepts as history.

- Gemini refuses a call in the current turn that has no thought signature, unless it carries a placeholder.
- Other providers may refuse the fields that LiteLLM sends that placeholder in.
- Claude with a thinking budget wants the current turn to begin with a signed thinking block. None can be made up,
  and an earlier one is bound to the messages before it. So the turn is ended after the call's result.
"""

from __future__ import annotations

from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models import LlmRequest, LlmResponse
from google.adk.sessions import Session
from google.adk.utils.content_utils import SKIP_THOUGHT_SIGNATURE_VALIDATOR
from google.genai import types

from hexgate.adapters.google.enforce import adk_internals

_END_OF_TURN = (("model", "The call has returned its result."), ("user", "Go on."))


def calling(agent: LlmAgent, session: Session, tool: str, args: dict[str, Any]) -> LlmResponse:
    signature = SKIP_THOUGHT_SIGNATURE_VALIDATOR if _signs_calls(agent, session) else None
    part = types.Part(function_call=types.FunctionCall(name=tool, args=args), thought_signature=signature)
    return LlmResponse(content=types.Content(role="model", parts=[part]))


def _signs_calls(agent: LlmAgent, session: Session) -> bool:
    model = agent.canonical_model
    # Apigee's class derives from Gemini's, and can lead to any provider.
    is_native = "Gemini" in adk_internals.adk_classes(model) and not model.model.startswith("apigee/")
    # A gateway can give Gemini any name, and then only the model's earlier calls show what it is.
    return (
        is_native
        or "gemini" in model.model.lower()
        or any(
            part.function_call and part.thought_signature not in (None, SKIP_THOUGHT_SIGNATURE_VALIDATOR)
            for event in session.events
            if event.author == agent.name and event.content
            for part in event.content.parts or ()
        )
    )


def close_replayed_turns(agent: object, request: LlmRequest) -> None:
    """Every later request gets the same messages, because Claude's cache and signatures depend on them."""
    if not (isinstance(agent, LlmAgent) and _has_thinking_budget(agent, request)):
        return
    contents: list[types.Content] = []
    for before, content in zip([None, *request.contents], request.contents, strict=False):
        contents.append(content)
        call = before.parts[0].function_call if before and before.parts else None
        # Claude gives each call of its own an id.
        if call and adk_internals.has_made_up_id(call):
            contents += [
                types.Content(role=role, parts=[types.Part(text=text)]) for role, text in _END_OF_TURN
            ]
    request.contents = contents


def _has_thinking_budget(agent: LlmAgent, request: LlmRequest) -> bool:
    name = (request.model or "").lower()
    if "claude" not in name and "anthropic" not in name:
        return False
    options = adk_internals.litellm_options(agent.canonical_model)
    if isinstance(thinking := options.get("thinking"), dict):
        return thinking.get("type") == "enabled"
    config = request.config.thinking_config
    return bool(options.get("reasoning_effort")) or (config is not None and (config.thinking_budget or 0) > 0)
