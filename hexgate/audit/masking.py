"""A call's values as they may be written down."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import quote

import orjson

from hexgate.audit.secrets import MASK, is_card_number, is_secret_name, mask_text
from hexgate.audit.secrets.commands import secret_arguments
from hexgate.audit.secrets.labels import is_list_of_names
from hexgate.audit.secrets.names import LONGEST_NAME, is_secret, meaning_of, words_of
from hexgate.audit.secrets.shapes import is_harmless_under

MAX_TEXT = 4096
MAX_ITEMS = 200
MAX_VALUES = 2000
MAX_CHARACTERS = 65_536
PREFIX = 256
_SHORTEST_ECHO = 4
_MAX_ECHOES = 128
_NAME_WORDS = (
    "name",
    "key",
    "field",
    "header",
    "label",
    "variable",
    "id",
    "path",
    "selector",
    "option",
    "setting",
)
_VALUE_WORDS = ("value", "values", "val", "input")
# The test for `Mapping` is slow, so it comes last.
_CONTAINERS = (dict, list, tuple, Mapping)
_SPELLED_ONE_WAY = re.compile(r"[A-Za-z0-9_.-]+")
_MAX_PAIR_FIELDS = 32
_PAIR_NAME = re.compile(r"\w[\w.-]*")
_KUBERNETES_DATA = ("data", "stringData")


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

    def _mapping(
        self, mapping: Mapping[Any, Any], prefix: str, *, all_secret: bool = False
    ) -> dict[str, Any]:
        masked: dict[str, Any] = {}
        for key, value in mapping.items():
            key = name = key if type(key) is str else str(key)
            ordinary = len(key) <= LONGEST_NAME and _is_ordinary(key)
            if not ordinary or self._echoes:
                name = self._key(key)
            # Two keys that mask alike must not hide each other's values.
            if name in masked:
                name = f"{name}#{len(masked)}"
            path = prefix + name
            if all_secret or (self._redact and (prefix + key in self._redact or key in self._redact)):
                masked[name] = self._hidden(value, path)
            elif ordinary:
                masked[name] = self._value(value, path)
            else:
                masked[name] = self._named(mapping, key, value, path)
        return masked

    def _key(self, key: str) -> str:
        if len(key) <= 12 and key.isidentifier() and key not in self._echoes:
            return key
        return self.label(key)[: PREFIX if self._shorten else None]

    def _named(self, mapping: Mapping[Any, Any], key: str, value: Any, path: str) -> Any:
        """A value whose key, or whose neighbour in a name and value pair, may say what it is."""
        # That a password is empty is itself worth hiding.
        if (
            is_secret(key, value)
            or (isinstance(value, str) and not value and is_secret_name(key))
            or (_last_word(key) in _VALUE_WORDS and _is_secret_pair(mapping, value))
        ):
            return self._hidden(value, path)
        if key in _KUBERNETES_DATA and isinstance(value, Mapping) and mapping.get("kind") == "Secret":
            self._budget -= len(value)
            if self._shorten and (len(value) > MAX_ITEMS or self._budget < 0):
                return self._hidden(value, path)
            return self._mapping(value, path + ".", all_secret=True)
        if is_harmless_under(meaning_of(key), value) and str(value) not in self._echoes:
            size = len(str(value))
            if not self._shorten or size <= min(MAX_TEXT, max(PREFIX, self._room)):
                self._room -= size if size > PREFIX else 0
                return value
        return self._value(value, path)

    def _list(self, items: Sequence[Any], path: str) -> list[Any]:
        """A list, which may be a name with its value, or the words of a command."""
        masked = [self._value(item, path) for item in items]
        if len(items) < 2 or not isinstance(items[0], str):
            return masked
        if len(items) == 2 and meaning_of(items[0]) and _is_name_and_secret(*items):
            masked[1] = self._hidden(items[1], path)
        for item in items:
            if isinstance(item, str) and item[:1] == "-":
                for index, offset in secret_arguments(items):
                    word = str(items[index])
                    masked[index] = self.text(word[:offset]) + self._hidden(word[offset:], path)
                break
        return masked

    def _hidden(self, value: Any, path: str) -> str:
        self._remember(value)
        self._altered(path, MASK)
        return MASK

    def _value(self, value: Any, path: str) -> Any:
        if isinstance(value, str):
            # A short word is the commonest value, and no shape fits in it.
            if len(value) < 12 and value.isalnum() and not self._echoes:
                return value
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
        if not isinstance(value, _CONTAINERS):
            return self._altered(path, f"<{type(value).__name__}>")
        self._budget -= len(value)
        if self._shorten and (len(value) > MAX_ITEMS or self._budget < 0):
            whole = Masker(self._redact, shorten=False)
            whole._echoes = self._echoes
            content = orjson.dumps(whole._value(value, path))
            return self._digest(content, content[: 4 * PREFIX].decode(errors="ignore"), path)
        if isinstance(value, list | tuple):
            return self._list(value, path)
        return self._mapping(value, path + ".")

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
        if not isinstance(value, str) and isinstance(value, _CONTAINERS):
            for item in value.values() if isinstance(value, Mapping) else value:
                self._remember(item)
        elif isinstance(value, str | int) and len(self._echoes) < _MAX_ECHOES:
            text = value if isinstance(value, str) else f"{value:d}" if value.bit_length() < 1000 else ""
            if len(text) >= _SHORTEST_ECHO and not isinstance(value, bool) and text not in self._echoes:
                spellings = {text}
                if not _SPELLED_ONE_WAY.fullmatch(text):
                    spellings |= {repr(text)[1:-1], json.dumps(text)[1:-1], quote(text, "", errors="replace")}
                spellings.difference_update(self._echoes)
                self._echoes += spellings
                self._echoes.sort(key=len, reverse=True)


@lru_cache(maxsize=4096)
def _label(text: str) -> str:
    return Masker().text(text)


@lru_cache(maxsize=4096)
def _is_ordinary(key: str) -> bool:
    """Whether this key can be written as it is, and says nothing about its value. Most keys are ordinary."""
    return (
        meaning_of(key) is None
        and _last_word(key) not in _VALUE_WORDS
        and key not in _KUBERNETES_DATA
        and _label(key) == key
    )


def _last_word(key: str) -> str:
    return _words(key[-LONGEST_NAME:]).rpartition("_")[2]


_words = lru_cache(maxsize=4096)(words_of)


def _is_secret_pair(pair: Mapping[Any, Any], value: Any) -> bool:
    """Whether a mapping such as `{"Name": "DB_PASSWORD", "Value": ...}` names its value as a secret."""
    # A pair has few fields. The bound keeps a mapping with many `..._value` keys from taking quadratic time.
    for key, name in islice(pair.items(), _MAX_PAIR_FIELDS):
        if not isinstance(key, str) or not isinstance(name, str):
            continue
        if name == "SecureString" or (_last_word(key) in _NAME_WORDS and is_secret(name, value)):
            return True
    return False


def _is_name_and_secret(name: str, value: Any) -> bool:
    """Whether a list of two items is a pair such as `["X-Api-Key", ...]`."""
    if not is_secret(name, value) or not _PAIR_NAME.fullmatch(name):
        return False
    return not (isinstance(value, str) and is_list_of_names(name, value))
