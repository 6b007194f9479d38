"""Finds answered requests and follows them up, once across all the workers that share a store."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import secrets
import time
from functools import partial
from typing import Self

from google.adk.runners import Runner

from hexgate.adapters.google.follow_up import FollowUp, Host, OnDone, OnEvent, RolesNow
from hexgate.approvals import follow_ups, requests
from hexgate.runtime import UsageError

logger = logging.getLogger("hexgate")

POLL_SECONDS = 0.2
# A worker renews its claim while it works, so this is how long a dead worker keeps a request from the others.
CLAIM_SECONDS = 30.0
MAX_AT_ONCE = 16
STOP_SECONDS = 30.0
# Another worker may have the session in its memory. A session that is missing here is looked for again after this.
MISSING_SESSION_SECONDS = 60.0


def start_resumer(
    runner: Runner, *, roles: RolesNow, on_event: OnEvent | None = None, on_done: OnDone | None = None
) -> Resumer:
    """Resume this runner's approved requests, and tell its agent of denied and expired ones, until stopped.

    `roles(request)` gives the roles that the requester has now, or a whole `HexgateContext`, or None if they may
    no longer act. `on_event(request, event)` gets each event, and `on_done(request)` gets the request as it ends up.
    Each may be async. Call this on the event loop that the runner is used on.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise UsageError("start_resumer() needs a running event loop: call it from async code") from None
    return Resumer(Host(runner, roles, on_event, on_done))


# An event loop keeps only a weak reference to a task, and the application need not keep its resumer.
_running: set[asyncio.Task[None]] = set()


class Resumer:
    """Made by `start_resumer`. As an `async with` block, it stops when the block ends."""

    def __init__(self, host: Host) -> None:
        self._host, self._store = host, host.control.store
        self._working: dict[str, asyncio.Task[None]] = {}
        self._elsewhere: dict[str, float] = {}
        self._stopping = asyncio.Event()
        # With an empty context, no resumed run inherits the caller or the trace of the code that started this.
        self._watching = asyncio.create_task(self._watch(), context=contextvars.Context())
        _running.add(self._watching)
        self._watching.add_done_callback(_running.discard)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()

    async def stop(self, timeout: float = STOP_SECONDS) -> None:
        """Take no more requests. Runs that are under way get `timeout` seconds to end, and are then cancelled."""
        self._stopping.set()
        await asyncio.wait([self._watching])
        # A callback may be the one that stops the resumer, and cannot wait for itself.
        if working := set(self._working.values()) - {asyncio.current_task()}:
            _, late = await asyncio.wait(filter(None, working), timeout=timeout)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _watch(self) -> None:
        failing = False
        while not self._stopping.is_set():
            try:
                await self._take_due()
                failing = False
            except Exception as error:
                if not failing:
                    logger.error("The resumer cannot look for answers, and keeps trying: %s", error)
                failing = True
            await asyncio.sleep(POLL_SECONDS)

    async def _take_due(self) -> None:
        host, now = self._host, time.time()
        self._elsewhere = {id: until for id, until in self._elsewhere.items() if until > now}
        limit = len(self._elsewhere) + 8 * MAX_AT_ONCE
        find = partial(follow_ups.due, app=host.app, root_agent=host.root_agent, now=now, limit=limit)
        for id in await self._store.submit(find, write=False):
            if len(self._working) >= MAX_AT_ONCE or self._stopping.is_set():
                return
            if id not in self._working and id not in self._elsewhere:
                self._working[id] = asyncio.create_task(self._work_on(id))

    async def _work_on(self, id: str) -> None:
        try:
            if claim := await self._claim(id):
                renewing = asyncio.create_task(self._keep_claim(claim))
                try:
                    await FollowUp(self._host, claim).run()
                finally:
                    renewing.cancel()
        except Exception as error:
            logger.error("Request %s could not be followed up, and will be looked at again: %s", id, error)
        finally:
            del self._working[id]

    async def _claim(self, id: str) -> follow_ups.Claim | None:
        request, _ = await self._store.submit(partial(requests.get, id=id, now=time.time()), write=False)
        if request.status != requests.SPENT and await self._host.lacks_session(request):
            self._elsewhere[id] = time.time() + MISSING_SESSION_SECONDS
            error = "a resumer did not find its session"
            await self._store.submit(partial(follow_ups.note_error, id=id, error=error))
            return None
        worker = secrets.token_hex(8)
        return await self._store.submit(
            lambda tx: follow_ups.claim(tx, id, worker, time.time(), time.time() + CLAIM_SECONDS)
        )

    async def _keep_claim(self, claim: follow_ups.Claim) -> None:
        while True:
            await asyncio.sleep(CLAIM_SECONDS / 4)
            # A failed renewal is not waited for: the next one may succeed.
            self._store.start(partial(follow_ups.renew, claim=claim, until=time.time() + CLAIM_SECONDS))
