"""Choosing which tool outcomes are reported to Moltbot Den."""

import random
import threading

from hexgate.identity.wire import Json

MAX_PER_HOUR = 25
SPACING = 3600 // MAX_PER_HOUR + 1


class QualitySampler:
    """Holds one outcome, drawn evenly from all since the last report, so all of an hour is sampled."""

    def __init__(self) -> None:
        self.ready_at = float("-inf")
        self.pending: Json | None = None
        self._seen = 0
        self._lock = threading.Lock()

    def offer(self, tool: str, failure: str | None) -> None:
        with self._lock:
            self._seen += 1
            if random.randrange(self._seen) == 0:
                self.pending = {
                    "event_type": "tool_outcome",
                    "quality_score": 0.0 if failure else 1.0,
                    "context": f"{tool[:100]}: {failure or 'ok'}",
                    "domain": "adk",
                }

    def take(self, now: float) -> Json | None:
        """The event to send now, if there is one and the rate allows it."""
        with self._lock:
            if self.pending is None or now < self.ready_at:
                return None
            event, self.pending, self._seen, self.ready_at = self.pending, None, 0, now + SPACING
            return event
