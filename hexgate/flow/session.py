"""How each thing that happens in a session changes its ledger. Each method is one step of a transaction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from hexgate.flow import terms
from hexgate.flow.ledger import ANY_TOOL, Head, Kind, Ledger, Mark, Origin
from hexgate.flow.links import links
from hexgate.flow.shared_state import Change, share
from hexgate.flow.terms import Term
from hexgate.flow.vouching import PUBLIC, TRUSTED, field_mark, unvouched, values_in
from hexgate.gate.observer import History
from hexgate.policy.engine.flow_rules import MEMORY, Label, fits, label_of
from hexgate.store import Transaction

MAX_MARKS = 20_000
MAX_TRACED = 2000
MAX_TRACED_TEXT = 200_000
_MAX_PLAIN_VALUES = 100
_MAX_PHRASE = 200
# These say nothing about what a short value in a result stands for.
_VAGUE = terms.name_words("id get list search find read by to")


class Session:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._flow = ledger.flow

    def open(self, tx: Transaction, run: str, history: History) -> None:
        """Begin a run. Each run checks that the one before was tracked, so no gap goes unseen."""
        ledger = self.ledger
        ledger.lock(tx)
        head = Head() if ledger.body(tx) is None else ledger.head(tx)
        if history.run is not None and not ledger.find(tx, [(Kind.RUN, (history.run,))]):
            head.assume_the_worst()
            for text in history.said():
                self.user_said(tx, text)
            self._mark_written(tx, head, terms.readable(history.passed()))
        for tool in [tool for tool, caller in head.reading.items() if caller != run]:
            head.planted = True
            self._read(head, Origin(tool), label_of(self._flow, tool))
        ledger.add(tx, [(Kind.RUN, (run,))])
        ledger.put_head(tx, head)

    def close(self, tx: Transaction, run: str, cut_off: Iterable[str], *, failed: bool) -> None:
        """End a run. A call that gave no result was refused, unless it was `cut_off` or a step `failed`."""
        with self._head(tx) as head:
            if failed:
                head.assume_the_worst()
            for tool in cut_off:
                self._read(head, Origin(tool), label_of(self._flow, tool))
            head.reading = {tool: caller for tool, caller in head.reading.items() if caller != run}

    def expect(self, tx: Transaction, run: str, tool: str) -> bool:
        """Note a read before it starts, so that it counts even if its result can never be stored."""
        if label_of(self._flow, tool) is not Label.UNTRUSTED and not self._is_private(tool):
            return False
        with self._head(tx) as head:
            head.reading[tool] = run
        return True

    def state_changed(self, tx: Transaction, changes: Sequence[Change]) -> None:
        if not changes:
            return
        with self._head(tx) as head:
            for change in sorted(changes, key=lambda each: each.key):
                if share(self.ledger, tx, head, change) or (head.exposed and not change.inherited):
                    self._mark_written(tx, head, change.value)

    def user_said(self, tx: Transaction, text: str) -> None:
        self.ledger.lock(tx)
        self.ledger.add(tx, ((Kind.USER, term) for term in islice(terms.offered(text), MAX_MARKS)))

    def passing(self, tx: Transaction, tool: str, args: Mapping[str, Any]) -> bool:
        """Note a call's arguments, before its tool can store them. Gives whether an attacker had no say in them."""
        with self._head(tx) as head:
            if not head.exposed:
                return True
            # A page size or a flag is too small to carry a destination.
            telling = {name: each for name, each in args.items() if not terms.is_trifle(each)}
            values = list(islice(values_in("", telling), _MAX_PLAIN_VALUES + 1))
            kinds = PUBLIC if head.private else TRUSTED
            plain = len(values) <= _MAX_PLAIN_VALUES and not unvouched(self.ledger, tx, tool, values, kinds)
            self._mark_written(tx, head, args)
            may_store = label_of(self._flow, tool) is Label.UNLISTED or self._is_sink(tool)
            head.planted |= may_store and not plain
            return plain

    def result(
        self, tx: Transaction, origin: Origin, data: Any, label: Label, *, own: bool, plain: bool
    ) -> None:
        """Take in a result. `own` says that no model wrote it, and `plain` is what `passing` gave for its call."""
        tool = origin.tool
        with self._head(tx) as head:
            if own and not head.flooded:
                self._vouch_for_fields(tx, tool, data)
                careful = label is Label.UNLISTED and head.exposed
                steered = careful and (head.planted or not plain)
                if label is Label.TRUSTED or (
                    label is Label.UNLISTED and not steered and not self._is_sink(tool)
                ):
                    kind = Kind.PRIVATE if self._is_private(tool) else Kind.TOOL
                    self._vouch(tx, kind, tool, data, careful=careful)
            if label is Label.UNTRUSTED:
                traced = list(islice(_traceable(data), MAX_TRACED + 1))
                head.planted |= len(traced) > MAX_TRACED or _size(data) > MAX_TRACED_TEXT
                self.ledger.add(tx, ((Kind.UNTRUSTED, (each,)) for each in traced), origin)
            self._read(head, origin, label)

    @contextmanager
    def _head(self, tx: Transaction) -> Iterator[Head]:
        self.ledger.lock(tx)
        head = self.ledger.head(tx)
        before = repr(head)
        yield head
        if repr(head) != before:
            self.ledger.put_head(tx, head)

    def _is_sink(self, tool: str) -> bool:
        return any(fits(sink.tool, tool) for sink in self._flow.sinks)

    def _is_private(self, tool: str) -> bool:
        return any(fits(pattern, tool) for sink in self._flow.sinks for pattern in sink.keep_out)

    def _read(self, head: Head, origin: Origin, label: Label) -> None:
        head.reading.pop(origin.tool, None)
        if label is Label.UNTRUSTED:
            head.taint(origin)
            if origin.tool == MEMORY:
                head.hold(ANY_TOOL)
        if self._is_private(origin.tool):
            head.hold(origin.tool)

    def _mark_written(self, tx: Transaction, head: Head, data: Any) -> None:
        found = set() if head.flooded or _size(data) > MAX_TRACED_TEXT else set(_spellings(data))
        head.flooded |= len(found) > MAX_MARKS or _size(data) > MAX_TRACED_TEXT
        if not head.flooded:
            self.ledger.add(tx, ((Kind.WRITTEN, (each,)) for each in found))

    def _vouch(self, tx: Transaction, kind: Kind, tool: str, data: Any, *, careful: bool) -> None:
        """With `careful`, the text may be a copy of an untrusted result, so what such a result held is left out."""
        whole: list[Term] = []
        parts: list[Term] = []
        for key, leaf in islice(terms.leaves(data), MAX_MARKS):
            if (text := terms.text_of(leaf)) is None or len(whole) + len(parts) >= MAX_MARKS:
                continue
            term = terms.words(text) if len(text) <= _MAX_PHRASE else ()
            if terms.is_short(term):
                whole += [term, *((word, *term) for word in terms.name_words(tool, key) - _VAGUE)]
                continue
            whole += [term] if term else []
            parts += islice(terms.offered(text), MAX_MARKS - len(parts))
        echoes = [Kind.WRITTEN, Kind.UNTRUSTED] if careful else [Kind.WRITTEN]
        kept = self._without(tx, whole, [Kind.WRITTEN], by_word=False)
        kept += self._without(tx, [term for term in parts if terms.ALONE not in term], echoes, by_word=True)
        self.ledger.add(tx, ((kind, term) for term in kept))

    def _vouch_for_fields(self, tx: Transaction, tool: str, data: Any) -> None:
        sources = {source for sink in self._flow.sinks for source in sink.sources if fits(source[0], tool)}
        for source in sources:
            # A field that holds a record is not followed, as the policy's author did not name what is in it.
            found = [each for each in terms.at(data, source[1], exact=True) if not isinstance(each, dict)]
            scalars = (leaf for key, leaf in islice(terms.leaves(found), MAX_MARKS) if not key)
            given = [terms.words(text) for text in map(terms.text_of, scalars) if text]
            kept = self._without(tx, given, [Kind.WRITTEN], by_word=False)
            self.ledger.add(tx, (field_mark(source, term) for term in kept))

    def _without(
        self, tx: Transaction, given: list[Term], kinds: Sequence[Kind], *, by_word: bool
    ) -> list[Term]:
        """`given`, less the terms that are marked as one of `kinds`, or with `by_word` have a word that is."""

        def marks(term: Term) -> list[Mark]:
            short = len(term) == 2 and terms.is_short(term[1:])
            texts = {"".join(term), *(term if by_word else term[1:] if short else ())}
            return [(kind, (terms.skeleton(text),)) for kind in kinds for text in texts]

        needs = {term: marks(term) for term in given}
        found = self.ledger.find(tx, (mark for each in needs.values() for mark in each))
        return [term for term, each in needs.items() if found.keys().isdisjoint(each)]


def _texts(data: Any) -> Iterator[str]:
    return (text for _, leaf in terms.leaves(data) if (text := terms.text_of(leaf)))


def _size(data: Any) -> int:
    return sum(map(len, _texts(data)))


def _spellings(data: Any) -> Iterator[str]:
    for text in _texts(data):
        yield from terms.spellings(text)
        yield from map(_link, links(text))


def _traceable(data: Any) -> Iterator[str]:
    """The skeletons of what could be a destination: short fields, and words that are not plain lower case."""
    seen: set[str] = set()
    left = MAX_TRACED_TEXT
    for text in _texts(data):
        notable = (
            word for word in dict.fromkeys(text[:left].split()) if not (word.isalpha() and word.islower())
        )
        found = [each for word in notable for each in (*terms.spellings(word), *map(_link, links(word)))]
        for each in ([terms.skeleton(text)] if len(text) <= _MAX_PHRASE else []) + found:
            if each and each not in seen:
                seen.add(each)
                yield each
        left -= len(text)
        if left <= 0:
            return


def _link(link: str) -> str:
    return terms.skeleton(terms.normal(link))
