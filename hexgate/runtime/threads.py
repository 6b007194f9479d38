"""Blocking work for async code.

Nothing here uses asyncio's default pool. That pool is small and the framework shares it, so a call that
waited on it could be stuck behind other users' approvals, or behind the very thread that waits for it.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def running_future() -> Future[Any]:
    """A future that no waiter can cancel, because its work goes on whatever happens to the waiter."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def fulfil(future: Future[T], function: Callable[..., T], *args: object) -> None:
    try:
        result = function(*args)
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)


async def result_of(future: Future[T]) -> T:
    if future.done():
        return future.result()
    # Loading asyncio is a tenth of the command line's start, and whoever gets here has it.
    import asyncio

    return await asyncio.wrap_future(future)


async def in_thread(function: Callable[..., T], *args: object) -> T:
    """Call `function` on a new thread, with the caller's context variables."""
    future: Future[T] = running_future()
    work = (fulfil, future, function, *args)
    threading.Thread(target=contextvars.copy_context().run, args=work, name="hexgate", daemon=True).start()
    return await result_of(future)
