"""One run: its caller, the policy that it started under, and what it has done."""

from __future__ import annotations

import secrets
import threading
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hexgate.audit.masking import Masker
from hexgate.enforcer.guards import Guard
from hexgate.enforcer.witness import Witness
from hexgate.policy import PolicySet
from hexgate.policy.facts import FACTS
from hexgate.runtime import Decision, HexgateContext

if TYPE_CHECKING:
    from hexgate.enforcer.flow_witness import FlowWitness

MAX_REPEATS = 8
MAX_REFUSING_TURNS = 50

# For each request, the agent and tool of every step to its call, under that step's `place`.
Waiting = dict[str, dict[str, list[str]]]


@dataclass(slots=True)
class Part:
    """What a run did before a request held it up, or in one resumption. Parts add up to the whole run."""

    invocation: str
    seconds: float
    counts: dict[str, int]
    calls: dict[str, int]
    succeeded: list[str]
    approved: list[str]
    waiting: Waiting


class Run:
    """Calls of one run can be on several threads. `lock` makes reading its counts and adding to them one step.

    `usage` is all that it has used, and `saved` how much of that the store has. `waiting` has the requests
    that hold its calls. Once it has opened one it has a `part` in the store, beside its `other_parts`.
    """

    def __init__(
        self,
        id: str,
        app: str,
        agent: str,
        caller: HexgateContext,
        policy: PolicySet,
        guards: tuple[list[Guard], list[Guard]],
    ) -> None:
        self.id = self.invocation = id
        self.app = app
        self.agent = agent
        self.caller = caller
        self.policy = policy
        self.before, self.after = guards
        self.attributes = Masker().arguments(caller.attributes) if caller.attributes else {}
        self.lock = threading.RLock()
        self.counts: Counter[str] = Counter()
        self.calls: Counter[str] = Counter()
        self.succeeded: list[str] = []
        self.approved: list[str] = []
        self.usage: Counter[str] = Counter(invocations=1)
        self.saved: dict[str, int] = {}
        self.waiting: Waiting = {}
        self.part: str | None = None
        self.other_parts: list[Part] = []
        self.stopped: str | None = None
        self.ended = False
        self.witnesses: list[Witness] = []
        self.flow: FlowWitness | None = None
        self._started = time.monotonic()
        self._refused_this_turn: dict[int, str] = {}
        self._refused: Counter[int] = Counter()
        self._refusing_turns = 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def objection(self) -> str | None:
        """Why no call of this run may start any more, if that is so."""
        if self.stopped:
            return f"the run was stopped, as {self.stopped}"
        return "its run has ended" if self.ended else None

    @property
    def has_unsaved(self) -> bool:
        return self.part is not None or any(
            count != self.saved.get(name, 0) for name, count in list(self.usage.items())
        )

    def add(self, amounts: Mapping[str, int]) -> None:
        """Count a request to a model, or its tokens."""
        for metric, amount in amounts.items():
            self.counts[metric] += amount
            self.usage[metric] += amount

    def facts(self, tool: str, *, counted: bool = False) -> dict[str, Any]:
        """The `run.*` facts for a call of `tool`, which is left out if it has been `counted` already."""
        seconds, counts, calls, succeeded = self.seconds, self.counts, self.calls, self.succeeded
        for part in reversed(self.other_parts):
            seconds, succeeded = seconds + part.seconds, part.succeeded + succeeded
            counts, calls = Counter(part.counts) + counts, Counter(part.calls) + calls
        if counted:
            calls = calls - Counter([tool])
        return {
            **FACTS["run"],
            **counts,
            "id": self.id,
            "agent": self.agent,
            "elapsed_seconds": seconds,
            "tool_calls": calls.total(),
            "calls_of_this_tool": calls[tool],
            "tools_used": list(calls),
            "tools_succeeded": list(dict.fromkeys(succeeded)),
        }

    def hold(self) -> None:
        """Keep this run's counts in the store from now on, so that waiting for approval resets none."""
        self.part = self.part or secrets.token_hex(8)

    def own_part(self) -> Part:
        counts, calls, waiting = dict(self.counts), dict(self.calls), dict(self.waiting)
        return Part(
            self.invocation, self.seconds, counts, calls, list(self.succeeded), list(self.approved), waiting
        )

    def carry_on(self, snapshot: dict[str, Any]) -> None:
        """Go on as the run that a request held up. That is no new invocation."""
        self.id, self.other_parts, self.waiting = snapshot["id"], snapshot["parts"], snapshot["waiting"]
        self.usage["invocations"] = 0
        self.hold()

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
