"""Whether a value has a trusted origin."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from hexgate.flow import terms
from hexgate.flow.ledger import Kind, Ledger, Mark
from hexgate.flow.terms import Path, Term
from hexgate.policy.engine.tree import Sink
from hexgate.runtime.plain import plain
from hexgate.store import Transaction

TRUSTED = (Kind.USER, Kind.TOOL, Kind.PRIVATE)
PUBLIC = (Kind.USER, Kind.TOOL)
MAX_WORDS = 500

# A number that a user mentions is often an amount, and seldom the id of something.
_AMOUNTS = frozenset(("amount", "price", "total", "quantity", "count"))


class Value(NamedTuple):
    """One scalar of the argument `name`. `text` is None if it is neither a string nor a number."""

    name: str
    text: str | None
    shown: str


def values_in(name: str, data: Any) -> Iterator[Value]:
    for key, leaf in terms.leaves(data):
        text, place = terms.text_of(leaf), ".".join(filter(None, (name, key)))
        if text is None:
            yield Value(place, None, str(leaf).lower() if isinstance(leaf, bool) else "this value")
        else:
            yield from (Value(place, each, each) for each in terms.addresses(text) or [text])


def field_mark(source: tuple[str, Path], term: Term) -> Mark:
    return (Kind.FIELD, (source[0], ".".join(source[1]), *term))


def unvouched(
    ledger: Ledger,
    tx: Transaction,
    tool: str,
    values: Sequence[Value],
    kinds: Collection[Kind] = TRUSTED,
    sources: Sequence[tuple[str, Path]] = (),
) -> list[Value]:
    """Those of `tool`'s values that neither `kinds` of origin nor the fields in `sources` vouch for."""
    ways = {value: _ways(value, tool, kinds, sources) for value in values}
    found = ledger.find(tx, (mark for each in ways.values() for way in each for mark in way))
    return [value for value, each in ways.items() if not any(found.keys() >= set(way) for way in each)]


def unknown(values: Sequence[Value], sink: Sink, attributes: Mapping[str, Any]) -> list[Value]:
    """Those of `values` that the sink's `known` does not cover."""
    paths = [tuple(entry.split(".")[1:]) for entry in sink.known if entry.startswith("ctx.")]
    patterns = [_pattern(entry) for entry in sink.known if not entry.startswith("ctx.")]
    held = [terms.at(plain(attributes), path, exact=True) for path in paths]
    listed = {terms.words(each.text) for each in values_in("", held) if each.text}

    def is_known(text: str) -> bool:
        term = terms.words(text)
        return term in listed or any(each.fullmatch(" ".join(term)) for each in patterns)

    return [
        each
        for each in values
        if not (each.text and len(each.text) <= terms.MAX_WORD and is_known(each.text))
    ]


def _ways(
    value: Value, tool: str, kinds: Collection[Kind], sources: Sequence[tuple[str, Path]]
) -> list[list[Mark]]:
    """Sets of marks, of which any one vouches for the value if all its marks are there."""
    term = terms.words(value.text or "")
    if not 0 < len(term) <= MAX_WORDS:
        return []
    ways = [[field_mark(source, term)] for source in sources]
    if terms.is_short(term) and not _AMOUNTS & terms.name_words(value.name):
        named = terms.name_words(value.name)
        phrases = [(word, *term) for word in (terms.ALONE, *named, *terms.name_words(tool))]
        # "5 replicas" is about the 5, but "the June 13 file" is not about file 13.
        phrases += [] if "id" in named else [(*term, word) for word in named]
        return ways + [[(kind, phrase)] for kind in kinds for phrase in phrases]
    ways += [[(kind, term)] for kind in kinds]
    if len(term) > 2:
        ways += [[(kind, pair) for pair in pairwise(term)] for kind in kinds]
    return ways


@lru_cache(maxsize=4096)
def _pattern(entry: str) -> re.Pattern[str]:
    """`*` is part of one name, so it cannot reach over an `@`, a `/` or a comma to another destination."""
    entry = " ".join(terms.words(entry))
    literals = (entry.lower() if "@" in entry and entry.isascii() else entry).split("*")
    part = "[A-Za-z0-9_+-](?:\\.?[A-Za-z0-9_+-]){0,127}"
    return re.compile(part.join(map(re.escape, literals)))
