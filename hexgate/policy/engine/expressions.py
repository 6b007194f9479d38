"""The tree of one expression. `at` is a node's range in the expression's text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Range = tuple[int, int]
ELEMENT = "."
DERIVED = {
    "count": "number",
    "host": "string",
    "lower": "string",
    "age": "number",
    "hour": "number",
    "weekday": "string",
}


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
    """A function of one value. `DERIVED` has the type that each gives."""

    at: Range
    function: str
    of: Operand


@dataclass(slots=True, eq=False)
class Arithmetic:
    """`op` is `+`, `-`, `*`, `/`, `min` or `max`."""

    at: Range
    op: str
    left: Operand
    right: Operand


@dataclass(slots=True, eq=False)
class Index:
    """`of[key]`. A field after an index is an index with a literal key."""

    at: Range
    of: Operand
    key: Operand


@dataclass(slots=True, eq=False)
class Total:
    """`count(over, body)`, whose body is a condition, or `sum(over, body)`."""

    at: Range
    function: str
    over: Operand
    body: Any


Operand = Literal | Path | Derived | Arithmetic | Index | Total


@dataclass(slots=True, eq=False)
class Compare:
    """`left op right`, where `op` is `==`, `!=`, `<`, `<=`, `>`, `>=`, `in` or `not in`."""

    at: Range
    op: str
    left: Operand
    right: Operand


@dataclass(slots=True, eq=False)
class TextTest:
    """`startswith`, `endswith`, `contains`, `matches`, `within` or `command`."""

    at: Range
    function: str
    subject: Operand
    argument: Operand


@dataclass(slots=True, eq=False)
class SqlReads:
    at: Range
    subject: Operand
    tables: Operand
    dialect: Operand


@dataclass(slots=True, eq=False)
class Has:
    at: Range
    of: Path | Index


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


Condition = Compare | TextTest | SqlReads | Has | InScope | Quantifier | Not | Junction
Expression = Operand | Condition


def children(node: Expression) -> tuple[Expression, ...]:
    match node:
        case Literal() | Path():
            return ()
        case Compare() | Arithmetic():
            return (node.left, node.right)
        case Derived() | Not() | Has():
            return (node.of,)
        case Index():
            return (node.of, node.key)
        case SqlReads():
            return (node.subject, node.tables, node.dialect)
        case TextTest():
            return (node.subject, node.argument)
        case InScope():
            return (node.subject,)
        case Quantifier() | Total():
            return (node.over, node.body)
        case Junction():
            return node.parts


def walk(node: Expression) -> Iterator[Expression]:
    """`node` and all below it, in the order written."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(children(node)))
