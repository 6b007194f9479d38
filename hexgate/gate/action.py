"""What an adapter tells the gate: what an agent is trying to do, and what came of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple

from hexgate.runtime.call import Subject
from hexgate.runtime.plain import plain

NOTHING: Mapping[str, Any] = MappingProxyType({})


class Arguments(NamedTuple):
    """When the tool is run with `passed`, its function receives `judged`, which is given as plain data."""

    judged: dict[str, Any]
    passed: dict[str, Any]
    target: str | None = None
    """The agent or skill that the arguments name, where the tool can reach more than one."""
    keyed: Mapping[str, Any] = NOTHING
    """More for a rule to read, if the call is asked under the key of a skill."""
    missing: tuple[str, ...] = ()
    """Required arguments that the call lacks."""
    typed: Any = None
    """`judged` before it was made plain, if conversion may have filled in values that were not sent."""


Translator = Callable[[Mapping[str, Any]], Arguments]


def as_sent(args: Mapping[str, Any]) -> Arguments:
    return Arguments(plain(args), dict(args))


class Form(Enum):
    CALL = auto()
    """A tool call. Guards see it, it is counted, and its outcome is recorded."""
    START = auto()
    """The start of an agent whose every effect is a call that comes to the gate."""
    OPAQUE_START = auto()
    """The start of an agent that can have effects of its own."""
    OFFER = auto()
    """A tool that the model's provider would run. There is no call to hold, so it cannot wait for approval."""


class Confirmation(NamedTuple):
    """The caller's answer to a request, which came with the call in the caller's own run."""

    request_id: str
    confirmed: bool


class Action(NamedTuple):
    """One thing that `agent` tries. `sent` holds the arguments as the framework has them."""

    subject: Subject
    agent: str
    sent: Mapping[str, Any] = NOTHING
    translate: Translator = as_sent
    form: Form = Form.CALL
    within: tuple[str, ...] = ()
    """The agents around `agent`. A ban on one of them stops the action."""
    obstacle: str | None = None
    """A reason why the action cannot be gated, and so must not run."""
    resumable: bool = True
    """Whether the framework can make this call again once it is approved."""
    is_graph: bool = False
    """Whether all that the tool does is to run other nodes, each of which comes to the gate."""
    confirmation: Confirmation | None = None


class NoEffect(NamedTuple):
    """What `execute` gives if the tool did nothing, so that the call costs nothing.

    With `paused`, the tool has asked for a sign-in or a confirmation, and the same call will be made again.
    """

    result: Any
    paused: bool = False
