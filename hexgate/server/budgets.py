"""The fullest budgets, for a page that redraws every few seconds. Finding them reads every budget."""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import dataclass
from functools import lru_cache

from hexgate.enforcer.control import Control
from hexgate.limits import Budget
from hexgate.store import StoreError

logger = logging.getLogger("hexgate")

MAX_BUDGETS = 1000
_SEARCHES = 16
_WAIT_SECONDS = 0.05
# A reading that is too slow to wait for is repeated in at most one part in this many of the time.
_SHARE = 30


@dataclass(slots=True)
class Reading:
    """`budgets` is None until they are first read, which was at the time `read`."""

    budgets: list[Budget] | None = None
    read: float = 0.0
    due: float = 0.0


class FullestBudgets:
    """Reads in the background, one search at a time, so that no page waits long."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._busy = threading.Lock()
        self._readings = lru_cache(_SEARCHES)(lambda search: Reading())

    def latest(self, search: str) -> Reading:
        reading: Reading = self._readings(search)
        if time.monotonic() >= reading.due and self._busy.acquire(timeout=_WAIT_SECONDS):
            reader = threading.Thread(target=self._read, args=(search, reading), daemon=True)
            reader.start()
            reader.join(_WAIT_SECONDS)
        return reading

    def _read(self, search: str, reading: Reading) -> None:
        started, now = time.monotonic(), time.time()
        try:
            reading.budgets, reading.read = self._control.budgets(limit=MAX_BUDGETS, search=search), now
            if (took := time.monotonic() - started) > _WAIT_SECONDS:
                reading.due = started + took * _SHARE
        except StoreError as error:
            logger.error("%s", error)
        finally:
            self._busy.release()
