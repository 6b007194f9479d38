"""Checks at start-up that the installed ADK has each private name that Hexgate relies on.

If one were missing, a route could go ungated with no error. So the gate is not built at all.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.machinery import PathFinder
from types import CodeType
from typing import Any

import google.adk

from hexgate.runtime import HexgateError


def check_names(needed: Mapping[str, str]) -> None:
    """`needed` maps a module of ADK to names in it, such as `Class.attribute`, with spaces between."""
    missing = [
        f"google.adk.{module}.{name}"
        for module, names in needed.items()
        for name in names.split()
        if not _exists(module, *name.split("."))
    ]
    if missing:
        raise HexgateError(
            f"google-adk {google.adk.__version__} lacks {', '.join(missing)}, so Hexgate cannot gate it; "
            "install a version in the range that hexgate-adk requires"
        )


def _exists(module: str, name: str, attribute: str | None = None) -> bool:
    loaded = sys.modules.get(f"google.adk.{module}")
    if loaded is None:
        # Some of these take a second to import, so their compiled code is read instead.
        return {name, attribute or name} <= _names_in(module)
    owner = getattr(loaded, name, None)
    if owner is None or attribute is None:
        return owner is not None
    return hasattr(owner, attribute) or attribute in _instance_attributes(owner)


@cache
def _instance_attributes(cls: Any) -> frozenset[str]:
    declared = {*getattr(cls, "model_fields", ()), *getattr(cls, "__private_attributes__", ())}
    builders = (vars(base).get(name) for base in cls.__mro__ for name in ("__init__", "model_post_init"))
    for builder in builders:
        while builder is not None:
            declared.update(builder.__code__.co_names if hasattr(builder, "__code__") else ())
            builder = getattr(builder, "__wrapped__", None)
    return frozenset(declared)


@cache
def _names_in(module: str) -> frozenset[str]:
    folders: Any = google.adk.__path__
    for part in module.split("."):
        spec = PathFinder.find_spec(part, list(folders or ()))
        if spec is None or spec.loader is None:
            return frozenset()
        loader: Any = spec.loader
        folders = spec.submodule_search_locations
    return frozenset(_names(loader.get_code(part)))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
