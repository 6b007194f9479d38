"""ADK's Runner, with a policy."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Callable, Collection, Generator
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, cast

from google.adk.agents import BaseAgent, LiveRequestQueue, RunConfig
from google.adk.agents.invocation_context import InvocationContext
from google.adk.apps import App
from google.adk.events import Event
from google.adk.plugins import BasePlugin
from google.adk.sessions import BaseSessionService, Session
from google.genai import types

from hexgate.adapters.google import checkpoints
from hexgate.adapters.google.describe.coverage import Coverage, coverage
from hexgate.adapters.google.enforce import adk_internals, tenant_sessions
from hexgate.adapters.google.enforce.callers import caller_for
from hexgate.adapters.google.enforce.plugin import OwnedRun, owned_run
from hexgate.adapters.google.enforce.sync import in_context, iterate_in_thread
from hexgate.adapters.google.observe.tracing import trace_run
from hexgate.adapters.google.resume.replay import resume_message
from hexgate.adapters.google.wrapping import with_root, wrap_google_agent
from hexgate.approvals import ApprovalError
from hexgate.enforcer.control import Control
from hexgate.enforcer.options import GateOptions
from hexgate.enforcer.recovery import reset_baselines
from hexgate.policy import PolicySet
from hexgate.runtime import HexgateContext, UsageError, get_current_context
from hexgate.runtime.context import enter

if TYPE_CHECKING:
    from hexgate.enforcer.reports import SessionReport

Events = AsyncGenerator[Event, None]


class HexgateRunner(adk_internals.AdmitsFirst):
    """Takes all that ADK's `Runner` takes, and runs nothing that the caller's roles do not allow.

    Each way to run takes `hexgate_context`. Without it the caller is the active scope's, or else has no roles.
    """

    def __init__(
        self,
        *,
        app: App | None = None,
        app_name: str | None = None,
        agent: BaseAgent | None = None,
        node: Any = None,
        plugins: list[BasePlugin] | None = None,
        session_service: BaseSessionService,
        artifact_service: Any = None,
        memory_service: Any = None,
        credential_service: Any = None,
        plugin_close_timeout: float = 5.0,
        auto_create_session: bool = False,
        **options: Unpack[GateOptions],
    ) -> None:
        app = adk_internals.resolve_app(app, app_name, agent, node, plugins)
        app, self._plugin = with_root(app, wrap_google_agent(cast(Any, app.root_agent), **options))
        super().__init__(
            app=app,
            app_name=app_name,
            session_service=session_service,
            artifact_service=artifact_service,
            memory_service=memory_service,
            credential_service=credential_service,
            plugin_close_timeout=plugin_close_timeout,
            auto_create_session=auto_create_session,
        )

    @property
    def policy(self) -> PolicySet:
        """The policy that the latest run started under."""
        return self._plugin.enforcer.policy

    @property
    def control(self) -> Control:
        """Approvals, bans, budgets and the audit log, on this runner's store."""
        return self._plugin.enforcer.parts.control

    def coverage(self) -> list[Coverage]:
        """Each known tool, agent and built-in, and how it is governed. A toolset's tools appear once it has run."""
        return coverage(self.agent, self.policy, self._plugin.seen, self._plugin.ambiguous)

    def report(
        self, context: HexgateContext | None = None, *, verify: bool = True, public_keys: Collection[str] = ()
    ) -> SessionReport:
        """The counts, scores, findings and topology of the caller's session. It blocks.

        `verify` checks the whole log, against this host's keys and `public_keys`, which takes longer as it grows.
        """
        from hexgate.enforcer.reports import chain_status, session_report

        session = checkpoints.session_of(self, context)
        return session_report(
            self.control, session, chain_status(self.control, public_keys) if verify else None
        )

    async def checkpoint(self, context: HexgateContext | None = None, *, by: str = "application") -> str:
        """Mark where the caller's session stands, and give the id to restore it by."""
        return await checkpoints.checkpoint(self, context, by=by)

    async def restore(
        self, checkpoint_id: str, context: HexgateContext | None = None, *, by: str = "application"
    ) -> None:
        """Rewind the session and its integrity state to a checkpoint. What tools have done is not undone."""
        await checkpoints.restore(self, checkpoint_id, context, by=by)

    def reset_baselines(self, *, by: str = "application") -> int:
        """Forget which tools this agent usually calls, as after a change to its job. Gives how many there were."""
        count = reset_baselines(self.control, app=self.app_name, agent=self.agent.name, by=by)
        self._plugin.enforcer.parts.monitor.baselines.forget()
        return count

    def run_async(
        self,
        *,
        user_id: str | None = None,
        session_id: str | None = None,
        invocation_id: str | None = None,
        new_message: types.Content | None = None,
        state_delta: dict[str, Any] | None = None,
        run_config: RunConfig | None = None,
        yield_user_message: bool = False,
        abort_signal: asyncio.Event | None = None,
        hexgate_context: HexgateContext | None = None,
    ) -> Events:
        start = partial(
            self._adk_run_async,
            invocation_id=invocation_id,
            new_message=new_message,
            state_delta=state_delta,
            run_config=run_config,
            yield_user_message=yield_user_message,
            abort_signal=abort_signal,
        )
        return self._as_caller(_given_or_active(hexgate_context), user_id, session_id, start)

    def run(
        self,
        *,
        user_id: str | None = None,
        session_id: str | None = None,
        new_message: types.Content,
        state_delta: dict[str, Any] | None = None,
        run_config: RunConfig | None = None,
        hexgate_context: HexgateContext | None = None,
    ) -> Generator[Event, None, None]:
        events = self.run_async(
            user_id=user_id,
            session_id=session_id,
            new_message=new_message,
            state_delta=state_delta,
            run_config=run_config,
            hexgate_context=hexgate_context,
        )
        return iterate_in_thread(events)

    def run_live(
        self,
        *,
        user_id: str | None = None,
        session_id: str | None = None,
        live_request_queue: LiveRequestQueue,
        run_config: RunConfig | None = None,
        session: Session | None = None,
        hexgate_context: HexgateContext | None = None,
    ) -> Events:
        if session is not None:
            user_id, session_id = session.user_id, session.id
        start = partial(
            super().run_live, live_request_queue=live_request_queue, run_config=run_config, session=session
        )
        return self._as_caller(_given_or_active(hexgate_context), user_id, session_id, start)

    async def run_debug(
        self,
        user_messages: str | list[str],
        *,
        user_id: str | None = None,
        session_id: str | None = None,
        run_config: RunConfig | None = None,
        quiet: bool = False,
        verbose: bool = False,
        hexgate_context: HexgateContext | None = None,
    ) -> list[Event]:
        context = _given_or_active(hexgate_context)
        user_id = user_id or (context.user_id if context else "debug_user_id")
        session_id = session_id or (context and context.session_id) or "debug_session_id"
        async with caller_for(context, user_id, session_id):
            return await super().run_debug(
                user_messages,
                user_id=user_id,
                session_id=session_id,
                run_config=run_config,
                quiet=quiet,
                verbose=verbose,
            )

    async def rewind_async(
        self,
        *,
        user_id: str | None = None,
        session_id: str | None = None,
        hexgate_context: HexgateContext | None = None,
        **options: Any,
    ) -> None:
        """Rewinds the session alone. The log, budgets and spent grants stay as they are."""
        caller = caller_for(_given_or_active(hexgate_context), user_id, session_id)
        user_id = await tenant_sessions.find_user_id(self, caller)
        await super().rewind_async(user_id=user_id, session_id=str(caller.session_id), **options)

    def resume_async(
        self,
        request_id: str,
        *,
        hexgate_context: HexgateContext | None = None,
        run_config: RunConfig | None = None,
    ) -> Events:
        """Run the call that an approved request holds, exactly once, and let the agent go on.

        The caller must be the one who asked, with the roles that they have now. Raises `ApprovalError` if
        the request is not theirs, or has no unspent grant.
        """
        return self._resume(request_id, _given_or_active(hexgate_context), run_config)

    def resume(
        self,
        request_id: str,
        *,
        hexgate_context: HexgateContext | None = None,
        run_config: RunConfig | None = None,
    ) -> Generator[Event, None, None]:
        return iterate_in_thread(
            self.resume_async(request_id, hexgate_context=hexgate_context, run_config=run_config)
        )

    async def admit(self, invocation: InvocationContext) -> None:
        await self._plugin.admit(invocation, None)

    def _adk_run_async(self, **arguments: Any) -> Events:
        # Looked up as the run starts, as tracing may have just wrapped it.
        return super().run_async(**arguments)

    async def _resume(
        self, request_id: str, context: HexgateContext | None, run_config: RunConfig | None
    ) -> Events:
        if not isinstance(context, HexgateContext):
            raise UsageError("resuming needs hexgate_context=, with the roles that the requester has now")
        resume = await self._plugin.enforcer.parts.gate.find_resume(request_id, context, self.app_name)
        request, owned = resume.request, OwnedRun(self._plugin, resume)
        start = partial(self._adk_run_async, new_message=resume_message(request.id), run_config=run_config)
        async with aclosing(
            self._as_caller(context, request.user_id, request.session_id, start, owned)
        ) as events:
            async for event in events:
                yield event
        replay = owned.adk_run.replay if owned.adk_run else None
        if not (resume.reached or (replay and replay.spoke)):
            raise ApprovalError(
                f"the run did not reach the call that request {request.id} holds; its grant is unspent"
            )

    async def _as_caller(
        self,
        context: HexgateContext | None,
        user_id: str | None,
        session_id: str | None,
        start: Callable[..., Events],
        owned: OwnedRun | None = None,
    ) -> Events:
        caller = caller_for(context if context is not None else get_current_context(), user_id, session_id)
        user_id = caller.user_id
        # Finding the session takes more reads, which an application with no tenants is spared.
        if caller.tenant or self._plugin.has_tenants:
            self._plugin.has_tenants = True
            user_id = await tenant_sessions.open_user_id(self, caller)
        variables, owned = contextvars.copy_context(), owned or OwnedRun(self._plugin, None)
        scope = variables.run(enter, caller)
        variables.run(owned_run.set, owned)
        variables.run(trace_run, caller, self.agent.name)
        events = variables.run(start, user_id=user_id, session_id=caller.session_id)
        # Tracing wraps the events in a proxy, which opens its span when it is asked for an iterator.
        stream = variables.run(aiter, events)
        try:
            while (event := await in_context(variables, anext(stream, None))) is not None:
                yield event
        finally:
            if owned.adk_run:
                owned.adk_run.run.refuse_more()
            try:
                await in_context(variables, events.aclose())
            finally:
                scope.caller = None
                if owned.adk_run:
                    await owned.adk_run.run.end()


def _given_or_active(context: HexgateContext | None) -> HexgateContext | None:
    return get_current_context() if context is None else context
