"""The endless tool names, sorted into the few classes that two policies can tell apart."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from hexgate.policy.patterns import glob_matches

MAX_STATES = 30_000
_STAND_IN = "example"

# Each entry is a pattern's index, and how much of it has been read.
_State = frozenset[tuple[int, int]]


class Unlisted(NamedTuple):
    """Every name that no policy lists, that fits each of `fits` and none of `misses`. `sample` is one."""

    sample: str
    fits: frozenset[str]
    misses: frozenset[str]


def unlisted_names(globs: Sequence[str], listed: frozenset[str]) -> tuple[list[Unlisted], bool]:
    """A class for each way that `globs` overlap outside `listed`, and whether those are all of them."""
    found: dict[frozenset[str], str] = {}
    for glob in ("*", *globs):
        sample = "any_other_tool" if glob == "*" else glob.replace("*", _STAND_IN).replace("?", "x")
        if sample not in listed:
            found.setdefault(frozenset(each for each in globs if glob_matches(each, sample)), sample)
    patterns = [*globs, *sorted(listed)]
    complete = True
    for visited, (name, ended) in enumerate(_explore(patterns)):
        if visited > MAX_STATES:
            complete = False
            break
        if name not in listed:
            found.setdefault(frozenset(patterns[index] for index in ended), name)
    return [Unlisted(sample, fits, frozenset(globs) - fits) for fits, sample in found.items()], complete


def _explore(patterns: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    """A shortest name for each state of the automaton that reads all patterns, with those it fits."""
    start = _closed(patterns, {(index, 0) for index in range(len(patterns))})
    pending, seen = deque([("", start)]), set()
    while pending:
        name, state = pending.popleft()
        wild: set[tuple[int, int]] = set()
        moves: dict[str, set[tuple[int, int]]] = {}
        for index, at in state:
            if (character := patterns[index][at : at + 1]) in ("*", "?"):
                wild.add((index, at + (character == "?")))
            elif character:
                moves.setdefault(character, set()).add((index, at + 1))
        other = next(each for each in map(chr, count(ord("a"))) if each not in moves and each.isalpha())
        for character in (other, *sorted(moves)):
            following = _closed(patterns, wild.union(moves.get(character, ())))
            if following not in seen:
                seen.add(following)
                pending.append((name + character, following))
                yield name + character, [index for index, at in following if at == len(patterns[index])]


def _closed(patterns: Sequence[str], positions: set[tuple[int, int]]) -> _State:
    """`positions`, and those reached by letting a `*` match nothing."""
    for index, at in tuple(positions):
        while patterns[index][at : at + 1] == "*":
            at += 1
            positions.add((index, at))
    return frozenset(positions)
