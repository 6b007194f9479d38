"""The endless tool names, sorted into the few classes that two policies can tell apart."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from typing import NamedTuple

from hexgate.policy.engine.patterns import glob_matches

MAX_STATES = 30_000
_STAND_IN = "example"

# Globs that count only by whether any of them fits, as those of one `forbid` do.
Group = tuple[str, ...]
# Each entry is a group's index, and what is left to read of one of its patterns.
_State = frozenset[tuple[int, str]]


class Unlisted(NamedTuple):
    """Every name that no policy lists, that fits each of `fits` and none of `misses`. `sample` is one."""

    sample: str
    fits: frozenset[Group]
    misses: frozenset[Group]


def unlisted_names(groups: Sequence[Group], listed: frozenset[str]) -> tuple[list[Unlisted], bool]:
    """A class for each way that `groups` overlap outside `listed`, and whether those are all of them."""
    found: dict[frozenset[Group], str] = {}
    for glob in chain(["*"], *groups):
        sample = "any_other_tool" if glob == "*" else glob.replace("*", _STAND_IN).replace("?", "x")
        if sample not in listed:
            fits = (group for group in groups if any(glob_matches(each, sample) for each in group))
            found.setdefault(frozenset(fits), sample)
    limit = MAX_STATES + sum(map(len, listed))
    visited = 0
    for name, state in islice(_explore([*groups, *zip(listed)]), limit):
        visited += 1
        if name not in listed:
            found.setdefault(frozenset(groups[index] for index, rest in state if not rest), name)
    classes = [Unlisted(sample, fits, frozenset(groups) - fits) for fits, sample in found.items()]
    return classes, visited < limit


def _explore(groups: Sequence[Group]) -> Iterator[tuple[str, _State]]:
    """Each state of the automaton that reads all patterns at once, with a shortest name that reaches it."""
    start = _closed({(index, pattern) for index, group in enumerate(groups) for pattern in group})
    pending, seen = deque([("", start)]), set()
    while pending:
        name, state = pending.popleft()
        wild: set[tuple[int, str]] = set()
        moves: dict[str, set[tuple[int, str]]] = {}
        for index, rest in state:
            if rest.startswith(("*", "?")):
                wild.add((index, rest.removeprefix("?")))
            elif rest:
                moves.setdefault(rest[0], set()).add((index, rest[1:]))
        other = next(each for each in map(chr, count(ord("a"))) if each not in moves and each.isalpha())
        for character in (other, *sorted(moves)):
            following = _closed(wild.union(moves.get(character, ())))
            if following not in seen:
                seen.add(following)
                pending.append((name + character, following))
                yield name + character, following


def _closed(positions: set[tuple[int, str]]) -> _State:
    """Lets each `*` match nothing. A group that now fits whatever follows needs no other position."""
    settled = {index for index, rest in positions if rest == "*"}
    kept = {(index, rest) for index, rest in positions if rest == "*" or index not in settled}
    return frozenset(kept | {(index, rest.lstrip("*")) for index, rest in kept})
