"""Other people's text and the log's values, as a page shows them."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import urlencode

from markupsafe import Markup, escape

from hexgate.runtime.text import visible

# Python counts these as printable, and they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)
_JSON_PIECES = re.compile(r"(\\u[0-9a-f]{4}|\\[bfnrt]|\\.|[^\n -~])")
# Past this many, characters that draw nothing are still written out, but no longer highlighted.
_MAX_MARKED = 500
_SPANS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def plain(value: object) -> object:
    """Applied to all that a template prints, so that no page can forget it."""
    if value is None or isinstance(value, Markup):
        return "" if value is None else value
    text = visible(str(value))
    return text if text.isascii() else _BLANK.sub(lambda found: ascii(found[0])[1:-1], text)


def exact(value: object) -> Markup:
    """A value as JSON, so that its type shows, with each character that cannot be seen written out and marked."""
    pieces = _JSON_PIECES.split(json.dumps(value, ensure_ascii=False, indent=2, default=str))
    shown: list[str] = []
    marked = 0
    for at, piece in enumerate(pieces):
        written = str(plain(piece)) if at % 2 else piece
        hidden = at % 2 and written[0] == "\\" and written[1] not in '\\"'
        marked += hidden
        if hidden and marked <= _MAX_MARKED:
            shown.append(f"<mark>{written}</mark>" + "<br>" * (written == "\\n"))
        else:
            shown.append(escape(written))
    return Markup("".join(shown))


def brief(args: object, most: int = 110) -> str:
    pairs = args.items() if isinstance(args, Mapping) else ()
    text = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in pairs)
    return text if len(text) <= most else text[: most - 1] + "…"


def as_json(value: object) -> str:
    """For a form's field, which must send back what it was given."""
    return json.dumps(value, default=str) if value else ""


def size(value: object) -> int:
    return len(json.dumps(value, default=str))


def prose(text: object) -> Markup:
    """A reason, with what stands between backticks set as code."""
    parts = [escape(plain(part)) for part in str(text or "").split("`")]
    if len(parts) % 2 == 0:
        return Markup("`").join(parts)
    return Markup("".join(f"<code>{part}</code>" if at % 2 else part for at, part in enumerate(parts)))


def lines(text: str) -> Markup:
    return Markup("\n").join(str(plain(line)) for line in text.split("\n"))


def place(rule: object) -> str:
    """A rule's `file:line` without its folders."""
    return re.split(r"[/\\]", str(rule or ""))[-1]


def when(value: float | str, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    moment = datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)
    return moment.astimezone(UTC).strftime(form)


def relative(value: float | str) -> str:
    ahead = (datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value) - time.time()
    span = next(
        (f"{abs(ahead) / each:.0f} {unit}" for unit, each in _SPANS if abs(ahead) >= each * 1.5), None
    )
    return "just now" if span is None else f"in {span}" if ahead > 0 else f"{span} ago"


def amount(value: int | Decimal) -> str:
    return f"{value:,f}" if isinstance(value, Decimal) else f"{value:,}"


def link(path: str, base: Mapping[str, object] | None = None, /, **changes: object) -> str:
    query = {name: value for name, value in {**(base or {}), **changes}.items() if value not in (None, "")}
    return f"{path}?{urlencode(query, errors='replace')}" if query else path
