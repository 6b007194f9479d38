"""One policy and one store, for any number of runs of one agent. Nothing here is bound to an event loop."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial

from hexgate.approvals import ApprovalError, held_runs
from hexgate.audit.keyring import Keyring
from hexgate.gate.admit import Shared
from hexgate.gate.counts import Counts
from hexgate.gate.guards import Guards
from hexgate.gate.observer import ObserverFactory, RunInfo
from hexgate.gate.resume import Resume, check_owner, find_resume
from hexgate.gate.run import Run
from hexgate.gate.sources import PolicySource
from hexgate.gate.state import RunState, log_failure
from hexgate.runtime import HexgateContext, HexgateError
from hexgate.store import Store, StoreError

logger = logging.getLogger("hexgate")


class Gate:
    def __init__(
        self,
        agent: str,
        *,
        store: Store,
        keyring: Keyring,
        guards: Guards,
        observers: Sequence[ObserverFactory],
        shared: Shared,
        shadow: bool,
    ) -> None:
        self.shared = shared
        self.observers = list(observers)
        self._agent, self._store, self._keyring = agent, store, keyring
        self._guards, self._shadow = guards, shadow

    async def find_resume(self, request_id: str, caller: HexgateContext, app: str) -> Resume:
        """Raises `ApprovalError` unless this caller has an unspent grant for a tool call."""
        find = partial(
            find_resume, request_id=request_id, caller=caller, app=app, key=self._keyring.writer.key
        )
        return await self._store.submit(find, write=False)

    async def begin(
        self,
        source: PolicySource,
        caller: HexgateContext,
        app: str,
        invocation: str,
        resume: Resume | None,
        continues: bool,
    ) -> Run:
        """Start a run under the policy as it now stands. With `continues`, the framework had paused it."""
        outdated = await source.refresh()
        try:
            self._keyring.refresh()
        except HexgateError as error:
            logger.error("The signing key changed and cannot be read, so the old one stays in use: %s", error)
        policy, run_id, fault = source.policy, invocation, None
        if resume:
            check_owner(resume.request, caller)
            if resume.app != app:
                raise ApprovalError(f"request {resume.request.id} belongs to another application")
            run_id = resume.run_id
        elif continues:
            key = held_runs.key(app, caller.user_id, invocation, caller.tenant)
            try:
                paused = await self._store.submit(partial(held_runs.paused_run, key=key), write=False)
                run_id = paused or invocation
            except StoreError as error:
                cause = log_failure("A run's counts could not be kept", error)
                fault = f"its counts could not be kept ({cause})"
        info = RunInfo(
            run_id, invocation, app, self._agent, caller, policy, self._shadow, self._store, self._keyring
        )
        observers = [observer for make in self.observers if (observer := make(info))]
        state = RunState(info, observers, self._guards.enabled(policy))
        if resume:
            state.change(Counts.set, "other_parts", resume.parts)
            state.change(Counts.set, "waiting", resume.waiting)
            # Going on with a run is no new invocation.
            state.take_usage()
        if (
            run_id != invocation
            or resume
            or (continues and any(path.startswith("run.") for path in policy.facts))
        ):
            state.change(Counts.keep_in_store)
        if outdated:
            state.stop(outdated)
        if fault:
            state.stop_for_fault(fault)
        return Run(state, self.shared, resume)
