"""Other people's text, written into YAML so that it stays text."""

import json
import re
from typing import Any

from hexgate.policy.engine.patterns import is_glob
from hexgate.policy.engine.policy_set import MAX_TOOL_NAME
from hexgate.policy.engine.tree import is_reserved
from hexgate.runtime.text import visible

_COMMENT_WIDTH = 110
_PLAIN = re.compile(r"(?a)[A-Za-z_][\w.-]*")
_PLAIN_EXPRESSION = re.compile(r"[a-z](?:(?!: | #).)*[^:\s]")
_WORDS = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")
_NOT_IN_NAMES = re.compile(r"[,|^$\[\]]")


def scalar(text: str) -> str:
    """`text` as a key or a value, in a block or inside brackets."""
    if _PLAIN.fullmatch(text) and text.lower() not in _WORDS:
        return text
    escaped = (
        each if each.isprintable() else f"\\U{ord(each):08x}" for each in re.sub(r'["\\]', r"\\\g<0>", text)
    )
    return f'"{"".join(escaped)}"'


def literal(value: Any) -> str:
    """A JSON value inside an expression."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def expression(text: str) -> str:
    """An expression, whose literals are from `literal`, as an item of a block list."""
    return text if _PLAIN_EXPRESSION.fullmatch(text) else "'" + text.replace("'", "''") + "'"


def comment(text: str, indent: int = 0) -> str:
    """One line of comment, cut to fit."""
    line = f"{' ' * indent}# {visible(text[: 2 * _COMMENT_WIDTH])}".rstrip()
    return line if len(line) <= _COMMENT_WIDTH else line[: _COMMENT_WIDTH - 3] + "..."


def is_field(name: str) -> bool:
    """Whether an expression can name this argument."""
    return name.isascii() and name.isidentifier()


def is_nameable(tool: str) -> bool:
    """Whether a rule under this name would be for that one tool and no other."""
    odd = is_glob(tool) or is_reserved(tool) or _NOT_IN_NAMES.search(tool) or not tool.isprintable()
    return not odd and tool == tool.strip() and 0 < len(tool) <= MAX_TOOL_NAME
