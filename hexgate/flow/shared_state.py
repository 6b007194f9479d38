"""Session state, which carries text between agents and, under `user:` and `app:`, between sessions.

A shared value that an exposed session wrote is marked, and exposes each session that later holds it. These
marks are never pruned, as the state that they describe is not. Any client can write `app:` state, which all
users hold, so there a value that no tracked run wrote is untrusted too.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from hexgate.flow.ledger import ANY_TOOL, EARLIER, Head, Kind, Ledger, Origin
from hexgate.flow.terms import is_trifle
from hexgate.policy.engine.flow_rules import APP_STATE, Label, label_of
from hexgate.store import Transaction

_SHARED = ("app:", "user:")


class Change(NamedTuple):
    """`inherited` says that the value was there when the run began."""

    key: str
    value: Any
    digest: str
    inherited: bool


class StateWatch:
    """Follows one run's state, which the framework changes in place."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._state = state
        self._digests: dict[str, str] | None = None

    def changes(self, delta: Mapping[str, Any] | None = None) -> list[Change]:
        """What differs from the last look, once `delta` is applied. At the first, that is all the shared state."""
        first, before = self._digests is None, self._digests or {}
        state = {**self._state, **(delta or {})}
        encoded = {key: _encoded(value) for key, value in state.items() if not _is_trivial(value)}
        now = self._digests = {key: hashlib.sha256(data).hexdigest() for key, data in encoded.items()}
        return [
            Change(key, orjson.loads(encoded[key]), digest, first)
            for key, digest in now.items()
            if before.get(key) != digest and (not first or key.startswith(_SHARED))
        ]


def share(own: Ledger, tx: Transaction, head: Head, change: Change) -> bool:
    """Take on what a shared value carries, or else pass on what `head` does. Gives whether it carried any."""
    if not change.key.startswith(_SHARED):
        return False
    app, user, _ = own.owner
    shared = Ledger(
        own.key, own.flow, (app, user if change.key.startswith("user:") else None, None, change.key)
    )
    mark, clean = (Kind.STATE, (change.digest,)), (Kind.CLEAN, (change.digest,))
    signer, public = own.key.public.fingerprint, change.key.startswith("app:")
    shared.lock(tx)
    signers = set(shared.body(tx) or ())
    found = shared.find(tx, [mark, clean])
    carried = found.get(mark)
    if carried is None and change.inherited:
        if signers - {signer}:
            # Marks that were made under another signing key cannot be read.
            carried = [EARLIER, ANY_TOOL]
        elif public and not found and label_of(own.flow, APP_STATE) is Label.UNTRUSTED:
            carried = [APP_STATE]
    if carried is not None:
        source, *private = carried
        if source and source not in head.untrusted:
            head.taint(Origin(source))
        for tool in private:
            head.hold(tool)
        head.planted = True
    elif head.exposed and not change.inherited:
        shared.add(tx, [mark], [next(reversed(head.untrusted), ""), *head.private])
        shared.put_body(tx, dict.fromkeys(signers | {signer}, True), lasting=True)
    elif public and not change.inherited:
        shared.add(tx, [clean])
    return carried is not None


def _is_trivial(value: Any) -> bool:
    return is_trifle(value) or (type(value) in (str, list, dict) and not value)


def _encoded(value: Any) -> bytes:
    """The same bytes before and after a session service has stored the value as JSON."""
    try:
        return orjson.dumps(value, _as_json, orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS)
    except TypeError:
        return orjson.dumps(ascii(value))


def _as_json(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
