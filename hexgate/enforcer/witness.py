"""What watches a run's content, and turns it into facts for the policy."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from hexgate.policy import Plan
from hexgate.runtime import Call
from hexgate.store.contract import Work


class Source(StrEnum):
    USER = "user"
    """What the user sent. A request that one agent hands to another is not this."""
    RESULT = "result"
    """What a tool gave or raised. The value is None for a tool that the provider runs out of sight."""
    DESCRIPTION = "description"
    MEMORY = "memory"
    THOUGHT = "thought"
    ANSWER = "answer"


class Seen(NamedTuple):
    """`tool` is set for a result and a description. `call` and `record` are set if the result is of a call that ran."""

    source: Source
    value: Any
    agent: str | None = None
    tool: str | None = None
    call: Call | None = None
    record: str | None = None


class Witness(Protocol):
    """Belongs to one run, whose calls can be on several threads and loops.

    If `gather` raises the call is denied, and if `observe` raises the run is stopped.
    """

    async def gather(self, call: Call, plan: Plan) -> Mapping[str, Any] | None:
        """Entries for `Call.facts`, if this plan reads any of this witness's."""

    async def observe(self, seen: Seen) -> None: ...

    def tally(self, tool: str, event: str) -> None:
        """A tool call was decided, and `event` is the outcome, or it ran and failed, and `event` is `error`."""
        return

    def unsaved(self) -> Work[object] | None:
        """What to write, if anything, in the transaction that seals the run's records.

        The run has ended or paused, so this may be asked again. A failure is logged, and not tried again.
        """
        return None
