"""The fullest budgets, for a page that redraws every few seconds. Finding them reads every budget."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from hexgate.limits.budgets import Budget, fullest, in_use
from hexgate.store import Store, StoreError

logger = logging.getLogger("hexgate")

MAX_BUDGETS = 1000
_SEARCHES = 64
_AT_ONCE = 250
_WAIT_SECONDS = 0.05
# A reading that is too slow to wait for takes at most one part in this many of a core.
_SHARE = 30


@dataclass(slots=True)
class Reading:
    """`budgets` is None until they are first read, which was at the time `read`."""

    budgets: list[Budget] | None = None
    read: float = 0.0
    due: float = 0.0


class FullestBudgets:
    """Reads in the background, one search at a time. `give_way` waits for requests that are being answered."""

    def __init__(self, store: Store, give_way: Callable[[], None]) -> None:
        self._store, self._give_way = store, give_way
        self._busy = threading.Lock()
        self._readings = lru_cache(_SEARCHES)(lambda search, tenant: Reading())

    def latest(self, search: str, tenant: str | None = None) -> Reading:
        reading: Reading = self._readings(search, tenant)
        if time.monotonic() >= reading.due and self._busy.acquire(blocking=False):
            reader = threading.Thread(target=self._read, args=(search, tenant, reading), daemon=True)
            reader.start()
            reader.join(_WAIT_SECONDS)
        return reading

    def _read(self, search: str, tenant: str | None, reading: Reading) -> None:
        started, spent, now = time.monotonic(), time.thread_time(), time.time()
        try:
            reading.budgets, reading.read = (
                fullest(self._paced(started, now, tenant), MAX_BUDGETS, search),
                now,
            )
            if time.monotonic() - started > _WAIT_SECONDS:
                reading.due = started + (time.thread_time() - spent) * _SHARE
        except StoreError as error:
            logger.error("%s", error)
        finally:
            self._busy.release()

    def _paced(self, started: float, now: float, tenant: str | None) -> Iterator[Budget]:
        for count, budget in enumerate(in_use(self._store, now, tenant), 1):
            if count % _AT_ONCE == 0 and time.monotonic() - started > _WAIT_SECONDS:
                self._give_way()
            yield budget
