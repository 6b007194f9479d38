"""Three-valued comparisons. None is unknown: the value is missing, of the wrong type, or not finite.

Nothing converts. A comparison across types is unknown, not false, so `not` cannot turn it into true.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

Truth = bool | None
MISSING: Final[Any] = object()

_KINDS: dict[type, str] = {
    bool: "boolean",
    str: "string",
    int: "number",
    float: "number",
    type(None): "null",
    list: "list",
    tuple: "list",
    dict: "mapping",
    Mapping: "mapping",
}
_NESTED = ("list", "mapping")


def kind(value: object) -> str | None:
    """The JSON type of `value`, or None if nothing can be concluded from it."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return _KINDS.get(type(value)) or next(
        (name for cls, name in _KINDS.items() if isinstance(value, cls)), None
    )


def negate(truth: Truth) -> Truth:
    return None if truth is None else not truth


def settle(truths: Iterable[Truth], decisive: bool) -> Truth:
    """`or` over `truths` when `decisive` is True, and `and` when it is False."""
    result: Truth = not decisive
    for truth in truths:
        if truth is decisive:
            return decisive
        if truth is None:
            result = None
    return result


def equal(left: Any, right: Any) -> Truth:
    shared = kind(left)
    if shared is None or shared != kind(right):
        return None
    if shared == "list":
        return len(left) == len(right) and settle(map(equal, left, right), False)
    if shared == "mapping":
        return left.keys() == right.keys() and settle((equal(left[key], right[key]) for key in left), False)
    return bool(left == right)


def unequal(left: Any, right: Any) -> Truth:
    return negate(equal(left, right))


def ordered(op: Callable[[Any, Any], bool], left: Any, right: Any) -> Truth:
    shared = kind(left)
    return op(left, right) if shared in ("number", "string") and shared == kind(right) else None


def member(value: Any, items: Any) -> Truth:
    """`value in items`, for a list that came with the call."""
    if kind(value) is None or kind(items) != "list":
        return None
    return settle((equal(value, item) for item in items), True)


class Members:
    """A list that the policy's author wrote, and so may mix types on purpose.

    A value is compared with the items of its own type, and is unknown if there are none. Null is the
    exception: a list that holds nothing else asks only whether the value is null.
    """

    __slots__ = ("groups", "items", "strings")

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        groups: dict[str | None, list[Any]] = {}
        for item in items:
            groups.setdefault(kind(item), []).append(item)
        self.groups = {name: each if name in _NESTED else frozenset(each) for name, each in groups.items()}
        self.strings = self.groups.get("string", ())

    def has(self, value: Any) -> Truth:
        name = kind(value)
        if name is None:
            return None
        if name not in self.groups:
            return False if self.groups.keys() <= {"null"} else None
        return member(value, self.groups[name]) if name in _NESTED else value in self.groups[name]


def count(value: Any) -> Any:
    return len(value) if kind(value) in ("list", "mapping", "string") else MISSING
