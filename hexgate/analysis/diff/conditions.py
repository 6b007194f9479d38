"""An expression to a formula. It mirrors `policy.compiler` and `policy.values`, case by case."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import z3

from hexgate.analysis.diff import logic
from hexgate.analysis.diff.inputs import Inputs
from hexgate.analysis.diff.logic import (
    ANYTHING,
    Formula,
    Text,
    Truth,
    Unmodelled,
    all_of,
    any_of,
    cases,
    either,
    exactly,
    given,
    known,
    negation,
    sequence,
    string,
)
from hexgate.analysis.diff.regex import occurring
from hexgate.analysis.diff.sides import Test, fingerprint
from hexgate.analysis.diff.unknowns import KINDS, STAND_IN, Known, Unknown, Value, Wish, World
from hexgate.policy.engine import arithmetic, locations, values
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.facts import LOOKUP
from hexgate.policy.engine.patterns import compile_pattern

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "min": lambda one, other: z3.If(one <= other, one, other),
    "max": lambda one, other: z3.If(one >= other, one, other),
}
_AFFIXES = {"startswith": "{}*", "endswith": "*{}", "contains": "*{}*"}


class Translator:
    """Translates under one test's constants, role and tool."""

    def __init__(self, inputs: Inputs, test: Test) -> None:
        self._inputs, self._world, self._test = inputs, inputs.world, test

    def truth(self, node: x.Condition, item: Value | None = None) -> Truth:
        match node:
            case x.Not():
                return self.truth(node.of, item).negated()
            case x.Junction(op="or"):
                return either(self.truth(part, item) for part in node.parts)
            case x.Junction(op="and"):
                return either(self.truth(part, item).negated() for part in node.parts).negated()
            case x.Quantifier(function="any" | "every"):
                return self._quantified(node, self._read(node.over, item))
            case x.Compare(op="in" | "not in"):
                member = _listed if _is_written(node.right) else partial(contained, self._world)
                found = member(self._read(node.left, item), self._read(node.right, item))
                return found if node.op == "in" else found.negated()
            case x.Compare(op="==" | "!="):
                same = self._equality(node, item)
                return same if node.op == "==" else same.negated()
            case x.Compare() if node.op in _ORDERS:
                return _ordered(_ORDERS[node.op], self._read(node.left, item), self._read(node.right, item))
            case x.TextTest(function="within"):
                return _within(self._read(node.subject, item), self._read(node.argument, item))
            case x.TextTest(function="matches"):
                subject, pattern = self._read(node.subject, item), self._read(node.argument, item).text
                _expect(subject, "string")
                usable = subject.has_kind("string")
                return given(usable, usable is not False and self._matches(pattern, subject.text))
            case x.TextTest() if node.function in _AFFIXES:
                return _affixed(
                    node.function, self._read(node.subject, item), self._read(node.argument, item)
                )
            case x.InScope():
                return self._in_scope(node, self._read(node.subject, item))
            case x.Has(of=x.Path(root="args" | "ctx" | "lookup") as path):
                return self._has(path)
        self._world.doubts.append(
            "a test such as `command`, `sql_reads` or `has` of an index cannot be compared"
        )
        return self._world.opaque(self._key(node, item))

    def _has(self, path: x.Path) -> Truth:
        is_known = path.root != LOOKUP or self._inputs.open_path(LOOKUP, path.fields[:1]).usable
        # A number that is not finite is present, though it has no kind.
        not_finite = self._world.opaque(("present", str(path))).true
        self._world.wish(Wish.REAL, negation(not_finite))
        return given(is_known, any_of(self._inputs.open_path(path.root, path.fields).usable, not_finite))

    def _key(self, node: x.Expression, item: Value | None) -> Hashable:
        """Equal for expressions that must have the same value."""
        test, roots = self._test, {each.root for each in x.walk(node) if isinstance(each, x.Path)}
        context = ("role" in roots and test.role, "tool" in roots and test.tool, test.usage_required)
        return (fingerprint(node, test.consts), context, x.ELEMENT in roots and item and item.name)

    def _arithmetic(self, node: x.Arithmetic, left: Value, right: Value) -> Value:
        if isinstance(left, Known) and isinstance(right, Known):
            return Known(arithmetic.calculate(node.op, left.value, right.value))
        if (usable := all_of(left.has_kind("number"), right.has_kind("number"))) is False:
            return Known(values.MISSING)
        _expect(left, "number")
        _expect(right, "number")
        one, other = left.number, right.number
        usable = all_of(usable, other != 0) if node.op == "/" else usable
        return self._world.number(node.op, usable, _OPERATIONS[node.op](one, other))

    def _read(self, node: x.Operand, item: Value | None) -> Value:
        match node:
            case x.Literal():
                return Known(node.value)
            case x.Derived(function="count"):
                return self._read(node.of, item).count
            case x.Derived(function="host"):
                return self._read(node.of, item).host
            case x.Path(root=x.ELEMENT) if item:
                return walked(item, node.fields)
            case x.Path(root="args" | "ctx" | "lookup"):
                return self._inputs.open_path(node.root, node.fields)
            case x.Path():
                return self._inputs.named(node, self._test)
            case x.Arithmetic():
                return self._arithmetic(node, self._read(node.left, item), self._read(node.right, item))
            case x.Index() if _is_written(node.key):
                of, key = self._read(node.of, item), self._read(node.key, item)
                if isinstance(of, Known) and isinstance(key, Known):
                    return Known(values.item_of(of.value, key.value))
                if isinstance(key, Known) and isinstance(key.value, str):
                    return of.field(key.value)
        if isinstance(node, x.Index):
            return self._inputs.unmodelled(self._key(node, item), KINDS, "an index")
        kinds = [x.DERIVED.get(node.function, "number")]
        return self._inputs.unmodelled(self._key(node, item), kinds, f"`{node.function}`")

    def _quantified(self, node: x.Quantifier, over: Value) -> Truth:
        def turned(truth: Truth) -> Truth:
            return truth if node.function == "any" else truth.negated()

        key = (node.function, self._key(node.body, None))
        return turned(_some(self._world, over, key, lambda each: turned(self.truth(node.body, each))))

    def _equality(self, node: x.Compare, item: Value | None) -> Truth:
        one, other = self._read(node.left, item), self._read(node.right, item)
        for operand, null, value in ((node.right, other, one), (node.left, one, other)):
            if _is_written(operand) and null.has_kind("null"):
                return given(value.usable, value.has_kind("null"))
        return equal(one, other)

    def _matches(self, pattern: str, text: Text) -> Formula:
        if isinstance(text, str):
            return bool(compile_pattern(pattern)(text))
        try:
            return z3.InRe(text, occurring(pattern))
        except Unmodelled as error:
            self._world.doubts.append(str(error))
            return self._world.opaque((pattern, text.sexpr())).true

    def _in_scope(self, node: x.InScope, subject: Value) -> Truth:
        if isinstance(subject, Known):
            return known(locations.scope_test(node.allowed, node.denied)(subject.value))
        scope, expected = locations.scope_of(node.allowed, node.denied), subject.expected
        test, key = partial(self._path_in_scope, scope), (node.allowed, node.denied)
        inside = self._world.search(subject, (key, True), test)
        outside = self._world.search(subject, (key, False), lambda each: test(each).negated())
        # One path makes a plainer example than a list of them.
        subject.expected = expected or "string"
        listed = Truth(all_of(subject.has_item(0), outside.false), all_of(subject.has_item(0), inside.false))
        return cases([test(subject), listed])

    def _path_in_scope(self, scope: locations.Scope, subject: Unknown) -> Truth:
        usable, absolute, path, _ = subject.place
        texts = [
            (absolute, z3.Concat(string("A"), path)),
            (negation(absolute), z3.Concat(string("R"), path)),
        ]

        def fits(patterns: list[str]) -> Formula:
            return any_of(
                *(
                    all_of(case, self._matches("(?s)" + each, text))
                    for each in patterns
                    for case, text in texts
                )
            )

        allowed, denied = not scope.allowed or fits(scope.allowed), fits(scope.denied)
        # Other spellings of a pattern make the solver twenty times slower, and few proofs need them.
        nearly = bool(scope.nearly_allowed) and self._world.opaque((*scope.nearly_allowed, subject.name)).true
        if scope.nearly_allowed:
            self._world.slow_axioms.append(nearly == fits(scope.nearly_allowed))
        return Truth(
            all_of(usable, allowed, negation(denied), not scope.denies_absolute or absolute),
            all_of(usable, any_of(denied, negation(any_of(allowed, nearly)))),
        )


def walked(value: Value, fields: tuple[str, ...]) -> Value:
    for name in fields:
        value = value.field(name)
    return value


def _is_written(node: x.Operand) -> bool:
    return isinstance(node, x.Literal) or (isinstance(node, x.Path) and node.root == "consts")


def _expect(value: Value, kind: str | None) -> None:
    # Being counted suggests a list only until something says more.
    if (
        isinstance(value, Unknown)
        and kind
        and (value.expected is None or (kind == "string" and not value.items))
    ):
        value.expected = kind


def _shared_kinds(one: Value, other: Value, kinds: tuple[str, ...]) -> list[tuple[str, Formula]]:
    both = [(kind, all_of(one.has_kind(kind), other.has_kind(kind))) for kind in kinds]
    possible = [(kind, formula) for kind, formula in both if formula is not False]
    for value in (one, other):
        if len(possible) == 1:
            _expect(value, possible[0][0])
        elif possible and isinstance(value, Unknown):
            value.world.wish(Wish.LEGIBLE, value.has_kind(possible[0][0]))
    return possible


def equal(one: Value, other: Value) -> Truth:
    if isinstance(one, Known):
        return known(values.equal(one.value, other.value)) if isinstance(other, Known) else equal(other, one)
    truths = []
    for kind, both in _shared_kinds(one, other, ("string", "number", "boolean", "null", "list", "mapping")):
        if kind == "string":
            same = one.among(frozenset([other.text])) if isinstance(other, Known) else one.text == other.text
        elif kind in ("number", "boolean"):
            same = getattr(one, kind) == getattr(other, kind)
        elif kind == "null":
            same = True
        else:
            truths.append(_same_contents(one, other, both))
            continue
        truths.append(given(both, same))
    return cases(truths)


def _same_contents(one: Unknown, other: Value, both: Formula) -> Truth:
    """Of two lists or mappings, only the sizes are modelled."""
    contents = one.world.opaque(frozenset([one.name, other.name]))
    sizes = [each.count.number if isinstance(each, Known) else each.size for each in (one, other)]
    same_size, empty = sizes[0] == sizes[1], sizes[0] == 0
    true = all_of(both, same_size, any_of(empty, contents.true))
    one.twins.append((true, other))
    return Truth(true, all_of(both, any_of(negation(same_size), all_of(negation(empty), contents.false))))


def _ordered(op: Callable[[Any, Any], Any], one: Value, other: Value) -> Truth:
    if isinstance(one, Known) and isinstance(other, Known):
        return known(values.compared_with(op, other.value)(one.value))
    truths = []
    for kind, both in _shared_kinds(one, other, ("number", "string")):
        if kind == "number":
            truths.append(given(both, op(one.number, other.number)))
            continue
        for value, bound in ((one, other), (other, one)):
            if isinstance(value, Unknown) and isinstance(bound, Known):
                value.hints.append(bound.text)
        less, greater = _precedes(one.text, other.text), _precedes(other.text, one.text)
        strict, reverse = (less, greater) if op(0, 1) else (greater, less)
        truths.append(given(both, negation(reverse) if op(0, 0) else strict))
    return cases(truths)


def _precedes(one: Text, other: Text) -> Formula:
    if isinstance(one, str):
        return all_of(negation(_precedes(other, one)), other != string(one))
    if not isinstance(other, str):
        return one < other
    lower = logic.NOTHING
    for character in reversed(other):
        smaller = [sequence(logic.characters(0, ord(character) - 1), ANYTHING)] if ord(character) else []
        lower = logic.union(exactly(""), *smaller, sequence(exactly(character), lower))
    return z3.InRe(one, lower)


def _some(world: World, over: Value, key: object, body: Callable[[Value], Truth]) -> Truth:
    if isinstance(over, Unknown):
        return world.search(over, key, body)
    return either(body(Known(each)) for each in over.value) if over.has_kind("list") else known(None)


def contained(world: World, value: Value, items: Value) -> Truth:
    """`values.member`."""
    found = _some(world, items, value.name, partial(equal, value))
    return Truth(all_of(value.usable, found.true), all_of(value.usable, found.false))


def _listed(value: Value, items: Value) -> Truth:
    """`values.Members.has`."""
    assert isinstance(items, Known)
    members = values.Members(items.value)
    if isinstance(value, Known):
        return known(members.has(value.value))
    groups = members.groups
    if groups.keys() <= {"null"}:
        return given(value.usable, bool(groups) and value.has_kind("null"))
    _expect(value, next(iter(groups)))
    return cases(
        given(value.has_kind(kind), value.among(frozenset(group)))
        if kind == "string"
        else either(equal(value, Known(each)) for each in group)
        for kind, group in groups.items()
    )


def _has_affix(function: str, text: Text, part: Text) -> Formula:
    if isinstance(part, str):
        pieces = [ANYTHING if each == "*" else exactly(part) for each in _AFFIXES[function].format("x")]
        return z3.InRe(string(text), sequence(*pieces))
    if function == "contains":
        return z3.Contains(string(text), part)
    return (z3.PrefixOf if function == "startswith" else z3.SuffixOf)(part, string(text))


def _affixed(function: str, subject: Value, part: Value) -> Truth:
    if not (shared := _shared_kinds(subject, part, ("string",))):
        return known(None)
    if isinstance(subject, Unknown) and isinstance(part, Known):
        subject.hints.append(_AFFIXES[function].replace("*", STAND_IN).format(part.text))
    return given(shared[0][1], _has_affix(function, subject.text, part.text))


def _within(subject: Value, root: Value) -> Truth:
    inner, outer = subject.place, root.place
    below = outer.path + "/" if isinstance(outer.path, str) else z3.Concat(outer.path, string("/"))
    inside = any_of(string(inner.path) == string(outer.path), _has_affix("startswith", inner.path, below))
    return given(all_of(inner.usable, inner.plain, outer.usable, inner.absolute == outer.absolute), inside)
