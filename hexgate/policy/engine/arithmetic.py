"""Arithmetic that is exact on numbers as they are written, so that `0.1 + 0.2 == 0.3`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from hexgate.policy.engine.values import MISSING, kind

# Four times what the product of any two floats needs. Beyond it, a sum of many quotients would take minutes.
MAX_BITS = 8192
_FLOATS_ARE_EXACT_TO = 2**53


def _comparison(op: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda self, other: kind(other) == "number" and op(_ratio(self), _ratio(other))


class Exact(Fraction):
    """A result that no int holds. It compares with a float by that float's written digits."""

    __slots__ = ()
    __eq__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, (operator.eq, operator.lt, operator.le, operator.gt, operator.ge)
    )

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return hash(self.numerator if self.denominator == 1 else float(self))
        except OverflowError:
            return 0


def _ratio(number: Any) -> Any:
    if isinstance(number, float):
        return Fraction(*Decimal(float.__repr__(number)).as_integer_ratio())
    return Fraction(number) if type(number) is Exact else number


def _result(number: Any) -> Any:
    if number.denominator == 1 and abs(number.numerator) <= _FLOATS_ARE_EXACT_TO:
        return number.numerator
    too_large = max(number.numerator.bit_length(), number.denominator.bit_length()) > MAX_BITS
    return MISSING if too_large else Exact(number)


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": Fraction,
    "min": min,
    "max": max,
}


def calculate(op: str, left: Any, right: Any) -> Any:
    """`MISSING` unless both are numbers, and for a division by zero."""
    if kind(left) != "number" or kind(right) != "number" or (op == "/" and not right):
        return MISSING
    return _result(_OPERATIONS[op](_ratio(left), _ratio(right)))


def total(numbers: Iterable[Any]) -> Any:
    result = 0
    for number in numbers:
        if (result := calculate("+", result, number)) is MISSING:
            break
    return result
