"""Regular expressions in linear time, and globs over names."""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain
from unicodedata import normalize

import re2

PatternCompiler = Callable[[str], Callable[[str], bool | None]]

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True
_WILDCARD = re.compile(r"[*?]")
_GAP = re.compile(r"(?<!\?)(\?*+\*[*?]*+)")
_GLOB_PART = re.compile(r"(?s)\[(!?)(\]?[^\]]*)\]|[^*?][\u0300-\u036f\u3099\u309a]*|.")
_MEMBER = re.compile(r"(?s).-.|.")
# A word in brackets, unlike ranges such as `[a-z_]`, may be meant as it stands: web frameworks name files so.
BRACKETED_NAME = re.compile(r"\[(?!(?:\w-\w|_)++-?\])[^\W\d][\w=-]*+\]")


def compile_pattern(pattern: str) -> Callable[[str], bool | None]:
    """A test for whether `pattern` occurs in a text, which is unknown if the text is not Unicode.

    Raises `ValueError` if RE2 cannot use the pattern.
    """
    return compile_sized(pattern)[0]


def compile_sized(pattern: str) -> tuple[Callable[[str], bool | None], int]:
    """What `compile_pattern` gives, and the number of instructions in its program."""
    try:
        compiled = re2.compile(pattern.encode(), _OPTIONS)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
    search = compiled.search

    def test(text: str) -> bool | None:
        try:
            return search(text.encode()) is not None
        except UnicodeEncodeError:
            return None

    return test, compiled.programsize


def glob_segment(glob: str, *, loose: bool = False) -> str:
    """A regular expression for one path segment that may hold `*`, `?` and `[...]`.

    A `loose` one also matches in any case, and with accents composed or not. It never matches less.
    """
    parts = []
    literal = _any_spelling if loose else _literal
    # No class starts after the last `]`, and looking for the end of one there takes quadratic time.
    end = glob.rfind("]") + 1
    for part in chain.from_iterable(map(_GLOB_PART.finditer, (glob[:end], *re.split(r"(\[)", glob[end:])))):
        if part[2]:
            members = "".join("-".join(map(_literal, each[::2])) for each in _MEMBER.findall(part[2]))
            one = f"(?-i:[^/{members}])" if part[1] else f"[{members}]"
            parts.append(f"(?:{one}|{literal(part[0])})" if BRACKETED_NAME.fullmatch(part[0]) else one)
        else:
            parts.append({"*": "[^/]*", "?": "[^/]"}.get(part[0]) or literal(part[0]))
    return f"(?i:{''.join(parts)})" if loose else "".join(parts)


def _literal(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _any_spelling(text: str) -> str:
    if text.isascii():
        return _literal(text)
    cases = (text, text.lower(), text.upper(), text.casefold())
    spellings = {text, *(normalize(form, case) for case in cases for form in ("NFC", "NFD"))}
    return f"(?-i:{'|'.join(map(_literal, sorted(spellings)))})"


def is_glob(name: str) -> bool:
    return "*" in name or "?" in name


def glob_matches(glob: str, name: str) -> bool:
    """Whether `name` fits `glob`, in which only `*` and `?` are special."""
    return fnmatchcase(name, glob.replace("[", "[[]"))


def narrowest(globs: Iterable[str]) -> list[str]:
    """Those of `globs` that have no other of them strictly inside."""
    kept: list[str] = []
    for glob in globs:
        if not any(_is_wider(glob, each) for each in kept):
            kept = [*(each for each in kept if not _is_wider(each, glob)), glob]
    return kept


def _is_wider(glob: str, other: str) -> bool:
    return glob_contains(glob, other) and not glob_contains(other, glob)


@lru_cache(maxsize=4096)
def glob_contains(outer: str, inner: str) -> bool:
    """Whether every name that fits `inner` also fits `outer`.

    `outer` is read as pieces of fixed length, parted by gaps: runs of wildcards that have a `*`. Each piece
    must lie on text of `inner` that has no `*`, and each gap must pass a sure character for each of its `?`.
    """
    first, *rest = _GAP.split(outer)
    if not _lies_on(first, inner, 0):
        return False
    at = len(first)
    for number, (gap, piece) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        needed = gap.count("?")
        while needed and at < len(inner):
            needed, at = needed - (inner[at] != "*"), at + 1
        last = len(inner) - len(piece)
        starts = range(max(at, last) if number * 2 == len(rest) else at, last + 1)
        start = next((each for each in starts if _lies_on(piece, inner, each)), None)
        if needed or start is None:
            return False
        at = start + len(piece)
    return at == len(inner)


def _lies_on(piece: str, glob: str, start: int) -> bool:
    text = glob[start : start + len(piece)]
    if len(text) < len(piece) or "*" in text:
        return False
    return all(mine in ("?", theirs) for mine, theirs in zip(piece, text, strict=True))


class GlobIndex:
    """Finds the globs that fit a name without trying them all, by their literal beginnings and ends."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._by_ends: dict[tuple[str, str], list[str]] = {}
        for glob in globs:
            literals = _WILDCARD.split(glob)
            self._by_ends.setdefault((literals[0], literals[-1]), []).append(glob)
        self._lengths = sorted({(len(first), len(last)) for first, last in self._by_ends})

    def fitting(self, name: str) -> Iterator[str]:
        for first, last in self._lengths:
            if first + last <= len(name):
                for glob in self._by_ends.get((name[:first], name[len(name) - last :]), ()):
                    if glob_matches(glob, name):
                        yield glob
