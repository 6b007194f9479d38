"""File paths and URLs, read the way that the system behind a tool will read them.

Where two common readers would disagree, the answer is unknown. Paths are judged by their text alone.
"""

import ipaddress
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from hexgate.policy.engine.patterns import PatternCompiler, compile_pattern, glob_segment
from hexgate.policy.engine.values import MISSING, Truth

MAX_SCOPE_CHARACTERS = 1_000_000

_DRIVE = re.compile(r"[A-Za-z]:")
# Other schemes, such as `file` and `javascript`, can name a host and never go to it.
_URL = re.compile(
    r"(?ai:https?|wss?|ftps?|sftp|ssh|git)://(?:[A-Za-z0-9._~%!$&'()*+,=:-]*+@)?"
    r"(?P<host>[A-Za-z0-9_.-]++|\[[0-9A-Fa-f:.]++\])(?::[0-9]*+)?(?:[/?#]|\Z)"
)
_UNUSABLE = re.compile(r"^~|^(?i:file):|://|[\0\ud800-\udfff]")
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")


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


def scope_test(
    allowed: tuple[str, ...], denied: tuple[str, ...], compile: PatternCompiler = compile_pattern
) -> Callable[[Any], Truth]:
    """The test for a `file_scope`. Raises `ValueError` for a pattern that cannot be used.

    An allowed pattern must match the whole path. A denied one also covers a match's aliases and all that is
    below it, and unless it is absolute it matches at any depth.
    """
    if sum(map(len, allowed + denied)) > MAX_SCOPE_CHARACTERS:
        raise ValueError(f"these path patterns come to more than {MAX_SCOPE_CHARACTERS:,} characters")
    allows = compile("(?s)^(?:" + "|".join(allowing(path_pattern(each)) for each in allowed) + ")$")
    denies = compile("(?s)" + "|".join(denying(path_pattern(each)) for each in denied))

    def test(path: Any) -> Truth:
        location = locate(path)
        if location is None:
            return None
        text = "A" if location.absolute else "R"
        text += "".join(f"/{segment}" for segment in location.segments)
        return not (denied and denies(text)) and (not allowed or allows(text))

    return test


def path_pattern(text: str) -> Location:
    location = locate(text)
    if location is None or ".." in text.split("/"):
        raise ValueError(
            f"`{text[:80]}` is not a path pattern: it may not be a URL, use `..` or start with `~`"
        )
    return location


def _segments(segments: list[str], name: Callable[[str], str]) -> str:
    return "".join("(?:/[^/]+)*" if each == "**" else "/" + name(each) for each in segments)


def _any_alias(glob: str) -> str:
    """macOS and Windows open `.ENV` as `.env`, and Windows does the same with `.env.` and `.env::$DATA`."""
    return glob_segment(glob, loose=True) + "[. ]*(?::[^/]*|)"


def allowing(pattern: Location) -> str:
    below = "/[^/]+" if pattern.segments[-1:] == ["**"] else ""
    return ("A" if pattern.absolute else "R") + _segments(pattern.segments, glob_segment) + below


def denying(pattern: Location) -> str:
    return ("^." if pattern.absolute else "") + _segments(pattern.segments, _any_alias) + "(?:/|$)"
