"""Drives a stream of events in a `contextvars.Context` of its own, and from synchronous code."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import queue
import threading
import types
from collections.abc import AsyncGenerator, Awaitable, Generator
from typing import Any, TypeVar

T = TypeVar("T")


@types.coroutine
def in_context(context: contextvars.Context, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await in the current task, but with `context`'s variables, so none is ever seen by the awaiting code."""
    steps = awaitable.__await__()
    advance: Any = steps.send
    value: Any = None
    while True:
        try:
            waiting_on = context.run(advance, value)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        try:
            advance, value = steps.send, (yield waiting_on)
        except BaseException as error:
            advance, value = steps.throw, error


def iterate_in_thread(events: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Iterate on a loop in another thread, which works inside a running loop too.

    The stream moves only when it is asked for an item, so nothing more starts once the reader stops.
    """
    replies: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    wanted = asyncio.Semaphore(0)

    async def pump() -> None:
        replies.put(((asyncio.get_running_loop(), asyncio.current_task()), None))
        async with contextlib.aclosing(events):
            async for event in events:
                replies.put((event, None))
                await wanted.acquire()

    def main() -> None:
        try:
            asyncio.run(pump())
            replies.put((None, StopIteration()))
        except BaseException as error:
            replies.put((None, error))

    thread = threading.Thread(
        target=contextvars.copy_context().run, args=(main,), name="hexgate-run", daemon=True
    )
    thread.start()
    handles, error = replies.get()
    if error:
        raise error
    loop, task = handles
    try:
        while True:
            event, error = replies.get()
            if isinstance(error, StopIteration):
                return
            if error:
                raise error
            yield event
            loop.call_soon_threadsafe(wanted.release)
    finally:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(task.cancel)
        if thread is not threading.current_thread():
            thread.join()
