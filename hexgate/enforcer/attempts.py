"""What an adapter hands to the gate, and what it gets back."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from hexgate.audit.masking import Masker
from hexgate.runtime import Decision, HexgateError
from hexgate.runtime.plain import plain


class Kind(Enum):
    CALL = auto()
    """A tool call. Guards see it, it is counted, and its outcome is recorded."""
    ENTRY = auto()
    """The start of an agent that can have effects of its own."""
    PASSAGE = auto()
    """The start of an agent whose every effect is a call that comes to the gate."""
    OFFER = auto()
    """A tool that the model's provider would run. There is no call to hold, so it cannot wait for approval."""


class Translation(NamedTuple):
    """`judged` is what the function will receive, as plain data, when the tool is run with `passed`."""

    judged: dict[str, Any]
    passed: dict[str, Any]
    route: str | None = None


class Step(NamedTuple):
    """A call, in enough detail to make it again."""

    agent: str
    tool: str
    args: Mapping[str, Any]


def place(trail: Sequence[Step]) -> str:
    """Tells apart two calls of one agent. It is too short to confirm a guess at a secret argument."""
    return hashlib.sha256(json.dumps(plain(trail), default=lambda _: None).encode()).hexdigest()[:4]


def _same(one: object, other: object) -> bool:
    """`==` alone takes `5.0` for `5`."""
    return one == other and repr(one) == repr(other)


@dataclass(slots=True)
class Attempt:
    """A call as the framework has it.

    `within` names the agents around `agent`, and any that the call leads into. `trail` has the calls that
    this one is inside. When a request is resumed, `grant` is its id on the held call, and `retraced` marks
    each call of its trail. `settled` says that the policy has had its say, so only bans are left to check.
    `obstacle` is a reason to refuse that the adapter has found. `refusal` is set if a held call is refused.
    """

    tool: str
    agent: str
    sent: Mapping[str, Any]
    translate: Callable[[Mapping[str, Any]], Translation]
    kind: Kind = Kind.CALL
    within: tuple[str, ...] = ()
    trail: tuple[Step, ...] = ()
    grant: str | None = None
    retraced: bool = False
    resumable: bool = True
    settled: bool = False
    obstacle: str | None = None
    refusal: str | None = None

    def translated(self, args: Mapping[str, Any]) -> tuple[Translation, str | None]:
        """The translation, and the objection if there can be none."""
        try:
            return self.translate(args), None
        except Exception as error:
            cause = str(error) if isinstance(error, HexgateError) else type(error).__name__
            return Translation({}, dict(self.sent)), f"its arguments could not be read ({cause})"

    def rewritten(
        self, sent: Mapping[str, Any], judged: Mapping[str, Any], wanted: Any
    ) -> tuple[Mapping[str, Any], Translation, str | None]:
        """`sent` after a guard has turned its `judged` form into `wanted`, and what `translated` gives for that.

        An argument that the guard left alone stays as it was sent. Its plain form may convert to another value.
        """
        if not isinstance(wanted, Mapping):
            return sent, Translation({}, dict(sent)), "a guard replaced its arguments with no mapping"
        kept = [name for name in wanted if name in judged and _same(wanted[name], judged[name])]
        args = {**wanted, **{name: sent[name] for name in kept if name in sent}}
        translation, objection = self.translated(args)
        # What was sent under an alias has no name to be kept by.
        if not objection and sent.keys() - judged.keys():
            for name in kept:
                if name not in sent and translation.judged.get(name) != judged[name]:
                    objection = f"a guard's rewrite would also change `{name}`"
        return args, translation, objection


@dataclass(slots=True)
class Ticket:
    """The gate's answer. The tool may start, with `passed`, only if `runs`, which shadow mode also grants."""

    decision: Decision
    runs: bool
    passed: dict[str, Any]
    masker: Masker
    record: str | None = None
    started: float = 0.0
    withheld: str | None = None
