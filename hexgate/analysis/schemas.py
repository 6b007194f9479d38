"""What a JSON Schema says of the values inside a call's arguments. Where it is unclear, anything goes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hexgate.analysis.surface import Schema
from hexgate.policy.engine.values import kind

_KINDS = {"integer": "number", "array": "list", "object": "mapping"} | {
    name: name for name in ("number", "string", "boolean", "null")
}
_SAMPLES = {"string": "x", "number": 1, "boolean": True, "list": [], "mapping": {}, "null": None}
_MAX_ALTERNATIVES = 64


@dataclass(frozen=True, slots=True)
class Place:
    """A value that fits one of `options`. An empty option fits any value."""

    options: tuple[Schema, ...]
    root: Schema

    @classmethod
    def of(cls, schema: Schema | None) -> Place:
        return cls((), schema or {})._holding([schema])

    @property
    def kinds(self) -> frozenset[str] | None:
        """The types that it can have, or None for any."""
        found = frozenset(each for option in self.options for each in _kinds(option))
        return None if "any" in found else found

    @property
    def choices(self) -> list[Any] | None:
        """The only values that it can have, if they are listed."""
        options = [option for option in self.options if _kinds(option) != ["null"]]
        listed = [option.get("enum", [option["const"]] if "const" in option else None) for option in options]
        if not listed or not all(isinstance(each, list) for each in listed):
            return None
        return [value for each in listed for value in each or ()]

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(name for option in self.options for name in _properties(option)))

    @property
    def required(self) -> list[str]:
        listed = (option.get("required") for option in self.options[:1])
        return [name for each in listed if isinstance(each, list) for name in each if name in self.fields]

    def field(self, name: str) -> Place | None:
        """None if no value here has this field."""
        found: list[Any] = []
        for option in self.options:
            properties = _properties(option)
            if name in properties:
                found.append(properties[name])
            elif {"any", "mapping"}.intersection(_kinds(option)):
                extra = option.get("additionalProperties", not properties)
                found += [extra] if extra is not False else [{}] * ("patternProperties" in option)
        return self._holding(found) if found else None

    def element(self) -> Place:
        lists = [option for option in self.options if {"any", "list"}.intersection(_kinds(option))]
        return self._holding([option.get("items") for option in lists] or [{}])

    def sample(self) -> Any:
        """A plain value that could stand here."""
        if self.choices:
            return self.choices[0]
        kinds = self.kinds or ("string",)
        return next(value for name, value in _SAMPLES.items() if name in kinds)

    def sample_arguments(self) -> dict[str, Any]:
        return {name: place.sample() for name in self.required if (place := self.field(name))}

    def _holding(self, schemas: list[Any]) -> Place:
        return Place(tuple(option for each in schemas for option in self._alternatives(each)), self.root)

    def _alternatives(self, schema: Any) -> Iterator[Schema]:
        pending = [schema]
        for _ in range(_MAX_ALTERNATIVES):
            if not pending:
                return
            each = pending.pop(0)
            if not isinstance(each, Mapping) or "allOf" in each:
                yield {}
            elif "$ref" in each:
                pending.append(self._referred(str(each["$ref"])))
            elif isinstance(union := each.get("anyOf") or each.get("oneOf"), list):
                pending += [*union, {"properties": each["properties"]}] if "properties" in each else union
            else:
                yield each
        yield {}

    def _referred(self, reference: str) -> Any:
        found: Any = self.root if reference.startswith("#") else None
        for step in reference.split("/")[1:]:
            found = found.get(step) if isinstance(found, Mapping) else None
        return found


def _properties(option: Schema) -> Mapping[str, Any]:
    properties = option.get("properties")
    return properties if isinstance(properties, Mapping) else {}


def _kinds(option: Schema) -> list[str]:
    written = option.get("type")
    if not written and isinstance(option.get("enum"), list):
        return [kind(value) or "any" for value in option["enum"]]
    names = written if isinstance(written, list) and written else [written]
    return [_KINDS.get(str(name).lower(), "any") for name in names]
