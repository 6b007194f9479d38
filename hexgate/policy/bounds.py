"""Bounds on the work of compiling a policy, each checked before that work is done."""

import re
from collections.abc import Callable, Iterable

from hexgate.policy.document import Mapping, Node, Sequence
from hexgate.policy.engine.patterns import compile_sized
from hexgate.policy.faults import Span, refuse

MAX_EXPRESSION_CHARACTERS = 8_000_000
MAX_PATTERN_COST = 5_000_000
_WIDE_CLASS = re.compile(r"\\[pP]|-(?:\\x\{[0-9a-fA-F]{3}|[^\0-\xff])")
_WIDE_CLASS_COST = 1000
_OPTIONAL = re.compile(r"\{([0-9]{1,4}),([0-9]{1,4})\}|(?<!\()\?|\\\(\?")
_TOO_LARGE_COST = 700_000
_EXPRESSION_KEYS = ("constraints", "when", "lookups")


class PatternBudgetError(Exception):
    def __init__(self) -> None:
        super().__init__(
            f"the patterns up to here cost more than {MAX_PATTERN_COST:,} instructions to compile"
        )


class PatternBudget:
    """Compiles each of one policy's patterns once. The cost is counted, not timed, so all hosts agree on it."""

    def __init__(self) -> None:
        self._tests: dict[str, Callable[[str], bool | None]] = {}
        self._cost = 0

    def compile(self, pattern: str) -> Callable[[str], bool | None]:
        """As `compile_pattern`, and raises `PatternBudgetError` once the budget is spent."""
        if pattern not in self._tests:
            self._spend(_preparation(pattern))
            try:
                self._tests[pattern], size = compile_sized(pattern)
            except ValueError as error:
                self._spend(_TOO_LARGE_COST if "too large" in str(error) else 0)
                raise
            self._spend(size)
        return self._tests[pattern]

    def _spend(self, cost: int) -> None:
        self._cost += cost
        if self._cost > MAX_PATTERN_COST:
            raise PatternBudgetError


def _preparation(pattern: str) -> int:
    """Work that a program's size does not show, in instructions that take RE2 as long to compile.

    It spells out each Unicode class or range, and takes quadratic time over a run of optional parts.
    """
    optional = sum(abs(int(most) - int(least)) if most else 1 for least, most in _OPTIONAL.findall(pattern))
    return len(pattern) // 4 + _WIDE_CLASS_COST * len(_WIDE_CLASS.findall(pattern)) + optional**2 // 200


def add_characters(total: int, expression: str, span: Span) -> int:
    """The new total of a policy's expressions. Raises `PolicyError` if it is too large."""
    if total + len(expression) > MAX_EXPRESSION_CHARACTERS:
        message = f"the roles' expressions come to more than {MAX_EXPRESSION_CHARACTERS:,} characters"
        refuse("too-large", message, span, "use globs, or fewer roles")
    return total + len(expression)


def check_expressions(documents: Iterable[Node]) -> None:
    """Refuse documents whose expressions are too long in all, before one is parsed."""
    total, pending = 0, [(document, False) for document in documents]
    while pending:
        node, is_expression = pending.pop()
        if isinstance(node, Mapping):
            pending += [
                (item, is_expression or key in _EXPRESSION_KEYS) for key, (_, item) in node.entries.items()
            ]
        elif isinstance(node, Sequence):
            pending += [(item, is_expression) for item in node.items]
        elif is_expression:
            total = add_characters(total, node.text, node.span)
