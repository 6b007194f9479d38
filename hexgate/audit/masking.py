"""A call's values as they may be written down."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import orjson

from hexgate.audit.secrets import MASK, is_card_number, is_secret_name, mask_text

MAX_TEXT = 4096
MAX_ITEMS = 200
MAX_VALUES = 2000
MAX_CHARACTERS = 65_536
PREFIX = 256
_SHORTEST_ECHO = 4
_MAX_ECHOES = 128


class Masker:
    """Masks one call. A value that was masked by its name is also masked wherever the call repeats it.

    `altered` lists the dotted path of each value that is no longer what the tool got. With
    `shorten=False` large values are kept whole.
    """

    __slots__ = ("_budget", "_echoes", "_redact", "_room", "_shorten", "altered")

    def __init__(self, redact: Collection[str] = (), *, shorten: bool = True) -> None:
        self._redact = redact
        self._shorten = shorten
        self._echoes: list[str] = []
        self._budget, self._room = MAX_VALUES, MAX_CHARACTERS
        self.altered: list[str] = []

    def arguments(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """`args`, as JSON values with no secrets."""
        if self._shorten and len(args) > MAX_ITEMS:
            items = list(args.items())
            args = dict(items[: MAX_ITEMS - 1]) | {"...": dict(items[MAX_ITEMS - 1 :])}
        echoes = len(self._echoes)
        masked = self._mapping(args, "")
        if len(self._echoes) > echoes:
            self.altered.clear()
            self._budget, self._room = MAX_VALUES, MAX_CHARACTERS
            masked = self._mapping(args, "")
        return masked

    def value(self, value: Any) -> Any:
        return self.arguments({"": value})[""]

    def text(self, text: str) -> str:
        """A reason, an error or a name, masked and at most `MAX_TEXT` long."""
        return self._cleaned(text)[: MAX_TEXT if self._shorten else None]

    def label(self, text: str) -> str:
        """`text()` for what recurs from call to call, such as a tool's name or a rule's reason."""
        return self.text(text) if self._echoes or len(text) > PREFIX else _label(text)

    def _cleaned(self, text: str) -> str:
        for echo in self._echoes:
            text = text.replace(echo, MASK)
        return mask_text(text if text.isascii() else text.encode(errors="backslashreplace").decode())

    def _mapping(self, mapping: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
        masked: dict[str, Any] = {}
        # Headers and environment variables often come as {"name": ..., "value": ...}.
        label = mapping.get("name") or mapping.get("key") if "value" in mapping else None
        for key, value in mapping.items():
            key = name = key if type(key) is str else str(key)
            if len(key) > 12 or not key.isidentifier() or key in self._echoes:
                name = self.label(key)[: PREFIX if self._shorten else None]
                # Two keys that mask alike must not hide each other's values.
                name = f"{name}#{len(masked)}" if name in masked else name
            path = prefix + name
            secret = is_secret_name((label if key == "value" and isinstance(label, str) else key)[:200])
            if (secret and value is not None and not isinstance(value, bool)) or (
                self._redact and (prefix + key in self._redact or key in self._redact)
            ):
                self._remember(value)
                masked[name] = self._altered(path, MASK)
            else:
                masked[name] = self._value(value, path)
        return masked

    def _value(self, value: Any, path: str) -> Any:
        if isinstance(value, str):
            cleaned = self._cleaned(value)
            if self._shorten and len(value) > PREFIX:
                if len(value) > min(MAX_TEXT, self._room):
                    return self._digest(value.encode(errors="backslashreplace"), cleaned, path)
                self._room -= len(value)
            return value if cleaned == value else self._altered(path, cleaned)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float):
            return value if -1e12 < value < 1e12 else self._large_number(value, path)
        if not isinstance(value, Mapping | list | tuple):
            return self._altered(path, f"<{type(value).__name__}>")
        self._budget -= len(value)
        if self._shorten and (len(value) > MAX_ITEMS or self._budget < 0):
            whole = Masker(self._redact, shorten=False)
            whole._echoes = self._echoes
            content = orjson.dumps(whole._value(value, path))
            return self._digest(content, content[: 4 * PREFIX].decode(errors="ignore"), path)
        if isinstance(value, Mapping):
            return self._mapping(value, path + ".")
        return [self._value(item, path) for item in value]

    def _large_number(self, number: float, path: str) -> Any:
        if isinstance(number, float) and not math.isfinite(number):
            return self._altered(path, repr(number))
        if abs(number) < 1e19 and is_card_number(str(int(number))):
            return self._altered(path, MASK)
        if isinstance(number, int) and number.bit_length() > 63:
            return self._altered(path, str(number) if number.bit_length() < 1000 else "<int>")
        return number

    def _digest(self, content: bytes, start: str, path: str) -> Any:
        digest = {
            "sha256": hashlib.sha256(content).hexdigest(),
            "bytes": len(content),
            "prefix": start[:PREFIX],
        }
        return self._altered(path, digest)

    def _altered(self, path: str, value: Any) -> Any:
        if path not in self.altered[-1:]:
            self.altered.append(path[:PREFIX])
        return value

    def _remember(self, value: Any) -> None:
        if isinstance(value, Mapping | list | tuple):
            for item in value.values() if isinstance(value, Mapping) else value:
                self._remember(item)
        elif isinstance(value, str | int) and len(self._echoes) < _MAX_ECHOES:
            text = value if isinstance(value, str) else f"{value:d}" if value.bit_length() < 1000 else ""
            if len(text) >= _SHORTEST_ECHO and not isinstance(value, bool):
                spellings = {
                    text,
                    repr(text)[1:-1],
                    json.dumps(text)[1:-1],
                    quote(text, "", errors="replace"),
                }
                spellings.difference_update(self._echoes)
                self._echoes += spellings
                self._echoes.sort(key=len, reverse=True)


@lru_cache(maxsize=4096)
def _label(text: str) -> str:
    return Masker().text(text)
