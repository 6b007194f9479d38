"""From an approved request, or an invocation that the framework paused, back to the run that it belongs to."""

import time
from typing import Any

from hexgate.approvals import ApprovalError, ApprovalRequest, requests
from hexgate.enforcer.attempts import Step
from hexgate.enforcer.control import Control
from hexgate.enforcer.holding import still_waiting
from hexgate.enforcer.metering import run_key, stored_parts
from hexgate.enforcer.run import Run
from hexgate.runtime import HexgateContext, UsageError
from hexgate.store import Transaction
from hexgate.store.requests import other_parts, put_part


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


async def note_pause(control: Control, run: Run) -> None:
    """A resumed run has an invocation of its own, and the framework will go on under that one's id."""
    if run.id != run.invocation:
        key = _pause_key(run)
        await control.store.submit(lambda tx: put_part(tx, key, "", time.time(), run.id))


async def end_pause(control: Control, run: Run) -> None:
    """Go on as the run that this invocation had resumed, if it had, so that no count starts afresh."""
    key = _pause_key(run)
    for resumed in await control.store.submit(lambda tx: other_parts(tx, key, "-"), write=False):
        run.id = resumed
        run.hold()


def _pause_key(run: Run) -> str:
    return "paused " + run_key(run.app, run.caller.user_id, run.invocation)
