"""What was decided about a call, and how the model is told."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

from hexgate.runtime.call import Call
from hexgate.runtime.context import HexgateContext

DEFAULT_APPROVAL_SECONDS = 3600
# The narrowest is first.
SCOPES = ("run", "session", "user", "agent")


class Outcome(StrEnum):
    ALLOW = "allow"
    DENY = "deny"
    APPROVAL_REQUIRED = "approval_required"


class Limit(NamedTuple):
    """A budget on the rule called `rule`: of calls or, with `argument`, of that argument's sum.

    `max` is a number, or the path that gives one. `per` is one of `SCOPES`, or a path whose every value has
    its own budget.
    """

    rule: str
    argument: tuple[str, ...] | None
    max: Decimal | str
    per: str
    window: int | None

    @property
    def reads(self) -> tuple[str, ...]:
        """The paths in `max` and `per`."""
        return tuple(each for each in (self.max, self.per) if isinstance(each, str) and each not in SCOPES)

    def __str__(self) -> str:
        what = f"in total of args.{'.'.join(self.argument)}" if self.argument else "calls"
        most = self.max if isinstance(self.max, str) else f"{self.max:f}"
        return f"{most} {what} per {self.per}" + (f" in {duration(self.window)}" if self.window else "")


@dataclass(frozen=True, slots=True)
class Ruling:
    """The part of a decision that does not depend on the arguments, so it can be made ahead of the call.

    `limits` are those that the call spends. `spent` is the one that refused it, if one did. `hide` has the
    fields of the result that the model must not get. A held call needs a yes from `quorum` people other than
    the caller and, with `confirm`, from the caller.
    """

    outcome: Outcome
    reason: str
    role: str | None = None
    file: str | None = None
    line: int | None = None
    advice: str | None = None
    limits: tuple[Limit, ...] = ()
    spent: Limit | None = None
    approvers: tuple[str, ...] = ()
    expires_in: int = DEFAULT_APPROVAL_SECONDS
    request_id: str | None = None
    hide: tuple[str, ...] = ()
    quorum: int = 1
    confirm: bool = False


class Decision(NamedTuple):
    """The answer for one call. It is true only if the call may run."""

    ruling: Ruling
    call: Call

    @property
    def outcome(self) -> Outcome:
        return self.ruling.outcome

    @property
    def allowed(self) -> bool:
        return self.ruling.outcome is Outcome.ALLOW

    @property
    def reason(self) -> str:
        return self.ruling.reason

    @property
    def role(self) -> str | None:
        """The role whose rule decided. None for a caller with no roles, and for `forbid` rules and bans."""
        return self.ruling.role

    @property
    def file(self) -> str | None:
        return self.ruling.file

    @property
    def line(self) -> int | None:
        return self.ruling.line

    @property
    def request_id(self) -> str | None:
        """The approval request that holds this call, or that let it through."""
        return self.ruling.request_id

    @property
    def tool(self) -> str:
        return self.call.tool

    @property
    def args(self) -> Mapping[str, Any]:
        return self.call.args

    @property
    def caller(self) -> HexgateContext:
        return self.call.caller

    @property
    def agent(self) -> str | None:
        return self.call.agent

    @property
    def rule(self) -> str | None:
        """`file:line` of the rule that decided."""
        return f"{self.ruling.file}:{self.ruling.line}" if self.ruling.file else None

    def __bool__(self) -> bool:
        return self.allowed

    def __repr__(self) -> str:
        # Arguments stay out, so that logging a decision cannot leak one.
        return (
            f"Decision({self.outcome.value}, tool={self.tool!r}, role={self.role!r}, reason={self.reason!r})"
        )

    def amended(self, **changes: Any) -> Decision:
        """This decision with some fields of its ruling replaced."""
        return Decision(replace(self.ruling, **changes), self.call)

    def as_error_message(self) -> str:
        """The text that the model gets in place of the tool's result."""
        marker, advice = "policy_denied", "Tell the user what was refused, or take another approach."
        if self.outcome is Outcome.APPROVAL_REQUIRED:
            request = f"request {self.request_id}" if self.request_id else "it"
            people = "a person" if self.ruling.quorum == 1 else f"{self.ruling.quorum} people"
            needs = ["they must confirm"] * self.ruling.confirm
            needs += [f"{people} must approve"] if self.ruling.quorum else []
            marker, advice = "approval_required", f"Tell the user that {' and '.join(needs)} {request} first."
        advice = self.ruling.advice or f"Do not repeat this call now. {advice}"
        return f"[{marker}] Tool '{self.tool[:256]}' did not run: {self.reason.rstrip('.')}. {advice}"


def refusal(call: Call, reason: str) -> Decision:
    """A denial that no rule of the policy made."""
    return Decision(Ruling(Outcome.DENY, reason), call)


def who_answers(approvers: Sequence[str], quorum: int, confirm: bool) -> str:
    """Whose yes a held call needs, in words."""
    others = ", ".join(approvers) or "anyone but the requester"
    if quorum > 1:
        others = (
            f"{quorum} people from {others}" if approvers else f"{quorum} people other than the requester"
        )
    if not confirm:
        return others
    return f"the requester, and also {others}" if quorum else "the requester"


UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def duration(seconds: int) -> str:
    """`seconds` in the largest unit that divides it, as a policy would write it."""
    return next(f"{seconds // size}{unit}" for unit, size in UNITS.items() if seconds % size == 0)
