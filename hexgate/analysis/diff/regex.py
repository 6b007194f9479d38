"""An RE2 pattern to the language of the texts in which it occurs.

Only the structure is read here. Which characters a class or an escape stands for is asked of RE2.
"""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import groupby, pairwise, product
from typing import NamedTuple

import z3

from hexgate.analysis.diff.logic import (
    ANYTHING,
    LAST_CHARACTER,
    Language,
    Unmodelled,
    characters,
    exactly,
    sequence,
    union,
)
from hexgate.policy.engine.patterns import compile_pattern

MAX_LENGTH = 20_000
MAX_BRANCHES = 256
MAX_NESTING = 48

_ESCAPE = r"\\(?:x\{[0-9A-Fa-f]+\}|x[0-9A-Fa-f]{2}|.)"
_TOKEN = re.compile(
    rf"""(?sx)
    (?P<flags>\(\?[imsU-]*[:)]) | (?P<open>\((?:\?P?<\w+>)?)
    | (?P<repeat>[*+?] | \{{(?P<low>0|[1-9][0-9]{{0,3}})(?P<comma>,(?P<high>0|[1-9][0-9]{{0,3}})?)?\}})\??
    | \[\^?+\]?+(?:\[:\^?[a-z]+:\]|{_ESCAPE}|[^\]\\])*+\] | {_ESCAPE} | ."""
)
_HEX = re.compile(r"\\x\{([0-9A-Fa-f]+)\}|\\x([0-9A-Fa-f]{2})")
_UNREAD = re.compile(r"\\[pPCQE0-9]|-\[:")
# ASCII, the two letters beyond it that fold into it, and the end of the solver's alphabet.
_EDGES = frozenset((*range(129), 0x17F, 0x180, 0x212A, 0x212B, LAST_CHARACTER + 1))


class _Run(NamedTuple):
    language: Language
    may_be_empty: bool


class _Anchor(NamedTuple):
    """A place, told by all the text before it and all after it. None is any text."""

    before: Language | None
    after: Language | None


_Branches = list[list[_Run | _Anchor]]


@lru_cache(maxsize=1024)
def occurring(pattern: str) -> Language:
    """Raises `Unmodelled` for a pattern that it cannot translate exactly."""
    if len(pattern) > MAX_LENGTH:
        raise Unmodelled("a pattern is too long")
    tokens = list(_TOKEN.finditer(pattern))[::-1]
    return union(*map(_language, _choice(tokens, frozenset(), 0)))


def _language(branch: list[_Run | _Anchor]) -> Language:
    stretches: list[list[_Run]] = [[]]
    anchors: list[_Anchor] = []
    for part in branch:
        if isinstance(part, _Run):
            stretches[-1].append(part)
            continue
        # Looking behind stops at the last anchor, which is exact only if a character lies between.
        if anchors and part.before is not None and all(run.may_be_empty for run in stretches[-1]):
            raise Unmodelled("a pattern has two anchors that may meet")
        anchors.append(part)
        stretches.append([])
    texts = [[run.language for run in stretch] for stretch in stretches]
    texts[0].insert(0, ANYTHING)
    rest = sequence(*texts.pop(), ANYTHING)
    for anchor, text in zip(reversed(anchors), reversed(texts), strict=True):
        rest = sequence(_both(sequence(*text), anchor.before), _both(rest, anchor.after))
    return rest


def _both(language: Language, other: Language | None) -> Language:
    return language if other is None else other if language is ANYTHING else z3.Intersect(language, other)


def _choice(tokens: list[re.Match[str]], flags: frozenset[str], depth: int) -> _Branches:
    """Reads up to and including the closing bracket."""
    if depth > MAX_NESTING:
        raise Unmodelled("a pattern is nested too deep")
    finished: _Branches = []
    current: _Branches = [[]]
    while tokens and (token := tokens.pop())[0] != ")":
        if token[0] == "|":
            finished, current = finished + current, [[]]
            continue
        if token["flags"] and token[0].endswith(")"):
            flags = _switched(flags, token[0])
            continue
        if token["flags"] or token["open"]:
            piece = _choice(tokens, _switched(flags, token["flags"] or ""), depth + 1)
        else:
            piece = _atom(token, flags)
        if tokens and tokens[-1]["repeat"]:
            piece = _repeated(piece, tokens.pop())
        if len(current) * len(piece) > MAX_BRANCHES:
            raise Unmodelled("a pattern has too many anchored alternatives")
        current = [first + second for first, second in product(current, piece)]
    branches = finished + current
    run = _as_run(branches)
    return [[run]] if run else branches


def _switched(flags: frozenset[str], token: str) -> frozenset[str]:
    on, _, off = token[2:-1].partition("-")
    return flags.union(on).difference(off)


def _as_run(branches: _Branches) -> _Run | None:
    runs = [[part for part in branch if isinstance(part, _Run)] for branch in branches]
    if list(map(len, runs)) != list(map(len, branches)):
        return None
    language = union(*(sequence(*(run.language for run in branch)) for branch in runs))
    return _Run(language, any(all(run.may_be_empty for run in branch) for branch in runs))


def _repeated(piece: _Branches, token: re.Match[str]) -> _Branches:
    if token["repeat"] == "?":
        run = _as_run(piece)
        return [[_Run(z3.Option(run.language), True)]] if run else [*piece, []]
    if (run := _as_run(piece)) is None:
        raise Unmodelled("a pattern repeats an anchor")
    low = int(token["low"] or token["repeat"] == "+")
    high = token["high"] if token["comma"] else token["low"]
    if high is None:
        language = sequence(*([z3.Loop(run.language, low, low)] if low else []), z3.Star(run.language))
    else:
        # To Z3, an upper bound of zero means no bound.
        language = z3.Loop(run.language, low, int(high)) if int(high) else exactly("")
    return [[_Run(language, run.may_be_empty or not low)]]


def _atom(token: re.Match[str], flags: frozenset[str]) -> _Branches:
    text = token[0]
    if token["repeat"] or text == "[" or _UNREAD.search(text):
        raise Unmodelled(f"a pattern uses `{text}`")
    if text in ("^", r"\A", "$", r"\z"):
        edge, line = exactly(""), "m" in flags and len(text) == 1
        if text in ("^", r"\A"):
            return [[_Anchor(union(edge, sequence(ANYTHING, exactly("\n"))) if line else edge, None)]]
        return [[_Anchor(None, union(edge, sequence(exactly("\n"), ANYTHING)) if line else edge)]]
    if text == r"\b":
        word, other, edge = _one_of(r"\w", ""), _one_of(r"\W", ""), exactly("")
        return [
            [_Anchor(union(edge, sequence(ANYTHING, other)), sequence(word, ANYTHING))],
            [_Anchor(sequence(ANYTHING, word), union(edge, sequence(other, ANYTHING)))],
        ]
    if text == r"\B":
        raise Unmodelled("a pattern uses `\\B`, which can hold inside a character")
    return [[_Run(_one_of(text, "".join(sorted(flags & {"i", "s"}))), False)]]


@lru_cache(maxsize=1024)
def _one_of(atom: str, flags: str) -> Language:
    """The characters that `atom` matches. Between two edges RE2 treats all alike, so one is tried."""
    named = {*map(ord, atom), *(int(long or short, 16) for long, short in _HEX.findall(atom))}
    if max(named) >= (128 if "i" in flags else LAST_CHARACTER) or named & set(range(0xD7FF, 0xE000)):
        raise Unmodelled(f"a pattern uses `{atom}`")
    try:
        matches = compile_pattern(f"^(?{flags}:{atom})$")
    except ValueError:
        raise Unmodelled(f"a pattern uses `{atom}`") from None
    stretches = pairwise(sorted(_EDGES | named | {code + 1 for code in named}))
    runs = [list(run) for inside, run in groupby(stretches, lambda pair: matches(chr(pair[0]))) if inside]
    return union(*(characters(run[0][0], run[-1][1] - 1) for run in runs))
