"""Writes that no call waits for: how a call ended, what a run used, and the seal over them.

A record joins the next commit, or gets one of its own within twice `SOON_SECONDS`. While commits keep coming, the
closing work of runs and the seal are written together every `BATCH_SECONDS`. All of it is also written before
any blocking read in this process, when the event loop shuts down, and when the process exits. A write that
the store refuses is kept and tried again.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakSet, proxy

from hexgate.runtime.threads import running_future
from hexgate.store.transaction import StoreError, T, Transaction, Work

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

logger = logging.getLogger("hexgate")

SOON_SECONDS = 0.02
BATCH_SECONDS = 0.2
RETRY_SECONDS = 1.0
MAX_RETRIED = 100_000
# The event loop's timer does the writing. A thread checks this often that the loop has not stopped.
_WATCH_SECONDS = 0.1
_IDLE_CHECKS = 5


class _Transactions(Protocol):
    def start(self, work: Work[T], *, write: bool = True) -> Future[T]: ...

    def run_now(self, work: Work[T], *, write: bool) -> T: ...


class _SetAside(Exception):
    """A deferred write failed inside a shared transaction, which must be run again without it."""


class DeferredWrites:
    def __init__(self, store: _Transactions, *, all_share: bool) -> None:
        # A store closes its connections when its last user drops it, so it must not be part of a cycle.
        self._store: _Transactions = proxy(store)
        self._all_share = all_share
        self._reset()
        _queues.add(self)

    def _reset(self) -> None:
        self._shared: deque[Work[object]] = deque()
        self._batched: deque[Work[object]] = deque()
        self._closing: dict[Work[object], object] = {}
        self._retried: deque[Work[object]] = deque()
        self._started: set[Future[None]] = set()
        self._writing = threading.Lock()
        self._state = threading.Lock()
        self._due: float | None = None
        self._watched = False
        self._carried = False
        self._batch_began = 0.0

    def add(self, work: Work[object], *, takes_locks: bool = False) -> None:
        """Write soon. Work that takes locks could deadlock a commit that it joined, so it may get its own."""
        if takes_locks and not self._all_share:
            self.start(work)
        else:
            (self._batched if takes_locks else self._shared).append(work)
            self._schedule()

    def hurry(self) -> Future[None] | None:
        """Write now what is waiting for its batch, for a reader that needs it."""
        return self.start(lambda tx: None) if self._release_batch() else None

    def _release_batch(self) -> bool:
        with self._state:
            batch = [self._batched.popleft() for _ in range(len(self._batched))]
            self._shared += batch
        return bool(batch)

    def add_closing(self, work: Work[object]) -> None:
        """Run `work` once, after all that is waiting, however often it is added meanwhile."""
        self._closing[work] = object()
        self._schedule()

    def start(self, work: Work[object]) -> Future[None]:
        """Write now, and again later if that fails. The future ends with the first try, and never fails."""
        tried: Future[None] = running_future()

        def done(result: Future[object]) -> None:
            if error := result.exception():
                self._keep(work, error)
            self._started.discard(tried)
            tried.set_result(None)

        self._started.add(tried)
        self._store.start(work).add_done_callback(done)
        return tried

    def carry(self, run: Callable[[Work[T]], T], work: Work[T]) -> T:
        """`run(work)`, with the waiting writes ahead of it in the same transaction."""
        if not self._shared or not self._writing.acquire(blocking=False):
            return run(work)
        try:
            self._carried = True
            return self._with_shared(run, work)
        finally:
            self._writing.release()

    def flush(self) -> None:
        """Block until all that is waiting has been tried."""
        if not self._has_work():
            return
        concurrent.futures.wait(self._started.copy())
        run = partial(self._store.run_now, write=True)
        with self._writing:
            self._due = None
            self._release_batch()
            try:
                if self._shared:
                    self._with_shared(run, self._close)
                self._retry(run)
                if self._closing:
                    run(self._close)
            except StoreError as error:
                logger.error("Some records are put off until the store can take them: %s", error)
                self._due = time.monotonic() + RETRY_SECONDS

    def _has_work(self) -> bool:
        return bool(self._shared or self._batched or self._closing or self._retried or self._started)

    def _with_shared(self, run: Callable[[Work[T]], T], work: Work[T]) -> T:
        def together(tx: Transaction) -> T:
            batch = self._shared.copy()
            for each in batch:
                try:
                    each(tx)
                except Exception:
                    raise _SetAside from None
            tx.after_commit(partial(self._take, len(batch)))
            return work(tx)

        count = len(self._shared)
        try:
            return run(together)
        except _SetAside:
            # Each is now tried alone, so that one bad write can stop neither a call nor the others.
            self._retried += self._take(count)
            self._schedule()
        return run(work)

    def _take(self, count: int) -> list[Work[object]]:
        return [self._shared.popleft() for _ in range(count)]

    def _retry(self, run: Callable[[Work[object]], object]) -> None:
        for _ in range(len(self._retried)):
            try:
                run(self._retried[0])
            except StoreError:
                self._retried.rotate(-1)
                raise
            except Exception as error:
                logger.error("A write was dropped: %s", error)
            self._retried.popleft()

    def _keep(self, work: Work[object], error: BaseException) -> None:
        if isinstance(error, StoreError) and len(self._retried) < MAX_RETRIED:
            logger.error("A write is put off until the store can take it: %s", error)
            self._retried.append(work)
            self._schedule()
        else:
            logger.error("A write was dropped: %s", error)

    def _close(self, tx: Transaction) -> None:
        is_last = not (self._retried or self._started)
        for work, added in list(self._closing.items()):
            work(tx)
            if is_last:
                tx.after_commit(partial(self._closed, work, added))

    def _closed(self, work: Work[object], added: object) -> None:
        if self._closing.get(work) is added and not (self._shared or self._batched):
            self._closing.pop(work, None)

    def _schedule(self) -> None:
        with self._state:
            is_new, needs_watch = self._due is None, not self._watched
            self._due, self._watched = self._due or time.monotonic() + SOON_SECONDS, True
        if is_new and (loop := _running_loop()):
            self._batch_began, self._carried = time.monotonic(), False
            self._set_timer(loop)
            _flush_at_shutdown(loop)
        if needs_watch:
            # It is no daemon, so the process does not exit before it. Through the method it keeps the store.
            thread = threading.Thread(
                target=self._watch, args=(self._store.start,), name="hexgate-deferred", daemon=False
            )
            try:
                thread.start()
            except RuntimeError:
                self._watched = False

    def _set_timer(self, loop: AbstractEventLoop) -> None:
        # In the caller's own context, the timer would keep its run alive.
        loop.call_later(SOON_SECONDS, self._on_timer, loop, context=Context())

    def _on_timer(self, loop: AbstractEventLoop) -> None:
        now, carried, self._carried = time.monotonic(), self._carried, False
        if self._due is not None and carried and now - self._batch_began < BATCH_SECONDS:
            # Commits are coming often, and take the records along.
            self._due = now + SOON_SECONDS
            self._set_timer(loop)
            return
        self._due = None
        if self._release_batch() or self._shared or self._closing:
            # Whatever this leaves, the watching thread writes.
            self._store.start(self._close)

    def _watch(self, keep_alive: object) -> None:
        idle = 0
        while threading.main_thread().is_alive():
            time.sleep(_WATCH_SECONDS)
            due = self._due
            if due is None or time.monotonic() > due + _WATCH_SECONDS:
                self.flush()
            with self._state:
                idle = 0 if self._has_work() else idle + 1
                if idle == _IDLE_CHECKS:
                    self._watched, self._due = False, None
                    return
        self._watched = False
        self.flush()


_queues: WeakSet[DeferredWrites] = WeakSet()
_loops: dict[AbstractEventLoop, AsyncGenerator[None, None]] = {}


def _running_loop() -> AbstractEventLoop | None:
    asyncio: Any = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.get_running_loop()  # type: ignore[no-any-return]
    except RuntimeError:
        return None


def _flush_at_shutdown(loop: AbstractEventLoop) -> None:
    """A forked worker often exits with no clean-up once `asyncio.run` returns, and that closes async generators."""
    if loop in _loops:
        return

    async def until_shutdown() -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            if _loops.pop(loop, None):
                for queue in list(_queues):
                    queue.flush()

    for closed in [each for each in list(_loops) if each.is_closed()]:
        _loops.pop(closed, None)
    _loops[loop] = generator = until_shutdown()
    with contextlib.suppress(StopIteration):
        generator.asend(None).send(None)


def _in_child() -> None:
    # The parent writes what was waiting.
    for queue in list(_queues):
        queue._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
