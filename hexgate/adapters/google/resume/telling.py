"""Tells an agent, once, that a call which it believes to be waiting was denied or has expired.

The news is an event in the session, so the agent also knows it in later turns.
"""

from __future__ import annotations

import logging
import time
import uuid
from functools import partial

from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.sessions import BaseSessionService, Session
from google.adk.workflow import BaseNode
from google.genai import types

from hexgate.adapters.google.enforce import adk_internals
from hexgate.approvals import ApprovalRequest, follow_ups
from hexgate.approvals.requests import DENIED
from hexgate.gate.run import Run
from hexgate.runtime.text import visible
from hexgate.store import Store, StoreError, Transaction

logger = logging.getLogger("hexgate")

# In the state of a session that has held a call. Only such a session's turns look in the store for news.
HAS_HELD = "hexgate:has_held_a_call"
_NEWS = "hexgate_requests"


def is_news(event: Event) -> bool:
    """News has the user's role, which is how it reaches a model. It is not what the user said."""
    return bool(event.custom_metadata and _NEWS in event.custom_metadata)


def prompt(request_id: str) -> types.Content:
    """Starts a turn. It counts as the user's own words, so it leaves the approver's reason to the news."""
    text = f"Request {request_id} is no longer waiting. Tell the user what became of it."
    return types.Content(role="user", parts=[types.Part(text=text)])


async def tell_before_message(run: Run, invocation: InvocationContext) -> Event | None:
    """Call as a turn with new words starts, before they are in the session."""
    if run.stop_message or adk_internals.outermost(invocation) is not invocation:
        return None
    try:
        return await tell(
            run.info.store, invocation.session_service, invocation.session, run.info.caller.tenant
        )
    except StoreError as error:
        logger.error("The agent will hear of its requests in a later turn, because %s", error)
        return None


async def tell_after_message(run: Run, invocation: InvocationContext, root: BaseNode) -> None:
    """For a runner without Hexgate's plugin, which has stored the message before the gate sees the turn."""
    if await tell_before_message(run, invocation) and _reads_only_the_last_message(root):
        events = invocation.session.events
        events[-2:] = events[-1], events[-2]


async def tell(
    store: Store, service: BaseSessionService, session: Session, tenant: str | None
) -> Event | None:
    """Add what there is to tell to the session, and give that event."""
    key = follow_ups.session_key(session.app_name, tenant, session.user_id, session.id)
    untold = await store.submit(partial(follow_ups.untold, session=key, now=time.time()), write=False)
    taken = untold and await store.submit(partial(_set_told, found=untold, told=True))
    if not taken:
        return None
    event = Event(
        author="user",
        # ADK takes the first user event of an invocation for the message that began it.
        invocation_id=f"hexgate-{uuid.uuid4()}",
        content=types.Content(role="user", parts=[types.Part(text="\n".join(map(_news, taken)))]),
        custom_metadata={_NEWS: [each.id for each in taken]},
    )
    try:
        await service.append_event(session, event)
    except BaseException:
        store.start(partial(_set_told, found=taken, told=False))
        raise
    return event


def _set_told(tx: Transaction, found: list[ApprovalRequest], told: bool) -> list[ApprovalRequest]:
    return [each for each in found if follow_ups.set_told(tx, each.id, told)]


def _news(request: ApprovalRequest) -> str:
    about = f"Request {request.id}, for the tool '{request.tool}',"
    if request.status == DENIED:
        verb = "withdrawn" if request.answered_by == request.user_id else "denied"
        reason = f" The reason given: {request.answer_reason}" if request.answer_reason else ""
        text = f"[approval_denied] {about} was {verb} by {request.answered_by}. The call did not run.{reason}"
    else:
        cause = (
            "it was approved, but not resumed in time"
            if request.answered_by
            else "it was not approved in time"
        )
        text = f"[approval_expired] {about} has expired: {cause}. The call did not run."
    return visible(text)


def _reads_only_the_last_message(node: BaseNode) -> bool:
    return getattr(node, "include_contents", None) == "none" or any(
        map(_reads_only_the_last_message, adk_internals.children(node))
    )
