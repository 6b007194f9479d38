"""All that changes in one run, and the lock that guards it. Its calls can be on several threads."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from hexgate.audit.masking import Masker
from hexgate.gate.counts import Counts, add_usage, usage_read
from hexgate.gate.guards import Guard
from hexgate.gate.observer import Content, Observer, RunInfo
from hexgate.runtime import Call, Decision
from hexgate.runtime.context import Scope
from hexgate.runtime.tenants import tenant_field
from hexgate.store import StoreError, Transaction, Work

logger = logging.getLogger("hexgate")

MAX_REPEATS = 8
MAX_REFUSING_TURNS = 50


class RunState:
    def __init__(
        self, info: RunInfo, observers: Sequence[Observer], guards: tuple[list[Guard], list[Guard]]
    ) -> None:
        self.info = info
        self.observers = observers
        self.guards_before, self.guards_after = guards
        self.scope = Scope(info.caller, None)
        self.attributes = Masker().arguments(info.caller.attributes) if info.caller.attributes else {}
        self.reads_usage = bool(usage_read(info.policy.facts))
        self.lock = threading.RLock()
        self.counts = Counts()
        # The transaction that is deciding this run's calls. There is one at a time, so that counts are exact.
        self.deciding: Future[Any] | None = None
        self.store_generation: int | None = None
        self.refusal_texts: set[str] = set()
        self._unsaved_usage: dict[str, int] = {"invocations": 1}
        self._stopped: str | None = None
        self._ended = False
        self._refused_this_turn: dict[int, str] = {}
        self._refused: Counter[int] = Counter()
        self._refusing_turns = 0

    @property
    def stopped(self) -> str | None:
        return self._stopped

    @property
    def ended(self) -> bool:
        return self._ended

    @property
    def objection(self) -> str | None:
        """Why no action of this run may start any more, if that is so."""
        if self._stopped:
            return f"the run was stopped, as {self._stopped}"
        return "its run has ended" if self._ended else None

    def stop(self, reason: str) -> None:
        """The first reason stands, and nothing starts a stopped run again."""
        with self.lock:
            self._stopped = self._stopped or reason

    def stop_for_fault(self, reason: str) -> None:
        """Stop because a rule could no longer be enforced. In shadow mode none is, so the run goes on."""
        if not self.info.shadow:
            self.stop(reason)

    def end(self) -> None:
        self._ended = True

    def change(self, method: Callable[..., None], *args: object) -> None:
        """Call one of the methods of `Counts` on this run's."""
        with self.lock:
            method(self.counts, *args)

    def snapshot(self) -> Counts:
        with self.lock:
            return self.counts.copy()

    def use(self, amounts: Mapping[str, int]) -> None:
        """Add to the usage that is still to be stored."""
        with self.lock:
            for metric, amount in amounts.items():
                self._unsaved_usage[metric] = self._unsaved_usage.get(metric, 0) + amount

    def take_usage(self) -> dict[str, int]:
        """The usage that is still to be stored. Whoever takes it stores it, or gives it back to `use`."""
        with self.lock:
            taken, self._unsaved_usage = self._unsaved_usage, {}
        return taken

    def store_usage(self, tx: Transaction, amounts: Mapping[str, int]) -> None:
        add_usage(tx, self.info, amounts)
        if amounts.get("invocations"):
            tx.after_commit(partial(self.change, Counts.set, "invocation_is_stored", True))

    def saving(self) -> Work[None] | None:
        """The write that stores this run's usage, and its counts if it has a part in the store."""
        amounts = self.take_usage()

        def save(tx: Transaction) -> None:
            self.store_usage(tx, amounts)
            if self.counts.part:
                self.snapshot().save_part(tx, self.info)

        return save if self.counts.part or any(amounts.values()) else None

    async def observe(self, content: Content) -> bool:
        """Show content to each observer, and say whether all took it in. If one did not, the run stops."""
        tracked = True
        for observer in self.observers:
            try:
                await observer.observe(content)
            except Exception as error:
                cause = log_failure("What a run read could not be tracked", error)
                self.stop_for_fault(f"what it read could not be tracked ({cause})")
                tracked = False
        return tracked

    def note_refusal(self, decision: Decision, text: str) -> None:
        with self.lock:
            self._refused_this_turn[hash((decision.tool, repr(decision.args)))] = decision.tool
            self.refusal_texts.add(text)

    def next_turn(self) -> None:
        """Stop the run if its model keeps making refused calls."""
        if not self._refused_this_turn:
            return
        with self.lock:
            refused, self._refused_this_turn = self._refused_this_turn, {}
            self._refusing_turns += 1
            self._refused.update(refused.keys())
            for call, tool in refused.items():
                if self._refused[call] >= MAX_REPEATS:
                    self.stop(f"the model made the same refused call to '{tool[:80]}' {MAX_REPEATS} times")
            if self._refusing_turns >= MAX_REFUSING_TURNS:
                self.stop(f"the model made refused calls in {MAX_REFUSING_TURNS} turns")

    def about(self, call: Call, masker: Masker) -> dict[str, Any]:
        """The fields that every record of a call has."""
        info = self.info
        return {
            "user": info.caller.user_id,
            "session": info.caller.session_id,
            "run": info.id,
            "agent": call.agent,
            "tool": masker.label(call.tool),
            "shadow": info.shadow,
            **tenant_field(info.caller.tenant),
        }


def log_failure(what: str, error: BaseException) -> str:
    """Gives the cause that the model and the user may hear. A store's own text has its host, user or path."""
    if isinstance(error, StoreError):
        logger.error("%s: %s", what, error)
        return error.told
    logger.error("%s: %s", what, type(error).__name__)
    return type(error).__name__
