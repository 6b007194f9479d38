"""The tree of one expression. `at` is a node's range in the expression's text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Range = tuple[int, int]
ELEMENT = "."


class ExpressionError(Exception):
    def __init__(self, code: str, message: str, at: Range, help: str) -> None:
        super().__init__(message)
        self.code, self.message, self.at, self.help = code, message, at, help


@dataclass(slots=True, eq=False)
class Literal:
    at: Range
    value: Any


@dataclass(slots=True, eq=False)
class Path:
    """`root.a.b`. The root of a quantifier's element is `ELEMENT`."""

    at: Range
    root: str
    fields: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join(("" if self.root == ELEMENT else self.root, *self.fields)) or ELEMENT


@dataclass(slots=True, eq=False)
class Derived:
    """`count(of)` or `host(of)`."""

    at: Range
    function: str
    of: Operand


Operand = Literal | Path | Derived


@dataclass(slots=True, eq=False)
class Compare:
    """`left op right`, where `op` is `==`, `!=`, `<`, `<=`, `>`, `>=`, `in` or `not in`."""

    at: Range
    op: str
    left: Operand
    right: Operand


@dataclass(slots=True, eq=False)
class TextTest:
    """`startswith`, `endswith`, `contains`, `matches` or `within`."""

    at: Range
    function: str
    subject: Operand
    argument: Operand


@dataclass(slots=True, eq=False)
class InScope:
    """A rule's `file_scope`, on one argument."""

    at: Range
    subject: Operand
    allowed: tuple[str, ...]
    denied: tuple[str, ...]


@dataclass(slots=True, eq=False)
class Quantifier:
    """`every(over, body)` or `any(over, body)`."""

    at: Range
    function: str
    over: Operand
    body: Condition


@dataclass(slots=True, eq=False)
class Not:
    at: Range
    of: Condition


@dataclass(slots=True, eq=False)
class Junction:
    """Two or more parts under `and` or `or`."""

    at: Range
    op: str
    parts: tuple[Condition, ...]


Condition = Compare | TextTest | InScope | Quantifier | Not | Junction
Expression = Operand | Condition


def children(node: Expression) -> tuple[Expression, ...]:
    match node:
        case Literal() | Path():
            return ()
        case Compare():
            return (node.left, node.right)
        case Derived() | Not():
            return (node.of,)
        case TextTest():
            return (node.subject, node.argument)
        case InScope():
            return (node.subject,)
        case Quantifier():
            return (node.over, node.body)
        case Junction():
            return node.parts


def walk(node: Expression) -> Iterator[Expression]:
    """`node` and all below it, in the order written."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(children(node)))
