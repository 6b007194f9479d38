"""What the integrity observers of one gate share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypedDict

from hexgate.audit.writer import Writer
from hexgate.integrity import Detector, stored
from hexgate.integrity import sql as rows
from hexgate.integrity.baselines import SYNC_SECONDS, Baselines
from hexgate.integrity.scores import WEIGHTS, checked_weights
from hexgate.integrity.screening import Screen
from hexgate.integrity.sessions import SessionId
from hexgate.integrity.topology import Topology
from hexgate.runtime import UsageError
from hexgate.store import Transaction


class IntegrityOptions(TypedDict, total=False):
    detectors: Iterable[Detector] | None
    integrity_weights: Mapping[str, float] | None
    recovery_capabilities: Iterable[str] | None


class Monitor:
    """`owed` holds findings that the store would not take, until a later run of their session can write them."""

    def __init__(self, topology: Topology, options: IntegrityOptions) -> None:
        self.screen = Screen(options.get("detectors"))
        weights = options.get("integrity_weights")
        self.weights = WEIGHTS if weights is None else checked_weights(weights)
        self.capabilities = _names(options.get("recovery_capabilities") or ())
        self.topology, self._document = topology.document(self.weights, self.capabilities)
        self.authors = {"user", topology.root, *(member.name for member in topology.members)}
        self.baselines = Baselines(topology.root)
        self.owed: dict[SessionId, list[dict[str, Any]]] = {}
        self._published = 0.0

    def publish_topology(self, tx: Transaction, writer: Writer, now: float) -> None:
        """Put it in the store and the log, once. The store may be replaced, so it looks again now and then."""
        if 0 <= now - self._published < SYNC_SECONDS:
            return
        tx.after_commit(partial(setattr, self, "_published", now))
        if rows.add_topology(tx, self.topology, stored.dumps(self._document)):
            fields = {"agent": self._document["root"], "topology": self.topology, "document": self._document}
            writer.append(tx, "topology", fields)


def _names(given: Iterable[str]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [None]
    if not all(isinstance(name, str) for name in names):
        raise UsageError('recovery_capabilities must be a list of names, such as ["nightly_backup"]')
    return sorted(set(map(str, names)))
