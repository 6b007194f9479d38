"""Checkpoints that take the conversation back too, so that a restored session no longer holds the injection."""

from __future__ import annotations

from google.adk.events import Event
from google.adk.runners import Runner

from hexgate.adapters.google.enforce.callers import caller_for
from hexgate.adapters.google.enforce.plugin import HexgatePlugin
from hexgate.adapters.google.enforce.tenant_sessions import find_user_id
from hexgate.enforcer import recovery
from hexgate.enforcer.control import Control
from hexgate.integrity.sessions import SessionId
from hexgate.runtime import HexgateContext, UsageError, get_current_context
from hexgate.runtime.threads import in_thread


async def checkpoint(
    runner: Runner, context: HexgateContext | None = None, *, by: str = "application"
) -> str:
    """Mark where a session stands, and give the id to restore it by. `runner` runs a `protect`ed app."""
    control, id = _control(runner), session_of(runner, context)
    # Events come first, so the saved state has seen at least all that the saved conversation holds.
    events = await _events(runner, id)
    return await in_thread(recovery.save_checkpoint, control, id, events[-1].id if events else None, by)


async def restore(
    runner: Runner, checkpoint_id: str, context: HexgateContext | None = None, *, by: str = "application"
) -> None:
    """Rewind a session and its integrity state to a checkpoint. What tools have done is not undone."""
    control, id = _control(runner), session_of(runner, context)
    saved = await in_thread(recovery.find_checkpoint, control, id, checkpoint_id)
    events = await _events(runner, id)
    marks = [None, *(event.id for event in events)]
    if saved.last_event not in marks:
        raise UsageError(f"the session no longer has the conversation of checkpoint {checkpoint_id}")
    if later := events[marks.index(saved.last_event) :]:
        if not later[0].invocation_id:
            raise UsageError(
                "the first event after the checkpoint has no invocation_id, so ADK cannot rewind it"
            )
        await Runner.rewind_async(
            runner,
            user_id=await _user_id(runner, id),
            session_id=id.session,
            rewind_before_invocation_id=later[0].invocation_id,
        )
    await in_thread(recovery.restore_checkpoint, control, saved, by)


def session_of(runner: Runner, context: HexgateContext | None) -> SessionId:
    context = get_current_context() if context is None else context
    if context is None:
        raise UsageError("pass the HexgateContext whose session you mean")
    caller = caller_for(context, None, None)
    return SessionId(runner.app_name, caller.user_id, str(caller.session_id), caller.tenant)


def _control(runner: Runner) -> Control:
    for plugin in runner.plugin_manager.plugins:
        if isinstance(plugin, HexgatePlugin):
            return plugin.enforcer.parts.control
    raise UsageError("checkpoints need a HexgateRunner, or a Runner whose app came from protect()")


async def _user_id(runner: Runner, id: SessionId) -> str:
    return await find_user_id(
        runner, HexgateContext(user_id=id.user, session_id=id.session, tenant=id.tenant)
    )


async def _events(runner: Runner, id: SessionId) -> list[Event]:
    session = await runner.session_service.get_session(
        app_name=id.app, user_id=await _user_id(runner, id), session_id=id.session
    )
    return session.events if session else []
