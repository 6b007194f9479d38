"""Streams committed records to the application's function, from a thread that no call waits for."""

from __future__ import annotations

import asyncio
import atexit
import inspect
import logging
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakSet

import orjson

logger = logging.getLogger("hexgate")

ExportFunction = Callable[[dict[str, Any]], object]
MAX_WAITING = 10_000
DRAIN_SECONDS = 5.0
_IDLE_SECONDS = 30.0


class Exporter:
    """Records that find `MAX_WAITING` others ahead of them are dropped. The log still has them."""

    _running: bool
    _dropped: int

    def __init__(self, function: ExportFunction) -> None:
        self._function = function
        self._start_afresh()
        _exporters.add(self)

    def put(self, line: str) -> None:
        with self._changed:
            if len(self._waiting) < MAX_WAITING:
                self._waiting.append(line)
            else:
                if not self._dropped:
                    logger.error("The exporter is %d records behind, so new ones skip it.", MAX_WAITING)
                self._dropped += 1
            self._changed.notify_all()
            if not self._running:
                try:
                    threading.Thread(target=self._work, name="hexgate-exporter", daemon=True).start()
                    self._running = True
                except RuntimeError as error:
                    logger.error("The exporter could not start: %s", error)

    def drain(self) -> None:
        """Wait a few seconds at most for the records that are still to go, and let the thread end."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
            if not self._changed.wait_for(lambda: not self._waiting, DRAIN_SECONDS):
                logger.error("The exporter has not taken its last %d records.", len(self._waiting))

    def _start_afresh(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[str] = deque()
        self._running = self._failing = self._closing = False
        self._dropped = 0

    def _work(self) -> None:
        with asyncio.Runner() as loop:
            while (line := self._next()) is not None:
                self._export(line, loop)
                with self._changed:
                    self._waiting.popleft()
                    self._changed.notify_all()

    def _next(self) -> str | None:
        with self._changed:
            if self._dropped and not self._waiting:
                logger.error(
                    "%d records skipped the exporter; `hexgate audit export` has them.", self._dropped
                )
                self._dropped = 0
            # An async function may hold clients that are bound to this thread's loop, so that loop is kept.
            idle = None if inspect.iscoroutinefunction(self._function) else _IDLE_SECONDS
            self._changed.wait_for(lambda: self._waiting or self._closing, idle)
            self._running = bool(self._waiting)
            return self._waiting[0] if self._running else None

    def _export(self, line: str, loop: asyncio.Runner) -> None:
        try:
            answer = self._function(orjson.loads(line))
            if inspect.isawaitable(answer):
                loop.run(_awaited(answer))
        except BaseException as error:  # The boundary with users' code, which must not end this thread.
            if not self._failing:
                logger.error(
                    "The exporter raised %s, and loses records until it recovers.", type(error).__name__
                )
            self._failing = True
        else:
            self._failing = False


async def _awaited(answer: Awaitable[object]) -> None:
    await answer


_exporters: WeakSet[Exporter] = WeakSet()


def _each(method: Callable[[Exporter], None]) -> None:
    for exporter in list(_exporters):
        method(exporter)


atexit.register(_each, Exporter.drain)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _each(Exporter._start_afresh))
