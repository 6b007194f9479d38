"""One session's rows in the store. No value is kept: only keyed hashes, and the names of tools."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from hexgate.flow import sql
from hexgate.flow.terms import Term
from hexgate.policy.engine.tree import Flow
from hexgate.signing import SigningKey
from hexgate.store import StoreError, Transaction

VERSION = 1
ANY_TOOL = "*"
EARLIER = "earlier turns"
_MAX_NAMES = 16


class Kind(StrEnum):
    USER = "user"
    TOOL = "tool"
    PRIVATE = "private"
    """From a tool that vouches, and that some sink keeps out."""
    FIELD = "field"
    UNTRUSTED = "untrusted"
    WRITTEN = "written"
    """Passed on by a model that had read something untrusted or private."""
    RUN = "run"
    STATE = "state"
    CLEAN = "clean"
    """An `app:` value from a session that had read nothing untrusted or private."""
    ALLOWED = "allowed"
    """Offered to an approver. Such a mark is kept in its request."""


Mark = tuple[Kind, Term]


class Origin(NamedTuple):
    """`record` is the id, in the audit log, of the decision that let the tool run."""

    tool: str
    record: str | None = None


@dataclass
class Head:
    """`untrusted` maps the latest such tools to their records, and `private` has those that a sink keeps out.

    `planted` says that some tool may hold text of an attacker's choosing. `flooded` says that the model
    wrote more than could be marked, so no tool's result can be told from an echo. `reading` maps the
    untrusted and private tools that have been called, and whose results are not in yet, to their runs.
    """

    untrusted: dict[str, str | None] = field(default_factory=dict)
    private: list[str] = field(default_factory=list)
    planted: bool = False
    flooded: bool = False
    reading: dict[str, str] = field(default_factory=dict)

    @property
    def exposed(self) -> bool:
        return bool(self.untrusted or self.private)

    def taint(self, origin: Origin) -> None:
        self.untrusted.pop(origin.tool, None)
        self.untrusted[origin.tool] = origin.record
        if len(self.untrusted) > _MAX_NAMES:
            del self.untrusted[next(iter(self.untrusted))]

    def hold(self, tool: str) -> None:
        if tool not in self.private:
            self.private = [*self.private, tool] if len(self.private) < _MAX_NAMES else [tool, ANY_TOOL]

    def assume_the_worst(self) -> None:
        self.taint(Origin(EARLIER))
        self.hold(ANY_TOOL)
        self.planted = True


class Ledger:
    """Marks that depend on how `flow` labels tools are void under other labels, as all are under another key."""

    def __init__(self, key: SigningKey, flow: Flow, owner: tuple[str | None, ...]) -> None:
        self.key = key
        self.flow = flow
        self.owner = owner
        self._scope = digest(owner)
        private = sorted({tool for sink in flow.sinks for tool in sink.keep_out})
        labels = digest((sorted(flow.untrusted), sorted(flow.trusted), private))
        lasting = (Kind.USER, Kind.UNTRUSTED, Kind.WRITTEN, Kind.STATE, Kind.CLEAN)
        self._prefixes = {
            kind: f"flow {self._scope} {kind} {'' if kind in lasting else labels} " for kind in Kind
        }

    def body(self, tx: Transaction) -> dict[str, object] | None:
        text = sql.head(tx, self._scope)
        body: dict[str, object] | None = json.loads(text) if text else None
        if body is not None and body.pop("version", None) != VERSION:
            raise StoreError(
                "a session's flow state is in a format from another Hexgate, so upgrade this one"
            )
        return body

    def put_body(self, tx: Transaction, body: Mapping[str, object], used: float | None) -> None:
        sql.put_head(tx, self._scope, json.dumps({"version": VERSION, **body}), used)

    def head(self, tx: Transaction) -> Head:
        """A head that is not there was pruned under a run, and is not taken for a clean one."""
        body = self.body(tx)
        head = Head(**(body or {}))  # type: ignore[arg-type]
        if body is None:
            head.assume_the_worst()
            head.flooded = True
        return head

    def put_head(self, tx: Transaction, head: Head) -> None:
        self.put_body(tx, vars(head), time.time())

    def lock(self, tx: Transaction) -> None:
        tx.lock(self._scope)

    def add(self, tx: Transaction, marks: Iterable[Mark], origin: object = None) -> None:
        text = "" if origin is None else json.dumps(origin)
        sql.add_marks(tx, self._scope, dict.fromkeys(map(self.hash, marks), text))

    def find(self, tx: Transaction, marks: Iterable[Mark]) -> dict[Mark, list[str]]:
        """Those that are there, each with the origin that it was added with."""
        hashes = {self.hash(mark): mark for mark in set(marks)}
        found = sql.find_marks(tx, self._scope, hashes)
        return {hashes[each]: json.loads(origin) if origin else [] for each, origin in found.items()}

    def hash(self, mark: Mark) -> str:
        text = self._prefixes[mark[0]] + " ".join(mark[1])
        return self.key.tag(text.encode(errors="surrogatepass"))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
