"""From an approved request back to the calls that lead to it."""

import time
from typing import Any

from hexgate.approvals import ApprovalError, ApprovalRequest, requests
from hexgate.enforcer.attempts import Step
from hexgate.enforcer.control import Control
from hexgate.enforcer.holding import still_waiting
from hexgate.enforcer.metering import run_key, stored_parts
from hexgate.runtime import HexgateContext, UsageError
from hexgate.store import Transaction


async def held_call(
    control: Control, request_id: str, caller: HexgateContext | None, app: str
) -> tuple[ApprovalRequest, list[Step], dict[str, Any]]:
    """The request, its steps, and the run that it held up. Nothing is spent here."""
    if not isinstance(caller, HexgateContext):
        raise UsageError("resuming needs hexgate_context=, with the roles that the requester has now")
    request, row = await control.store.submit(
        lambda tx: requests.get(tx, request_id, time.time()), write=False
    )
    if caller.user_id != request.user_id or caller.session_id not in (None, request.session_id):
        raise ApprovalError(f"request {request.id} belongs to another user or session")
    if request.status != requests.APPROVED:
        raise ApprovalError(f"request {request.id} is {request.status}, so it has no grant to spend")
    replay = requests.replay(row, control.keyring.writer.key)
    if replay["app"] != app:
        raise ApprovalError(f"request {request.id} belongs to another application")
    if not replay["steps"]:
        raise ApprovalError(
            f"request {request.id} does not hold a tool call; send the message again to use its grant"
        )

    def held_run(tx: Transaction) -> dict[str, Any]:
        parts = stored_parts(tx, run_key(app, request.user_id, replay["run"]))
        return {"id": replay["run"], "parts": parts, "waiting": still_waiting(tx, parts)}

    return (
        request,
        [Step(*step) for step in replay["steps"]],
        await control.store.submit(held_run, write=False),
    )
