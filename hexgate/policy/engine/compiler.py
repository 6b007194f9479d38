"""An expression tree to closures. What can be settled at load is, and no text is ever run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from hexgate.policy.engine import arithmetic, locations, shell_commands, sql_queries, times, values
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.expressions import ExpressionError
from hexgate.policy.engine.facts import FACTS, LOOKUP, NOW, USAGE_ROOTS
from hexgate.policy.engine.patterns import PatternCompiler, compile_pattern
from hexgate.policy.engine.tree import rule_names
from hexgate.policy.engine.values import MISSING, Truth, field_of, kind
from hexgate.policy.faults import quoted, suggest
from hexgate.runtime import Call

# Each takes the call, the role being judged, and the element of the innermost quantifier.
Test = Callable[[Call, str | None, Any], Truth]
Read = Callable[[Call, str | None, Any], Any]
# Lists that are already indexed, by `id` and the function whose results they were checked as. Each entry holds its
# list, so that the id stays taken.
Lists = dict[tuple[int, str], values.Members]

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
_GIVEN_TEXTS: dict[str, tuple[Callable[[str], bool], str]] = {
    "host": (locations.is_host, "write the name alone, in lower case ASCII; for subdomains, use `endswith`"),
    "lower": (lambda text: text == text.lower(), "write it in lower case"),
    "weekday": (times.WEEKDAYS.__contains__, f"the days are {', '.join(times.WEEKDAYS)}"),
}
_ROOTS: dict[str, Read] = {
    x.ELEMENT: lambda call, role, item: item,
    "args": lambda call, role, item: call.args,
    "ctx": lambda call, role, item: call.caller.attributes,
    LOOKUP: lambda call, role, item: call.facts.get(LOOKUP),
    "role": lambda call, role, item: role,
    "tool": lambda call, role, item: rule_names(call.tool, call.route)[0],
    "agent": lambda call, role, item: call.agent or MISSING,
    "user": lambda call, role, item: {
        "id": call.caller.user_id or MISSING,
        "roles": call.caller.user_roles,
        "tenant": call.caller.tenant or MISSING,
    },
}
# How many fields of a path make its root. For any other root that is one, as in `lookup.order`.
_OWN_FIELDS = {"args": 0, "ctx": 0, x.ELEMENT: 0}


class Compiler:
    """Compiles under one role's constants. Raises `ExpressionError` for a test that could never hold."""

    def __init__(
        self,
        consts: Mapping[str, Any],
        *,
        lookups: Collection[str] = (),
        usage_required: bool = False,
        lists: Lists | None = None,
        patterns: PatternCompiler = compile_pattern,
    ) -> None:
        self._consts = consts
        self._lookups = lookups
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
            case x.SqlReads():
                return self._sql_reads(node)
            case x.Has():
                return self._has(node.of)
            case x.Quantifier():
                settle = partial(values.settle, decisive=node.function == "any")
                return self._for_each(node, self.test(node.body), settle, None)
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
        match node := self.bound(node):
            case x.Literal():
                value = node.value
                return lambda call, role, item: value
            case x.Derived():
                return self._derived(node)
            case x.Arithmetic():
                for side in (node.left, node.right):
                    self._require(side, ("number",), f"`{node.op}` takes numbers")
                calculate = partial(arithmetic.calculate, node.op)
                return _applied_to_both(calculate, self.read(node.left), self.read(node.right))
            case x.Index():
                self._require(node.of, ("list", "mapping"), "only a list or a mapping has items")
                self._require(node.key, ("number", "string"), "an index is a number or a string")
                return _applied_to_both(values.item_of, self.read(node.of), self.read(node.key))
            case x.Total(function="count"):
                return self._for_each(node, self.test(node.body), values.count_true, MISSING)
            case x.Total():
                self._require(node.body, ("number",), "`sum` adds numbers")
                return self._for_each(node, self.read(node.body), arithmetic.total, MISSING)
        if node.root == LOOKUP and node.fields[0] not in self._lookups:
            name = node.fields[0]
            help = suggest(name, self._lookups) if self._lookups else "define it under `lookups`"
            raise ExpressionError("unknown-lookup", f"no lookup is named {quoted(name)}", node.at, help)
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

    def _derived(self, node: x.Derived) -> Read:
        if node.function == "count":
            self._require(
                node.of, ("list", "mapping", "string"), "`count` measures a list, mapping or string"
            )
            return _applied(values.count, self.read(node.of))
        self._require(node.of, ("string",), f"`{node.function}` reads a string")
        read, written = self.read(node.of), self.bound(node.of)
        if (tell := times.FUNCTIONS.get(node.function)) is None:
            return _applied(locations.host if node.function == "host" else values.lower, read)
        if isinstance(written, x.Literal) and tell(written.value, 0) is MISSING:
            what, like = (
                ("a time with a zone", "2027-01-31T09:00:00Z")
                if node.function == "age"
                else ("an IANA time zone", "Europe/Paris")
            )
            raise ExpressionError("bad-literal", f"this is not {what}", written.at, f'write it like "{like}"')
        return lambda call, role, item: (
            tell(read(call, role, item), call.facts[NOW]) if NOW in call.facts else MISSING
        )

    def _for_each(
        self, node: x.Quantifier | x.Total, body: Read, gather: Callable[[Iterable[Any]], Any], unknown: Any
    ) -> Read:
        self._require(node.over, ("list",), f"`{node.function}` goes through a list")
        over = self.read(node.over)

        def read(call: Call, role: str | None, item: Any) -> Any:
            items = over(call, role, item)
            if not isinstance(items, list | tuple):
                return unknown
            return gather(body(call, role, each) for each in items)

        return read

    def _has(self, node: x.Operand) -> Test:
        """What is inside an absent value is absent, and what is inside a failed lookup is unknown."""
        if isinstance(node, x.Index):
            outer, key = node.of, node.key
        elif isinstance(node, x.Path) and len(node.fields) > _OWN_FIELDS.get(node.root, 1):
            outer, key = x.Path(node.at, node.root, node.fields[:-1]), x.Literal(node.at, node.fields[-1])
        else:
            return _applied(lambda value: value is not MISSING or None, self.read(node))
        has_outer, holds = self._has(outer), _applied_to_both(values.holds, self.read(outer), self.read(key))
        return lambda call, role, item: has_outer(call, role, item) and holds(call, role, item)

    def _sql_reads(self, node: x.SqlReads) -> Test:
        self._require(node.subject, ("string",), "`sql_reads` reads a string")
        tables, dialect = self._written(node.tables, "list"), self._written(node.dialect, "string")
        if not all(isinstance(each, str) and each for each in tables):
            raise ExpressionError("wrong-type", "each table is a name", node.tables.at, 'write ["orders"]')
        try:
            sql_queries.check_dialect(dialect)
        except ValueError as error:
            raise ExpressionError(
                "bad-literal", str(error), node.dialect.at, 'name one, such as "postgres"'
            ) from None
        return self._tested(
            node.subject, partial(sql_queries.reads_only, tables=tuple(tables), dialect=dialect)
        )

    def _command(self, node: x.TextTest) -> Test:
        self._require(node.subject, ("string", "list"), "`command` reads a string or a list of words")
        try:
            words = shell_commands.command_words(self._written(node.argument, "string"))
        except ValueError as error:
            raise ExpressionError(
                "bad-pattern", str(error), node.argument.at, 'write it like "git status"'
            ) from None
        return self._tested(node.subject, partial(shell_commands.is_command, words=words))

    def _written(self, node: x.Operand, wanted: str) -> Any:
        """The value of an operand that the policy must give, as the call cannot be trusted to."""
        node = self.bound(node)
        if not isinstance(node, x.Literal) or kind(node.value) != wanted:
            raise ExpressionError(
                "wrong-type", f"this is not a written {wanted}", node.at, f"write a {wanted} or a constant"
            )
        return node.value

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
            return x.DERIVED[node.function]
        if not isinstance(node, x.Path):
            return None if isinstance(node, x.Index) else "number"
        if node.root in FACTS:
            return kind(FACTS[node.root][node.fields[0]])
        return {
            "user.roles": "list",
            "user.id": "string",
            "user.tenant": "string",
            "tool": "string",
            "agent": "string",
        }.get(str(node))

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
            _require_possible(left, [right.value], right.at)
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
        key = (id(items), node.left.function if isinstance(node.left, x.Derived) else "")
        if key not in self._lists:
            _require_possible(node.left, items, right.at)
            self._lists[key] = values.Members(items)
        found = self._tested(node.left, self._lists[key].has)
        return found if wanted else _negated(found)

    def _text_test(self, node: x.TextTest) -> Test:
        if node.function == "command":
            return self._command(node)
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


def _require_possible(node: x.Operand, names: list[Any], at: x.Range) -> None:
    """A text that the function never gives would make a deny list that denies nothing."""
    if isinstance(node, x.Derived) and node.function in _GIVEN_TEXTS:
        gives, help = _GIVEN_TEXTS[node.function]
        for name in names:
            if isinstance(name, str) and not gives(name):
                raise ExpressionError(
                    "bad-pattern", f"`{node.function}` never gives {quoted(name)}", at, help
                )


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


def _applied_to_both(function: Callable[[Any, Any], Any], left: Read, right: Read) -> Read:
    return lambda call, role, item: function(left(call, role, item), right(call, role, item))


def _negated(test: Test) -> Test:
    return _applied(values.negate, test)


def _walked(root: Read, fields: tuple[str, ...]) -> Read:
    return (lambda call, role, item: field_of(root(call, role, item), fields)) if fields else root


def _junction(parts: tuple[Test, ...], *, decisive: bool) -> Test:
    return lambda call, role, item: values.settle((part(call, role, item) for part in parts), decisive)
