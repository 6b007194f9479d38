"""A refunds agent with a budget and an approval, governed by policies/refunds_agent.yaml.

    python examples/refunds_google.py
    hexgate approvals approve REQUEST --as dana --role finance
    python examples/refunds_google.py --resume REQUEST

The model is scripted, so no key is needed. The conversation is kept in SQLite between the two programs.
"""

import argparse
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.adk.models import LlmRequest
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types

from hexgate import ApprovalRequest, HexgateContext, HexgateError
from hexgate.adapters.google import HexgateRunner
from hexgate.runtime.env_file import load_env_file
from hexgate.runtime.home import home_path, make_home
from hexgate.testing import ScriptedModel, call, tool_results

POLICY = Path(__file__).resolve().parent.parent / "policies" / "refunds_agent.yaml"
ORDERS = {"A-1": 79.90, "A-2": 60.10, "A-3": 45.00, "A-4": 899.00}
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


def after_first_call(request: LlmRequest) -> Any:
    if "Refunded" in str(request.contents[-1]):
        return "Finance approved it, and the refund is made."
    return [call("refund_order", order=order, amount=paid) for order, paid in ORDERS.items()]


root_agent = LlmAgent(
    name="refunds_agent",
    model=ScriptedModel(
        [call("look_up_order", order="A-1"), after_first_call, "I refunded what I was allowed to."]
    ),
    instruction="You refund orders. Tell the user what was refused, and what is waiting for approval.",
    tools=[look_up_order, refund_order],
)


def show(events: Iterable[Event]) -> None:
    for event in events:
        for result in tool_results([event]):
            print(" ", result)
        if event.is_final_response() and event.content and event.content.parts:
            print("Agent:", event.content.parts[0].text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--resume", metavar="REQUEST", help="go on from an approved request")
    request_id = parser.parse_args().resume
    load_env_file(Path(".env"))
    make_home(home_path())
    waiting: list[ApprovalRequest] = []
    runner = HexgateRunner(
        agent=root_agent,
        app_name="refunds",
        session_service=SqliteSessionService(str(home_path() / "refunds_sessions.db")),
        auto_create_session=True,
        policy=POLICY,
        lookups=[find_order],
        on_approval_request=waiting.append,
    )
    if request_id:
        # The request knows its session. The roles are the ones that the user has now.
        show(runner.resume(request_id, hexgate_context=HexgateContext(user_id="ana", user_roles=["support"])))
        return
    ana = HexgateContext(user_id="ana", session_id=f"ticket-{uuid.uuid4().hex[:8]}", user_roles=["support"])
    print(f"ana (support): {PROMPT}")
    show(
        runner.run(
            new_message=types.Content(role="user", parts=[types.Part(text=PROMPT)]), hexgate_context=ana
        )
    )
    for request in waiting:
        print(f"\nNext:\n  hexgate approvals approve {request.id} --as dana --role finance")
        print(f"  python examples/refunds_google.py --resume {request.id}")


if __name__ == "__main__":
    try:
        main()
    except HexgateError as error:
        raise SystemExit(str(error)) from None
