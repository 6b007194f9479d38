"""Any value as JSON-like data, which is what rules, records and scans read."""

import dataclasses
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from hexgate.runtime.errors import UsageError

MAX_DEPTH = 64
_SCALARS = frozenset((str, int, float, bool, type(None)))


def plain(value: Any, depth: int = 0) -> Any:
    """A copy made of dicts, lists and scalars. An object with no such form is kept, and no rule can match it.

    A pydantic model gives the attributes that code reads from it, not its serialised form, which can differ.
    """
    if type(value) in _SCALARS:
        return value
    if depth >= MAX_DEPTH:
        raise UsageError(f"a value is nested more than {MAX_DEPTH} deep")
    if type(value) is dict or isinstance(value, Mapping):
        return {
            key if type(key) is str else str(plain(key, depth + 1)): item
            if type(item) in _SCALARS
            else plain(item, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, depth + 1) for item in value), key=repr)
    if isinstance(value, Enum):
        return plain(value.value, depth + 1)
    if isinstance(value, type):
        return value
    if hasattr(type(value), "__pydantic_fields__") and not dataclasses.is_dataclass(value):
        return plain(value.root if value.__pydantic_root_model__ else _attributes(value), depth + 1)
    if dataclasses.is_dataclass(value):
        return plain(set_fields(value), depth)
    return _scalar(value)


def set_fields(value: Any) -> dict[str, Any]:
    """A dataclass's fields. One with `init=False` may never have been set."""
    return {
        each.name: getattr(value, each.name)
        for each in dataclasses.fields(value)
        if hasattr(value, each.name)
    }


def has_plain_form(value: Any) -> bool:
    try:
        return type(form := plain(value)) in _SCALARS or form is not value
    except UsageError:
        return False


def _attributes(model: Any) -> dict[str, Any]:
    """Not `dict(model)`, which obeys the model's own `__iter__` or `keys`, and lets an extra replace a field."""
    fields = {name: item for name, item in vars(model).items() if not name.startswith("_")}
    if not (extra := model.__pydantic_extra__):
        return fields
    cls = type(model)
    names = {
        *(
            each
            for name, field in cls.__pydantic_fields__.items()
            for each in (name, field.serialization_alias)
        ),
        *(field.alias for field in cls.__pydantic_computed_fields__.values()),
        # A property or a class variable is found before an extra. Nobody reads a value from a method's name.
        *(name for base in cls.__mro__ for name, item in vars(base).items() if not _is_method(item)),
        *(model.__pydantic_private__ or ()),
    }
    if twice := sorted(extra.keys() & names):
        # The attribute has one value and `model_dump` the other, and the tool may read either.
        raise UsageError(f"`{twice[0]}` is both a field and an extra key of {type(model).__name__}")
    return fields | dict(extra)


def _is_method(attribute: object) -> bool:
    return callable(attribute) or isinstance(attribute, classmethod)


def _scalar(value: Any) -> Any:
    if isinstance(value, Decimal):
        number = float(value) if value.is_finite() else float("nan")
        # A number that a float would round is kept as text, which no numeric rule passes.
        return number if Decimal(repr(number)) == value else str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, PurePath | UUID) or type(value).__module__ in ("pydantic.networks", "ipaddress"):
        return str(value)
    return value


def copied(value: Any) -> Any:
    """`value` with each dict and list in it made anew."""
    if type(value) is dict:
        return {key: item if type(item) is str else copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if type(value) is list else value
