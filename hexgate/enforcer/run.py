"""One run: its caller, the policy that it started under, and what it has done."""

from __future__ import annotations

import threading
import time
from collections import Counter
from typing import Any

from hexgate.audit.masking import Masker
from hexgate.enforcer.guards import Guard
from hexgate.enforcer.witness import Witness
from hexgate.policy import PolicySet
from hexgate.policy.facts import FACTS
from hexgate.runtime import Decision, HexgateContext

MAX_REPEATS = 8
MAX_REFUSING_TURNS = 50


class Run:
    """Calls of one run can be on several threads. `lock` makes reading its counts and adding to them one step."""

    def __init__(
        self,
        id: str,
        app: str,
        agent: str,
        caller: HexgateContext,
        policy: PolicySet,
        guards: tuple[list[Guard], list[Guard]],
    ) -> None:
        self.id = id
        self.app = app
        self.agent = agent
        self.caller = caller
        self.policy = policy
        self.before, self.after = guards
        self.attributes = Masker().arguments(caller.attributes) if caller.attributes else {}
        self.lock = threading.Lock()
        self.counts: Counter[str] = Counter()
        self.calls: Counter[str] = Counter()
        self.succeeded: list[str] = []
        self.stopped: str | None = None
        self.ended = False
        self.witnesses: list[Witness] = []
        self._started = time.monotonic()
        self._refused_this_turn: dict[int, str] = {}
        self._refused: Counter[int] = Counter()
        self._refusing_turns = 0

    def facts(self, tool: str) -> dict[str, Any]:
        """The `run.*` facts for a call of `tool`."""
        return {
            **FACTS["run"],
            **self.counts,
            "id": self.id,
            "agent": self.agent,
            "elapsed_seconds": time.monotonic() - self._started,
            "tool_calls": self.calls.total(),
            "calls_of_this_tool": self.calls[tool],
            "tools_used": list(self.calls),
            "tools_succeeded": list(self.succeeded),
        }

    def snapshot(self) -> dict[str, Any]:
        return {"id": self.id, "counts": self.counts, "calls": self.calls, "succeeded": self.succeeded}

    def carry_on(self, snapshot: dict[str, Any]) -> None:
        """Go on from a run that a request held up, so that waiting for approval resets no count."""
        self.id = snapshot["id"]
        self.counts, self.calls = Counter(snapshot["counts"]), Counter(snapshot["calls"])
        self.succeeded = snapshot["succeeded"]

    def note_refusal(self, decision: Decision) -> None:
        self._refused_this_turn[hash((decision.tool, repr(decision.args)))] = decision.tool

    def next_turn(self) -> None:
        """Call before each request to a model. It sets `stopped` if the model keeps making refused calls."""
        if not self._refused_this_turn:
            return
        refused, self._refused_this_turn = self._refused_this_turn, {}
        self._refusing_turns += 1
        for call, tool in refused.items():
            self._refused[call] += 1
            if self._refused[call] >= MAX_REPEATS:
                self.stopped = (
                    self.stopped
                    or f"the model made the same refused call to '{tool[:80]}' {MAX_REPEATS} times"
                )
        if self._refusing_turns >= MAX_REFUSING_TURNS:
            self.stopped = self.stopped or f"the model made refused calls in {MAX_REFUSING_TURNS} turns"
