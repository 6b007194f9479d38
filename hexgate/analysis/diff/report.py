"""What a comparison finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """One difference, with a call that shows it.

    `kind` is `outcome`, `terms` (limits, approvers, expiry or trust), `redact`, `guard` or `flow`. `old` and
    `new` are the engine's outcomes with budgets unspent and trust bars met; for a guard they are `enabled`
    and `disabled`, and for `flow` a tool's labels, or what happens to a call that fails the check. `through`
    is the ADK tool that takes the step, where that needs no rule of its own. `also` names other roles that
    the same edit applies to, and `file` and `line` are in the new policy.
    """

    kind: str
    roles: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    tool: str
    args: Mapping[str, Any] = field(default_factory=dict)
    old: str
    new: str
    reason: str
    user_id: str | None = None
    tenant: str | None = None
    agent: str | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    through: str | None = None
    also: tuple[str, ...] = ()
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Undecided:
    """A difference that was neither shown nor ruled out, for a caller with any one of `roles`."""

    roles: tuple[str, ...] = ()
    tool: str = "*"
    reason: str


@dataclass(frozen=True, slots=True)
class Diff:
    """With all three empty, the two policies are proved to treat every call alike."""

    widened: tuple[Change, ...] = ()
    narrowed: tuple[Change, ...] = ()
    undecided: tuple[Undecided, ...] = ()

    @property
    def safe(self) -> bool:
        """Whether the new policy is proved to permit nothing more."""
        return not self.widened and not self.undecided

    def as_json(self) -> dict[str, Any]:
        return asdict(self)
