"""All that one argument has been, in bounded memory, and the narrowest plain test that all of it passes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from hexgate.analysis.writing import is_field, literal
from hexgate.audit.secrets import MASK
from hexgate.policy.engine import locations
from hexgate.policy.engine.values import kind

MAX_CHOICES = 12
MAX_CHOICE_LENGTH = 64
MAX_FIELDS = 50
MAX_DEPTH = 4
_ADDRESS = re.compile(r"[\w.+-]+(@[A-Za-z0-9.-]+)", re.ASCII)
_ONE_ADDRESS = literal(r"^[\w.+-]+@[^@]+$")


class _Choices(Counter[Any]):
    """The values seen, until there is one too many or one that does not belong in a list."""

    open = False

    def add(self, value: Any, *, usable: bool = True) -> None:
        if not self.open:
            self[value] += 1
            if not usable or len(self) > MAX_CHOICES:
                self.open = True
                self.clear()


class Evidence:
    def __init__(self, depth: int = 0) -> None:
        self.count = 0
        self.masked = 0
        self.hidden = 0
        self.fields: dict[str, Evidence] = {}
        self._depth = depth
        self._kinds: Counter[str | None] = Counter()
        self._items: Evidence | None = None
        self._range: tuple[Any, Any] | None = None
        self._values, self._hosts, self._domains = _Choices(), _Choices(), _Choices()
        self._folder: list[str] | None = None

    def add(self, value: Any, path: str, masked: Collection[str]) -> None:
        """`masked` has the paths at which the record is not what the tool got. Nothing there is kept."""
        self.count += 1
        if self._depth and path in masked:
            self.masked += 1
            self.hidden += value == MASK
            return
        name = kind(value)
        self._kinds[name] += 1
        if name == "string":
            self._add_text(value)
        elif name == "boolean":
            self._values.add(value)
        elif name in ("number", "list"):
            size = value if name == "number" else len(value)
            low, high = self._range or (size, size)
            self._range = (min(low, size), max(high, size))
        if self._depth < MAX_DEPTH and name == "list":
            self._items = self._items or Evidence(self._depth + 1)
            for item in value:
                self._items.add(item, path, masked)
        elif self._depth < MAX_DEPTH and name == "mapping":
            for key, item in value.items():
                if key in self.fields or (
                    is_field(key) and len(key) <= MAX_CHOICE_LENGTH and len(self.fields) < MAX_FIELDS
                ):
                    inner = self.fields.get(key) or self.fields.setdefault(key, Evidence(self._depth + 1))
                    inner.add(item, f"{path}.{key}" if path else key, masked)

    def _add_text(self, text: str) -> None:
        self._values.add(
            text, usable=len(text) <= MAX_CHOICE_LENGTH and text.count(" ") < 3 and "\n" not in text
        )
        if not self._hosts.open:
            host = locations.host(text)
            self._hosts.add(host, usable=isinstance(host, str) and locations.is_host(host))
        if not self._domains.open:
            address = _ADDRESS.fullmatch(text)
            self._domains.add(address and address[1], usable=bool(address))
        if self._folder != []:
            place = locations.locate(text) if text[:1] == "/" and locations.within(text, "/") else None
            folder = place.segments[:-1] if place else []
            while folder and self._folder is not None and folder != self._folder[: len(folder)]:
                folder.pop()
            self._folder = folder

    def tests(self, name: str, out_of: int) -> Iterator[tuple[str | None, str]]:
        """For the value called `name`, and each one inside it: a test, if there is one, and the evidence."""
        kinds = self._kinds.keys() - {"null"}
        if self.masked:
            yield None, f"{name}: masked in {self.masked} of {out_of}"
        elif self.count < out_of:
            yield None, f"{name}: given in only {self.count} of {out_of}"
        elif len(kinds) > 1 or None in kinds:
            yield None, f"{name}: of several types"
        elif not kinds:
            yield f"{name} == null", "always null"
        else:
            for test, why in self._of_kind(name, str(kinds.pop())):
                yield (f"{name} == null or ({test})" if test and self._kinds["null"] else test), why

    def _of_kind(self, name: str, only: str) -> Iterator[tuple[str | None, str]]:
        count = self._kinds[only]
        if only == "mapping":
            for key, inner in self.fields.items():
                yield from inner.tests(f"{name.removesuffix('.')}.{key}", count)
        elif self._range:
            low, high = map(literal, self._range)
            if only == "number":
                yield f"{name} >= {low} and {name} <= {high}", f"{count} from {low} to {high}"
                return
            yield f"count({name}) <= {high}", f"{count} lists of {low} to {high} items"
            for test, why in (
                self._items.tests(".", self._items.count) if self._items and self._items.count else ()
            ):
                yield (f"every({name}, {test})", why) if test else (None, f"in {name}, {why}")
        else:
            yield self._of_text(name, count)

    def _of_text(self, name: str, count: int) -> tuple[str | None, str]:
        if self._values:
            return _among(name, self._values), _tally(self._values)
        if self._hosts:
            return _among(f"host({name})", self._hosts), _tally(self._hosts)
        if self._domains:
            ends = " or ".join(f"endswith({name}, {literal(each)})" for each in sorted(self._domains))
            return f"matches({name}, {_ONE_ADDRESS}) and ({ends})", _tally(self._domains)
        folder = "/" + "/".join(self._folder or ())
        if self._folder and folder == folder.strip():
            return f"within({name}, {literal(folder)})", f"{count} paths"
        return None, f"{name}: free text, or more than {MAX_CHOICES} values"


def _among(name: str, values: Collection[Any]) -> str:
    listed = sorted(values)
    return f"{name} in {literal(listed)}" if listed[1:] else f"{name} == {literal(listed[0])}"


def _tally(values: Counter[Any]) -> str:
    return ", ".join(f"{literal(value)} x{count}" for value, count in values.most_common())
