"""Three-valued comparisons. None is unknown: the value is missing, of the wrong type, or not finite.

Nothing converts. A comparison across types is unknown, not false, so `not` cannot turn it into true.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import partial
from operator import eq, ne
from typing import Any, Final

Truth = bool | None
MISSING: Final[Any] = object()

_KINDS: dict[type, str] = {
    bool: "boolean",
    str: "string",
    int: "number",
    float: "number",
    Fraction: "number",
    type(None): "null",
    list: "list",
    tuple: "list",
    dict: "mapping",
    Mapping: "mapping",
}
_ALWAYS = {cls: name for cls, name in _KINDS.items() if cls is not float}
_NESTED = ("list", "mapping")


def kind(value: object) -> str | None:
    """The JSON type of `value`, or None if nothing can be concluded from it."""
    if found := _ALWAYS.get(type(value)):
        return found
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return next((name for cls, name in _KINDS.items() if isinstance(value, cls)), None)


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


def compared_with(op: Callable[[Any, Any], bool], right: Any) -> Callable[[Any], Truth]:
    """The test `op(value, right)`. Only numbers and strings have an order."""
    shared = kind(right)
    if shared is None or (op not in (eq, ne) and shared not in ("number", "string")):
        return lambda left: None
    if shared in _NESTED:
        same = partial(_same_items, right)
        return same if op is eq else lambda left: negate(same(left))
    return lambda left: op(left, right) if kind(left) == shared else None


def equal(left: Any, right: Any) -> Truth:
    return compared_with(eq, right)(left)


def _same_items(right: Any, left: Any) -> Truth:
    if kind(left) != kind(right):
        return None
    if isinstance(right, Mapping):
        return left.keys() == right.keys() and settle((equal(left[key], right[key]) for key in left), False)
    return len(left) == len(right) and settle(map(equal, left, right), False)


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

    __slots__ = ("groups", "items")

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        groups: dict[str | None, list[Any]] = {}
        for item in items:
            groups.setdefault(kind(item), []).append(item)
        self.groups = {name: each if name in _NESTED else frozenset(each) for name, each in groups.items()}

    def has(self, value: Any) -> Truth:
        name = kind(value)
        if name is None or name not in self.groups:
            return False if name and self.groups.keys() <= {"null"} else None
        return member(value, self.groups[name]) if name in _NESTED else value in self.groups[name]


def count(value: Any) -> Any:
    return len(value) if kind(value) in ("list", "mapping", "string") else MISSING


def lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else MISSING


def count_true(truths: Iterable[Truth]) -> Any:
    """One unknown makes the count unknown."""
    found = list(truths)
    return MISSING if None in found else sum(filter(None, found))


def field_of(value: Any, fields: tuple[str, ...]) -> Any:
    for name in fields:
        if not (type(value) is dict or isinstance(value, Mapping)):
            return MISSING
        value = value.get(name, MISSING)
    return value


def item_of(value: Any, key: Any) -> Any:
    """`value[key]`, for a mapping and a text or for a list and a whole number."""
    return value[key if isinstance(key, str) else int(key)] if holds(value, key) else MISSING


def holds(value: Any, key: Any) -> Truth:
    """Whether `value[key]` is present. A replay marks what a record lacks with `MISSING`, which is unknown."""
    if value is MISSING or kind(key) not in ("string", "number"):
        return None
    if isinstance(key, str):
        return kind(value) == "mapping" and key in value and (value[key] is not MISSING or None)
    return kind(value) == "list" and -len(value) <= key < len(value) and key == int(key)
