"""What each way of finding secrets in text has to provide."""

from collections.abc import Callable, Iterable
from typing import NamedTuple


class Span(NamedTuple):
    """Where a secret is. `quote` goes around the mask, so that JSON still parses after a number is masked."""

    start: int
    end: int
    quote: str = ""


class Finder(NamedTuple):
    """`read` is called with the text and each position where `trigger`, an RE2 pattern, matches.

    It returns the secrets that it found, and the position from which the search goes on. To keep the time
    linear, it must return a position after everything that it read, except for a bounded number of characters.
    """

    trigger: str
    read: Callable[[str, int], tuple[Iterable[Span], int]]
