"""The shape of an application, which attestations name by its hash."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import orjson

from hexgate.integrity import stored


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    kind: str


@dataclass(frozen=True, slots=True)
class Member:
    """An agent or a graph. `kind` is its class, and `parent` the first member that leads to it."""

    name: str
    kind: str
    parent: str | None
    tools: list[Tool] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Channel:
    """`via` is `sub_agent`, `tool` or `node`."""

    source: str
    target: str
    via: str


@dataclass(frozen=True, slots=True)
class Topology:
    root: str
    members: Sequence[Member] = ()
    channels: Sequence[Channel] = ()

    def document(
        self, weights: Mapping[str, float], capabilities: Sequence[str]
    ) -> tuple[str, dict[str, Any]]:
        """This with the settings that it is scored under, and the SHA-256 of that as sorted, compact JSON."""
        body = {"v": stored.VERSION, **asdict(self), "weights": weights, "capabilities": capabilities}
        return hashlib.sha256(orjson.dumps(body, option=orjson.OPT_SORT_KEYS)).hexdigest(), body
