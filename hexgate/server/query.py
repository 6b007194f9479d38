"""Numbers and times in a query string, and the page of a list that it asks for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Generic, TypeVar

from hexgate.runtime import UsageError

T = TypeVar("T")
_MAX_PAGES = 100_000


@dataclass(frozen=True, slots=True)
class Slice(Generic[T]):
    """Page number `at` of a list. `name` is the parameter that holds that number."""

    items: list[T]
    name: str
    at: int
    more: bool


def paged(
    given: Mapping[str, str], first: Callable[[int], Iterable[T]], size: int, name: str = "page"
) -> Slice[T]:
    """`first(n)` gives the list, or at least its first `n` items."""
    at = number(given, name, 1, _MAX_PAGES)
    items = list(islice(first(at * size + 1), (at - 1) * size, at * size + 1))
    return Slice(items[:size], name, at, len(items) > size)


def number(given: Mapping[str, str], name: str, default: int, most: int) -> int:
    text = given.get(name)
    if not text:
        return default
    if not (text.isascii() and text.isdigit() and len(text) < 20 and 0 < int(text) <= most):
        raise UsageError(f"{name} is a whole number from 1 to {most}")
    return int(text)


def instant(given: Mapping[str, str], name: str) -> datetime | None:
    try:
        when = datetime.fromisoformat(given[name]) if given.get(name) else None
    except ValueError:
        raise UsageError(f"{name} is a time such as 2027-01-31T09:00Z") from None
    return when and (when if when.tzinfo else when.replace(tzinfo=UTC))
