"""Blocking work on a thread that belongs to no event loop and never holds up the process's exit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class Job(Generic[T]):
    """Starts `work` at once. Any number of threads and loops may wait on `future`; none can cancel it."""

    def __init__(self, name: str, work: Callable[[], T]) -> None:
        self.future: Future[T] = Future()
        self.future.set_running_or_notify_cancel()
        self._thread = threading.Thread(target=self._run, args=(work,), name=name, daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        """False once the work has ended, and in a forked child, which has no such thread."""
        return self._thread.is_alive() and not self.future.done()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self.future.set_result(work())
        except Exception as error:
            self.future.set_exception(error)
