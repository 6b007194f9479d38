"""How optional features take part in a run.

An observer reads content, supplies facts for the policy to judge, and stops the run by raising. It has no
way to allow a call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from hexgate.audit.keyring import Keyring
from hexgate.gate.action import Action
from hexgate.policy import Plan, PolicySet
from hexgate.runtime import Call, Decision, HexgateContext
from hexgate.store import Store, Work


class RunInfo(NamedTuple):
    """What never changes in a run. `id` differs from `invocation` once a held run has been resumed."""

    id: str
    invocation: str
    app: str
    agent: str
    caller: HexgateContext
    policy: PolicySet
    shadow: bool
    store: Store
    keyring: Keyring


class Source(StrEnum):
    USER = "user"
    """What the user sent. A request that one agent hands to another is not this."""
    RESULT = "result"
    """What a tool gave or raised. The value is None for a tool that the provider runs out of sight."""
    DESCRIPTION = "description"
    MEMORY = "memory"
    THOUGHT = "thought"
    ANSWER = "answer"
    SESSION = "session"
    """What the session brings to the run, as a `History`. It comes once, when the caller has been admitted."""
    STATE = "state"
    """Changes to the session's state, before they are stored."""


class History(NamedTuple):
    """A session before this run. `run` is the latest in which a model or a tool had a part.

    `state` is the session's own, which the framework changes in place. The rest is read only if that run went
    untracked: what the user said, and each call's arguments.
    """

    run: str | None
    state: Mapping[str, Any]
    said: Callable[[], list[str]] = list
    passed: Callable[[], list[Any]] = list


class Content(NamedTuple):
    """`tool` is set for a result and a description. `call` and `record` are set if the result is of a call that ran."""

    source: Source
    value: Any
    agent: str | None = None
    tool: str | None = None
    call: Call | None = None
    record: str | None = None


class Decided(NamedTuple):
    """`tool` is the tool's name with secrets masked, and `record` is the id of the decision's record."""

    decision: Decision
    is_call: bool
    tool: str
    record: str | None
    seconds: float


class Status(StrEnum):
    """How a call ended."""

    OK = "ok"
    ERROR = "error"
    PAUSED = "paused"
    CANCELLED = "cancelled"


class Observer:
    """Belongs to one run, whose calls can be on several threads and loops.

    `supplies` is the entry of `Call.facts` that `gather` fills. With `in_turn`, a call is gathered only once
    the calls before it have started. With `is_read`, the policy reads what the observer stores, so the run
    waits for its `closing`.
    """

    supplies = ""
    in_turn = False
    is_read = False

    async def gather(self, action: Action, call: Call, plan: Plan) -> Mapping[Any, Any] | None:
        """The facts that `plan` reads, if any. If this raises, the action is refused."""
        return None

    async def observe(self, content: Content) -> None:
        """If this raises, the run stops."""

    def decided(self, decided: Decided) -> None:
        """An action was recorded, or refused."""

    def ended(self, call: Call, status: Status) -> None:
        """A call that had started has ended."""

    async def closing(self) -> Work[object] | None:
        """What to store as the run ends. It is asked again if a call outlasts the run."""
        return None


ObserverFactory = Callable[[RunInfo], Observer | None]
