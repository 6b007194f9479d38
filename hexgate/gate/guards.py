"""The application's own checks, before and after a tool."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from hexgate.policy import PolicyError, PolicySet
from hexgate.policy.faults import Fault, quoted, suggest
from hexgate.runtime import UsageError

logger = logging.getLogger("hexgate")

GuardFunction = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Refuse:
    """A guard's answer that stops the call or, after the tool, withholds its result. The model sees `reason`.

    An approval handler returns it to decline with a reason.
    """

    reason: str


@dataclass(frozen=True, slots=True)
class Rewrite:
    """A guard's answer that replaces all the arguments or, after the tool, the result."""

    value: Any


class Guard(NamedTuple):
    name: str
    function: GuardFunction

    async def ask(self, *given: Any) -> Refuse | Rewrite | None:
        """Its answer. One that raises, or answers anything else, has refused."""
        try:
            answer = self.function(*given)
            answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            # The message stays out of the log and the model's view, as it may quote an argument.
            logger.error("The guard %s raised %s, so the call is refused.", self.name, type(error).__name__)
            return Refuse(f"the guard `{self.name}` failed with {type(error).__name__}")
        if isinstance(answer, Refuse):
            return Refuse(f"the guard `{self.name}` refused it: {answer.reason}")
        if isinstance(answer, Rewrite | None):
            return answer
        return Refuse(f"the guard `{self.name}` gave a {type(answer).__name__}, not None, Refuse or Rewrite")


class Guards:
    """`guard(call)` runs before the tool, and `guard(call, result)` after it."""

    def __init__(self, functions: Iterable[GuardFunction]) -> None:
        self._before: list[Guard] = []
        self._after: list[Guard] = []
        if callable(functions):
            raise UsageError("guards is a list of functions, as in guards=[mask_secrets]")
        for function in functions:
            named = function.func if isinstance(function, partial) else function
            guard = Guard(getattr(named, "__name__", type(named).__name__), function)
            parameters = inspect.signature(function).parameters.values() if callable(function) else ()
            # Taking `result=None` for a setting would leave every result unchecked.
            needed = [each for each in parameters if each.default is each.empty or each.name == "result"]
            if len(needed) not in (1, 2) or any(each.kind > each.POSITIONAL_OR_KEYWORD for each in needed):
                raise UsageError(f"the guard {guard.name} must be a function of (call), or of (call, result)")
            (self._before if len(needed) == 1 else self._after).append(guard)

    def check_names(self, policy: PolicySet) -> None:
        """Raises `PolicyError` unless each name in the policy's `guards` block is that of exactly one guard."""
        names = [guard.name for guard in (*self._before, *self._after)]
        faults = [
            Fault(
                "unknown-guard",
                f"{names.count(name)} guards are named {quoted(name)}",
                span,
                suggest(name, names),
            )
            for name, (_, span) in policy.tree.guards.items()
            if names.count(name) != 1
        ]
        if faults:
            raise PolicyError(faults)

    def enabled(self, policy: PolicySet) -> tuple[list[Guard], list[Guard]]:
        """The guards before and after, less those that the policy switches off."""
        if not policy.tree.guards:
            return self._before, self._after
        off = {name for name, (enabled, _) in policy.tree.guards.items() if not enabled}
        return [each for each in self._before if each.name not in off], [
            each for each in self._after if each.name not in off
        ]
