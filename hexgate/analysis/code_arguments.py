"""Tests that read a shell line or a SQL query as plain text, and so miss what it does."""

from __future__ import annotations

import re
from collections.abc import Iterator

from hexgate.analysis.findings import Finding, warning
from hexgate.policy import PolicySet
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.tree import Constraint

_TEXT_TESTS = ("startswith", "endswith", "contains", "matches")
_SHELL_WORDS = {"command", "commands", "cmd", "cmdline", "shell", "bash", "terminal"}
_SQL_WORDS = {"sql", "psql", "sqlite", "mysql", "postgres", "bigquery"}
# Under these names an argument is code only if its tool's name, or the text that it is tested for, says so.
_VAGUE_WORDS = {"line", "script", "input", "code", "text", "query", "statement", "q"}
_SQL_TEXT = re.compile(r"(?i)\b(?:select|insert|update|delete|drop|alter|truncate)\b")
_ADVICE = {
    "a shell line": ("`ls; rm -r /` starts with `ls`", 'command({}, "git status")'),
    "a SQL query": (
        "`SELECT 1; DROP TABLE orders` starts with `SELECT`",
        'sql_reads({}, ["orders"], "postgres")',
    ),
}


def text_tests_of_code(policy: PolicySet) -> Iterator[Finding]:
    for tool, constraints in _groups(policy):
        # Beside a test of its meaning, a test of the text only narrows it.
        understood = {str(path) for each in constraints for path in _understood(each.condition)}
        for constraint, node in ((each, node) for each in constraints for node in x.walk(each.condition)):
            if not (isinstance(node, x.TextTest) and node.function in _TEXT_TESTS):
                continue
            path = node.subject.of if isinstance(node.subject, x.Derived) else node.subject
            if not isinstance(path, x.Path) or path.root != "args" or str(path) in understood:
                continue
            if what := _language(tool, path, node.argument):
                example, safe = _ADVICE[what]
                message = f"`{path}` looks like {what}, and `{node.function}` reads only its text: {example}"
                help = f"judge its meaning with `{safe.format(path)}`"
                yield warning("code-as-text", message, constraint.node.within(*node.at), help)


def _groups(policy: PolicySet) -> Iterator[tuple[str, tuple[Constraint, ...]]]:
    roles = policy.tree.roles.values()
    yield from ((" ".join(each.tools), (each.when,)) for each in policy.tree.forbids if each.when)
    yield from (("", role.constraints) for role in roles)
    for rule in dict.fromkeys(
        rule for role in roles for rule in (*role.rules.values(), role.default) if rule
    ):
        yield from ((rule.name, tier.constraints) for tier in rule.tiers)


def _understood(condition: x.Condition) -> Iterator[x.Operand]:
    for part in (
        condition.parts if isinstance(condition, x.Junction) and condition.op == "and" else [condition]
    ):
        if isinstance(part, x.SqlReads) or (isinstance(part, x.TextTest) and part.function == "command"):
            yield part.subject


def _language(tool: str, path: x.Path, tested: x.Operand) -> str | None:
    words = _words(path.fields[-1] if path.fields else "")
    if words & {"id", "name", "type", "dir"}:
        return None
    if words & _VAGUE_WORDS:
        text = tested.value if isinstance(tested, x.Literal) else ""
        words |= _words(tool) | ({"sql"} if _SQL_TEXT.search(re.sub(r"\\.", " ", text)) else set())
    return "a SQL query" if words & _SQL_WORDS else "a shell line" if words & _SHELL_WORDS else None


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
