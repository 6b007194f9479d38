"""Expression text to a tree in which every name is known.

    either   = both { "or" both }
    both     = term { "and" term }
    term     = "not" term | "(" either ")" | test "(" operand "," operand ")"
             | quantifier "(" operand "," either ")" | operand comparison operand
    operand  = path | "count(" operand ")" | "host(" operand ")" | JSON literal

The parser descends by hand: a generated one took most of the time to import and to load a large policy.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from typing import Any, NoReturn

from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.expressions import ExpressionError
from hexgate.policy.engine.facts import FACTS
from hexgate.policy.faults import quoted, suggest

MAX_LENGTH = 256 * 1024
MAX_NESTING = 48

_TOKEN = re.compile(
    r"""(?sx)
    (?P<name>[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+)*+)
    | (?P<scalar>"(?:[^"\\]++|\\.)*+" | -?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?)
    | (?P<element>(?:\.[A-Za-z_]\w*+)++ | \.)
    | (?P<symbol>[=!<>]= | \S)
    | \Z""",
    re.ASCII,
)
_JSON = json.JSONDecoder()
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in")
_KEYWORDS = ("and", "or", "not", "in")
_WORDS = {"true": True, "false": False, "null": None}
_DERIVED = ("count", "host")
_TEXT_TESTS = ("startswith", "endswith", "contains", "matches", "within")
_QUANTIFIERS = ("every", "any")
_SINGLE_NAMES = ("role", "tool", "agent")
_OPEN_ROOTS = ("args", "ctx")
_FIXED_ROOTS = {"user": ("id", "roles"), **FACTS}
_ROOTS = (*_OPEN_ROOTS, "consts", *_FIXED_ROOTS, *_SINGLE_NAMES)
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
    if len(text) > MAX_LENGTH:
        message = f"this is longer than {MAX_LENGTH:,} characters"
        raise ExpressionError("too-large", message, (0, 1), "move long lists to `consts`")
    parser = _Parser(text)
    condition = parser.either(0)
    if parser.text:
        parser.fail("`and`, `or` or the end")
    return condition


class _Parser:
    """`text` and `token` are the next token, and `end` is where the last one taken ended."""

    def __init__(self, source: str) -> None:
        self._tokens = _TOKEN.finditer(source)
        self.token = next(self._tokens)
        self.text = self.token[0]
        self.end = 0
        self.quantifiers = 0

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
        if self.accept("("):
            inner = self.either(self.deeper(depth))
            self.expect(")")
            return inner
        if self.text in _TEXT_TESTS or self.text in _QUANTIFIERS:
            return self.function(self.deeper(depth))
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

    def function(self, depth: int) -> x.Condition:
        name = self.take()
        self.expect("(")
        first = self.operand(depth)
        self.expect(",")
        if name[0] in _TEXT_TESTS:
            second = self.operand(depth)
            self.expect(")")
            return x.TextTest((name.start(), self.end), name[0], first, second)
        self.quantifiers += 1
        body = self.either(depth)
        self.quantifiers -= 1
        self.expect(")")
        return x.Quantifier((name.start(), self.end), name[0], first, body)

    def operand(self, depth: int, *, counted: bool = False) -> x.Operand:
        start, group = self.token.start(), self.token.lastgroup
        if group not in ("name", "element") or self.text in _WORDS or self.text in _KEYWORDS:
            value = self.literal(depth)
            return x.Literal((start, self.end), value)
        token = self.take()
        if self.accept("("):
            if token[0] not in _DERIVED:
                help = suggest(token[0], (*_DERIVED, *_TEXT_TESTS, *_QUANTIFIERS))
                raise ExpressionError(
                    "unknown-function", f"{quoted(token[0])} cannot be called here", token.span(), help
                )
            inner = self.operand(self.deeper(depth), counted=token[0] == "count")
            self.expect(")")
            return x.Derived((start, self.end), token[0], inner)
        root, *fields = token[0].split(".")
        path = x.Path(token.span(), root or x.ELEMENT, tuple(filter(None, fields)))
        if fix := _fault_in(path, quantified=self.quantifiers > 0, counted=counted):
            raise ExpressionError("unknown-name", f"{quoted(token[0])} is not a known name", path.at, fix)
        return path

    def literal(self, depth: int) -> Any:
        if self.token.lastgroup == "scalar":
            return _scalar(self.take())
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


def _fault_in(path: x.Path, *, quantified: bool, counted: bool) -> str | None:
    """Help for a path that names nothing."""
    root, fields = path.root, path.fields
    if root in _OPEN_ROOTS:
        return None if fields or counted else f"name a field, as in `{root}.env`"
    if root == x.ELEMENT:
        return (
            None if quantified else f"`.` is the element inside `every` or `any`; did you mean `args{path}`?"
        )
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
