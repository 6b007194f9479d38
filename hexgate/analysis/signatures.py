"""An expression against the arguments that a tool really has."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from hexgate.analysis.schemas import Place
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.compiler import Compiler
from hexgate.policy.engine.values import kind
from hexgate.policy.faults import quoted, suggest

_ANYTHING = Place.of(None)
_NEVER = "such a test is unknown, which fails a constraint and triggers a `forbid`"


class Misfit(NamedTuple):
    code: str
    message: str
    at: x.Range
    help: str


class Signature:
    """The tool called `tool`, as the expressions that `compiler` compiles would see it."""

    def __init__(self, tool: str, arguments: Place, compiler: Compiler) -> None:
        self._tool, self._arguments, self._compiler = quoted(tool), arguments, compiler

    def misfits(self, node: x.Expression, element: Place = _ANYTHING) -> Iterator[Misfit]:
        """Each name in `node` that the tool lacks, and each test that its values could never pass."""
        if isinstance(node, x.Path):
            start = self._start(node, element)
            yield from self.unknown(start, node.fields, node.at) if start else ()
            return
        yield from self._mistyped(node, element)
        for child in x.children(node):
            inner = isinstance(node, x.Quantifier | x.Total) and child is node.body
            yield from self.misfits(child, self._place(node.over, element).element() if inner else element)  # type: ignore[union-attr]

    def unknown(self, place: Place, fields: tuple[str, ...], at: x.Range) -> Iterator[Misfit]:
        for name in fields:
            inner = place.field(name)
            if inner is None:
                what = "argument" if place is self._arguments else "field"
                owner = self._tool if place is self._arguments else f"this argument of {self._tool}"
                help = (
                    suggest(name, place.fields) if place.fields else f"it has no {what}s that a rule can read"
                )
                yield Misfit("unknown-argument", f"{owner} has no {what} {quoted(name)}", at, help)
                return
            place = inner

    def _start(self, path: x.Path, element: Place) -> Place | None:
        return {"args": self._arguments, x.ELEMENT: element}.get(path.root)

    def _place(self, node: x.Operand, element: Place) -> Place:
        if isinstance(node, x.Derived):
            return Place.of({"type": x.DERIVED[node.function]})
        if isinstance(node, x.Arithmetic | x.Total):
            return Place.of({"type": "number"})
        if isinstance(node, x.Index):
            outer, key = self._place(node.of, element), self._compiler.bound(node.key)
            name = key.value if isinstance(key, x.Literal) else None
            if isinstance(name, str):
                return outer.field(name) or _ANYTHING
            return outer.element() if outer.kinds == frozenset(["list"]) else _ANYTHING
        place = self._start(node, element) if isinstance(node, x.Path) else None
        for name in node.fields if isinstance(node, x.Path) else ():
            place = place and place.field(name)
        return place or _ANYTHING

    def _mistyped(self, node: x.Expression, element: Place) -> Iterator[Misfit]:
        match node:
            case x.Compare():
                yield from self._compared(node, element)
            case x.TextTest(function="command"):
                yield from self._need(node.subject, element, {"string", "list"})
            case x.SqlReads():
                yield from self._need(node.subject, element, {"string"})
            case x.Arithmetic():
                for side in (node.left, node.right):
                    yield from self._need(side, element, {"number"})
            case x.TextTest():
                for side in (node.subject, node.argument):
                    yield from self._need(side, element, {"string"})
            case x.InScope():
                yield from self._need(node.subject, element, {"string", "list"})
            case x.Quantifier() | x.Total():
                yield from self._need(node.over, element, {"list"})
            case x.Derived():
                kinds = {"string", "list", "mapping"} if node.function == "count" else {"string"}
                yield from self._need(node.of, element, kinds)

    def _compared(self, node: x.Compare, element: Place) -> Iterator[Misfit]:
        left, right = self._compiler.bound(node.left), self._compiler.bound(node.right)
        if node.op.endswith("in"):
            if isinstance(right, x.Literal):
                yield from self._among(left, element, right.value, exact=True)
                return
            yield from self._need(right, element, {"list"})
            return
        if isinstance(left, x.Literal):
            left, right = right, left
        if isinstance(right, x.Literal):
            yield from self._among(left, element, [right.value], exact=node.op in ("==", "!="))
        elif kinds := self._place(right, element).kinds:
            yield from self._need(left, element, set(kinds))

    def _among(self, node: x.Operand, element: Place, values: list[Any], *, exact: bool) -> Iterator[Misfit]:
        values = [value for value in values if value is not None]
        mistyped = list(self._need(node, element, {str(kind(value)) for value in values})) if values else []
        yield from mistyped
        choices = self._place(node, element).choices
        for value in values if choices and exact and not mistyped else ():
            if choices and value not in choices:
                message = f"`{node}` of {self._tool} is never {quoted(json.dumps(value, ensure_ascii=False))}"
                yield Misfit("impossible-value", message, node.at, suggest(str(value), map(str, choices)))

    def _need(self, node: x.Operand, element: Place, wanted: set[str]) -> Iterator[Misfit]:
        kinds = self._place(node, element).kinds
        if isinstance(node, x.Path) and kinds and not kinds & wanted:
            have, want = (" or ".join(sorted(set(each) - {"null"} or each)) for each in (kinds, wanted))
            message = f"`{node}` of {self._tool} is a {have}, and this needs a {want}"
            yield Misfit("impossible-type", message, node.at, _NEVER)
