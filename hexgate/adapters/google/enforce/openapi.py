"""Where the request that ADK builds for an OpenAPI operation would not say what its arguments do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hexgate.runtime import UsageError

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}


def unset(method: str, parameters: Sequence[Any]) -> set[str]:
    """The parameters whose default does not apply: a PATCH leaves alone a field that it does not name."""
    patches = method.lower() == "patch"
    return {
        each.py_name for each in parameters if patches and each.param_location == "body" and not each.required
    }


def as_requested(parameters: Sequence[Any], args: Mapping[str, Any]) -> dict[str, Any]:
    """`args` without what ADK leaves out in favour of a default. Raises if a value would be read as another."""
    kept = dict(args)
    for parameter in parameters:
        name = parameter.py_name
        if parameter.param_location == "body" or name not in args:
            continue
        if _is_empty(args[name]) and getattr(parameter.param_schema, "default", None) is not None:
            del kept[name]
        elif fault := _fault(parameter, args[name], parameters):
            raise UsageError(f"`{name}` {fault}")
    return kept


def _items(value: Any) -> list[Any]:
    found = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return [item for item in found if item is not None]


def _is_empty(value: Any) -> bool:
    return not _items(value)


def _fault(parameter: Any, value: Any, parameters: Sequence[Any]) -> str | None:
    place = parameter.param_location
    if place == "path" and not any(str(item).strip() for item in _items(value)):
        return "is blank, which would make the path that of another operation"
    if place == "cookie" and ";" in str(value):
        return "holds a `;`, which would end its cookie"
    if not isinstance(value, list | dict):
        return None
    # ADK 2.13 keeps neither `style` nor `explode`.
    style, explode = getattr(parameter, "style", None) or "form", getattr(parameter, "explode", None)
    if place == "query" and style == "deepObject":
        return None
    if place == "query" and (style == "form" if explode is None else explode):
        return _spread_fault(parameter, value, parameters) if isinstance(value, dict) else None
    separator = _SEPARATORS.get(style, ",") if isinstance(value, list) else ","
    if any(_splits(item, separator) for item in (*value, *_items(value))):
        return f"has an item that holds `{separator}`, which the server would read as several"
    return None


def _splits(item: Any, separator: str) -> bool:
    return isinstance(item, list | dict) or separator in str(item)


def _spread_fault(parameter: Any, value: dict[str, Any], parameters: Sequence[Any]) -> str | None:
    """Each key of such an object becomes a query parameter of its own, unless ADK drops it."""
    schema = parameter.param_schema
    kinds = [schema, *(schema.anyOf or ()), *(schema.oneOf or ()), *(schema.allOf or ())]
    if not any(map(_is_object, kinds)):
        return "is not declared as an object"
    closed = schema.properties is not None and not schema.additionalProperties
    taken = {
        each.original_name for each in parameters if each is not parameter and each.param_location == "query"
    }
    if any(key in taken or (closed and key not in schema.properties) for key in value):
        return "has a key that is undeclared or is another parameter's name, and would not be sent"
    return None


def _is_object(schema: Any) -> bool:
    declared = getattr(schema, "type", None) or ()
    return "object" in declared or any(
        getattr(schema, key, None) for key in ("properties", "additionalProperties")
    )
