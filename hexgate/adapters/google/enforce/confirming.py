"""Asks the caller to confirm a held call through ADK's own confirmation, and reads the answer.

A prompt names its request. That name is read from the session's copy of the prompt and never from the client's
answer, so an answer counts for one request only. The gate then checks that the request is this caller's, and is
for this exact call.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.adk.agents.context import Context

from hexgate.adapters.google.enforce import adk_internals
from hexgate.gate.action import Confirmation
from hexgate.gate.run import Run
from hexgate.policy.engine.routing import route
from hexgate.runtime import Decision, Outcome
from hexgate.runtime.call import Subject

_PROMPT = "adk_request_confirmation"
_REQUEST, _GATE = "hexgate_request", "hexgate_gate"


def may_ask(run: Run, subject: Subject) -> bool:
    """Whether some rule or sink for this tool has `confirm`, for this caller."""
    policy, roles = run.info.policy, run.info.caller.user_roles
    found = route(policy, subject, run.info.agent)
    rules = (
        rule
        for _, role in policy.judged_roles(roles)
        for rule in policy.governing(role, found.tool, found.route)
    )
    sinks = policy.plan(roles, found.tool, found.route).sinks
    return any(tier.confirm for rule in rules for tier in rule.tiers) or any(sink.confirm for sink in sinks)


def ask(run: Run, context: Context, decision: Decision, gate: int) -> bool:
    """Prompt the caller, if the call waits for them and a prompt would reach them. Gives whether it did.

    `gate` tells apart the gates of a tool that has several.
    """
    if not (
        decision.outcome is Outcome.APPROVAL_REQUIRED and decision.ruling.confirm and decision.request_id
    ):
        return False
    invocation = adk_internals.invocation_of(context)
    # ADK shows no prompt from inside another call, in live mode, or for a call that it makes after an answer.
    is_inside = run.inside() or adk_internals.outermost(invocation) is not invocation
    if (
        is_inside
        or invocation.live_request_queue
        or context.tool_confirmation
        or not context.function_call_id
    ):
        return False
    hint = f"Do you want `{decision.tool}` to run? It is held because {decision.reason.rstrip('.')}."
    context.request_confirmation(hint=hint, payload={_REQUEST: decision.request_id, _GATE: gate})
    context.actions.skip_summarization = True
    return True


def answer_in(context: Context, gate: int) -> Confirmation | None:
    """The caller's answer to this gate's prompt, if that is why ADK makes this call."""
    if context.tool_confirmation is None:
        return None
    is_node = isinstance(context.node, adk_internals.ToolNode)
    payload = _asked_by_node(context) if is_node else _asked_by_agent(context)
    if not (isinstance(payload, Mapping) and payload.get(_GATE) == gate and _REQUEST in payload):
        return None
    return Confirmation(str(payload[_REQUEST]), context.tool_confirmation.confirmed is True)


def _asked_by_agent(context: Context) -> Any:
    """The payload of the prompt about this call that the user's latest message answers."""
    events, call_id = context.session.events, context.function_call_id or ""
    latest = next((event for event in reversed(events) if event.author == "user"), None)
    answered = {each.id for each in latest.get_function_responses()} if latest else set()
    prompts = [
        call.args.get("toolConfirmation")
        for event in events
        for call in event.get_function_calls()
        if call.name == _PROMPT and call.id in answered and call.args
        if _field(call.args.get("originalFunctionCall"), "id") == call_id
    ]
    # A model can write a call that looks like a prompt, but it cannot write an event's actions.
    for event in events:
        asked = event.actions.requested_tool_confirmations.get(call_id)
        if asked and [(asked.hint, asked.payload)] == [
            (_field(each, "hint"), _field(each, "payload")) for each in prompts
        ]:
            return asked.payload
    return None


def _asked_by_node(context: Context) -> Any:
    """The payload of the latest prompt of this node of a graph."""
    for event in reversed(context.session.events):
        if event.invocation_id == context.invocation_id and event.node_info.path == context.node_path:
            for call in event.get_function_calls():
                if call.id in context.resume_inputs and (
                    asked := _field(_field(call.args, "payload"), "confirmation_payload")
                ):
                    return asked
    return None


def _field(data: object, name: str) -> Any:
    return data.get(name) if isinstance(data, Mapping) else None
