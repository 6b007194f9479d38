"""Shell lines, read the way that `sh` and `bash` read them.

A line is plain if the shell would only split it into words, remove the quotes and start one program.
"""

import re

MAX_COMMAND_CHARACTERS = 131_072

# A terminal acts on control characters before the shell sees any quote.
_CONTROL = re.compile(r"[\0-\x08\n-\x1f\x7f\ud800-\udfff]")
# `$` and `!` are literal only where nothing that they could expand follows them.
_PIECE = re.compile(
    r"""(?P<blank>[ \t]++)
    | '(?P<single>[^']*+)'
    | "(?P<double>(?:[^"\\$`!]|\\.|[$!](?=[ \t"])|!=)*+)"
    | \\(?P<escaped>.)
    | (?P<bare>(?:[^ \t'"\\$`!|&;<>()*?\[]|[$!](?=[ \t]|\Z)|!=)++)""",
    re.VERBOSE,
)
_DOUBLE_QUOTE_ESCAPE = re.compile(r'\\([$`"\\])')
_QUOTED = "\0"
# A comment, a home folder (bash also finds one in `a=~` and `a=b:~`), or braces with a list or a range.
_EXPANDS = re.compile(r"^[#~]|[=:]~|^[^{]*+\{(?>.*?(?:,|\.\.)).*\}")
# In the first word these start an assignment, a history substitution or a job's name.
_NOT_A_PROGRAM = re.compile(r"^[A-Za-z_]\w*\+?=|^[\^%]|^\Z")
_RESERVED = re.compile(
    r"[!{}]|\[\[|\]\]|case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while"
)


def command_words(prefix: str) -> tuple[str, ...]:
    """The words of a policy's command. Raises `ValueError` if it has none, or is not plain."""
    words = _split(prefix)
    if words is None:
        raise ValueError(
            f"`{prefix[:80]}` is not one plain command: "
            "it may not have an operator, a redirection, an expansion, a comment or an open quote"
        )
    if not words:
        raise ValueError("the command is empty: write the words that it must start with, as in `git status`")
    if _NOT_A_PROGRAM.match(words[0]) or _RESERVED.fullmatch(words[0]):
        raise ValueError(f"`{prefix[:80]}` is not one plain command: it must start with a program's name")
    return words


def is_command(value: object, words: tuple[str, ...]) -> bool | None:
    """Whether `value` is one plain command that starts with `words`, which `command_words` gave.

    The items of a list are the program's arguments as they stand, since no shell reads them.
    Unknown if `value` is neither text nor a list of texts.
    """
    if isinstance(value, str):
        given = _split(value)
    elif isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        given = None if any("\0" in item for item in value) else tuple(value)
    else:
        return None
    return given is not None and given[: len(words)] == words


def _split(line: str) -> tuple[str, ...] | None:
    """The words that the program would get, or None if the shell would do more than split the line."""
    if len(line) > MAX_COMMAND_CHARACTERS or _CONTROL.search(line):
        return None
    words = []
    # A word's shape is its bare text, with a mark in place of each quoted piece.
    text, shape, at = "", "", 0
    while at < len(line) or shape:
        piece = _PIECE.match(line, at)
        if piece is None and at < len(line):
            return None
        if piece and piece.lastgroup and not piece["blank"]:
            content = piece[piece.lastgroup]
            text += _DOUBLE_QUOTE_ESCAPE.sub(r"\1", content) if piece["double"] else content
            shape += piece["bare"] or _QUOTED
        elif shape:
            if _EXPANDS.search(shape):
                return None
            words.append(text)
            text = shape = ""
        at = piece.end() if piece else at
    return tuple(words)
