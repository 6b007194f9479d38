"""How one rule is written."""

from __future__ import annotations

import re
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

from hexgate.policy.document import Node, Scalar
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine import times
from hexgate.policy.engine.facts import LOOKUP, NOW
from hexgate.policy.engine.locations import locate
from hexgate.policy.engine.tree import AGENT_KEYS, SKILL_KEYS, Constraint, Rule, Tier, TrustBar, is_reserved
from hexgate.policy.faults import Faults, Span, quoted
from hexgate.policy.load import shapes as s
from hexgate.policy.load.grammar import parse_condition
from hexgate.runtime import Outcome
from hexgate.runtime.decision import DEFAULT_APPROVAL_SECONDS, SCOPES, Limit

MAX_PATH_ARGUMENTS = 32

_PATH_ARGUMENTS = dict.fromkeys(("read_file", "write_file", "edit_file"), "file_path") | dict.fromkeys(
    ("glob", "grep"), "path"
)
_DOTTED = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*")
_NOT_A_NAME = re.compile(r"[,|^$\[\]]")
_QUOTED_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_RESULT_FIELD = re.compile(r"result(\.[^.\[\]*\s](?:[^.\[\]*]*[^.\[\]*\s])?)+")
_MAX_DOUBTS = 5

_Doubt = tuple[str, str, x.Range, str]


@lru_cache(maxsize=1024)
def _parsed(text: str) -> tuple[x.Condition, frozenset[str], tuple[_Doubt, ...]]:
    condition = parse_condition(text)
    reads, doubts = set(), []
    for node in x.walk(condition):
        if isinstance(node, x.Path):
            reads.add(str(node))
        elif isinstance(node, x.Derived) and node.function in times.FUNCTIONS:
            reads.add(NOW)
        elif isinstance(node, x.Literal) and isinstance(node.value, str) and "\b" in node.value:
            doubts.append(
                ("backspace", "`\\b` in a string is a backspace", node.at, "a word boundary is `\\\\b`")
            )
        elif isinstance(node, x.Compare) and node.op[0] in "<>":
            for side in (node.left, node.right):
                if (
                    isinstance(side, x.Literal)
                    and isinstance(side.value, str)
                    and _QUOTED_NUMBER.fullmatch(side.value)
                ):
                    message = 'a quoted bound orders text, where "10000" is less than "500"'
                    doubts.append(("quoted-bound", message, side.at, "remove the quotes to compare numbers"))
    return condition, frozenset(reads), tuple(doubts[:_MAX_DOUBTS])


def _constraint(node: Scalar, faults: Faults) -> Any:
    try:
        condition, reads, doubts = _parsed(node.text)
    except x.ExpressionError as error:
        faults.error(error.code, error.message, node.within(*error.at), error.help)
        return s.INVALID
    for code, message, at, help in doubts:
        faults.warn(code, message, node.within(*at), help)
    return Constraint(node.text.strip().replace("\n", " "), condition, node, reads)


def _argument(node: Scalar, faults: Faults) -> Any:
    if not _DOTTED.fullmatch(node.text):
        return s.wrong_type(node, "an argument, such as `args.amount`", faults)
    return tuple(node.text.removeprefix("args.").split("."))


def _limit(fields: s.Fields, faults: Faults) -> Any:
    if {name for name in ("calls", "sum", "max") if fields.written(name)} not in ({"calls"}, {"sum", "max"}):
        help = "write `{calls: 20, per: user, window: 1h}` or `{sum: args.amount, max: 1000, per: user}`"
        faults.error("bad-limit", "a limit has `calls`, or else `sum` and `max`", fields.node.span, help)
    most = fields.get("calls", fields.get("max", 0))
    cap = most if isinstance(most, str) else Decimal(str(most))
    return Limit("", fields.get("sum"), cap, fields["per"], fields.get("window"))


def _hidden_field(node: Scalar, faults: Faults) -> Any:
    if not _RESULT_FIELD.fullmatch(node.text):
        help = "write its path, such as `result.cards.number`, which reaches into every item of a list"
        return s.wrong_type(node, "a field of the result", faults, help)
    return node.text


class _PathOr:
    """A path under one of `roots`, read as its text, or else what `other` reads."""

    def __init__(self, roots: tuple[str, ...], other: s.Shape) -> None:
        self.roots, self.other = roots, other
        self.pattern = rf"({'|'.join(roots)})\.{_DOTTED.pattern}"

    def read(self, node: Node, faults: Faults) -> Any:
        if not (
            isinstance(node, Scalar) and isinstance(node.value, str) and re.match(r"[a-z_]+\.", node.text)
        ):
            return self.other.read(node, faults)
        if re.fullmatch(self.pattern, node.text):
            return node.text
        return s.wrong_type(node, f"a path under {' or '.join(self.roots)}", faults)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [self.other.schema(), {"type": "string", "pattern": f"^{self.pattern}$"}]}


EXPRESSION = s.Built(s.Text("an expression", located=True), _constraint)
_EXPLAINED = s.Record(
    "a constraint with a reason",
    {
        "check": (EXPRESSION, "The expression that must be true."),
        "reason": (s.Text(), "What the model and the record are told, in place of the expression."),
    },
    required=("check",),
)
CONSTRAINT = s.ScalarOr(
    EXPRESSION, s.Built(_EXPLAINED, lambda fields, _: replace(fields["check"], reason=fields.get("reason")))
)
# A cap that the model could choose would cap nothing, so none comes from `args`.
_CAP_ROOTS = (LOOKUP, "ctx")
ARGUMENT = s.Built(s.Text("an argument's name", located=True), _argument)
_PATHS = s.ListOf(s.Text("a path pattern"))
_FILE_SCOPE = s.Record(
    "a file scope",
    {
        "allowed_paths": (_PATHS, "Globs, of which the whole path must match one."),
        "denied_paths": (_PATHS, "Globs that deny a path and all below it."),
        "arg": (s.OneOrMore(ARGUMENT), "The argument that holds the path or a list of paths, or several."),
    },
)
_LIMIT = s.Record(
    "a limit",
    {
        "calls": (_PathOr(_CAP_ROOTS, s.Number(whole=True)), "How many calls may run."),
        "sum": (ARGUMENT, "The argument to add up, such as args.amount."),
        "max": (_PathOr(_CAP_ROOTS, s.Number()), "The most that the sum may reach, or a path that gives it."),
        "per": (
            _PathOr(("args", *_CAP_ROOTS), s.OneOf("scope", *SCOPES)),
            "Whose budget: run, session, user, agent, or each value of a path such as args.order_id.",
        ),
        "window": (s.Duration(), "How far back to count. With none, the budget never refills."),
    },
    required=("per",),
)
_TRUST = s.Record(
    "a trust bar",
    {
        "min_tier": (s.Number(whole=True, maximum=4), "The lowest trust tier that passes. The default is 2."),
        "require_sma": (s.Boolean(), "Whether a security posture must be attested. The default is true."),
        "deny_on_violation": (
            s.Nullable(s.OneOf("severity", "low", "medium", "high", "critical")),
            "The lowest severity of violation that denies, or null for none. The default is high.",
        ),
    },
)
MAX_QUORUM = 100
APPROVAL_FIELDS: dict[str, tuple[s.Shape, str]] = {
    "approvers": (s.ListOf(s.Text("a role's name"), empty=False), "Roles that may answer a request."),
    "quorum": (
        s.Number(whole=True, minimum=1, maximum=MAX_QUORUM),
        "How many different people must approve. The default is 1.",
    ),
    "confirm": (s.Boolean(), "Whether the caller answers, and nobody else. The default is false."),
    "expires_in": (s.Duration(), "How long a request, and then its grant, lasts. The default is 1h."),
}
_TIER_FIELDS: dict[str, tuple[s.Shape, str]] = {
    "mode": (s.OneOf("mode", *Outcome), "What happens when the constraints hold. The default is deny."),
    "constraints": (s.ListOf(CONSTRAINT), "Expressions that must all be true."),
    "limits": (s.ListOf(s.Built(_LIMIT, _limit)), "Budgets that each call spends."),
    **APPROVAL_FIELDS,
    "trust": (s.Built(_TRUST, lambda fields, _: TrustBar(**fields)), "What the agent must be attested to."),
    "redact": (s.ListOf(ARGUMENT), "Arguments to mask in the record."),
}


def _rule_shape(**more: tuple[s.Shape, str]) -> s.Shape:
    return s.OneOrMore(s.Record("a rule", _TIER_FIELDS | more))


def _via(ways: dict[str, str]) -> tuple[s.Shape, str]:
    return (
        s.ListOf(s.OneOf("way", *ways), empty=False),
        "The ways that this rule covers. The default is all.",
    )


_HIDE = (
    s.ListOf(s.Built(s.Text("a field of the result", located=True), _hidden_field)),
    "Fields of the result that the model never gets, such as result.ssn.",
)
RUN_RULE = _rule_shape()
RULE = _rule_shape(hide=_HIDE)
TOOL_RULE = _rule_shape(hide=_HIDE, file_scope=(s.Nullable(_FILE_SCOPE), "Paths that the tool may be given."))
AGENT_RULE = _rule_shape(hide=_HIDE, via=_via(AGENT_KEYS))
SKILL_RULE = _rule_shape(hide=_HIDE, via=_via(SKILL_KEYS))


def check_tool_name(name: str, span: Span, faults: Faults, *, restricts: bool = True) -> None:
    """A restriction under a list of names, or a regular expression, would restrict nothing."""
    if not name or name != name.strip():
        help = "remove the spaces around it"
    elif restricts and _NOT_A_NAME.search(name) and not is_reserved(name):
        help = "give each tool by itself; the only wildcards are `*` and `?`"
    else:
        return
    faults.error("bad-name", f"no tool can be named {quoted(name)}", span, help)


def build_rule(name: str, span: Span, written: tuple[s.Fields, ...], faults: Faults) -> Rule:
    """The rule called `name`, from what one of the rule shapes read."""
    if len(written) == 1:
        return Rule(name, span, (_tier(name, span, written[0], faults, last=True),))
    tiers = (_tier(name, each.node.span, each, faults, last=each is written[-1]) for each in written)
    return Rule(name, span, tuple(tiers))


def _tier(name: str, span: Span, fields: s.Fields, faults: Faults, *, last: bool) -> Tier:
    mode = fields.get("mode", Outcome.DENY)
    if "mode" in fields or not fields.written("mode"):
        _refuse_idle_keys(mode, fields, faults, last=last)
    constraints = fields.get("constraints", ())
    if fields.get("file_scope") is not None:
        constraints += _file_scope(name, fields, faults)
    return Tier(
        mode,
        span,
        constraints,
        tuple(limit._replace(rule=name) for limit in fields.get("limits", ())),
        fields.get("approvers", ()),
        fields.get("expires_in", DEFAULT_APPROVAL_SECONDS),
        tuple(".".join(path) for path in fields.get("redact", ())),
        fields.get("trust"),
        fields.get("hide", ()),
        *quorum_and_confirm(fields, faults),
    )


def quorum_and_confirm(fields: s.Fields, faults: Faults) -> tuple[int, bool]:
    """How many people other than the caller must approve, and whether the caller must."""
    if not fields.get("confirm"):
        return fields.get("quorum", 1), False
    for key in ("approvers", "quorum"):
        if key in fields:
            message = f"`{key}` does nothing with `confirm`, because only the caller answers"
            faults.error("contradiction", message, fields.key(key), "remove this, or remove `confirm`")
    return 0, True


def _refuse_idle_keys(mode: Outcome, fields: s.Fields, faults: Faults, *, last: bool) -> None:
    idle = {}
    if mode is not Outcome.APPROVAL_REQUIRED:
        idle = dict.fromkeys(APPROVAL_FIELDS, "set `mode: approval_required`, or remove this")
    if mode is Outcome.DENY:
        idle["limits"] = idle["file_scope"] = idle["trust"] = idle["hide"] = (
            "set `mode: allow`, or remove this"
        )
        if last:
            idle["constraints"] = (
                "set `mode: allow` to allow when they hold; to deny when they hold, use `forbid`"
            )
    for key, help in idle.items():
        if fields.get(key):
            faults.error("no-effect", f"`{key}` does nothing when the mode is {mode}", fields.key(key), help)


def _file_scope(tool: str, rule: s.Fields, faults: Faults) -> tuple[Constraint, ...]:
    scope, key = rule["file_scope"], rule.node.entries["file_scope"][0]
    at = (0, len(key.text))
    allowed, denied = scope.get("allowed_paths", ()), scope.get("denied_paths", ())
    arguments = scope.get("arg", [(_PATH_ARGUMENTS[tool],)] if tool in _PATH_ARGUMENTS else [])
    if not arguments:
        message = f"nothing says which argument of `{tool}` is the path, so every call is denied"
        faults.warn("no-path-argument", message, key.span, "name it, as in `arg: path`")
        never = x.InScope(at, x.Literal(at, None), allowed, denied)
        return (Constraint("file_scope, with no `arg`", never, key, frozenset()),)
    if len(arguments) > MAX_PATH_ARGUMENTS:
        message = f"this names more than {MAX_PATH_ARGUMENTS} arguments"
        faults.error("too-large", message, scope.key("arg"), "name only those that hold a path")
        return ()
    wording = "".join(
        f", {word} {list(paths)}" for word, paths in (("in", allowed), ("not in", denied)) if paths
    )
    if any(place.absolute for place in map(locate, denied) if place):
        wording += ", given as an absolute path"
        if not all(place.absolute for place in map(locate, allowed) if place):
            message = "a denied pattern is absolute, so no relative path passes, not even an allowed one"
            faults.warn(
                "mixed-paths", message, key.span, "write all the patterns as absolute, or all as relative"
            )
    return tuple(
        Constraint(
            f"file_scope of {path}{wording}",
            x.InScope(at, path, allowed, denied),
            key,
            frozenset([str(path)]),
        )
        for path in (x.Path(at, "args", fields) for fields in arguments)
    )
