"""Whether conditions can hold together, with no solver.

A test of one value against literals is decided exactly, by trying a value from each stretch that the
literals mark out. Any other test may come out any way. So "cannot" is a proof, and "can" is not.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.compiler import Compiler
from hexgate.policy.engine.tree import Constraint
from hexgate.policy.engine.values import MISSING, kind

MAX_STEPS = 2000
MAX_TESTS = 200
# In this order `and` is the least of its parts, `or` the greatest, and `not` the mirror image.
_FALSE, _UNKNOWN, _TRUE = 0, 1, 2
_LEVELS = {False: _FALSE, None: _UNKNOWN, True: _TRUE}
_ELEMENT = x.Path((0, 0), x.ELEMENT, ())

Bounds = tuple[int, int]
Option = dict[x.Condition, int]


class _Simple(NamedTuple):
    """A test against literals, without its subject. `types` tells `true` from `1`, which Python holds equal."""

    op: str
    mirrored: bool
    counts: bool
    values: tuple[Any, ...]
    types: tuple[type, ...]

    def of_element(self) -> x.Condition:
        at = _ELEMENT.at
        literal = x.Literal(at, list(self.values) if self.op.endswith("in") else self.values[0])
        if self.op == "startswith":
            return x.TextTest(at, self.op, _ELEMENT, literal)
        return x.Compare(at, self.op, *((literal, _ELEMENT) if self.mirrored else (_ELEMENT, literal)))


def can_hold(
    compiler: Compiler, true: Sequence[x.Condition], untrue: Sequence[Sequence[x.Condition]] = ()
) -> bool:
    """False only if no call makes all of `true` true, and leaves some member of each group in `untrue` not."""
    tests = [
        test for node in (*true, *(node for group in untrue for node in group)) for test in tests_in(node)
    ]
    if len(tests) > MAX_TESTS:
        return True
    by_subject: dict[Hashable, dict[x.Condition, _Simple | None]] = {}
    for test in tests:
        subject, simple = _taken_apart(compiler, test)
        by_subject.setdefault(subject, {})[test] = simple
    choices = [
        [dict(zip(own, levels, strict=True)) for levels in _outcomes(*own.values())]
        for own in by_subject.values()
    ]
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


def conditions_of(constraints: Iterable[Constraint]) -> list[x.Condition]:
    return [each.condition for each in constraints]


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


def tests_in(node: x.Condition) -> Iterator[x.Condition]:
    """What is left of a condition without `and`, `or` and `not`."""
    if isinstance(node, x.Junction | x.Not):
        for part in node.parts if isinstance(node, x.Junction) else (node.of,):
            yield from tests_in(part)
    else:
        yield node


def _shape(node: x.Expression) -> tuple[object, ...]:
    """Equal for expressions that are written alike."""
    if isinstance(node, x.Path):
        return (node.root, node.fields)
    own = [getattr(node, name, None) for name in ("op", "function", "allowed", "denied")]
    value = repr(node.value) if isinstance(node, x.Literal) else None
    return (type(node), value, *own, *map(_shape, x.children(node)))


def _taken_apart(compiler: Compiler, test: x.Condition) -> tuple[Hashable, _Simple | None]:
    """What a test is about and, if it is against literals, what it asks of that."""
    exact = against_literals(compiler, test)
    if exact is None:
        return _shape(test), None
    subject, values = exact
    if isinstance(test, x.Compare):
        op, mirrored = test.op, isinstance(compiler.bound(test.left), x.Literal)
    else:
        op, mirrored = "startswith", False
    counts = isinstance(subject, x.Derived) and subject.function == "count"
    return _shape(subject), _Simple(op, mirrored, counts, tuple(values), tuple(map(type, values)))


@lru_cache(maxsize=4096)
def _outcomes(*tests: _Simple | None) -> list[tuple[int, ...]]:
    """Each way that these tests of one subject can come out together."""
    simple = [test for test in tests if test]
    if not simple:
        return [(level,) * len(tests) for level in (_FALSE, _UNKNOWN, _TRUE)]
    values = _stretches(value for test in simple for value in test.values)
    if simple[0].counts:
        values = [MISSING, *(value for value in values if type(value) is int and value >= 0)]
    closures: list[Any] = [Compiler({}).test(test.of_element()) for test in simple]
    return sorted({tuple([_LEVELS[closure(None, None, value)] for closure in closures]) for value in values})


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
    least = most = _TRUE
    for node in nodes:
        low, high = _bounds(node, chosen)
        least, most = min(least, low), min(most, high)
    return least, most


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
