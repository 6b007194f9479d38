"""Keeping a liveness lease, on a thread of its own so that it outlives any event loop."""

from __future__ import annotations

import contextlib
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from hexgate.identity.background import Job
from hexgate.identity.den import DenAccount, DenSettings, FinalRefusalError, RejectedKeyError
from hexgate.identity.errors import ServiceError, log, log_failure
from hexgate.identity.keystore import identity_key
from hexgate.identity.quality import QualitySampler
from hexgate.identity.wire import Clock
from hexgate.runtime import HexgateError
from hexgate.signing import SigningKey

RENEW_SECONDS = 6 * 3600
FIRST_RETRY_SECONDS = 30
LAST_RETRY_SECONDS = 1800
JITTER = 0.2
# Timers stand still while a machine sleeps, so the clock is read again at least this often.
_LONGEST_WAIT = 60.0


@dataclass(frozen=True, slots=True)
class LeaseState:
    """Times are Unix seconds. `problem` says why the last pass failed, or fell back to the heartbeat."""

    status: Literal["idle", "starting", "active", "retrying", "stopped", "closed"] = "idle"
    mode: Literal["sovereign", "heartbeat"] | None = None
    eid: str | None = None
    agent_id: str | None = None
    renewed_at: float | None = None
    lease_until: float | None = None
    next_attempt: float | None = None
    failures: int = 0
    problem: str | None = None


class Lease:
    """`adopt`, if given, is called with the key and the app's name until it has succeeded once."""

    def __init__(
        self,
        settings: DenSettings,
        *,
        adopt: Callable[[SigningKey, str], object] | None = None,
        key: SigningKey | None = None,
        heartbeat_fallback: bool = True,
        clock: Clock = time.time,
    ) -> None:
        self._settings = settings
        self._adopt = adopt
        self._key = key
        self._heartbeat_fallback = heartbeat_fallback
        self._clock = clock
        self._state = LeaseState()
        self._account: DenAccount | None = None
        self._app_name: str | None = None
        self._quality = QualitySampler()
        self._job: Job[None] | None = None
        self._closed = False
        self._nudged = False
        self._idle = True
        self._changed = threading.Condition()

    @property
    def state(self) -> LeaseState:
        state = self._state
        if self._closed and state.status != "stopped":
            return replace(state, status="closed", next_attempt=None)
        return state

    @property
    def api_key(self) -> str | None:
        return self._account.api_key if self._account else None

    def start(self, app_name: str) -> None:
        """Have the thread do whatever is due, starting it if need be. The first name given is kept."""
        with self._changed:
            if self._state.status == "stopped":
                return
            if self._app_name is None:
                self._app_name, self._state = app_name, LeaseState(status="starting")
            self._closed = False
            if self._job is None or not self._job.running:
                self._job = Job("hexgate-lease", partial(self._work, self._app_name))
            self._nudge()

    def report(self, tool: str, failure: str | None) -> None:
        """Offer a tool's outcome as a quality event. Dropped while there is no API key."""
        if self.api_key:
            self._quality.offer(tool, failure)
            if self._clock() >= self._quality.ready_at:
                with self._changed:
                    self._nudge()

    def wait(self, timeout: float) -> LeaseState:
        """The state once nothing is due or under way, or after `timeout` seconds."""
        with self._changed:
            self._changed.wait_for(lambda: self._job is None or (self._idle and not self._nudged), timeout)
        return self.state

    def close(self) -> None:
        """End the thread after the step in hand, so that an API key on its way is still saved."""
        with self._changed:
            self._closed = True
            self._nudge()

    def _nudge(self) -> None:
        self._nudged = True
        self._changed.notify_all()

    def _work(self, app_name: str) -> None:
        while self._await_work():
            if self._clock() >= (self._state.next_attempt or 0):
                self._state = self._attempt(app_name)
            event = self._quality.take(self._clock())
            if event and self._account and self.api_key and not self._finished():
                with contextlib.suppress(ServiceError):
                    self._account.post("/entity/quality-event", event)

    def _finished(self) -> bool:
        return self._closed or self._state.status == "stopped"

    def _await_work(self) -> bool:
        with self._changed:
            self._idle = True
            self._changed.notify_all()
            due = self._state.next_attempt or 0
            if self._quality.pending:
                due = min(due, self._quality.ready_at)
            pause = min(max(due - self._clock(), 0), _LONGEST_WAIT)
            self._changed.wait_for(lambda: self._nudged or self._finished(), pause)
            self._idle = self._nudged = False
            if self._finished():
                self._job = None
                self._changed.notify_all()
                return False
            return True

    def _attempt(self, app_name: str) -> LeaseState:
        """One pass. This is the boundary: whatever goes wrong becomes state, never an exception."""
        try:
            try:
                return self._pass(app_name)
            except RejectedKeyError as error:
                log_failure("Registering again", error)
                return self._pass(app_name)
        except FinalRefusalError as error:
            log.error("The liveness lease has stopped for good: %s", error)
            return replace(self._state, status="stopped", next_attempt=None, problem=str(error))
        except Exception as error:
            log_failure("The liveness lease was not renewed", error)
            failures = self._state.failures + 1
            asked = error.retry_after if isinstance(error, ServiceError) else 0.0
            return replace(
                self._state,
                status="retrying",
                failures=failures,
                next_attempt=self._clock() + max(_backoff(failures), asked),
                problem=str(error) if isinstance(error, HexgateError) else type(error).__name__,
            )

    def _pass(self, app_name: str) -> LeaseState:
        if self._account is None:
            self._account = DenAccount(self._settings, app_name, self._key or identity_key(), self._clock)
        account = self._account
        for step in (partial(self._adopt_once, account.key, app_name), account.register, account.bind):
            if self._closed:
                return self._state
            step()
            self._state = replace(self._state, eid=account.key.did, agent_id=account.agent_id)
        return self._state if self._closed else self._renew(account)

    def _adopt_once(self, key: SigningKey, app_name: str) -> None:
        if self._adopt is not None:
            self._adopt(key, app_name)
            self._adopt = None

    def _renew(self, account: DenAccount) -> LeaseState:
        until, problem = self._renew_signed(account)
        if until is None:
            if not self._heartbeat_fallback:
                raise ServiceError(f"no signed lease: {problem}")
            log.warning("Falling back to the plain heartbeat: %s", problem)
            account.call("/heartbeat")
        now = self._clock()
        pause = RENEW_SECONDS if until is None else min(RENEW_SECONDS, (until - now) / 2)
        return replace(
            self._state,
            status="active",
            mode="heartbeat" if until is None else "sovereign",
            renewed_at=now,
            lease_until=until,
            next_attempt=now + max(pause, FIRST_RETRY_SECONDS),
            failures=0,
            problem=problem,
        )

    def _renew_signed(self, account: DenAccount) -> tuple[float | None, str | None]:
        """When the new lease ends, or else why that path was refused."""
        try:
            answer = account.prove("/heartbeat/challenge", "/heartbeat/sovereign")
        except ServiceError as error:
            refused = error.status == 503 or (error.status in range(400, 500) and error.status != 429)
            if refused and self._heartbeat_fallback:
                return None, str(error)
            raise
        until = _moment(answer.get("sovereign_lease_until"))
        if account.accepted(answer) and until > self._clock():
            return until, None
        return None, f"Moltbot Den granted no lease ({str(answer.get('lease_zeroed_reason'))[:200]!r})"


def _backoff(failures: int) -> float:
    delay = min(FIRST_RETRY_SECONDS << min(failures - 1, 16), LAST_RETRY_SECONDS)
    return random.uniform(delay * (1 - JITTER), min(delay * (1 + JITTER), LAST_RETRY_SECONDS))


def _moment(text: object) -> float:
    """Any ISO 8601 time, since the Den is not bound to the registry's form. 0 for anything else."""
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return 0.0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
