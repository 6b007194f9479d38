"""Expression text to a tree in which every name is known.

    either   = both { "or" both }
    both     = term { "and" term }
    term     = "not" term | "(" either ")" | test "(" operand { "," operand } ")"
             | quantifier "(" operand "," either ")" | operand comparison operand
    operand  = product { ("+" | "-") product }
    product  = factor { ("*" | "/") factor }
    factor   = "-" factor | primary { "[" operand "]" | "." name }
    primary  = path | function "(" operand { "," operand } ")" | "count(" operand "," either ")"
             | "(" operand ")" | duration | JSON literal

The parser descends by hand: a generated one took most of the time to import and to load a large policy.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any, NoReturn, TypeVar

from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.expressions import ExpressionError
from hexgate.policy.engine.facts import FACTS, LOOKUP
from hexgate.policy.faults import quoted, suggest
from hexgate.runtime.decision import UNITS

T = TypeVar("T")

MAX_LENGTH = 256 * 1024
MAX_NESTING = 48
MAX_ARGUMENTS = 16

_TOKEN = re.compile(
    r"""(?sx)
    (?P<name>[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+)*+)
    | (?P<duration>-?[1-9]\d{0,9}+[smhd]\b)
    | (?P<scalar>"(?:[^"\\]++|\\.)*+" | -?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?)
    | (?P<element>(?:\.[A-Za-z_]\w*+)++ | \.)
    | (?P<symbol>[=!<>]= | \S)
    | \Z""",
    re.ASCII,
)
_JSON = json.JSONDecoder()
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in")
_AFTER_A_VALUE = (*_COMPARISONS, "not", "+", "*", "/", "[")
_KEYWORDS = ("and", "or", "not", "in")
_WORDS = {"true": True, "false": False, "null": None}
_QUANTIFIERS = ("every", "any")
_TESTS = (
    "startswith",
    "endswith",
    "contains",
    "matches",
    "within",
    "command",
    "sql_reads",
    "has",
    *_QUANTIFIERS,
)
_SINGLE_NAMES = ("role", "tool", "agent")
_OPEN_ROOTS = ("args", "ctx")
_FIXED_ROOTS = {"user": ("id", "roles", "tenant"), **FACTS}
_ROOTS = (*_OPEN_ROOTS, "consts", LOOKUP, *_FIXED_ROOTS, *_SINGLE_NAMES)
_MISSPELT_WORDS = {"true": "true", "false": "false", "none": "null", "null": "null"}
_SYNTAX_HELP = {
    "=": "the comparisons are ==, !=, <, <=, > and >=",
    "'": 'strings take "double quotes"',
    "\u201c": 'strings take straight "double quotes"',
    '"': 'close the string with "',
    "\xa0": "this is a no-break space; type a plain one",
    "&": "write `and`",
    "|": "write `or`",
    "!": "write `not` or `!=`",
    "": "finish it; inside YAML's [...], put 'single quotes' around an expression that has a comma",
}


def parse_condition(text: str) -> x.Condition:
    """Raises `ExpressionError` at the first fault."""
    parser = _Parser(text)
    condition = parser.either(0)
    if parser.text:
        parser.fail("`and`, `or` or the end")
    return condition


def parse_function_call(text: str) -> tuple[str, tuple[x.Operand, ...]]:
    """The name and the arguments in a lookup. Raises `ExpressionError` at the first fault."""
    parser = _Parser(text)
    name = parser.take()
    if not name[0].isidentifier() or not parser.accept("("):
        raise ExpressionError(
            "syntax", "this is not a call of a function", name.span(), "write it like `order(args.id)`"
        )
    arguments = parser.arguments(0, 0, MAX_ARGUMENTS)
    if parser.text:
        parser.fail("the end")
    return name[0], tuple(arguments)


class _Parser:
    """`text` and `token` are the next token, and `end` is where the last one taken ended."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            message = f"this is longer than {MAX_LENGTH:,} characters"
            raise ExpressionError("too-large", message, (0, 1), "move long lists to `consts`")
        self._tokens = _TOKEN.finditer(source)
        self.token = next(self._tokens)
        self.text = self.token[0]
        self.end = 0
        self.quantifiers = 0
        # Where `args` or `ctx` may stand with no field, as it is counted.
        self.whole_at = -1

    def take(self) -> re.Match[str]:
        taken = self.token
        self.end = taken.end()
        self.token = next(self._tokens, taken)
        self.text = self.token[0]
        return taken

    def accept(self, text: str) -> bool:
        return self.text == text and bool(self.take())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.fail(f"`{text}`")

    def fail(self, expected: str) -> NoReturn:
        help = _SYNTAX_HELP.get(
            self.text, 'a condition looks like `args.env == "dev" and args.replicas <= 10`'
        )
        found, at = (
            (quoted(self.text), self.token.span()) if self.text else ("the end", (self.end - 1, self.end))
        )
        raise ExpressionError("syntax", f"expected {expected}, found {found}", at, help)

    def deeper(self, depth: int) -> int:
        if depth >= MAX_NESTING:
            message = f"this is nested more than {MAX_NESTING} deep"
            raise ExpressionError("too-deep", message, self.token.span(), "flatten it")
        return depth + 1

    def either(self, depth: int) -> x.Condition:
        return self.joined("or", self.both, depth)

    def both(self, depth: int) -> x.Condition:
        return self.joined("and", self.term, depth)

    def joined(self, op: str, part: Callable[[int], x.Condition], depth: int) -> x.Condition:
        start, first = self.token.start(), part(depth)
        if self.text != op:
            return first
        parts = [first]
        while self.accept(op):
            parts.append(part(depth))
        return x.Junction((start, self.end), op, tuple(parts))

    def term(self, depth: int) -> x.Condition:
        start = self.token.start()
        if self.accept("not"):
            negated = self.term(self.deeper(depth))
            return x.Not((start, self.end), negated)
        if self.text == "(" and start not in self._value_brackets:
            self.take()
            inner = self.either(self.deeper(depth))
            self.expect(")")
            return inner
        if self.text in _TESTS:
            return self.test(self.deeper(depth))
        left = self.operand(depth)
        if self.accept("not"):
            self.expect("in")
            op = "not in"
        elif self.text in _COMPARISONS:
            op = self.take()[0]
        else:
            self.fail("a comparison, such as `== true`")
        right = self.operand(depth)
        return x.Compare((start, self.end), op, left, right)

    @cached_property
    def _value_brackets(self) -> set[int]:
        """Where each `(` is that opens a value and not a condition, which only the token after its `)` tells."""
        found, opened, closed = set[int](), list[int](), -1
        for token in _TOKEN.finditer(self.token.string):
            text = token[0]
            if closed >= 0 and (text in _AFTER_A_VALUE or text[:1] == "-"):
                found.add(closed)
            if text == "(":
                opened.append(token.start())
            closed = opened.pop() if text == ")" and opened else -1
        return found

    def test(self, depth: int) -> x.Condition:
        name = self.take()
        start, function = name.start(), name[0]
        self.expect("(")
        if function in _QUANTIFIERS:
            over = self.operand(depth)
            self.expect(",")
            body = self.for_each(self.either, depth)
            return x.Quantifier((start, self.end), function, over, body)
        wanted = {"has": 1, "sql_reads": 3}.get(function, 2)
        given = self.arguments(depth, wanted, wanted)
        if function == "sql_reads":
            return x.SqlReads((start, self.end), *given)
        if function != "has":
            return x.TextTest((start, self.end), function, *given)
        if not isinstance(given[0], x.Path | x.Index):
            raise ExpressionError("wrong-type", "this is not a path", given[0].at, "write `has(args.name)`")
        return x.Has((start, self.end), given[0])

    def for_each(self, part: Callable[[int], T], depth: int) -> T:
        """The last argument of a function that goes through a list, in which `.` is the element."""
        self.quantifiers += 1
        body = part(depth)
        self.quantifiers -= 1
        self.expect(")")
        return body

    def arguments(self, depth: int, least: int, most: int) -> list[x.Operand]:
        given: list[x.Operand] = []
        while len(given) < most and (len(given) < least or self.text != ")"):
            if given and not self.accept(","):
                self.fail("`,`" if len(given) < least else "`,` or `)`")
            given.append(self.operand(depth))
        self.expect(")")
        return given

    def operand(self, depth: int) -> x.Operand:
        start, left = self.token.start(), self.product(depth)
        # In `a -1` the sign belongs to the number, and adding that gives the same.
        while self.text[:1] in ("+", "-"):
            op, depth = self.take()[0] if len(self.text) == 1 else "+", self.deeper(depth)
            right = self.product(depth)
            left = x.Arithmetic((start, self.end), op, left, right)
        return left

    def product(self, depth: int) -> x.Operand:
        start, left = self.token.start(), self.factor(depth)
        while self.text in ("*", "/"):
            op, depth = self.take()[0], self.deeper(depth)
            right = self.factor(depth)
            left = x.Arithmetic((start, self.end), op, left, right)
        return left

    def factor(self, depth: int) -> x.Operand:
        start = self.token.start()
        if self.accept("-"):
            negated = self.factor(self.deeper(depth))
            return x.Arithmetic((start, self.end), "-", x.Literal((start, start + 1), 0), negated)
        value = self.primary(depth)
        while self.text == "[":
            self.take()
            key = self.operand(depth := self.deeper(depth))
            self.expect("]")
            value = x.Index((start, self.end), value, key)
            if self.token.lastgroup == "element" and self.token.start() == self.end and self.text != ".":
                fields = self.take()
                for name in fields[0][1:].split("."):
                    value, depth = (
                        x.Index((start, self.end), value, x.Literal(fields.span(), name)),
                        self.deeper(depth),
                    )
        return value

    def primary(self, depth: int) -> x.Operand:
        start, group = self.token.start(), self.token.lastgroup
        if self.accept("("):
            inner = self.operand(self.deeper(depth))
            self.expect(")")
            return inner
        if group not in ("name", "element") or self.text in _WORDS or self.text in _KEYWORDS:
            value = self.literal(depth)
            return x.Literal((start, self.end), value)
        token = self.take()
        if self.accept("("):
            return self.function(token, self.deeper(depth))
        root, *fields = token[0].split(".")
        path = x.Path(token.span(), root or x.ELEMENT, tuple(filter(None, fields)))
        whole = self.text == "[" or start == self.whole_at
        if fix := _fault_in(path, quantified=self.quantifiers > 0, whole=whole):
            raise ExpressionError("unknown-name", f"{quoted(token[0])} is not a known name", path.at, fix)
        return path

    def function(self, name: re.Match[str], depth: int) -> x.Operand:
        start, function = name.start(), name[0]
        if function in ("min", "max"):
            first, *others = self.arguments(depth, 2, MAX_ARGUMENTS)
            return reduce(partial(x.Arithmetic, (start, self.end), function), others, first)
        if function not in (*x.DERIVED, "sum"):
            help = suggest(function, (*x.DERIVED, "sum", "min", "max", *_TESTS))
            raise ExpressionError(
                "unknown-function", f"{quoted(function)} cannot be called here", name.span(), help
            )
        self.whole_at = self.token.start() if function == "count" else -1
        of = self.operand(depth)
        if function in ("count", "sum") and self.accept(","):
            body = (
                self.for_each(self.either, depth)
                if function == "count"
                else self.for_each(self.operand, depth)
            )
            return x.Total((start, self.end), function, of, body)
        self.expect(")")
        at = (start, self.end)
        return (
            x.Total(at, function, of, x.Path(at, x.ELEMENT, ()))
            if function == "sum"
            else x.Derived(at, function, of)
        )

    def literal(self, depth: int) -> Any:
        if self.token.lastgroup == "scalar":
            return _scalar(self.take())
        if self.token.lastgroup == "duration":
            text = self.take()[0]
            return int(text[:-1]) * UNITS[text[-1]]
        if self.text in _WORDS:
            return _WORDS[self.take()[0]]
        if self.accept("["):
            items: list[Any] = []
            while self.more("]", items):
                items.append(self.literal(self.deeper(depth)))
            return items
        if not self.accept("{"):
            self.fail("a value")
        entries: dict[str, Any] = {}
        while self.more("}", entries):
            at, key = self.token.span(), self.literal(self.deeper(depth))
            if not isinstance(key, str) or key in entries:
                raise ExpressionError("bad-literal", "each key is a string, given once", at, "fix this key")
            self.expect(":")
            entries[key] = self.literal(self.deeper(depth))
        return entries

    def more(self, closer: str, so_far: object) -> bool:
        if self.accept(closer):
            return False
        if so_far and not self.accept(","):
            self.fail(f"`,` or `{closer}`")
        return True


def _scalar(token: re.Match[str]) -> Any:
    try:
        value, _ = _JSON.raw_decode(token[0])
        if isinstance(value, str):
            value.encode()
        elif not math.isfinite(value):
            raise ValueError
    except (ValueError, OverflowError):
        help = "numbers are finite, and strings use JSON escapes, so a backslash is written `\\\\`"
        raise ExpressionError(
            "bad-literal", f"{quoted(token[0])} is not a value", token.span(), help
        ) from None
    return value


def _fault_in(path: x.Path, *, quantified: bool, whole: bool) -> str | None:
    """Help for a path that names nothing."""
    root, fields = path.root, path.fields
    if root in _OPEN_ROOTS:
        return None if fields or whole else f"name a field, as in `{root}.env`"
    if root == x.ELEMENT:
        return (
            None
            if quantified
            else f"`.` is the element inside `every`, `any`, `count` or `sum`; did you mean `args{path}`?"
        )
    if root == LOOKUP:
        return None if fields else "name one of the policy's `lookups`, as in `lookup.order`"
    if root == "consts":
        return None if len(fields) == 1 else "a constant is `consts.name`, one level deep"
    if root in _SINGLE_NAMES:
        return f"`{root}` is a string, and has no fields" if fields else None
    if root in _FIXED_ROOTS:
        known = len(fields) == 1 and fields[0] in _FIXED_ROOTS[root]
        return None if known else suggest(str(path), (f"{root}.{name}" for name in _FIXED_ROOTS[root]))
    if fields:
        return suggest(root, _ROOTS)
    if root.lower() in _MISSPELT_WORDS:
        return f"write `{_MISSPELT_WORDS[root.lower()]}`"
    return f'write `args.{root[:80]}` for an argument, or "{root[:80]}" for a string'
