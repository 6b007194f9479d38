"""A refunds agent with a budget and an approval, governed by policies/refunds_agent.yaml.

    python examples/refunds_google.py

It holds one refund, and waits. In another terminal, two people approve it:

    hexgate approvals approve REQUEST --as dana --role finance
    hexgate approvals approve REQUEST --as femi --role finance

The agent then makes the refund by itself. Set HEXGATE_NOTIFY to send the request to Slack, mail or a webhook.
The model is scripted, so no key is needed.
"""

import asyncio
import uuid
from pathlib import Path
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.adk.models import LlmRequest
from google.adk.sessions import InMemorySessionService
from google.genai import types

from hexgate import ApprovalRequest, HexgateContext, HexgateError
from hexgate.adapters.google import HexgateRunner, start_resumer
from hexgate.runtime.env_file import load_env_file
from hexgate.testing import ScriptedModel, call, tool_results

POLICY = Path(__file__).resolve().parent.parent / "policies" / "refunds_agent.yaml"
ORDERS = {"A-1": 79.90, "A-2": 60.10, "A-3": 45.00, "A-4": 899.00}
ROLES = {"ana": ["support"]}
PROMPT = "Look up order A-1, then refund A-1 to A-4 in full."


def find_order(order: str) -> dict[str, Any] | None:
    """The policy's lookup. The model cannot call it, and does not see what it returns."""
    return {"paid": ORDERS[order]} if order in ORDERS else None


def look_up_order(order: str) -> dict[str, Any]:
    """Find what was paid for an order."""
    return find_order(order) or {"error": f"There is no order {order}."}


def refund_order(order: str, amount: float) -> str:
    """Pay an amount back to the customer."""
    return f"Refunded {amount:.2f} on {order}."


def first_step(request: LlmRequest) -> Any:
    if "no longer waiting" in str(request.contents[-1]):
        return "Finance did not approve the refund of A-4."
    return call("look_up_order", order="A-1")


def after_first_call(request: LlmRequest) -> Any:
    if "Refunded" in str(request.contents[-1]):
        return "Finance approved it, and the refund is made."
    return [call("refund_order", order=order, amount=paid) for order, paid in ORDERS.items()]


root_agent = LlmAgent(
    name="refunds_agent",
    model=ScriptedModel([first_step, after_first_call, "I refunded what I was allowed to."]),
    instruction="You refund orders. Tell the user what was refused, and what is waiting for approval.",
    tools=[look_up_order, refund_order],
)


def show(event: Event) -> None:
    for result in tool_results([event]):
        print(" ", result, flush=True)
    if event.is_final_response() and event.content and event.content.parts:
        print("Agent:", event.content.parts[0].text, flush=True)


def how_to_approve(request: ApprovalRequest) -> None:
    for person in ("dana", "femi"):
        print(f"Next: hexgate approvals approve {request.id} --as {person} --role finance", flush=True)


async def main() -> None:
    load_env_file(Path(".env"))
    waiting: list[ApprovalRequest] = []
    runner = HexgateRunner(
        agent=root_agent,
        app_name="refunds",
        session_service=InMemorySessionService(),
        auto_create_session=True,
        policy=POLICY,
        lookups=[find_order],
        on_approval_request=waiting.append,
    )
    ana = HexgateContext(user_id="ana", session_id=f"ticket-{uuid.uuid4().hex[:8]}", user_roles=ROLES["ana"])
    done: asyncio.Queue[ApprovalRequest] = asyncio.Queue()
    async with start_resumer(
        runner,
        roles=lambda request: ROLES.get(request.user_id),
        on_event=lambda request, event: show(event),
        on_done=done.put,
    ):
        print(f"ana (support): {PROMPT}")
        message = types.Content(role="user", parts=[types.Part(text=PROMPT)])
        async for event in runner.run_async(new_message=message, hexgate_context=ana):
            show(event)
        for request in waiting:
            how_to_approve(request)
            if error := (await done.get()).resume_error:
                raise SystemExit(f"The refund was not resumed: {error}")


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except HexgateError as error:
        raise SystemExit(str(error)) from None
