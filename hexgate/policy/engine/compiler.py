"""An expression tree to closures. What can be settled at load is, and no text is ever run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from hexgate.policy.engine import expressions as x
from hexgate.policy.engine import locations, values
from hexgate.policy.engine.expressions import ExpressionError
from hexgate.policy.engine.facts import FACTS, USAGE_ROOTS
from hexgate.policy.engine.patterns import PatternCompiler, compile_pattern
from hexgate.policy.engine.tree import rule_names
from hexgate.policy.engine.values import MISSING, Truth, kind
from hexgate.policy.faults import quoted, suggest
from hexgate.runtime import Call

# Each takes the call, the role being judged, and the element of the innermost quantifier.
Test = Callable[[Call, str | None, Any], Truth]
Read = Callable[[Call, str | None, Any], Any]
# Lists that are already indexed, by `id` and whether they were checked as hosts. Each entry holds its
# list, so that the id stays taken.
Lists = dict[tuple[int, bool], values.Members]

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_TEXT_TESTS: dict[str, Callable[[str, str], Truth]] = {
    "startswith": str.startswith,
    "endswith": str.endswith,
    "contains": operator.contains,
    "within": locations.within,
}
_ROOTS: dict[str, Read] = {
    x.ELEMENT: lambda call, role, item: item,
    "args": lambda call, role, item: call.args,
    "ctx": lambda call, role, item: call.caller.attributes,
    "role": lambda call, role, item: role,
    "tool": lambda call, role, item: rule_names(call.tool, call.route)[0],
    "agent": lambda call, role, item: call.agent or MISSING,
    "user": lambda call, role, item: {"id": call.caller.user_id or MISSING, "roles": call.caller.user_roles},
}


class Compiler:
    """Compiles under one role's constants. Raises `ExpressionError` for a test that could never hold."""

    def __init__(
        self,
        consts: Mapping[str, Any],
        *,
        usage_required: bool = False,
        lists: Lists | None = None,
        patterns: PatternCompiler = compile_pattern,
    ) -> None:
        self._consts = consts
        self._patterns = patterns
        self._usage_required = usage_required
        self._lists = {} if lists is None else lists

    def test(self, node: x.Condition) -> Test:
        match node:
            case x.Compare():
                return self._membership(node) if node.op.endswith("in") else self._comparison(node)
            case x.Junction():
                return _junction(tuple(map(self.test, node.parts)), decisive=node.op == "or")
            case x.Not():
                return _negated(self.test(node.of))
            case x.TextTest():
                return self._text_test(node)
            case x.Quantifier():
                self._require(node.over, ("list",), f"`{node.function}` goes through a list")
                return _quantifier(
                    self.read(node.over), self.test(node.body), decisive=node.function == "any"
                )
            case x.InScope():
                try:
                    return _applied(
                        locations.scope_test(node.allowed, node.denied, self._patterns),
                        self.read(node.subject),
                    )
                except ValueError as error:
                    raise ExpressionError(
                        "bad-pattern", str(error), node.at, "write it like `docs/**`"
                    ) from None

    def read(self, node: x.Operand) -> Read:
        """A closure for the operand's value, which is `MISSING` if it has none."""
        node = self.bound(node)
        if isinstance(node, x.Literal):
            value = node.value
            return lambda call, role, item: value
        if isinstance(node, x.Derived):
            if node.function == "host":
                self._require(node.of, ("string",), "`host` reads a string")
                return _applied(locations.host, self.read(node.of))
            self._require(
                node.of, ("list", "mapping", "string"), "`count` measures a list, mapping or string"
            )
            return _applied(values.count, self.read(node.of))
        if node.root == "args" and len(node.fields) == 1:
            name = node.fields[0]
            return lambda call, role, item: call.args.get(name, MISSING)
        return _walked(_ROOTS.get(node.root) or self._fact(node.root), node.fields)

    def bound(self, node: x.Operand) -> x.Operand:
        """`node`, or the literal that it stands for if it is a constant."""
        if not isinstance(node, x.Path) or node.root != "consts":
            return node
        name = node.fields[0]
        if name not in self._consts:
            raise ExpressionError(
                "unknown-constant", f"`{node}` is not defined", node.at, suggest(name, self._consts)
            )
        return x.Literal(node.at, self._consts[name])

    def _tested(self, node: x.Operand, test: Callable[[Any], Truth]) -> Test:
        """`test` of the operand's value. Nearly every operand is one argument, which is read in place."""
        if isinstance(node, x.Path) and node.root == "args" and len(node.fields) == 1:
            name = node.fields[0]
            return lambda call, role, item: test(call.args.get(name, MISSING))
        return _applied(test, self.read(node))

    def _fact(self, root: str) -> Read:
        ungathered = MISSING if self._usage_required and root in USAGE_ROOTS else FACTS[root]
        return lambda call, role, item: call.facts.get(root, ungathered)

    def _known_kind(self, node: x.Operand) -> str | None:
        node = self.bound(node)
        if isinstance(node, x.Literal):
            return kind(node.value)
        if isinstance(node, x.Derived):
            return "number" if node.function == "count" else "string"
        if node.root in FACTS:
            return kind(FACTS[node.root][node.fields[0]])
        return {"user.roles": "list", "user.id": "string", "tool": "string", "agent": "string"}.get(str(node))

    def _require(self, node: x.Operand, kinds: tuple[str, ...], rule: str) -> None:
        found = self._known_kind(node)
        if found is not None and found not in kinds:
            raise ExpressionError("wrong-type", f"this is a {found}", node.at, rule)

    def _comparison(self, node: x.Compare) -> Test:
        op, left, right = node.op, self.bound(node.left), self.bound(node.right)
        if isinstance(left, x.Literal) and not (isinstance(right, x.Literal) and right.value is None):
            op, left, right = _MIRRORED[op], right, left
        if op not in ("==", "!="):
            for side in (left, right):
                self._require(side, ("number", "string"), f"`{node.op}` orders two numbers or two strings")
        read = self.read(left)
        if not isinstance(right, x.Literal):
            compare = partial(values.compared_with, _OPERATORS[op])
            return _applied_to_both(lambda one, other: compare(other)(one), read, self.read(right))
        if right.value is None:
            return _applied(_is_null, read) if op == "==" else _negated(_applied(_is_null, read))
        if op in ("==", "!="):
            _require_hosts(left, [right.value], right.at)
        return self._tested(left, values.compared_with(_OPERATORS[op], right.value))

    def _membership(self, node: x.Compare) -> Test:
        right, wanted = self.bound(node.right), node.op == "in"
        self._require(right, ("list",), f"`{node.op}` needs a list on its right; for text, use `contains`")
        if (
            isinstance(node.left, x.Path)
            and self._known_kind(node.left) == "list"
            and node.left.root != "consts"
        ):
            raise ExpressionError(
                "wrong-type", "this is a list", node.left.at, f'write `"name" in {node.left}`'
            )
        read = self.read(node.left)
        if not isinstance(right, x.Literal):
            found = _applied_to_both(values.member, read, self.read(right))
            return found if wanted else _negated(found)
        items = right.value
        key = (id(items), isinstance(node.left, x.Derived) and node.left.function == "host")
        if key not in self._lists:
            _require_hosts(node.left, items, right.at)
            self._lists[key] = values.Members(items)
        found = self._tested(node.left, self._lists[key].has)
        return found if wanted else _negated(found)

    def _text_test(self, node: x.TextTest) -> Test:
        for side in (node.subject, node.argument):
            self._require(side, ("string",), f"`{node.function}` takes two strings")
        argument, subject = self.bound(node.argument), self.read(node.subject)
        if node.function == "matches":
            search = _regular_expression(argument, self._patterns)
            return _applied(lambda text: search(text) if isinstance(text, str) else None, subject)
        if (
            node.function == "within"
            and isinstance(argument, x.Literal)
            and not locations.is_folder(argument.value)
        ):
            raise ExpressionError(
                "bad-pattern", "this is not a usable folder", argument.at, 'write it like "/srv"'
            )
        check = _TEXT_TESTS[node.function]
        return _applied_to_both(
            lambda text, other: (
                check(text, other) if isinstance(text, str) and isinstance(other, str) else None
            ),
            subject,
            self.read(argument),
        )


def _require_hosts(node: x.Operand, names: list[Any], at: x.Range) -> None:
    """A name that `host` never gives would make a deny list that denies nothing."""
    if isinstance(node, x.Derived) and node.function == "host":
        for name in names:
            if isinstance(name, str) and not locations.is_host(name):
                help = "write the name alone, in lower case ASCII; for subdomains, use `endswith`"
                raise ExpressionError("bad-pattern", f"`host` never gives {quoted(name)}", at, help)


def _regular_expression(node: x.Operand, compile: PatternCompiler) -> Callable[[str], Truth]:
    if not isinstance(node, x.Literal):
        raise ExpressionError(
            "bad-pattern", "a pattern cannot come from the call", node.at, "write a string here"
        )
    try:
        return compile(node.value)
    except ValueError as error:
        help = "patterns are RE2, which has no backreferences or lookaround"
        raise ExpressionError("bad-pattern", f"this pattern is not valid: {error}", node.at, help) from None


def _is_null(value: Any) -> Truth:
    return None if kind(value) is None else value is None


def _applied(function: Callable[[Any], Any], read: Read) -> Read:
    return lambda call, role, item: function(read(call, role, item))


def _applied_to_both(function: Callable[[Any, Any], Truth], left: Read, right: Read) -> Test:
    return lambda call, role, item: function(left(call, role, item), right(call, role, item))


def _negated(test: Test) -> Test:
    return _applied(values.negate, test)


def field_of(value: Any, fields: tuple[str, ...]) -> Any:
    for name in fields:
        if not (type(value) is dict or isinstance(value, Mapping)):
            return MISSING
        value = value.get(name, MISSING)
    return value


def _walked(root: Read, fields: tuple[str, ...]) -> Read:
    return (lambda call, role, item: field_of(root(call, role, item), fields)) if fields else root


def _junction(parts: tuple[Test, ...], *, decisive: bool) -> Test:
    return lambda call, role, item: values.settle((part(call, role, item) for part in parts), decisive)


def _quantifier(read: Read, body: Test, *, decisive: bool) -> Test:
    def test(call: Call, role: str | None, item: Any) -> Truth:
        items = read(call, role, item)
        if not isinstance(items, list | tuple):
            return None
        return values.settle((body(call, role, each) for each in items), decisive)

    return test
