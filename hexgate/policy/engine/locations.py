"""File paths and URLs, read the way that the system behind a tool will read them.

Where two common readers would disagree, the answer is unknown. Paths are judged by their text alone.
"""

import ipaddress
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from hexgate.policy.engine.patterns import BRACKETED_NAME, PatternCompiler, compile_pattern, glob_segment
from hexgate.policy.engine.values import MISSING, Truth, kind

MAX_SCOPE_CHARACTERS = 1_000_000

_DRIVE = re.compile(r"[A-Za-z]:")
# Other schemes, such as `file` and `javascript`, can name a host and never go to it.
_URL = re.compile(
    r"(?ai:https?|wss?|ftps?|sftp|ssh|git)://(?:[A-Za-z0-9._~%!$&'()*+,=:-]*+@)?"
    r"(?P<host>[A-Za-z0-9_.-]++|\[[0-9A-Fa-f:.]++\])(?::[0-9]*+)?(?:[/?#]|\Z)"
)
# `C:name` is in the working folder of a drive, which the text does not give.
_UNUSABLE = re.compile(r"^~|^(?i:file):|^[A-Za-z]:[^/\\]|://|[\0\ud800-\udfff]")
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")
# Most paths have nothing for `locate` to resolve or refuse.
_RESOLVED = re.compile(r"(?:\./(?!/))?+((?:/?\.?[\w-][\w .()@+-]*+)++)(?<! )")
_ESCAPED = re.compile(r"\[[${}(!%^]\]")
_VARIABLE = re.compile(
    r"\$[{(]|\$[A-Z_][A-Z0-9_]++(?![a-z])|(?:^|[/\\])\$[A-Za-z]\w*+(?:[/\\:]|$)|%[A-Za-z_]\w{2,}+%"
)
# What shells, `.gitignore` and regular expressions would read in a pattern, and a glob here does not.
_FOREIGN_SYNTAX = {
    _VARIABLE: "variables are not expanded, so write the folder in full, or `[$]` for a dollar sign",
    re.compile(
        r"^[^{]*+\{.*\}"
    ): "braces are not expanded, so give each pattern by itself, or `[{]` for a brace",
    re.compile(
        r"^!"
    ): "`!` makes no exception, so use `denied_paths`, or `./!` for a name that starts with it",
    re.compile(r"[@+?*]\([^()|]*+\||[!@]\(|[,|;] ?\*"): "give each pattern by itself",
    re.compile(r"^\^|[*)]\$$|\.\w++\$$|\.[*+]\\\."): "it is a glob, and not a regular expression",
    re.compile(r"\[\^|\[:[a-z]+:\]"): "write a class as `[a-z]`, or as `[!a-z]` for all other characters",
    re.compile(rf"(?:^|[/\\]){BRACKETED_NAME.pattern}(?:[/\\]|$)|\[\.\.\.|\[\[\w+\]\]|\\\]"): (
        "brackets match one character, so write a name that has them as in `[[]tenant]`"
    ),
}
_JOINED_STARS = re.compile(r"[^/\\*]\*\*|\*\*[^/\\*]")


class Location(NamedTuple):
    absolute: bool
    segments: list[str]


def locate(path: Any) -> Location | None:
    """`path` with `.` and `..` resolved, or None if it is unusable or climbs out of where it starts."""
    if not isinstance(path, str) or not (text := path.strip()) or _UNUSABLE.search(text):
        return None
    # Only some readers trim a path or split it at a backslash, so `..` would undo different segments.
    if (text != path or "\\" in text) and ".." in text.replace("\\", "/").split("/"):
        return None
    text = text.replace("\\", "/")
    drive = _DRIVE.match(text) is not None
    segments: list[str] = []
    for segment in text.split("/"):
        if segment == "..":
            if len(segments) > drive:
                segments.pop()
            elif text[0] != "/":
                return None
        elif segment not in ("", "."):
            segments.append(segment)
    return Location(drive or text[0] == "/", segments)


def within(path: Any, root: Any) -> Truth:
    inner, outer = locate(path), locate(root)
    if inner is None or outer is None or inner.absolute != outer.absolute:
        return None
    # Off Windows, `\srv\a` and ` /srv/a` are names in the working folder.
    if path != path.strip() or ("\\" in path and not _DRIVE.match(path)):
        return None
    return inner.segments[: len(outer.segments)] == outer.segments


def host(url: Any) -> Any:
    """The host of `scheme://host...` in lower case, with an IP address only in its one plain spelling."""
    match = _URL.match(url) if isinstance(url, str) and url.isprintable() else None
    if match is None:
        return MISSING
    name = match["host"].lower().removesuffix(".")
    labels = name.split(".")
    try:
        if name.startswith("["):
            address = ipaddress.IPv6Address(name[1:-1])
            return str(address.ipv4_mapped or address)
        if _NUMERIC_LABEL.fullmatch(labels[-1]):
            return str(ipaddress.IPv4Address(name))
    except ValueError:
        return MISSING
    return name if all(labels) else MISSING


def is_host(name: str) -> bool:
    """Whether `host` can give `name`."""
    return bool(host(f"http://[{name}]" if ":" in name else f"http://{name}") == name)


def is_folder(text: Any) -> bool:
    """Whether `within` reads `text` as its author would: it expands no variable, wildcard or braces."""
    return locate(text) is not None and not _VARIABLE.search(text) and not re.search(r"\*|\{[^{},]*+,", text)


class Scope(NamedTuple):
    """A `file_scope` as regular expressions over a resolved path, which has `A` (absolute) or `R` (relative)
    in front and a slash before each segment.

    A path that fits none of `allowed` may still name an allowed file if it fits one of `nearly_allowed`.
    """

    allowed: list[str]
    nearly_allowed: list[str]
    denied: list[str]
    denies_absolute: bool


def scope_of(allowed: tuple[str, ...], denied: tuple[str, ...]) -> Scope:
    """Raises `ValueError` for a pattern that cannot be used, or that does not mean what it seems to."""
    if sum(map(len, allowed + denied)) > MAX_SCOPE_CHARACTERS:
        raise ValueError(f"these path patterns come to more than {MAX_SCOPE_CHARACTERS:,} characters")
    # A denied pattern already matches at any depth, and all that is below, so stars at its ends do no harm.
    for text in (*allowed, *(each.strip("*") for each in denied)):
        if _JOINED_STARS.search(text.strip()):
            raise ValueError(
                f"in `{text[:80]}`, `**` spans no folders: it must stand alone, as in `src/**/*.py`"
            )
    allows, denies = list(map(_path_pattern, allowed)), list(map(_path_pattern, denied))
    return Scope(
        list(map(_allowing, allows)),
        [
            _nearly(each, folder=text.endswith(("/", "\\")))
            for each, text in zip(allows, allowed, strict=True)
        ],
        list(map(_denying, denies)),
        any(each.absolute for each in denies),
    )


def scope_test(
    allowed: tuple[str, ...], denied: tuple[str, ...], compile: PatternCompiler = compile_pattern
) -> Callable[[Any], Truth]:
    """The test for a `file_scope`, of a path or a list of them. Raises `ValueError` as `scope_of` does.

    An allowed pattern must match the whole path. A denied one also covers a match's aliases and all that is
    below it, and unless it is absolute it matches at any depth. False lets a call go on to a later tier, so
    the answer is unknown wherever it depends on the working folder or the file system.
    """
    scope = scope_of(allowed, denied)
    allows, denies = (compile("(?s)" + "|".join(each)) for each in (scope.allowed, scope.denied))

    # Compiled on first use: it only tells false from unknown, so it must not stop a policy from loading.
    @cache
    def nearly_allows() -> Callable[[str], Truth]:
        try:
            return compile_pattern("(?s)" + "|".join(scope.nearly_allowed))
        except ValueError:
            return lambda text: True

    def test_path(path: Any) -> Truth:
        if isinstance(path, str) and (plain := _RESOLVED.fullmatch(path)):
            text = "A" + path if path[0] == "/" else "R/" + plain[1]
        elif location := locate(path):
            text = ("A" if location.absolute else "R") + "".join(f"/{each}" for each in location.segments)
        else:
            return None
        if denied and denies(text):
            return False
        if allowed and not allows(text):
            return None if nearly_allows()(text) else False
        # The working folder may itself be the denied one.
        return None if scope.denies_absolute and text[0] == "R" else True

    def test(value: Any) -> Truth:
        if isinstance(value, str) or kind(value) != "list":
            return test_path(value)
        # A list that is only partly in a tier's scope must not carry those paths on to a looser tier.
        truths = set(map(test_path, value))
        return truths.pop() if len(truths) == 1 else None

    return test


def _path_pattern(text: str) -> Location:
    location = locate(text)
    if location is None or ".." in text.split("/"):
        raise ValueError(
            f"`{text[:80]}` is not a path pattern: it may not be a URL, use `..` or start with `~`"
        )
    unescaped = _ESCAPED.sub("_", text.strip())
    for syntax, advice in _FOREIGN_SYNTAX.items():
        if syntax.search(unescaped):
            raise ValueError(f"`{text[:80]}` does not mean what it seems to: {advice}")
    return location


def _segments(segments: list[str], name: Callable[[str], str]) -> str:
    return "".join("(?:/[^/]+)*" if each == "**" else "/" + name(each) for each in segments)


def _any_alias(glob: str) -> str:
    """macOS and Windows open `.ENV` as `.env`, and Windows does the same with `.env.` and `.env::$DATA`."""
    return glob_segment(glob, loose=True) + "[. ]*(?::[^/]*|)"


def _aliases(pattern: Location) -> str:
    """On Windows, a path that starts at the root is on whichever drive is the working one."""
    segments = pattern.segments
    if not pattern.absolute:
        return _segments(segments, _any_alias)
    if segments and _DRIVE.fullmatch(segments[0]):
        return f"(?:/{glob_segment(segments[0], loose=True)})?" + _segments(segments[1:], _any_alias)
    return "(?:/[A-Za-z]:)?" + _segments(segments, _any_alias)


def _below(pattern: Location) -> str:
    return "/[^/]+" if pattern.segments[-1:] == ["**"] else ""


def _allowing(pattern: Location) -> str:
    return (
        ("^A" if pattern.absolute else "^R")
        + _segments(pattern.segments, glob_segment)
        + _below(pattern)
        + "$"
    )


def _nearly(pattern: Location, *, folder: bool) -> str:
    """The paths that name a match under some working folder or file system, or lie in a match like `docs/`."""
    start = "^R|^A" if pattern.absolute else "^(?:R|A(?:/[^/]+)*)"
    return start + _aliases(pattern) + _below(pattern) + ("(?:/|$)" if folder else "$")


def _denying(pattern: Location) -> str:
    return ("^A" if pattern.absolute else "") + _aliases(pattern) + "(?:/|$)"
