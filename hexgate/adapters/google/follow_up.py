"""One try at a claimed request: resume it or tell its agent, and store what came of that."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, cast

from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.sessions import Session

from hexgate.adapters.google.enforce.nodes import gates_of
from hexgate.adapters.google.enforce.plugin import HexgatePlugin, ResumerRun, resumer_run
from hexgate.adapters.google.resume import telling
from hexgate.adapters.google.resume.replay import resume_message
from hexgate.adapters.google.runner import HexgateRunner
from hexgate.approvals import ApprovalError, ApprovalRequest, follow_ups
from hexgate.approvals.requests import APPROVED, EXPIRED, SPENT
from hexgate.audit.masking import Masker
from hexgate.runtime import HexgateContext, UsageError
from hexgate.runtime.threads import in_thread
from hexgate.store import StoreError

logger = logging.getLogger("hexgate")

RolesNow = Callable[[ApprovalRequest], Any]
OnEvent = Callable[[ApprovalRequest, Event], Any]
OnDone = Callable[[ApprovalRequest], Any]

# The wait after each try that failed before the call started. The try after the last wait is the final one.
RETRY_SECONDS = (1, 5, 20, 60)
ROLES_SECONDS = 30.0


class _Refused(Exception):
    """Trying again would give the same answer."""


class _Failed(Exception):
    """Trying again may help."""


class Host:
    """The application's side: its runner, with the gate that is on the runner's root, and its functions."""

    def __init__(
        self, runner: Runner, roles: RolesNow, on_event: OnEvent | None, on_done: OnDone | None
    ) -> None:
        if not isinstance(runner, Runner) or not (gates := gates_of(runner.agent)):
            raise UsageError(
                "start_resumer() takes a HexgateRunner, or a Runner whose root is from protect() or wrap_google_agent()"
            )
        if not (callable(roles) and all(each is None or callable(each) for each in (on_event, on_done))):
            raise UsageError("roles, on_event and on_done must be functions")
        self.runner, self.roles, self.on_event, self.on_done = runner, roles, on_event, on_done
        self.plugin = cast(HexgatePlugin, gates[-1])
        self.control = self.plugin.enforcer.parts.control
        self.app, self.root_agent = runner.app_name, str(self.plugin.enforcer.agent_name)

    async def session_of(self, request: ApprovalRequest) -> Session | None:
        return await self.runner.session_service.get_session(
            app_name=self.app, user_id=request.user_id, session_id=request.session_id or ""
        )

    async def lacks_session(self, request: ApprovalRequest) -> bool:
        """A runner may create a missing session, and would then run the call with none of its conversation."""
        try:
            return await self.session_of(request) is None
        except Exception:
            # The try that follows meets the same fault, and counts it.
            return False


class FollowUp:
    def __init__(self, host: Host, claim: follow_ups.Claim) -> None:
        self._host, self._claim, self._request = host, claim, claim.request
        self._store = host.control.store

    async def run(self) -> None:
        claim, status = self._claim, self._request.status
        if not (status == APPROVED or (claim.taken_over if status == SPENT else claim.needs_a_turn)):
            # The model made the call again, the application resumed it, or the agent has been told.
            await self._store.submit(
                partial(follow_ups.finish, claim=claim, error=None, keep_error=status != SPENT)
            )
            return
        error, is_final = None, claim.tries > len(RETRY_SECONDS)
        try:
            if status == SPENT or claim.tries > len(RETRY_SECONDS) + 1:
                raise _Refused("the worker that had taken it stopped")
            await (self._resume() if status == APPROVED else self._tell())
        except (_Refused, ApprovalError) as refusal:
            error, is_final = str(refusal), True
        except Exception as fault:
            # Another library's message may hold a secret, and approvers read this.
            error = str(fault) if isinstance(fault, _Failed) else f"the run raised {type(fault).__name__}"
        await self._settle(error and Masker().text(error), is_final)

    async def _resume(self) -> None:
        host, request, caller = self._host, self._request, await self._caller()
        if isinstance(host.runner, HexgateRunner):
            events = partial(host.runner.resume_async, request.id, hexgate_context=caller)
        else:
            # Refused here, the request leaves no message in the session that says that it goes on.
            await host.plugin.enforcer.parts.gate.find_resume(request.id, caller, host.app)
            events = partial(self._send, resume_message(request.id))
        turn = ResumerRun(host.plugin, caller)
        try:
            await self._hand_over(turn, events)
        except ApprovalError:
            # The run itself knows better why it did not reach the call.
            if turn.adk_run is None:
                raise
        resume = turn.adk_run.run.resume if turn.adk_run else None
        refusal = (resume and resume.refusal) or (turn.adk_run and turn.adk_run.run.stop_message)
        if (await self._reread()).status == SPENT:
            return
        if refusal:
            raise (_Failed if "could not be recorded" in refusal else _Refused)(refusal)
        if resume and resume.reached and not resume.steps:
            raise _Refused("the call paused, took no effect, or was refused on the way to it")
        raise _Refused("the run did not reach the call")

    async def _tell(self) -> None:
        host, request, caller = self._host, self._request, await self._caller()
        if not isinstance(host.runner.agent, LlmAgent):
            # A new turn of a workflow would run all its steps again, so it only gets the news.
            session = await host.session_of(request)
            service = host.runner.session_service
            if session and (event := await telling.tell(self._store, service, session, request.tenant)):
                await _notify("on_event", host.on_event, request, event)
            return
        turn = ResumerRun(host.plugin, caller)
        try:
            await self._hand_over(turn, partial(self._send, telling.prompt(request.id)))
        finally:
            if turn.adk_run and (opened := list(turn.adk_run.run.waiting)):
                # A model that asks again after each expiry would otherwise go on for ever, with nobody there.
                await self._store.submit(partial(follow_ups.keep_quiet, ids=opened))
        if turn.adk_run and (refusal := turn.adk_run.run.stop_message):
            raise _Refused(refusal)

    def _send(self, message: Any) -> AsyncGenerator[Event, None]:
        request = self._request
        return self._host.runner.run_async(
            user_id=request.user_id, session_id=str(request.session_id), new_message=message
        )

    async def _hand_over(self, turn: ResumerRun, start: Callable[[], AsyncGenerator[Event, None]]) -> None:
        token = resumer_run.set(turn)
        try:
            async with turn.caller, aclosing(start()) as events:
                async for event in events:
                    await _notify("on_event", self._host.on_event, self._request, event)
        finally:
            resumer_run.reset(token)

    async def _caller(self) -> HexgateContext:
        request = self._request
        try:
            answer = await asyncio.wait_for(_call(self._host.roles, request), ROLES_SECONDS)
        except Exception as error:
            raise _Failed(f"the application's roles function raised {type(error).__name__}") from None
        if answer is None:
            raise _Refused("the application no longer lets the requester act")
        try:
            if not isinstance(answer, HexgateContext):
                answer = HexgateContext(user_id=request.user_id, user_roles=answer, tenant=request.tenant)
        except UsageError as error:
            raise _Refused(f"the application's roles function gave no roles: {error}") from None
        same_person = (answer.user_id, answer.tenant) == (request.user_id, request.tenant)
        if not same_person or answer.session_id not in (None, request.session_id):
            raise _Refused("the application's roles function gave another user, tenant or session")
        caller: HexgateContext = answer.in_session(str(request.session_id))
        return caller

    async def _settle(self, error: str | None, is_final: bool) -> None:
        claim, request = self._claim, await self._reread()
        if error and request.status == SPENT:
            error, is_final = f"the call started and will not be made again, but {error}", True
        if error:
            logger.warning("Request %s was not followed up in full: %s", request.id, error)
        if error and not is_final:
            at = time.time() + RETRY_SECONDS[claim.tries - 1]
            await self._store.submit(partial(follow_ups.retry, claim=claim, at=at, error=error))
            return
        if error and self._request.status == APPROVED and request.status != SPENT:
            await self._store.submit(partial(follow_ups.give_up_resume, claim=claim, error=error))
        else:
            # Why an expired grant was never used is still worth knowing.
            keep = request.status == EXPIRED
            await self._store.submit(partial(follow_ups.finish, claim=claim, error=error, keep_error=keep))
        await _notify("on_done", self._host.on_done, await self._reread())

    async def _reread(self) -> ApprovalRequest:
        try:
            return await in_thread(self._host.control.request, self._request.id)
        except StoreError as error:
            raise _Failed(error.told) from None


async def _call(function: Callable[..., Any], *args: object) -> Any:
    """A plain function may block, so it gets a thread."""
    answer = function(*args) if inspect.iscoroutinefunction(function) else await in_thread(function, *args)
    return await answer if inspect.isawaitable(answer) else answer


async def _notify(name: str, function: Callable[..., Any] | None, *args: object) -> None:
    """A fault in the application's function must not cut off a call that has been approved."""
    try:
        if function:
            await _call(function, *args)
    except Exception as error:
        logger.error("The resumer's %s raised %s, and the run goes on.", name, type(error).__name__)
