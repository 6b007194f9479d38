"""Regular expressions in linear time, and globs over names."""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain
from unicodedata import normalize

import re2

PatternCompiler = Callable[[str], Callable[[str], bool | None]]

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True
_WILDCARD = re.compile(r"[*?]")
_GLOB_PART = re.compile(r"(?s)\[(!?)(\]?[^\]]*)\]|[^*?][\u0300-\u036f\u3099\u309a]*|.")
_MEMBER = re.compile(r"(?s).-.|.")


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
            parts.append(f"(?-i:[^/{members}])" if part[1] else f"[{members}]")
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


def specificity(glob: str) -> tuple[int, int]:
    """Higher for the glob that fixes more of a name."""
    return (len(_WILDCARD.sub("", glob)), glob.count("?"))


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
