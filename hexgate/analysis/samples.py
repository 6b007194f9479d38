"""Guesses at calls that would be of interest, made from the literals in conditions. The engine judges them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, product
from operator import is_not
from typing import Any

from hexgate.analysis.calls import make_call
from hexgate.analysis.reach import against_literals
from hexgate.policy import PolicySet
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.compiler import Compiler
from hexgate.policy.engine.values import kind
from hexgate.runtime import Decision

MAX_GUESSES = 400
_MAX_LITERALS = 12
_MAX_COUNT = 100

Key = tuple[str, ...]


def tool_for(rule: str) -> str:
    """A tool that a rule of this name is for."""
    return "other_tool" if rule in ("default_policy", "*") else _filled(rule)


def _filled(glob: str) -> str:
    return glob.replace("**", "x").replace("*", "x").replace("?", "x")


def guesses(
    policy: PolicySet, tool: str, roles: Sequence[str], conditions: Iterable[tuple[Compiler, x.Condition]]
) -> Iterator[Decision]:
    """Decisions on calls whose values lie on each side of the literals in `conditions`.

    Values that meet the earlier conditions come first.
    """
    values: dict[Key, list[Any]] = {}
    for compiler, condition in conditions:
        for path, found in _values(compiler, condition):
            if path.root in ("args", "ctx") and path.fields:
                known = values.setdefault((path.root, *path.fields), [])
                known += [each for each in found if each not in known]
    first = [each[0] for each in values.values()]
    near = (
        (*first[:at], value, *first[at + 1 :])
        for at, each in enumerate(values.values())
        for value in each[1:]
    )
    far = (each for each in product(*values.values()) if sum(map(is_not, each, first)) > 1)
    for chosen in islice(chain([tuple(first)], near, far), MAX_GUESSES):
        roots: dict[str, Any] = {"args": {}, "ctx": {}}
        for key, value in sorted(zip(values, chosen, strict=True), key=lambda pair: -len(pair[0])):
            holder = roots
            for name in key[:-1]:
                holder = holder.setdefault(name, {})
            holder.setdefault(key[-1], value)
        yield policy.evaluate(make_call(policy, tool, roots["args"], roles=roles, attributes=roots["ctx"]))


def _values(compiler: Compiler, node: x.Expression) -> Iterator[tuple[x.Path, list[Any]]]:
    """Values worth trying for each path, led by one that is likely to pass its test."""
    if isinstance(node, x.Junction | x.Not):
        for part in x.children(node):
            yield from _values(compiler, part)
    elif isinstance(node, x.Quantifier):
        inner = list(_values(compiler, node.body))
        lists = [[_nested(path, each)] for path, own in inner if path.root == x.ELEMENT for each in own]
        yield from _for(node.over, [*lists, []])
        yield from (pair for pair in inner if pair[0].root != x.ELEMENT)
    elif isinstance(node, x.InScope):
        yield from _for(node.subject, [*map(_filled, (node.allowed + node.denied)[:_MAX_LITERALS]), "x"])
    elif isinstance(node, x.TextTest) and isinstance(text := compiler.bound(node.argument), x.Literal):
        forms = {"endswith": "x{}", "within": "{}/x"}
        yield from _for(node.subject, [forms.get(node.function, "{}").format(text.value), "x"])
    elif isinstance(node, x.Compare) and (simple := against_literals(compiler, node)):
        found = [each for value in simple[1][:_MAX_LITERALS] for each in _around(value)] or ["x"]
        yield from _for(simple[0], found if node.op in ("==", "in", "<=", ">=") else [*found[1:], found[0]])
    else:
        yield from ((path, ["x", 1]) for path in x.walk(node) if isinstance(path, x.Path))


def _around(value: Any) -> list[Any]:
    if kind(value) == "number":
        return [value, math.floor(value) + 1, math.ceil(value) - 1]
    return [value, not value if isinstance(value, bool) else "other"]


def _for(subject: x.Operand, values: list[Any]) -> Iterator[tuple[x.Path, list[Any]]]:
    if isinstance(subject, x.Path):
        yield subject, values
    elif isinstance(subject, x.Derived) and subject.function == "host":
        yield from _for(subject.of, [f"https://{each}/" for each in values])
    elif isinstance(subject, x.Derived) and subject.function == "lower":
        yield from _for(subject.of, values)
    elif isinstance(subject, x.Derived) and subject.function == "count":
        sizes = [each for each in values if type(each) is int and 0 <= each <= _MAX_COUNT]
        yield from _for(subject.of, [["x"] * size for size in sizes] or [[]])


def _nested(path: x.Path, value: Any) -> Any:
    for name in reversed(path.fields):
        value = {name: value}
    return value
