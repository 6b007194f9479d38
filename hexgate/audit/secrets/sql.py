"""Secrets that SQL puts apart from their name. `PASSWORD 'value'` is read with the other names."""

import re

from hexgate.audit.secrets.finder import Finder, Span
from hexgate.audit.secrets.names import is_secret
from hexgate.audit.secrets.values import is_reference, is_words

_SQL = re.compile(
    r"""(?ix)(?:
        identified\s+(?:with\s+\w+\s+)?(?:by|as)\s+(?:password\s+)? | password\s+for\s+\S{1,128}\s*=\s*(?:password\()?
    )(?:'(?P<single>(?:[^'\\]|''|\\.)++)'|\\?"(?P<double>[^"\\]++)|(?P<bare>[^\s;'"]++))"""
)
_SQL_USER = re.compile(r"(?i)\b(?:(?:create|alter)\s+(?:user|role)|grant|connect\s+to)\s")
_COLUMNS = re.compile(r"(?i)insert\s+into\s+[^\s(]{1,128}\s*\(([^()]{1,2048})\)\s*values\s*(?=\()")
_CELL = re.compile(
    r"""(?x)(?P<row>,?\s*+\()?\s*+
    (?:[NE]?'(?P<text>(?:[^'\\]|''|\\.)*+)'|(?:[^,()']|\([^()]*+\))++)\s*+(?P<end>[,)])"""
)


def _identified(text: str, at: int) -> tuple[list[Span], int]:
    found = _SQL.match(text, at)
    if not found:
        return [], at
    group = next(group for group in ("single", "double", "bare") if found[group])
    value = found[group]
    # "The fault was identified by Ana" is not SQL.
    in_sql = _SQL_USER.search(text, max(0, at - 200), at) or (
        text[at : at + 2].isupper() and (group != "bare" or not is_words(value))
    )
    secret = (in_sql or text[at] in "pP") and not is_reference(value) and value.upper() not in ("RANDOM", "?")
    return [Span(*found.span(group))] if secret else [], found.end()


def _inserted(text: str, at: int) -> tuple[list[Span], int]:
    """The strings that an INSERT puts into columns with a secret's name."""
    statement = _COLUMNS.match(text, at)
    if not statement:
        return [], at
    columns, column, spans, at = statement[1].split(","), 0, [], statement.end()
    while (cell := _CELL.match(text, at)) and (column or cell["row"]):
        if column < len(columns) and is_secret(columns[column], cell["text"]):
            spans.append(Span(*cell.span("text")))
        column, at = column + 1 if cell["end"] == "," else 0, cell.end()
    return spans, at


FINDERS = (
    Finder(r"(?i)identified\s+(?:by|with)\s|password\s+for\s", _identified),
    Finder(r"(?i)insert\s+into\s", _inserted),
)
