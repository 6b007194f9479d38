"""What a model or a person is told in place of a result."""

from __future__ import annotations

from dataclasses import dataclass

from hexgate.runtime import Decision, HexgateError, Outcome


@dataclass(frozen=True, slots=True)
class Refusal:
    """The tool did not run or, with `withheld`, it ran and a guard kept its result back.

    `missing` is set if the only fault of the call is that it lacks these required arguments.
    """

    decision: Decision
    text: str
    withheld: bool = False
    missing: tuple[str, ...] = ()


class ToolError(HexgateError):
    """Raised in place of a tool's own error, when a guard has changed or withheld its message."""


def withheld(decision: Decision, reason: str) -> Refusal:
    text = (
        f"[policy_denied] Tool '{decision.tool}' ran, but its result is withheld: {reason}. "
        "Do not call it again for that."
    )
    return Refusal(decision, text, withheld=True)


def not_admitted(decision: Decision) -> str:
    """A person reads this and no model does, so it names no tool."""
    held = decision.outcome is Outcome.APPROVAL_REQUIRED
    advice = decision.ruling.advice or ""
    if held and decision.request_id and not advice:
        advice = f"Send the message again once request {decision.request_id} is approved."
    marker, reason = "approval_required" if held else "policy_denied", decision.reason.rstrip(".")
    return f"[{marker}] The agent did not start: {reason}. {advice}".rstrip()


def stopped(reason: str) -> str:
    return f"[run_stopped] Hexgate stopped this run: {reason.rstrip('.')}."


def step_waits(step: str, request: str) -> str:
    return f"[approval_required] The step '{step}' waits until a person approves request {request}."
