"""What a run has done, which rules read as `run.*`, `user_usage.*` and `agent_usage.*`."""

from __future__ import annotations

import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from hexgate.approvals import binding, held_runs
from hexgate.approvals.held_runs import Part, Waiting
from hexgate.gate.observer import RunInfo
from hexgate.limits import usage
from hexgate.limits.prices import BILLION
from hexgate.policy.engine.facts import COST, FACTS, USAGE_ROOTS, USAGE_WINDOWS
from hexgate.store import Transaction

_AGENT_USAGE, _USER_USAGE = USAGE_ROOTS


class Counts:
    """One run's counts. `RunState` holds the lock that guards them.

    A run that waits for approval goes on later in another invocation. From then on it has a `part` in the
    store, beside its `other_parts`, and they add up. `waiting` has the requests that hold its calls.
    """

    def __init__(self) -> None:
        self.totals: dict[str, int] = {}
        self.calls: dict[str, int] = {}
        self.succeeded: list[str] = []
        self.approved: list[str] = []
        self.waiting: Waiting = {}
        self.part: str | None = None
        self.other_parts: Sequence[Part] = ()
        self.read_temporary: Callable[[], Mapping[str, Mapping[str, Any]]] = dict
        self.invocation_is_stored = False
        self._started = time.monotonic()

    def copy(self) -> Counts:
        twin = object.__new__(Counts)
        vars(twin).update(vars(self))
        twin.totals, twin.calls = self.totals.copy(), self.calls.copy()
        twin.succeeded, twin.approved = self.succeeded.copy(), self.approved.copy()
        return twin

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def add(self, metric: str, amount: int = 1) -> None:
        self.totals[metric] = self.totals.get(metric, 0) + amount

    def add_call(self, tool: str, amount: int = 1) -> None:
        self.calls[tool] = self.calls.get(tool, 0) + amount
        if not self.calls[tool]:
            del self.calls[tool]

    def add_approved(self, tool: str) -> None:
        self.approved.append(tool)

    def add_success(self, tool: str) -> None:
        if tool not in self.succeeded:
            self.succeeded.append(tool)

    def keep_in_store(self, part: str | None = None) -> None:
        """Have a part in the store from now on, so that waiting resets no count."""
        self.part = self.part or part or new_part()

    def set(self, name: str, value: object) -> None:
        setattr(self, name, value)

    def facts(self, run: RunInfo, tool: str, *, counted: bool) -> dict[str, Any]:
        """The `run.*` facts for a call of `tool`, which is left out if it has been `counted` already."""
        seconds, succeeded = self.seconds, self.succeeded
        totals, calls = Counter(self.totals), Counter(self.calls)
        for part in reversed(self.other_parts):
            seconds, succeeded = seconds + part.seconds, part.succeeded + succeeded
            totals, calls = Counter(part.counts) + totals, Counter(part.calls) + calls
        if counted:
            calls -= Counter([tool])
        return {
            **FACTS["run"],
            **totals,
            COST: _dollars(totals),
            "id": run.id,
            "agent": run.agent,
            "elapsed_seconds": seconds,
            "tool_calls": calls.total(),
            "calls_of_this_tool": calls[tool],
            "tools_used": list(calls),
            "tools_succeeded": list(dict.fromkeys(succeeded)),
        }

    def save_part(self, tx: Transaction, run: RunInfo) -> None:
        if self.part:
            temporary = self.read_temporary() if self.waiting else None
            part = Part(
                run.invocation,
                self.seconds,
                self.totals,
                self.calls,
                self.succeeded,
                self.approved,
                self.waiting,
                binding.pack(temporary, run.keyring.writer.key) if temporary else "",
            )
            held_runs.save(tx, run_key(run), self.part, part)


def new_part() -> str:
    return secrets.token_hex(8)


def run_key(run: RunInfo) -> str:
    return held_runs.key(run.app, run.caller.user_id, run.id)


@lru_cache(maxsize=1024)
def usage_read(paths: frozenset[str]) -> tuple[tuple[str, str], ...]:
    """The root and window of each usage fact among `paths`, the agent's first."""
    found = {(path.partition(".")[0], path.rpartition("_")[2]) for path in paths}
    return tuple(sorted(each for each in found if each[0] in USAGE_ROOTS))


def lock_usage(tx: Transaction, run: RunInfo) -> None:
    for subject in _subjects(run).values():
        usage.lock(tx, *subject)


def read_usage(
    tx: Transaction, run: RunInfo, counts: Counts, paths: frozenset[str], now: float
) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for root, window in usage_read(paths):
        used = usage.read(tx, *_subjects(run)[root], USAGE_WINDOWS[window], now)
        if counts.invocation_is_stored and counts.seconds < USAGE_WINDOWS[window]:
            # The run that is asking is not one of those that came before it.
            used["invocations"] = max(0, used["invocations"] - 1)
        facts.setdefault(root, {}).update({f"{metric}_{window}": count for metric, count in used.items()})
        if f"{root}.{COST}_{window}" in paths:
            spent = usage.read(tx, *_subjects(run)[root], USAGE_WINDOWS[window], now, usage.COST_METRICS)
            facts[root][f"{COST}_{window}"] = (
                math.nan if counts.totals.get(usage.UNPRICED) else _dollars(spent)
            )
    return facts


def _dollars(used: Mapping[str, int]) -> float:
    """No test of NaN is true or false."""
    return math.nan if used[usage.UNPRICED] else used[usage.NANO_USD] / BILLION


def add_usage(tx: Transaction, run: RunInfo, amounts: Mapping[str, int]) -> None:
    if any(amounts.values()):
        for subject in _subjects(run).values():
            usage.add(tx, *subject, amounts, time.time())


def _subjects(run: RunInfo) -> dict[str, tuple[str, str]]:
    """All runs of an agent queue for its usage, so that is kept only if the policy reads it."""
    read = usage_read(run.policy.facts)
    agent = {_AGENT_USAGE: ("agent", run.agent)} if read and read[0][0] == _AGENT_USAGE else {}
    return agent | {_USER_USAGE: ("user", run.caller.user_id)}
