"""The server's background work: indexing the log, and checking it. Both give way to requests and to runners."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from hexgate.audit import VerificationError, records
from hexgate.enforcer.control import Control
from hexgate.runtime import HexgateError
from hexgate.server.indexing import Indexer

logger = logging.getLogger("hexgate")

_IDLE_SECONDS = 0.5
# How long the store is left free after a batch, as a multiple of the time that the batch took.
_REST, _REST_FOR_RUNNERS = 0.05, 6
_GIVE_WAY_SECONDS = 0.2
_LEAST_BETWEEN_CHECKS = 10.0
# Checking the log takes at most one part in this many of a core.
_CHECK_SHARE = 30


@dataclass(frozen=True, slots=True)
class LogState:
    """What the latest check of the whole log found. `unknown` means that it could not be carried out."""

    status: Literal["checking", "empty", "verified", "failed", "unknown"]
    checked: float | None = None
    records: int = 0
    unsealed: int = 0
    problem: str | None = None


class _Stopped(Exception):
    """The server is shutting down."""


class Upkeep:
    """`writers` are the public keys of the other hosts that write the log."""

    def __init__(self, control: Control, indexer: Indexer, writers: Sequence[str]) -> None:
        self.log = LogState("checking")
        self.checking = True
        self._control, self._indexer, self._writers = control, indexer, writers
        self._stopping, self._check_now, self._quiet = threading.Event(), threading.Event(), threading.Event()
        self._quiet.set()
        self._requests = 0
        # The jobs take turns. One that computed beside the other would slow it while it holds the store's lock.
        self._turn = threading.Lock()

    @contextmanager
    def running(self) -> Iterator[None]:
        threads = [
            threading.Thread(target=self._until_stopped, args=(job,), daemon=True)
            for job in (self._index, self._check)
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            for thread in threads:
                while thread.is_alive():
                    self._check_now.set()
                    thread.join(_GIVE_WAY_SECONDS)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Entered on the event loop for each request. Busy threads would keep the interpreter from it."""
        self._requests += 1
        self._quiet.clear()
        try:
            yield
        finally:
            self._requests -= 1
            if not self._requests:
                self._quiet.set()

    def give_way(self) -> None:
        self._quiet.wait(_GIVE_WAY_SECONDS)

    def check_soon(self) -> None:
        self.checking = True
        self._check_now.set()

    def _until_stopped(self, job: Callable[[], None]) -> None:
        with suppress(_Stopped), self._turn:
            job()

    def _pause(self, seconds: float, unless: threading.Event | None = None) -> None:
        self._turn.release()
        try:
            (unless or self._stopping).wait(seconds)
            self.give_way()
        finally:
            self._turn.acquire()
        if self._stopping.is_set():
            raise _Stopped

    def _index(self) -> None:
        failure = None
        while True:
            started, busy = time.monotonic(), False
            try:
                busy, failure = self._indexer.step(), None
            except Exception as error:
                if failure != str(error):
                    logger.error("The console's index could not be brought up to date: %s", error)
                failure = str(error)
            rest = (time.monotonic() - started) * (_REST_FOR_RUNNERS if self._indexer.contended else _REST)
            self._pause(min(rest, _IDLE_SECONDS) if busy else _IDLE_SECONDS)

    def _check(self) -> None:
        while True:
            started, self.checking = time.thread_time(), True
            self._check_now.clear()
            state = self._verify()
            if state.status == "failed" and self.log.status != "failed":
                # Records that are pruned during a check look missing, so a failure must be seen twice.
                self._pause(_IDLE_SECONDS)
                state = self._verify()
            self.log, self.checking = state, False
            rest = max(_LEAST_BETWEEN_CHECKS, (time.thread_time() - started) * _CHECK_SHARE)
            self._pause(rest, unless=self._check_now)

    def _verify(self) -> LogState:
        control, now = self._control, time.time()
        try:
            if self.log.status in ("checking", "empty") and not control.store.read(records.chains):
                return LogState("empty", now)
            control.keyring.refresh()
            keys = [control.audit.public_key, *map(str, control.keyring.public_keys()), *self._writers]
            found = control.audit.verify(public_keys=keys, progress=lambda _: self._pause(0.005))
        except VerificationError as error:
            return LogState("failed", now, problem=str(error))
        except _Stopped:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, HexgateError) else type(error).__name__
            return LogState("unknown", now, problem=cause)
        return LogState("verified", now, found.records, found.unsealed)
