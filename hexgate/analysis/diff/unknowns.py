"""The values of a call, as unknowns, with what is true of them in every real call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import z3

from hexgate.analysis.diff import logic
from hexgate.analysis.diff.logic import Formula, Text, Truth, all_of, any_of, implies, negation, string
from hexgate.analysis.diff.regex import occurring
from hexgate.policy.engine import locations, values
from hexgate.policy.engine.values import field_of

KINDS = ("string", "number", "boolean", "list", "mapping", "null")
MAX_ITEMS = 8
MAX_UNKNOWNS = 2000
# Z3 slows sharply with the length of a string, and with the number that it must differ from.
MAX_EXACT_LENGTH = 12
MAX_EXACT_GROUP = 40
LONG_LIST = 200
STAND_IN = "example"

_PATH = r"^(?:/(?:[^/\\\x00.][^/\\\x00]*|\.[^/\\\x00.][^/\\\x00]*|\.\.[^/\\\x00]+))*$"
_HOST = r"^[a-z0-9_:-]+(?:\.[a-z0-9_-]+)*$"


class Wish(IntEnum):
    """What makes an example real and readable. The last is given up first."""

    REAL = 0
    TYPED = 1
    SMALL = 2
    LEGIBLE = 3
    FAMILIAR = 4


class Place(NamedTuple):
    """What `locations.locate` makes of a value. `path` has a slash before each segment.

    `plain` is whether `within` can read it too, which it cannot if it is padded or has backslashes.
    """

    usable: Formula
    absolute: Formula
    path: Text
    plain: Formula


class Known:
    """A value that is the same in every call."""

    def __init__(self, value: Any) -> None:
        self.value = self.text = self.boolean = value
        self.name = "missing" if value is values.MISSING else repr(value)
        self.usable = values.kind(value) is not None

    def has_kind(self, kind: str) -> bool:
        return values.kind(self.value) == kind

    @property
    def number(self) -> Any:
        return logic.real(self.value)

    @property
    def size(self) -> int:
        return len(self.value)

    @property
    def place(self) -> Place:
        found = locations.locate(self.value)
        path = "".join(f"/{segment}" for segment in found.segments) if found else ""
        plain = locations.within(self.value, self.value) is not None
        return Place(found is not None, found is not None and found.absolute, path, plain)

    @property
    def count(self) -> Known:
        return Known(values.count(self.value))

    @property
    def host(self) -> Known:
        return Known(locations.host(self.value))

    def field(self, name: str) -> Known:
        return Known(field_of(self.value, (name,)))


class Unknown:
    """Any value of one of `kinds`, or none. Each aspect of it exists only once something has read it."""

    def __init__(
        self, world: World, name: str, kinds: Iterable[str] = KINDS, *, always: bool = False
    ) -> None:
        if len(world.unknowns) >= MAX_UNKNOWNS:
            raise logic.Unmodelled("the rule reads too many values")
        self.world, self.name = world, f"{name}#{len(world.unknowns)}"
        world.unknowns.append(self)
        self._kinds = {kind: always or z3.Bool(f"{self.name} is {kind}") for kind in kinds}
        if len(self._kinds) > 1:
            world.axioms.append(z3.AtMost(*self._kinds.values(), 1))
        self.usable = any_of(*self._kinds.values())
        self.item_kind: str | None = None
        self.expected: str | None = None
        self.fields: dict[str, Unknown] = {}
        self.items: list[Unknown] = []
        self.sets: dict[frozenset[str], Formula] = {}
        self.hints: list[str] = []
        self.twins: list[tuple[Formula, Value]] = []

    def has_kind(self, kind: str) -> Formula:
        return self._kinds.get(kind, False)

    def has_read(self, aspect: str) -> bool:
        return aspect in vars(self)

    @cached_property
    def boolean(self) -> Formula:
        return z3.Bool(f"{self.name} boolean")

    @cached_property
    def number(self) -> Any:
        number = z3.Real(f"{self.name} number")
        self.world.wish(Wish.LEGIBLE, number == z3.ToReal(z3.Int(f"{self.name} whole")))
        self.world.wish(Wish.FAMILIAR, number >= 1)
        return number

    @cached_property
    def text(self) -> Text:
        return z3.String(f"{self.name} text")

    @cached_property
    def size(self) -> Any:
        size = z3.Int(f"{self.name} size")
        self.world.axioms.append(size >= 0)
        self.world.wish(Wish.REAL, any_of(size <= LONG_LIST, self.has_kind("string")))
        self.world.wish(Wish.SMALL, size <= 3)
        self.world.wish(Wish.LEGIBLE, size <= 2)
        self.world.wish(Wish.FAMILIAR, size == 1)
        return size

    @cached_property
    def count(self) -> Unknown:
        measured = any_of(*map(self.has_kind, ("list", "mapping", "string")))
        self.expected = self.expected or "list"
        return self.world.number(f"count({self.name})", measured, z3.ToReal(self.size))

    @cached_property
    def place(self) -> Place:
        usable, path = z3.Bool(f"{self.name} is a path"), z3.String(f"{self.name} path")
        self.world.axioms += [implies(usable, self.has_kind("string")), z3.InRe(path, occurring(_PATH))]
        self.world.wish(Wish.TYPED, usable)
        self.world.wish(Wish.FAMILIAR, path == string(f"/{STAND_IN}"))
        plain = z3.Bool(f"{self.name} is plain")
        self.world.wish(Wish.TYPED, plain)
        absolute = z3.Bool(f"{self.name} is absolute")
        self.world.wish(Wish.LEGIBLE, absolute)
        return Place(usable, absolute, path, plain)

    @cached_property
    def host(self) -> Unknown:
        host = Unknown(self.world, f"host({self.name})", ["string"])
        self.world.axioms += [
            implies(host.usable, all_of(self.has_kind("string"), z3.InRe(host.text, occurring(_HOST))))
        ]
        self.expected = "string"
        host.hints.append(f"{STAND_IN}.com")
        return host

    def field(self, name: str) -> Unknown:
        if name not in self.fields:
            self.fields[name] = Unknown(self.world, name)
            self.world.axioms.append(implies(self.fields[name].usable, self.has_kind("mapping")))
        return self.fields[name]

    def among(self, texts: frozenset[str]) -> Formula:
        """Whether the text is one of `texts`. `World.close` says what that means."""
        if texts not in self.sets:
            self.sets[texts] = z3.Bool(f"{self.name} in set {len(self.sets)}")
        return self.sets[texts]

    def has_item(self, index: int) -> Formula:
        return all_of(self.has_kind("list"), self.size > index)


Value = Known | Unknown


class _Search(NamedTuple):
    """`any(over, body)`, with the body's truth for each item that it has been applied to."""

    over: Unknown
    body: Callable[[Unknown], Truth]
    truth: Truth
    reach: int
    found: list[Truth]


class World:
    """The unknowns of one question. `axioms` hold in every real call, and `wishes` only shape examples."""

    def __init__(self) -> None:
        self.axioms: list[Formula] = []
        # These hold too. A proof is first tried without them.
        self.slow_axioms: list[Formula] = []
        self.wishes: list[tuple[Wish, Formula]] = []
        self.unknowns: list[Unknown] = []
        self.doubts: list[str] = []
        self._opaque: dict[Hashable, Truth] = {}
        self._searches: dict[Hashable, _Search] = {}

    def wish(self, rank: Wish, formula: Formula) -> None:
        if not isinstance(formula, bool):
            self.wishes.append((rank, formula))

    def number(self, name: str, usable: Formula, number: Any) -> Unknown:
        value = Unknown(self, name, ["number"])
        self.axioms.append(value.usable == usable)
        value.number = number
        return value

    def opaque(self, key: Hashable) -> Truth:
        """A truth of which nothing is known but that it is the same for the same key."""
        if key not in self._opaque:
            name = f"opaque {len(self._opaque)}"
            self._opaque[key] = logic.given(z3.Bool(f"{name} is known"), z3.Bool(name))
        return self._opaque[key]

    def search(self, over: Unknown, key: Hashable, body: Callable[[Unknown], Truth]) -> Truth:
        """`any(over, body)`.

        One item at most is needed to account for each search, and no test sees the order of a list. So
        the nth search of a list can be taken to find its item among the first n.
        """
        if (over, key) not in self._searches:
            over.expected = "list"
            if len(over.items) < MAX_ITEMS:
                kinds = [over.item_kind] if over.item_kind else KINDS
                over.items.append(Unknown(self, "item", kinds, always=bool(over.item_kind)))
            truth = self.opaque((over, key))
            self._searches[over, key] = _Search(over, body, truth, len(over.items), [])
        return self._searches[over, key].truth

    def close(self) -> None:
        """Adds the axioms that depend on all that has been read. Nothing may be read afterwards."""
        while behind := [each for each in self._searches.values() if len(each.found) < len(each.over.items)]:
            for search in behind:
                search.found.append(search.body(search.over.items[len(search.found)]))
        for search in self._searches.values():
            self._close_search(search)
        for value in self.unknowns:
            if value.sets:
                self._close_sets(value)
            if value.has_read("size"):
                self._close_size(value)
            if value.has_read("text"):
                self._close_text(value)
            if not value.fields:
                self.wish(
                    Wish.TYPED if value.expected else Wish.FAMILIAR,
                    value.has_kind(value.expected or "string"),
                )

    def _close_search(self, search: _Search) -> None:
        over, (true, false) = search.over, search.truth
        items = [(over.has_item(index), truth) for index, truth in enumerate(search.found)]
        for present, item in items:
            self.axioms += [
                implies(all_of(present, item.true), true),
                implies(all_of(present, false), item.false),
            ]
        near, far = items[: search.reach], search.reach == MAX_ITEMS and over.has_item(MAX_ITEMS)
        doubted = any_of(far, *(all_of(present, negation(item.false)) for present, item in near))
        self.axioms += [
            implies(true, any_of(far, *(all_of(present, item.true) for present, item in near))),
            implies(false, over.has_kind("list")),
            implies(over.has_kind("list"), any_of(false, doubted)),
        ]

    def _close_sets(self, value: Unknown) -> None:
        sets = list(value.sets)
        groups: dict[tuple[bool, ...], list[str]] = {}
        for text in sorted(frozenset().union(*sets)):
            groups.setdefault(tuple(text in each for each in sets), []).append(text)
        members = {}
        for signature, texts in groups.items():
            tried = texts if len(texts) <= MAX_EXACT_GROUP else texts[:3]
            members[signature] = any_of(*(self._pinned(value, text) for text in tried))
            if tried is not texts:
                rest = z3.Bool(f"{value.name} in the rest of {signature}")
                self.wish(Wish.REAL, negation(rest))
                members[signature] = any_of(members[signature], rest)
        if len(members) > 1:
            self.axioms.append(z3.AtMost(*members.values(), 1))
        for index, each in enumerate(sets):
            self.axioms.append(
                value.sets[each] == any_of(*(one for key, one in members.items() if key[index]))
            )

    def _pinned(self, value: Unknown, text: str) -> Formula:
        """Whether `value` is `text`, in which case all that is derived from it is known."""
        same, actual, facts = value.text == string(text), Known(text), []
        if value.has_read("size"):
            facts.append(value.size == len(text))
        if value.has_read("place"):
            facts += [one == string(other) for one, other in zip(value.place, actual.place, strict=True)]
        if value.has_read("host"):
            facts.append(value.host.usable == actual.host.usable)
            facts.append(not actual.host.usable or value.host.text == string(actual.host.text))
        self.axioms.append(implies(all_of(value.has_kind("string"), same), all_of(*facts)))
        return same

    def _close_size(self, value: Unknown) -> None:
        if value.fields:
            present = z3.Sum([z3.If(each.usable, 1, 0) for each in value.fields.values()])
            self.axioms.append(value.size >= present)
        if value.has_read("text"):
            length = z3.Length(value.text)
            linked = all_of(length <= value.size, any_of(length == value.size, value.size > MAX_EXACT_LENGTH))
            self.axioms.append(implies(value.has_kind("string"), linked))

    def _close_text(self, value: Unknown) -> None:
        text = value.text
        if value.has_read("place"):
            _, absolute, path, _ = value.place
            self.wish(Wish.SMALL, implies(absolute, text == path))
            self.wish(Wish.SMALL, any_of(absolute, z3.Concat(string("/"), text) == path))
        if value.has_read("host"):
            url = z3.Concat(string("https://"), value.host.text, string("/"))
            self.wish(Wish.REAL, all_of(value.host.usable, z3.PrefixOf(url, text)))
        wanted = (member for texts, member in value.sets.items() if "" not in texts)
        hints = dict.fromkeys((*value.hints[:8], STAND_IN, "other"))
        self.wish(Wish.FAMILIAR, any_of(*wanted, *(text == string(hint) for hint in hints)))
