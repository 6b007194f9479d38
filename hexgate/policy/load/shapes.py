"""The parts that a YAML format is defined with.

A shape reads a node, reporting what is wrong with it, and describes itself as JSON Schema. So the
loader and the editor schema cannot drift apart. A shape that reports a fault returns `INVALID`.

Shapes are plain classes, as making them dataclasses costs every import several milliseconds.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Final, NamedTuple, Protocol

from hexgate.policy.document import Mapping, Node, Scalar, Sequence
from hexgate.policy.faults import Faults, Span, quoted, suggest
from hexgate.runtime.decision import UNITS

INVALID: Final[Any] = object()
MAX_SECONDS = 3660 * UNITS["d"]
_DURATION = "[1-9][0-9]{0,9}[smhd]"


class Shape(Protocol):
    def read(self, node: Node, faults: Faults) -> Any: ...

    def schema(self) -> dict[str, Any]: ...


def wrong_type(node: Node, expected: str, faults: Faults, help: str = "") -> Any:
    if isinstance(node, Scalar):
        found = "nothing" if node.value is None else quoted(node.text)
    else:
        found = "a list" if isinstance(node, Sequence) else "a mapping"
    faults.error(
        "wrong-type", f"expected {expected}, found {found}", node.span, help or f"write {expected} here"
    )
    return INVALID


def parse_duration(text: str) -> int | None:
    """The seconds in a duration such as `15m`, or None if it is not one."""
    seconds = int(text[:-1]) * UNITS[text[-1]] if re.fullmatch(_DURATION, text) else None
    return seconds if seconds and seconds <= MAX_SECONDS else None


class Value:
    """Any JSON value."""

    def read(self, node: Node, faults: Faults) -> Any:
        if isinstance(node, Sequence):
            return [self.read(item, faults) for item in node.items]
        if isinstance(node, Mapping):
            return {name: self.read(item, faults) for name, (_, item) in node.entries.items()}
        if node.ambiguous:
            help = f'for text, quote it: "{node.text[:80]}"; else write true, false or a plain finite number'
            faults.error("ambiguous-yaml", f"YAML readers disagree on {quoted(node.text)}", node.span, help)
        return node.value

    def schema(self) -> dict[str, Any]:
        return {}


class Text:
    """Text that is not blank, read as its `Scalar` when `located`."""

    def __init__(self, what: str = "text", *, located: bool = False) -> None:
        self.what, self.located = what, located

    def read(self, node: Node, faults: Faults) -> Any:
        if not isinstance(node, Scalar) or node.value is None or not node.text.strip():
            return wrong_type(node, self.what, faults)
        if node.ambiguous or not isinstance(node.value, str):
            return wrong_type(node, self.what, faults, f'quote it: "{node.text[:80]}"')
        return node if self.located else node.text

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "minLength": 1}


class Boolean:
    def read(self, node: Node, faults: Faults) -> Any:
        value = node.as_boolean if isinstance(node, Scalar) else None
        return wrong_type(node, "true or false", faults) if value is None else value

    def schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


class Number:
    """A number from `minimum` up."""

    def __init__(self, *, whole: bool = False, minimum: int = 0, maximum: int = 10**30) -> None:
        self.whole, self.minimum, self.maximum = whole, minimum, maximum

    def read(self, node: Node, faults: Faults) -> Any:
        kinds = (int,) if self.whole else (int, float)
        if (
            isinstance(node, Scalar)
            and type(node.value) in kinds
            and self.minimum <= node.value <= self.maximum
        ):
            return node.value
        top = f"to {self.maximum}" if self.maximum < 10**30 else "up"
        return wrong_type(node, f"a {'whole ' * self.whole}number from {self.minimum} {top}", faults)

    def schema(self) -> dict[str, Any]:
        return {
            "type": "integer" if self.whole else "number",
            "minimum": self.minimum,
            "maximum": self.maximum,
        }


class Duration:
    def read(self, node: Node, faults: Faults) -> Any:
        seconds = parse_duration(node.text) if isinstance(node, Scalar) else None
        return seconds or wrong_type(node, "a duration such as 30s, 15m, 24h or 7d, up to ten years", faults)

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": f"^{_DURATION}$"}


class OneOf:
    def __init__(self, what: str, *choices: Any) -> None:
        self.what = what
        self.choices = {str(choice): choice for choice in choices}

    def read(self, node: Node, faults: Faults) -> Any:
        if not isinstance(node, Scalar) or node.value is None:
            return wrong_type(node, f"a {self.what}", faults, suggest("", self.choices))
        if node.text not in self.choices:
            message = f"{quoted(node.text)} is not a known {self.what}"
            faults.error("unknown-value", message, node.span, suggest(node.text, self.choices))
            return INVALID
        return self.choices[node.text]

    def schema(self) -> dict[str, Any]:
        return {"enum": list(self.choices.values())}


class ListOf:
    """Read as a tuple of the items that are valid."""

    def __init__(self, item: Shape, *, empty: bool = True) -> None:
        self.item, self.empty = item, empty

    def read(self, node: Node, faults: Faults) -> Any:
        if not isinstance(node, Sequence):
            return wrong_type(node, "a list", faults, "put each item on a line of its own, after `- `")
        if not node.items and not self.empty:
            faults.error("empty", "this list is empty", node.span, "add an item, or remove the key")
        items = [self.item.read(item, faults) for item in node.items]
        return tuple(item for item in items if item is not INVALID)

    def schema(self) -> dict[str, Any]:
        return {"type": "array", "items": self.item.schema()} | ({} if self.empty else {"minItems": 1})


class OneOrMore:
    """An item or a list of them, read as a tuple."""

    def __init__(self, item: Shape) -> None:
        self.many = ListOf(item, empty=False)

    def read(self, node: Node, faults: Faults) -> Any:
        return self.many.read(node if isinstance(node, Sequence) else Sequence(node.span, [node]), faults)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [self.many.item.schema(), self.many.schema()]}


class ScalarOr:
    """A short form, or a mapping that says more."""

    def __init__(self, scalar: Shape, mapping: Shape) -> None:
        self.scalar, self.mapping = scalar, mapping

    def read(self, node: Node, faults: Faults) -> Any:
        return (self.mapping if isinstance(node, Mapping) else self.scalar).read(node, faults)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [self.scalar.schema(), self.mapping.schema()]}


class Named(NamedTuple):
    name: str
    span: Span
    value: Any


class MapOf:
    """Names that the author chooses, read as a tuple of `Named`."""

    def __init__(self, value: Shape) -> None:
        self.value = value

    def read(self, node: Node, faults: Faults) -> Any:
        if not isinstance(node, Mapping):
            return wrong_type(node, "a mapping", faults, "write `name: value` lines, or `{}` for none")
        entries = [
            Named(name, key.span, self.value.read(item, faults)) for name, (key, item) in node.entries.items()
        ]
        return tuple(entry for entry in entries if entry.value is not INVALID)

    def schema(self) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": self.value.schema()}


class Nullable:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def read(self, node: Node, faults: Faults) -> Any:
        return None if isinstance(node, Scalar) and node.value is None else self.shape.read(node, faults)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [self.shape.schema(), {"type": "null"}]}


class Fields(dict[str, Any]):
    """The valid fields of a record, and the mapping that they came from."""

    __slots__ = ("node",)
    node: Mapping

    def written(self, name: str) -> bool:
        return name in self.node.entries

    def key(self, name: str) -> Span:
        return self.node.entries[name][0].span


class Record:
    """Fixed keys, each with its shape and its description for editors. Read as `Fields`."""

    def __init__(
        self, what: str, fields: dict[str, tuple[Shape, str]], required: tuple[str, ...] = ()
    ) -> None:
        self.what, self.fields, self.required = what, fields, required

    def read(self, node: Node, faults: Faults) -> Any:
        if not isinstance(node, Mapping):
            return wrong_type(
                node, self.what, faults, f"write a mapping, such as `{{{next(iter(self.fields))}: ...}}`"
            )
        found = Fields()
        found.node = node
        for name, (key, item) in node.entries.items():
            if name not in self.fields:
                message = f"{self.what} has no key {quoted(name)}"
                faults.error("unknown-key", message, key.span, suggest(name, self.fields))
            elif (value := self.fields[name][0].read(item, faults)) is not INVALID:
                found[name] = value
        for name in self.required:
            if not found.written(name):
                faults.error("missing-key", f"{self.what} needs `{name}`", node.span, self.fields[name][1])
        return found if all(name in found for name in self.required) else INVALID

    def schema(self) -> dict[str, Any]:
        properties = {
            name: shape.schema() | {"description": text} for name, (shape, text) in self.fields.items()
        }
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return schema | ({"required": list(self.required)} if self.required else {})


class Built:
    """What `shape` reads, passed through `build`, which may report faults of its own."""

    def __init__(self, shape: Shape, build: Callable[[Any, Faults], Any]) -> None:
        self.shape, self.build = shape, build

    def read(self, node: Node, faults: Faults) -> Any:
        value = self.shape.read(node, faults)
        return INVALID if value is INVALID else self.build(value, faults)

    def schema(self) -> dict[str, Any]:
        return self.shape.schema()
