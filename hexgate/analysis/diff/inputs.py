"""The parts of a call as unknowns, and a solver's model read back as a call."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from os.path import commonprefix
from typing import Any, NamedTuple

import z3

from hexgate.analysis.diff import logic
from hexgate.analysis.diff.examples import Example
from hexgate.analysis.diff.logic import (
    Unmodelled,
    all_of,
    any_of,
    holds_in,
    implies,
    negation,
    string,
    text_in,
)
from hexgate.analysis.diff.names import Unlisted
from hexgate.analysis.diff.sides import Caller, RoleName, Stranger, Tail, Test
from hexgate.analysis.diff.unknowns import KINDS, STAND_IN, Known, Unknown, Value, Wish, World
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.facts import COST, FACTS, LOOKUP, USAGE_ROOTS
from hexgate.policy.engine.tree import is_reserved
from hexgate.policy.engine.values import MISSING, kind
from hexgate.runtime.tenants import is_tenant

MAX_EXAMPLE_CHARACTERS = 2_000_000
MAX_EXAMPLE_ITEMS = 20_000
_SPELLINGS = 7


class Vocabulary(NamedTuple):
    """The names that either policy has."""

    roles: frozenset[str]
    tools: frozenset[str]


class Inputs:
    """One call by a caller who holds at least the roles in `caller`, or none if that is empty."""

    def __init__(self, caller: Caller, vocabulary: Vocabulary) -> None:
        self.world = World()
        self.args = Unknown(self.world, "args", ["mapping"], always=True)
        self.ctx = Unknown(self.world, "ctx", ["mapping"], always=True)
        self._caller, self._vocabulary = caller, vocabulary
        self._named: dict[object, Unknown] = {}
        self._unmodelled: dict[Hashable, Unknown] = {}

    def named(self, path: x.Path, test: Test) -> Value:
        if path.root == "consts":
            return Known(test.consts[path.fields[0]])
        if path.root == "role":
            return self.role(test.role)
        if path.root == "tool":
            return self._tool(test.tool) if isinstance(test.tool, Tail) else Known(test.tool)
        if path.root in USAGE_ROOTS and test.usage_required:
            fact = self._fact(path.root, path.fields[0])
            if (key := ("required", str(path))) not in self._named:
                self._named[key] = self.world.number(
                    str(path), all_of(_gathered(path.root), fact.usable), fact.number
                )
            return self._named[key]
        if path.root in FACTS:
            return self._fact(path.root, path.fields[0])
        if (name := str(path)) == "user.roles":
            return self.roles()
        if name not in ("agent", "user.id", "user.tenant"):
            raise Unmodelled(f"the rule reads `{name}`, which cannot be compared")
        return self.text(name)

    def text(self, name: str) -> Unknown:
        """A part of the call that is text, or else missing."""
        if name not in self._named:
            value = self._named[name] = Unknown(self.world, name, ["string"])
            self.world.axioms.append(negation(value.among(frozenset([""]))))
            self.world.wish(Wish.REAL, value.text != string(""))
        return self._named[name]

    @cached_property
    def lookups(self) -> Unknown:
        """Each result is free: it may be anything, whatever the function is given."""
        return Unknown(self.world, LOOKUP, ["mapping"], always=True)

    def open_path(self, root: str, fields: Sequence[str]) -> Unknown:
        """The value at a path under `args`, `ctx` or `lookup`."""
        value = self.lookups if root == LOOKUP else self.args if root == "args" else self.ctx
        if root == LOOKUP:
            self.world.axioms.append(negation(value.field(fields[0]).has_kind("null")))
        return reduce(Unknown.field, fields, value)

    def unmodelled(self, key: Hashable, kinds: Iterable[str], what: str) -> Unknown:
        """A value of which nothing is known, but that it is the same for the same key."""
        if key not in self._unmodelled:
            self._unmodelled[key] = Unknown(self.world, "value", kinds)
            self.world.doubts.append(f"{what} cannot be compared")
        return self._unmodelled[key]

    def role(self, role: RoleName | None) -> Value:
        if not isinstance(role, Stranger):
            return Known(role)
        if role not in self._named:
            value = self._named[role] = Unknown(self.world, "role", ["string"], always=True)
            self.world.axioms.append(negation(value.among(self._vocabulary.roles)))
            self.world.wish(Wish.LEGIBLE, value.text == string(role.sample))
        return self._named[role]

    def roles(self) -> Value:
        if not self._caller:
            return Known([])
        if "user.roles" not in self._named:
            self._named["user.roles"] = Unknown(self.world, "user.roles", ["list"], always=True)
            self._named["user.roles"].item_kind = "string"
        return self._named["user.roles"]

    def _tool(self, tail: Tail) -> Unknown:
        if "tool" not in self._named:
            self._named["tool"] = self._unlisted(tail.name)
        whole = self._named["tool"]
        if tail.skip and tail not in self._named:
            rest = self._named[tail] = Unknown(self.world, "tool", ["string"], always=True)
            self.world.axioms.append(
                whole.text == z3.Concat(string(tail.name.sample[: tail.skip]), rest.text)
            )
        return self._named[tail] if tail.skip else whole

    def _unlisted(self, name: Unlisted) -> Unknown:
        value = Unknown(self.world, "tool", ["string"], always=True)
        # What cannot fit anyway is left out, as each pattern slows the solver.
        starts = (commonprefix(list(map(_literal_start, group))) for group in name.fits)  # noqa: RUF071
        start = max(starts, key=len, default="")
        rivals = (group for group in name.misses if not is_reserved(group[0]) or start)
        for group in sorted(name.fits.union(rivals)):
            globs = (each for each in group if start.startswith(_literal_start(each)[: len(start)]))
            fits = any_of(*(z3.InRe(value.text, _fitting(glob)) for glob in globs))
            self.world.axioms.append(fits if group in name.fits else negation(fits))
        listed = frozenset(each for each in self._vocabulary.tools if each.startswith(start))
        self.world.axioms.append(negation(value.among(listed | {""})))
        self.world.wish(Wish.LEGIBLE, value.text == string(name.sample))
        return value

    def _fact(self, root: str, name: str) -> Unknown:
        if (root, name) not in self._named:
            default = FACTS[root][name]
            # A fact that is not a number until it is gathered, such as a score, may have no value.
            always = bool(kind(default)) and not name.startswith(COST)
            value = Unknown(self.world, name, [kind(default) or "number"], always=always)
            self._named[root, name] = value
            value.item_kind = "string"
            if kind(default) == "number":
                if isinstance(default, int):
                    value.number = z3.ToReal(z3.Int(value.name))
                self.world.axioms.append(value.number >= 0)
            if root in USAGE_ROOTS:
                self.world.axioms.append(implies(negation(_gathered(root)), value.number == 0))
        return self._named[root, name]

    def close(self) -> None:
        self.world.close()
        if roles := self._named.get("user.roles"):
            for index, item in enumerate(roles.items):
                distinct = all_of(*(item.text != other.text for other in roles.items[:index]))
                self.world.axioms.append(implies(roles.has_item(index), distinct))

    def examples(self, model: Any) -> Iterator[Example]:
        """Calls that may be the one that `model` describes."""
        for spelling in range(_SPELLINGS):
            read = _Decoder(model, spelling).value
            found = {key: read(value) for key, value in self._named.items()}
            present = {key: value for key, value in found.items() if value is not MISSING}
            roles = [
                found.get(each, each.sample) if isinstance(each, Stranger) else each for each in self._caller
            ]
            facts = {
                root: {name: present[root, name] for name in FACTS[root] if (root, name) in present}
                for root in FACTS
                if root not in USAGE_ROOTS or holds_in(model, _gathered(root))
            }
            facts[LOOKUP] = read(self.lookups) if "lookups" in vars(self) else {}
            tenant = present.get("user.tenant")
            yield Example(
                roles=_arranged(roles, found.get("user.roles", roles)),
                name=found.get("tool"),
                args=read(self.args),
                attributes=read(self.ctx),
                user_id=present.get("user.id", "" if "user.id" in found else None),
                tenant=tenant if tenant is None or is_tenant(tenant) else STAND_IN,
                agent=present.get("agent"),
                facts={root: fields for root, fields in facts.items() if fields},
            )


def _fitting(glob: str) -> logic.Language:
    wild = {"*": logic.ANYTHING, "?": logic.characters(0, logic.LAST_CHARACTER)}
    return logic.sequence(*(wild[each] if each in wild else logic.exactly(each) for each in glob))


def _literal_start(glob: str) -> str:
    return glob.replace("?", "*").partition("*")[0]


def _gathered(root: str) -> logic.Formula:
    return z3.Bool(f"{root} is gathered")


def _arranged(judged: list[str], held: list[str]) -> tuple[str, ...]:
    """As many distinct roles as `held` has, with those that are to be judged first."""
    others = [name for name in dict.fromkeys(held) if name not in judged]
    padding = [f"{STAND_IN}_{number}" for number in range(len(held) - len(judged) - len(others))]
    return (*judged, *padding, *others)


class _Decoder(NamedTuple):
    """A model fixes a text's length, path and host apart from the text. `spelling` is a way to unite them."""

    model: Any
    spelling: int

    def value(self, value: Value, seen: tuple[Value, ...] = ()) -> Any:
        if isinstance(value, Known):
            return value.value
        for same, twin in value.twins:
            if value not in seen and twin not in seen and holds_in(self.model, same):
                return self.value(twin, (*seen, value))
        match next((each for each in KINDS if holds_in(self.model, value.has_kind(each))), None):
            case "string":
                return self._text(value)
            case "number":
                number = self.model.eval(value.number, model_completion=True).as_fraction()
                return int(number) if number.denominator == 1 or abs(number) > 2**53 else float(number)
            case "boolean":
                return holds_in(self.model, value.boolean)
            case "list":
                size = self._size(value)
                items = [self.value(each, seen) for each in value.items[:size]]
                items = [None if each is MISSING else each for each in items]
                return items + (items[-1:] or [STAND_IN]) * (size - len(items))
            case "mapping":
                fields = {name: self.value(each, seen) for name, each in value.fields.items()}
                fields = {name: each for name, each in fields.items() if each is not MISSING}
                return fields | {f"extra_{number}": 1 for number in range(self._size(value) - len(fields))}
            case "null":
                return None
        return MISSING

    def _size(self, value: Unknown) -> int:
        size = self.model.eval(value.size, model_completion=True).as_long() if value.has_read("size") else 0
        text = holds_in(self.model, value.has_kind("string"))
        return min(size, MAX_EXAMPLE_CHARACTERS if text else MAX_EXAMPLE_ITEMS)

    def _text(self, value: Unknown) -> str:
        written = text_in(self.model, value.text) if value.has_read("text") else None
        texts = [] if written is None else [written]
        if value.has_read("place"):
            texts += self._paths(value, written)
        if value.has_read("host"):
            texts += self._urls(value, written)
        texts = texts or ["" if value.has_read("size") else STAND_IN]
        text = texts[min(self.spelling, len(texts) - 1)]
        at = (len(text), len(text) // 2, 0)[self.spelling % 3]
        filler = text[max(0, at - 1) :][:1] if self.spelling else ""
        return text[:at] + (filler or "a") * (self._size(value) - len(text)) + text[at:]

    def _paths(self, value: Unknown, written: str | None) -> list[str]:
        place = value.place
        if not holds_in(self.model, place.usable):
            return [f"../{STAND_IN}", *([f"{written}://", f"../{written}"] if written else [])]
        path, absolute = text_in(self.model, place.path), holds_in(self.model, place.absolute)
        tidy = (path or "/") if absolute else path[1:] or "."
        texts = [tidy, f"/.{tidy}" if absolute else f"./{tidy}", f"{tidy}/."]
        if written:
            top = written.rstrip("/") + "/.." * len(list(filter(None, written.split("/"))))
            texts = [f"{tidy}/{written}", f"{top}/{STAND_IN}", top + path, *texts]
        return texts if holds_in(self.model, place.plain) else [f"{text} " for text in texts]

    def _urls(self, value: Unknown, written: str | None) -> list[str]:
        host = self.value(value.host)
        if host is MISSING:
            return [STAND_IN]
        starts = [*([f"{written}@"] if written else []), "https://", "http://", "https://user@"]
        return [f"{start}[{host}]/" if ":" in host else f"{start}{host}/" for start in starts]
