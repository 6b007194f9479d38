"""Whether conditions can hold together, with no solver.

A test of one value against literals is decided exactly, by trying a value from each stretch that the
literals mark out. Any other test may come out any way. So "cannot" is a proof, and "can" is not.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from hexgate.policy import expressions as x
from hexgate.policy.compiler import Compiler
from hexgate.policy.values import MISSING, kind

MAX_STEPS = 2000
MAX_TESTS = 200
# In this order `and` is the least of its parts, `or` the greatest, and `not` the mirror image.
_FALSE, _UNKNOWN, _TRUE = 0, 1, 2
_LEVELS = {False: _FALSE, None: _UNKNOWN, True: _TRUE}
_ELEMENT = x.Path((0, 0), x.ELEMENT, ())

Bounds = tuple[int, int]
Option = dict[x.Condition, int]


def can_hold(
    compiler: Compiler, true: Sequence[x.Condition], untrue: Sequence[Sequence[x.Condition]] = ()
) -> bool:
    """False only if no call makes all of `true` true, and leaves some member of each group in `untrue` not."""
    tests = [test for node in (*true, *(node for group in untrue for node in group)) for test in _tests(node)]
    if len(tests) > MAX_TESTS:
        return True
    by_subject: dict[Hashable, list[x.Condition]] = {}
    for test in tests:
        exact = against_literals(compiler, test)
        by_subject.setdefault(_shape(exact[0] if exact else test), []).append(test)
    choices = [_options(compiler, each) for each in by_subject.values()]
    pending: list[tuple[int, Option]] = [(0, {})]
    for _ in range(MAX_STEPS):
        if not pending:
            return False
        depth, chosen = pending.pop()
        if _all(true, chosen)[1] < _TRUE or any(_all(group, chosen)[0] == _TRUE for group in untrue):
            continue
        if depth == len(choices):
            return True
        pending += [(depth + 1, chosen | option) for option in choices[depth]]
    return True


def against_literals(compiler: Compiler, test: x.Expression) -> tuple[x.Operand, list[Any]] | None:
    """The subject and the scalars of a comparison, a membership or a `startswith`, if it is that simple."""
    if isinstance(test, x.TextTest) and test.function == "startswith":
        subject, other = compiler.bound(test.subject), compiler.bound(test.argument)
    elif isinstance(test, x.Compare):
        subject, other = compiler.bound(test.left), compiler.bound(test.right)
        if isinstance(subject, x.Literal) and not test.op.endswith("in"):
            subject, other = other, subject
    else:
        return None
    if isinstance(subject, x.Literal) or not isinstance(other, x.Literal):
        return None
    values = other.value if isinstance(test, x.Compare) and test.op.endswith("in") else [other.value]
    return None if any(kind(value) in ("list", "mapping") for value in values) else (subject, values)


def _tests(node: x.Condition) -> Iterator[x.Condition]:
    if isinstance(node, x.Junction | x.Not):
        for part in node.parts if isinstance(node, x.Junction) else (node.of,):
            yield from _tests(part)
    else:
        yield node


def _shape(node: x.Expression) -> tuple[object, ...]:
    """Equal for expressions that are written alike."""
    own = [getattr(node, name, None) for name in ("op", "function", "root", "fields", "allowed", "denied")]
    value = repr(node.value) if isinstance(node, x.Literal) else None
    return (type(node), value, *own, *map(_shape, x.children(node)))


def _options(compiler: Compiler, tests: list[x.Condition]) -> list[Option]:
    """Each way that these tests of one subject can come out together."""
    found = [against_literals(compiler, test) for test in tests]
    if found[0] is None:
        return [dict.fromkeys(tests, level) for level in (_FALSE, _UNKNOWN, _TRUE)]
    values = _stretches(value for each in found if each for value in each[1])
    if isinstance(subject := found[0][0], x.Derived) and subject.function == "count":
        values = [MISSING, *(value for value in values if type(value) is int and value >= 0)]
    closures: list[Any] = [compiler.test(_of_element(compiler, test)) for test in tests]
    outcomes = {tuple(_LEVELS[closure(None, None, value)] for closure in closures) for value in values}
    return [dict(zip(tests, levels, strict=True)) for levels in sorted(outcomes)]


def _of_element(compiler: Compiler, test: x.Condition) -> x.Condition:
    if isinstance(test, x.TextTest):
        return replace(test, subject=_ELEMENT)
    assert isinstance(test, x.Compare)
    on_right = isinstance(compiler.bound(test.left), x.Literal)
    return replace(test, right=_ELEMENT) if on_right else replace(test, left=_ELEMENT)


def _stretches(literals: Iterable[Any]) -> list[Any]:
    """Each literal, and a value from each gap around them."""
    given = list(literals)
    numbers = sorted({0, *(each for each in given if kind(each) == "number")})
    values: list[Any] = [MISSING, None, True, False, "", *numbers]
    values += [math.floor(each) + step for each in numbers for step in (-1, 0, 1)]
    values += [(low + high) / 2 for low, high in pairwise(numbers)]
    for text in (each for each in given if isinstance(each, str)):
        stem = text.rstrip("\U0010ffff")
        values += [text, text + "\0", stem[:-1] + chr(ord(stem[-1]) + 1) if stem else ""]
    return values


def _all(nodes: Iterable[x.Condition], chosen: Option) -> Bounds:
    bounds = [_bounds(node, chosen) for node in nodes] or [(_TRUE, _TRUE)]
    return min(low for low, _ in bounds), min(high for _, high in bounds)


def _bounds(node: x.Condition, chosen: Option) -> Bounds:
    if isinstance(node, x.Not):
        low, high = _bounds(node.of, chosen)
        return _TRUE - high, _TRUE - low
    if not isinstance(node, x.Junction):
        return (chosen[node], chosen[node]) if node in chosen else (_FALSE, _TRUE)
    if node.op == "and":
        return _all(node.parts, chosen)
    bounds = [_bounds(part, chosen) for part in node.parts]
    return max(low for low, _ in bounds), max(high for _, high in bounds)
