"""What every store does. The modules beside this one hold the statements, in SQL that both engines read."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from hexgate.runtime import HexgateError

T = TypeVar("T")

WAIT_SECONDS = 5.0


class StoreError(HexgateError):
    """The store could not be read or written. The message names the cause and holds no credentials.

    `told` is what a model or its user may hear: the cause, without the store's host or path.
    """

    def __init__(self, message: str, told: str | None = None) -> None:
        super().__init__(message)
        self.told = told or message


class Transaction(Protocol):
    """`lane` is a small number that no other open transaction on this store has.

    If an earlier transaction had the very same `streak`, then it was committed.
    """

    dialect: str
    lane: int
    streak: object

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        """Run a statement with `?` placeholders, and give its DB-API cursor."""

    def lock(self, name: str) -> None:
        """Wait until no other transaction holds `name`, and hold it to the end of this one."""


Work = Callable[[Transaction], T]


class Store(ABC):
    """Safe to share between threads, event loops and forked processes. It connects when first used.

    Work gives up when the store has taken none for `WAIT_SECONDS`, and every failure of the engine is a `StoreError`.
    """

    def __init__(self, name: str, workers: int) -> None:
        self.name = name
        self._workers = workers
        self._succeeded = 0.0
        self._pool: tuple[int, ThreadPoolExecutor] | None = None

    def write(self, work: Work[T]) -> T:
        """Run `work` as one transaction: all of it is committed, or none."""
        return self._run(work, True, time.monotonic() + WAIT_SECONDS)

    def read(self, work: Work[T]) -> T:
        return self._run(work, False, time.monotonic() + WAIT_SECONDS)

    async def submit(self, work: Work[T], *, write: bool = True) -> T:
        """`write` or `read`, without ever holding up the event loop on a lock or the network."""
        # Loading asyncio is a tenth of the command line's start, and whoever gets here has it.
        import asyncio

        return await asyncio.wrap_future(self._on_worker(self._run_queued, work, write, time.monotonic()))

    async def submit_soon(self, work: Work[object]) -> None:
        """`submit`, for a write that may share the next commit and be run again if that commit fails.

        It may return first, and then only logs a failure. The write comes before any later write to this
        store, and is tried within a few hundredths of a second.
        """
        await self.submit(work)

    @abstractmethod
    def close(self) -> None:
        """Drop the connections. The next use opens new ones."""

    @abstractmethod
    def _run(self, work: Work[T], write: bool, deadline: float) -> T: ...

    def _run_queued(self, work: Work[T], write: bool, queued: float) -> T:
        # A long queue that is moving is load, not failure, so the wait counts from its last success.
        result = self._run(work, write, max(queued, self._succeeded) + WAIT_SECONDS)
        self._succeeded = time.monotonic()
        return result

    def _on_worker(self, function: Callable[..., T], *args: object) -> Future[T]:
        if self._pool is None or self._pool[0] != os.getpid():
            self._pool = (os.getpid(), ThreadPoolExecutor(self._workers, "hexgate-store"))
        try:
            return self._pool[1].submit(function, *args)
        except RuntimeError as error:
            # Pools take no work once the main thread has ended, though other threads may go on running agents.
            if "cannot schedule" not in str(error):
                raise
        done: Future[T] = Future()
        done.set_result(function(*args))
        return done

    def _failure(self, cause: object, told: str | None = None) -> StoreError:
        text = " ".join(str(cause).split())
        told = told or (cause.strerror if isinstance(cause, OSError) else None) or text
        return StoreError(f"the store {self.name} is not usable: {text}", f"the store is not usable: {told}")
