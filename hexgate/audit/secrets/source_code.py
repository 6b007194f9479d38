"""Tells a secret without quotes from the source code or the sentence that can stand in the same place.

`password=letmein` gives a secret away, and `connect(password=password)` does not.
"""

import re
from typing import NamedTuple

from hexgate.audit.secrets.names import STEM, Meaning, meaning_of
from hexgate.audit.secrets.values import is_words

# Digits in a name are rare, and are mostly those of `base64`, `sha256` or `oauth2`.
_PART = r"[A-Za-z_]++(?:(?:25519|64|32|16|256|512|[12578])(?![0-9])[A-Za-z_]*+)?"
_VARIABLE = re.compile(rf"(?:[$@:&!]|\*\*?)?{_PART}(?:(?:\??\.|::|->)#?{_PART})*+[?!]?")
_CALL = re.compile(r"[(\[<{](?:\s*$|.*[)\]>}](?![A-Za-z0-9])|.*[,(\[{]\s*$|[\"'])")
_KEYWORD = re.compile(
    r"(?i)(?:none|null|nil|undefined|true|false|yes|no|str|string|int|integer|number|bool|boolean|bytes|any|unknown"
    r"|object|dict|list|text|varchar|await|new|lambda|not|yield|async|function|typeof|self|this|required|optional"
    r"|read|write)"
)
_OPENING = re.compile(
    r"[(\[{](?:\s|$|[\"'(\[{]|.*[)\]}](?![A-Za-z0-9]))|\$[({]|<%|![A-Z][a-z]+ |!vault|[?~](?:\W|$)|<<|# "
    r"|[|>][+-]?$"
)
_DECLARED = re.compile(
    r"\b(?:const|let|var|val|final|private|public|static|readonly|mut|def|if|lambda)\s|[$@]\Z"
)
_ENDS_EXPRESSION = re.compile(r"\s*(?:[,;]\s*(?:$|#|//)|\)|[|=+?%]{1,3} |(?:or|if|and|as)\s)")
_IN_CALL = re.compile(r"[\w\]>]\((?:[^()]|\([^()]*+\))*+\Z")
_TYPE_ENDINGS = ("Str", "Bytes", "Type", "Types", "Key", "T")
_COMPOUND = re.compile(r".*_|[a-z]+[A-Z]|.*Key$")
_STEM = re.compile(STEM)
_COMMON_WORD = re.compile(
    r"(?i)\b(?:the|a|an|of|to|for|is|are|was|be|has|have|must|should|not|in|with|that|if|or|and|from|your|you|it|this"
    r"|when|used|by|on|at|no|please|see)\b"
)


class Assignment(NamedTuple):
    """One line around `name = value`. `rest` starts with the value."""

    before: str
    name: str
    sign: str
    rest: str

    @property
    def is_variable_setting(self) -> bool:
        """Whether this is `NAME=value`, as a shell or a `.env` file has it."""
        return self.sign == "=" and self.name.isupper()

    @property
    def starts_line(self) -> bool:
        # A JSON string can hold a document, whose first line then follows the opening quote.
        return not self.before.rpartition(': "')[2].strip(" \t-")


def is_code(line: Assignment) -> bool:
    """Whether the value is an expression, a type or the name of a variable."""
    if _OPENING.match(line.rest):
        return True
    variable = _VARIABLE.match(line.rest)
    if not variable:
        return False
    word, after = variable[0], line.rest[variable.end() :]
    if _CALL.match(after):
        return True
    if word.startswith(("self.", "this.")):
        return True
    if after[:1] not in ("", *" \t,;)]}:\"'`\\|="):
        return False
    if _KEYWORD.fullmatch(word):
        return True
    if not is_words(re.sub(r"[0-9$@&!*?]|->", "_", word)) and not _STEM.search(word):
        return False
    if any(mark in word for mark in (".", "::", "->")):
        return not line.is_variable_setting or meaning_of(word) is not None
    if word[-1] == "!" or (word[-1].isdigit() and "_" not in word):
        return False
    return _is_variable(line, word, after)


def is_sentence(words: str) -> bool:
    """Whether these words are prose, and not a passphrase."""
    return words.endswith((".", ":", "?")) or _COMMON_WORD.search(words) is not None


def _is_variable(line: Assignment, word: str, after: str) -> bool:
    """Whether a single word is a variable or a type. The word alone cannot tell, so its line decides."""
    if _IN_CALL.search(line.before):
        return True
    if line.is_variable_setting:
        return word == line.name or (word[0] == "$" and word[1:].islower())
    if word.strip("_$@:&*").lower() == line.name.rpartition(".")[2].strip("_").lower() or word[0] in "$:@&*":
        return True
    if line.name.startswith(("self.", "this.", "cls.")) or _DECLARED.search(line.before):
        return True
    if _ENDS_EXPRESSION.match(after) and (line.sign != "=" or not line.before.endswith(";")):
        return True
    names_secret, sure = _STEM.search(word) is not None, meaning_of(line.name) is Meaning.SECRET
    if line.sign.strip() == ":":
        # `password: SuperSecret` is YAML, but `token: AccessToken` is a type hint.
        is_type = word[0].isupper() and (word.endswith(_TYPE_ENDINGS) or (names_secret and not sure))
        return is_type or (names_secret and after.lstrip()[:1] in (",", "}"))
    if line.sign == "=":
        among_arguments = line.before.isspace() or line.before.endswith(", ") or after[:1] == ","
        return among_arguments and (names_secret or not sure)
    # `name = word` is also a line of an INI file, which is seldom indented.
    return line.before != "" or not sure or _COMPOUND.match(word) is not None
