"""Takes the fields that a rule hides out of a tool's result. The tool's own objects are never changed."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from hexgate.runtime import HexgateError
from hexgate.runtime.plain import MAX_DEPTH, plain

# MCP, and frameworks, put a tool's own result or error under these. A path starts inside each of them too.
_WRAPPERS = ("result", "structuredContent", "structured_content", "content", "text", "resource", "error")


class CannotHide(HexgateError):
    """A hidden field may be in a part of the result that cannot be taken apart."""


def hidden(result: Any, paths: Sequence[str]) -> Any:
    """`result` without the fields at `paths`. It is the same object if it has none of them."""
    for path in paths:
        result = _without(result, path.split(".")[1:], 0, top=True)
    return result


def _without(value: Any, fields: list[str], depth: int, *, top: bool) -> Any:
    if depth > MAX_DEPTH:
        raise CannotHide("it is nested too deep to hide its fields")
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str | bytes):
        return _from_text(value, fields, depth, top=top)
    if isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
        items = [_without(item, fields, depth + 1, top=top) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not isinstance(value, dict):
        return _from_object(value, fields, depth, top=top)
    name, *rest = fields
    kept = {key: item for key, item in value.items() if key != name or rest}
    if name in kept:
        kept[name] = _without(kept[name], rest, depth + 1, top=False)
    for wrapper in _WRAPPERS if top else ():
        if wrapper in kept:
            kept[wrapper] = _without(kept[wrapper], fields, depth + 1, top=True)
    same = len(kept) == len(value) and all(item is value[key] for key, item in kept.items())
    return value if same else kept


def _from_text(text: str | bytes, fields: list[str], depth: int, *, top: bool) -> Any:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        name = fields[-1]
        if (name in text) if isinstance(text, str) else (name.encode() in text):
            raise CannotHide(f"it mentions the hidden field `{name}` in text that is not JSON") from None
        return text
    kept = _without(parsed, fields, depth + 1, top=top)
    return text if kept is parsed else json.dumps(kept, ensure_ascii=False)


def _from_object(value: Any, fields: list[str], depth: int, *, top: bool) -> Any:
    if hasattr(type(value), "__pydantic_serializer__"):
        # This is what the model would get, with computed fields and without excluded ones.
        form = type(value).__pydantic_serializer__.to_python(value, mode="json")
    else:
        form = value._asdict() if hasattr(value, "_asdict") else plain(value)
    if form is value:
        raise CannotHide(f"its fields cannot be hidden in a {type(value).__name__}")
    kept = _without(form, fields, depth + 1, top=top)
    return value if kept is form else kept
