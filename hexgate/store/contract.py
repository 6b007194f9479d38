"""What every store does, whatever its engine."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from hexgate.runtime.threads import fulfil, result_of, running_future
from hexgate.store.deferred import DeferredWrites
from hexgate.store.transaction import WAIT_SECONDS, StoreError, T, Work


class Store(ABC):
    """Safe to share between threads, event loops and forked processes. It connects when first used.

    Work gives up when the store has taken none for `WAIT_SECONDS`, and every failure of the engine is a
    `StoreError`. `generation` goes up when the store is found to have been deleted or replaced.
    A store that `is_shared` outlives the hosts that write to it.
    """

    is_shared = False

    def __init__(self, name: str, workers: int) -> None:
        self.name = name
        self.generation = 0
        # With one writer at a time there is no order of locks to keep, so any work can share a commit.
        self.deferred = DeferredWrites(self, all_share=workers == 1)
        self._workers = workers
        self._succeeded = 0.0
        self._pool: tuple[int, ThreadPoolExecutor] | None = None

    def write(self, work: Work[T]) -> T:
        """Run `work` as one transaction: all of it is committed, or none. Deferred writes come first."""
        self.deferred.flush()
        return self.run_now(work, write=True)

    def read(self, work: Work[T]) -> T:
        self.deferred.flush()
        return self.run_now(work, write=False)

    def run_now(self, work: Work[T], *, write: bool) -> T:
        """`write` or `read`, ahead of any deferred writes."""
        return self._run(work, write, time.monotonic() + WAIT_SECONDS, patient=True)

    def start(self, work: Work[T], *, write: bool = True) -> Future[T]:
        """Begin a transaction without ever waiting on a lock or the network. Nothing can cancel it."""
        future: Future[T] = running_future()
        job = partial(fulfil, future, self._run_queued, work, write, time.monotonic())
        if self._pool is None or self._pool[0] != os.getpid():
            self._pool = (os.getpid(), ThreadPoolExecutor(self._workers, "hexgate-store"))
        try:
            self._pool[1].submit(job)
        except RuntimeError as error:
            # Pools take no work once the main thread has ended, though other threads may go on running agents.
            if "cannot schedule" not in str(error):
                raise
            job()
        return future

    async def submit(self, work: Work[T], *, write: bool = True) -> T:
        return await result_of(self.start(work, write=write))

    def close(self) -> None:
        """Write what is deferred, and drop the connections. The next use opens new ones."""
        self.deferred.flush()
        self._close()

    @abstractmethod
    def _close(self) -> None: ...

    @abstractmethod
    def _run(self, work: Work[T], write: bool, deadline: float, *, patient: bool) -> T:
        """One transaction, which must begin by `deadline`. A `patient` one may have slow statements."""

    def _run_queued(self, work: Work[T], write: bool, queued: float) -> T:
        # A long queue that is moving is load, not failure, so the wait counts from its last success.
        deadline = max(queued, self._succeeded) + WAIT_SECONDS
        run = partial(self._run, write=write, deadline=deadline, patient=False)
        result = self.deferred.carry(run, work) if write else run(work)
        self._succeeded = time.monotonic()
        return result

    def _failure(self, cause: object, told: str | None = None) -> StoreError:
        text = " ".join(str(cause).split())
        told = told or (cause.strerror if isinstance(cause, OSError) else None) or text
        return StoreError(f"the store {self.name} is not usable: {text}", f"the store is not usable: {told}")
