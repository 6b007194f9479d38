"""The mix of tools that an agent usually calls for a set of roles, and how far a session strays from it."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from hexgate.integrity import sql as rows
from hexgate.integrity import stored
from hexgate.integrity.sessions import add_counts
from hexgate.store import Transaction

MIN_SESSIONS = 5
MIN_CALLS = 20
DRIFT_ALERT = 0.5
SYNC_SECONDS = 5.0
_DEVIATIONS = 3
_HALVE_AT = 100_000
_MAX_CACHED = 1000


@dataclass(slots=True)
class Baseline:
    """Also a lesson, which is a change to a baseline and is negative for a session that is being unlearnt."""

    sessions: int = 0
    tools: dict[str, int] = field(default_factory=dict)
    updated: float = 0.0
    v: int = stored.VERSION

    @property
    def established(self) -> bool:
        return self.sessions >= MIN_SESSIONS and sum(self.tools.values()) >= MIN_CALLS

    def drift(self, tools: Mapping[str, int]) -> float:
        """The share of these calls, from 0 to 1, that is more than chance would draw from this baseline.

        A tool that the baseline has never seen has no such margin, so it counts from the first call.
        """
        calls, total, excess = sum(tools.values()), sum(self.tools.values()), 0.0
        for tool, count in tools.items():
            usual = self.tools.get(tool, 0) / total
            excess += max(0.0, count / calls - usual - _DEVIATIONS * math.sqrt(usual * (1 - usual) / calls))
        return round(excess, 4)

    def add(self, lesson: Baseline) -> None:
        self.sessions += lesson.sessions
        add_counts(self.tools, lesson.tools)


def agent_key(app: str, agent: str) -> str:
    return rows.digest(repr((app, agent)))


class Baselines:
    """One agent's baselines. Every session shares them, so they are read and written only every few seconds."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._lock = threading.Lock()
        self._cached: dict[tuple[str, str], tuple[Baseline, float]] = {}
        self._lessons: dict[tuple[str, str], Baseline] = {}
        self._saved = 0.0

    @property
    def has_unsaved(self) -> bool:
        return bool(self._lessons)

    def get(self, tx: Transaction, app: str, roles: str, now: float) -> Baseline:
        cached = self._cached.get((app, roles))
        if cached and 0 <= now - cached[1] < SYNC_SECONDS:
            return cached[0]
        if len(self._cached) >= _MAX_CACHED:
            self._cached.clear()
        baseline = self._read(tx, app, roles)
        self._cached[app, roles] = (baseline, now)
        return baseline

    def teach(self, tx: Transaction, app: str, lessons: Mapping[str, Baseline], now: float) -> None:
        """Take a lesson for each set of roles. One that unlearns, or that a young baseline needs, is saved now."""
        due = not 0 <= now - self._saved < SYNC_SECONDS or any(
            lesson.sessions < 0 or not self.get(tx, app, roles, now).established
            for roles, lesson in lessons.items()
        )
        keyed = {(app, roles): lesson for roles, lesson in lessons.items()}
        if due and (lessons or self._lessons):
            self.save(tx, keyed)
        elif lessons:
            tx.after_commit(partial(self._remember, keyed))

    def _remember(self, lessons: Mapping[tuple[str, str], Baseline]) -> None:
        with self._lock:
            for key, lesson in lessons.items():
                self._lessons.setdefault(key, Baseline()).add(lesson)

    def forget(self) -> None:
        """Drop what this process holds, as the stored baselines have been reset."""
        with self._lock:
            self._cached, self._lessons = {}, {}

    def save(self, tx: Transaction, more: Mapping[tuple[str, str], Baseline] | None = None) -> None:
        """If this transaction fails, the ordinary runs of the last few seconds teach nothing."""
        now = time.time()
        with self._lock:
            lessons, self._lessons, self._saved = self._lessons, {}, now
        tx.lock(f"baselines {rows.digest(self._agent)}")
        for (app, roles), lesson in (*lessons.items(), *(more or {}).items()):
            baseline = self._read(tx, app, roles)
            baseline.add(lesson)
            # Halving lets old habits fade.
            scale = 2 if sum(baseline.tools.values()) > _HALVE_AT else 1
            baseline.tools = {tool: -(-count // scale) for tool, count in baseline.tools.items() if count > 0}
            baseline.sessions, baseline.updated = max(0, baseline.sessions), now
            rows.put_baseline(tx, agent_key(app, self._agent), roles, stored.dumps(baseline))
            self._cached[app, roles] = (baseline, now)

    def _read(self, tx: Transaction, app: str, roles: str) -> Baseline:
        body = rows.baseline(tx, agent_key(app, self._agent), roles)
        return Baseline(**stored.loads(body, "a baseline")) if body else Baseline()
