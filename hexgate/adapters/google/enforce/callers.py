"""Who the caller of a run is."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext

from hexgate.adapters.google.enforce import adk_internals
from hexgate.adapters.google.enforce.tenant_sessions import own_user_id
from hexgate.runtime import HexgateContext, UsageError, get_current_context

Roles = Callable[[ReadonlyContext], Any]


async def caller_of(invocation: InvocationContext, roles: Roles | None) -> HexgateContext:
    """Raises whatever the application's `roles` function raises."""
    invocation = adk_internals.outermost(invocation)
    user_id, session_id = invocation.user_id, invocation.session.id
    if roles is None:
        return caller_for(get_current_context(), user_id, session_id)
    answer = roles(ReadonlyContext(invocation))
    answer = await answer if inspect.isawaitable(answer) else answer
    if isinstance(answer, HexgateContext):
        return caller_for(answer, user_id, session_id)
    return HexgateContext(user_id=user_id, session_id=session_id, user_roles=() if answer is None else answer)


def caller_for(context: HexgateContext | None, user_id: str | None, session_id: str | None) -> HexgateContext:
    """The caller of a run, with both ids filled in. An id that contradicts `context` is an error."""
    if context is None:
        if user_id is None:
            raise UsageError("pass hexgate_context=, or user_id= and session_id=")
        context = HexgateContext(user_id=user_id, session_id=session_id)
    elif not isinstance(context, HexgateContext):
        raise UsageError(f"hexgate_context must be a HexgateContext, not {type(context).__name__}")
    if user_id not in (None, context.user_id) and user_id == own_user_id(context):
        user_id = None
    for name, given, own in (
        ("user_id", user_id, context.user_id),
        ("session_id", session_id, context.session_id),
    ):
        if given is not None and own is not None and given != own:
            raise UsageError(f"{name}={given!r} contradicts the HexgateContext, which has {own!r}")
    if context.session_id is None:
        if session_id is None:
            raise UsageError("no session is named: set session_id on the HexgateContext, or pass session_id=")
        context = context.in_session(session_id)
    return context
