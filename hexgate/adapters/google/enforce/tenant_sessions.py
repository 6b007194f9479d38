"""Keeps tenants apart in ADK's services, which know only an application, a user and a session.

ADK shares state, memory, artifacts and credentials among all the sessions of a user id. So the first tenant that
runs under a user id takes the whole id, and says so in the state. The mark is not in Hexgate's store, because one
store can serve many session services. Everyone else with that user id needs `own_user_id`.
"""

from __future__ import annotations

import hashlib
import json
import uuid

from google.adk.events import Event, EventActions
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig

from hexgate.runtime import HexgateContext
from hexgate.runtime.tenants import within

SESSION_MARK, USER_MARK = "hexgate_tenant", "user:hexgate_tenant"
_PREFIX = "hexgate-user-"
_RECENT = GetSessionConfig(num_recent_events=20)


def own_user_id(context: HexgateContext) -> str:
    """A user id for ADK's services that only this user of this tenant has."""
    key = json.dumps(within(context.tenant, context.user_id))
    return _PREFIX + hashlib.sha256(key.encode()).hexdigest()[:32]


def may_use(session: Session, caller: HexgateContext, invocation_id: str | None = None) -> bool:
    """`invocation_id` is the run that asks, whose message may be in the session already."""
    if session.user_id.startswith(_PREFIX):
        return session.user_id == own_user_id(caller)
    state = session.state
    if caller.tenant is None and SESSION_MARK not in state and USER_MARK not in state:
        return True
    if SESSION_MARK in state:
        # A rewind to the very start empties the session's mark, and leaves the user's.
        marks = {state[SESSION_MARK], state.get(USER_MARK)} - {None}
        return marks == {caller.tenant}
    if any(event.content and event.invocation_id != invocation_id for event in session.events):
        return caller.tenant is None
    return state.get(USER_MARK, caller.tenant) == caller.tenant


async def take(
    service: BaseSessionService, session: Session, caller: HexgateContext, invocation_id: str | None = None
) -> bool:
    """Whether the caller may use the session. If so, it is their tenant's from now on."""
    if not may_use(session, caller, invocation_id):
        return False
    if caller.tenant and not session.state.get(SESSION_MARK) and not session.user_id.startswith(_PREFIX):
        marks = EventActions(state_delta=dict.fromkeys((SESSION_MARK, USER_MARK), caller.tenant))
        event = Event(author="user", invocation_id=invocation_id or f"e-{uuid.uuid4()}", actions=marks)
        await service.append_event(session=session, event=event)
        # The run that is starting takes the last event for the message that it answers.
        if session.events and session.events[-1].id == event.id:
            session.events.pop()
    return True


async def find_user_id(runner: Runner, caller: HexgateContext) -> str:
    """The user id that the caller's session is kept under. It changes nothing."""
    own = own_user_id(caller)
    if await _get(runner, own, caller):
        return own
    session = await _get(runner, caller.user_id, caller)
    return own if session and not may_use(session, caller) else caller.user_id


async def open_user_id(runner: Runner, caller: HexgateContext) -> str:
    """The user id to run under. A caller whose ids belong to another tenant gets a new session of their own."""
    own = own_user_id(caller)
    if await _get(runner, own, caller):
        return own
    session = await _get(runner, caller.user_id, caller)
    if session is None and runner.auto_create_session:
        session = await _create(runner, caller.user_id, caller)
    # With no session, ADK raises its own error.
    if session is None or await take(runner.session_service, session, caller):
        return caller.user_id
    await _create(runner, own, caller)
    return own


async def _get(runner: Runner, user_id: str, caller: HexgateContext) -> Session | None:
    return await runner.session_service.get_session(
        app_name=runner.app_name, user_id=user_id, session_id=str(caller.session_id), config=_RECENT
    )


async def _create(runner: Runner, user_id: str, caller: HexgateContext) -> Session:
    return await runner.session_service.create_session(
        app_name=runner.app_name, user_id=user_id, session_id=caller.session_id
    )
