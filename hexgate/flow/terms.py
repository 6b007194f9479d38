"""Values and text as terms that can be compared.

Text that vouches is read generously, and the value that needs it exactly: `(bob@example.com).` offers the
address, but no part of it and nothing that only looks like it. What the model wrote is read the other way,
by its letters and digits alone, so that a tool which tidies a value has not made it its own.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import orjson

from hexgate.runtime import UsageError
from hexgate.runtime.plain import plain

Path = tuple[str, ...]
Term = tuple[str, ...]

MAX_WORD = 2048
# Stands beside a short value that was quoted, or was all that the user said.
ALONE = ""

_EMAIL = r"[A-Za-z0-9._%+'-]{1,64}@[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){1,8}"
_ADDRESS = re.compile(rf'\s*+(?:[\w .\'-]*+<({_EMAIL})>|"[\w .\'-]*+" ?<({_EMAIL})>|({_EMAIL}))\s*+')
_CASELESS = re.compile(rf"[A-Za-z]+|{_EMAIL}")
_SITE = re.compile(r"(?i:https?://)([^/?#@]++)(.*)|(www\.[^/?#@]++)(.*)", re.DOTALL)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9}|[1-9][0-9]{0,39})(?:\.[0-9]{1,2})?")
_QUOTES = "\"'`\u2018\u2019\u201c\u201d\u00ab\u00bb"
_OPENERS, _CLOSERS = _QUOTES + "([{<*", _QUOTES + ")]}>*.,;:!?"
_SIGNS = "#$\u20ac\u00a3\u00a5"
# A channel or a mention, a value after its label, and the target of a Markdown link.
_TAGGED = re.compile(r"[#@]([\w-]+)|[A-Za-z_]+[:=]([\w.+@-]+)|[\w ]+\]\((\S+)")
_PIECES = re.compile(r"[^\s,;<>()\[\]{}\"`|]+")
_PART = re.compile(r"[^\s,;:=<>()\[\]{}\"'`|/\\?&#]+")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def readable(result: Any) -> Any:
    """A result as plain data, with the JSON that MCP servers and others send as text read out."""
    try:
        return _decoded(plain(result))
    except (UsageError, RecursionError):
        return None


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _decoded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_decoded, value))
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(orjson.JSONDecodeError):
            return plain(orjson.loads(value))
    return value


def leaves(value: Any) -> Iterator[tuple[str, Any]]:
    """Each scalar in plain data, with the key that it is under. A key that is no plain name is a value too."""
    pending: list[tuple[str, Any]] = [("", value)]
    while pending:
        key, item = pending.pop()
        if isinstance(item, dict):
            for name, each in reversed(item.items()):
                pending.append((name, each))
                if not name.replace("-", "_").isidentifier():
                    pending.append((key, name))
        elif isinstance(item, list):
            pending += ((key, each) for each in reversed(item))
        elif item is not None and (not isinstance(item, str) or item):
            yield key, item


def at(value: Any, path: Path, *, exact: bool) -> list[Any]:
    """What is at `path`, through any lists. Unless `exact`, a scalar that stands in the way counts as it."""
    if not path:
        return [value]
    if isinstance(value, list):
        return [found for item in value for found in at(item, path, exact=exact)]
    if isinstance(value, dict):
        return at(value[path[0]], path[1:], exact=exact) if path[0] in value else []
    return [] if exact else [value]


def text_of(value: Any) -> str | None:
    """A string or a number as text. Nothing else can have an origin."""
    if isinstance(value, str):
        return value
    if type(value) is float and abs(value) < 1e30:
        return f"{Decimal(repr(value)).normalize():f}"
    return str(value) if type(value) is int and abs(value) < 10**40 else None


def addresses(text: str) -> list[str] | None:
    """The addresses in a header such as `Bob <bob@example.com>, eve@example.com`, if it holds nothing else."""
    matches = [_ADDRESS.fullmatch(each) for each in re.split("[,;]", text)] if "@" in text else [None]
    found = [match[1] or match[2] or match[3] for match in matches if match]
    return found if len(found) == len(matches) else None


def normal(word: str) -> str:
    """One spelling for a word, an address, a link or a number."""
    if _CASELESS.fullmatch(word):
        return word.lower()
    if _NUMBER.fullmatch(word):
        # `1.10` may be a version, so only the zeros of a whole amount are dropped.
        return word.replace(",", "").removesuffix(".00").removesuffix(".0")
    if (site := _SITE.fullmatch(word)) and (host := site[1] or site[3]).isascii() and "." in host:
        rest = site[2] or site[4] or ""
        return host.lower() + ("" if rest == "/" else rest)
    return word


def words(text: str) -> Term:
    return tuple(map(normal, text.split()))


def is_short(term: Term) -> bool:
    """Whether it could be in a text by chance, as the 13 in "June 13" is."""
    word = term[0] if len(term) == 1 else "long"
    return len(word) <= 4 if word.isdigit() else len(word) <= 2 and word.isascii()


def is_trifle(value: Any) -> bool:
    """Whether it is nothing, a flag or a small count."""
    return value is None or (isinstance(value, int) and abs(value) < 10_000)


def name_words(*names: str) -> set[str]:
    """The words in tools' and arguments' names, each with and without a final s."""
    stems = {word.lower().removesuffix("s") for name in names for word in _NAME_WORD.findall(name)}
    return {stem + ending for stem in stems if stem for ending in ("", "s")}


def offered(text: str) -> Iterator[Term]:
    """Each word that `text` vouches for, each pair of neighbours, and each short value that stands alone."""
    before: set[str] = set()
    chunks = text.split()
    for chunk in chunks:
        forms = _forms(chunk) if len(chunk) <= MAX_WORD else set()
        for form in forms:
            yield (form,)
            yield from ((word, form) for word in before)
            if is_short((form,)) and (len(chunks) == 1 or chunk[0] in _QUOTES + "#"):
                yield (ALONE, form)
        before = forms


def spellings(text: str) -> Iterator[str]:
    """The skeletons of `text` and of each part that a tool could lift out of it."""
    yield skeleton(text)
    for chunk in set(text.split()):
        for part in [chunk] if chunk.isalnum() else {chunk, *_PIECES.findall(chunk), *_PART.findall(chunk)}:
            if not is_short((part,)):
                yield skeleton(normal(part))


def skeleton(text: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKD", text).casefold())


def _forms(chunk: str) -> set[str]:
    if chunk.isalnum():
        return {normal(chunk)}
    opened = chunk.lstrip(_OPENERS)
    bare = opened.rstrip(_CLOSERS)
    forms = {chunk, opened, chunk.rstrip(_CLOSERS), bare, opened.rstrip(".,").rstrip(_QUOTES)}
    forms.add(bare.removesuffix("'s").removesuffix("\u2019s"))
    if _NUMBER.fullmatch(amount := bare.strip(_SIGNS)):
        forms |= {amount, amount.removesuffix("0") if "." in amount else amount}
    elif tagged := _TAGGED.fullmatch(bare):
        forms.add(tagged[1] or tagged[2] or tagged[3])
    elif "@" in bare and "/" not in bare:
        forms.update(addresses(bare) or ())
    return {normal(form) for form in forms if form}
