"""Session state, which carries text between agents and, under `user:` and `app:`, between sessions.

A shared value that an exposed session wrote is marked, and exposes each session that later holds it. Any
client can write `app:` state, which all users hold, so there a value that no tracked run wrote is untrusted too.

The state outlives the log, so pruning keeps the marks of a key's latest values. Once it has dropped the mark of an
exposed value, any value of that key that has no mark may be that one, and exposes its holder.
"""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from hexgate.flow import sql
from hexgate.flow.ledger import ANY_TOOL, EARLIER, Head, Kind, Ledger, Mark, Origin
from hexgate.flow.terms import is_trifle
from hexgate.policy.engine.flow_rules import APP_STATE, Label, label_of
from hexgate.store import Transaction
from hexgate.store.schema import IDLE_SECONDS

_SHARED = ("app:", "user:")
# A key's head names the signing keys that marked exposed values, and has these two fields.
_LATEST, _FORGOTTEN = "latest values", "forgotten"
_MAX_LATEST = 16
# Sessions that write at once may reach the session service in another order.
_ALWAYS_KEPT = 3
_RENEW_SECONDS = 86_400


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
    # All tenants hold the same `app:` state, so what such a value carries must follow it to each of them.
    holder, tenant = (user, own.tenant) if change.key.startswith("user:") else (None, None)
    shared = Ledger(own.key, own.flow, (app, holder, None, change.key), tenant)
    mark, clean = (Kind.STATE, (change.digest,)), (Kind.CLEAN, (change.digest,))
    signer, public = own.key.public.fingerprint, change.key.startswith("app:")
    shared.lock(tx)
    body: dict[str, Any] = shared.body(tx) or {}
    signers = body.keys() - {_LATEST, _FORGOTTEN}
    found = shared.find(tx, [mark, clean])
    carried = found.get(mark)
    if carried is None and change.inherited:
        if signers - {signer} or (_FORGOTTEN in body and not found):
            # Marks that were made under another signing key cannot be read, and nor can those that were pruned.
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
        _note_latest(shared, tx, body | {signer: True}, mark, changed=True)
        return False
    elif (public or signers) and not change.inherited:
        shared.add(tx, [clean])
        found[clean] = []
    if found:
        _note_latest(shared, tx, body, mark if mark in found else clean)
    return carried is not None


def _note_latest(
    shared: Ledger, tx: Transaction, body: dict[str, Any], mark: Mark, *, changed: bool = False
) -> None:
    """Note the value that a key holds now. Runs that only find it there again write once a day."""
    latest: dict[str, float] = body.get(_LATEST, {})
    name, now = shared.hash(mark), time.time()
    if not changed and name == next(reversed(latest), None) and abs(now - latest[name]) < _RENEW_SECONDS:
        return
    others = [each for each in latest.items() if each[0] != name]
    body = body | {_LATEST: dict([*others[1 - _MAX_LATEST :], (name, now)])}
    # A key that only ever had clean values is forgotten whole once no run holds it, which can only lessen trust.
    shared.put_body(tx, body, now + IDLE_SECONDS if len(body) == 1 else None)


def forget_some(tx: Transaction, after: str, before: float) -> str | None:
    """Drop the marks of values that keys no longer hold. Returns where to go on from, if anywhere."""
    scopes = sql.heads_holding(tx, f'"{_LATEST}": {{', after)
    for scope in scopes:
        tx.lock(scope)
        body = json.loads(sql.head(tx, scope) or "{}")
        if latest := body.get(_LATEST):
            newest = list(latest)[-_ALWAYS_KEPT:]
            body[_LATEST] = {name: seen for name, seen in latest.items() if name in newest or seen >= before}
            if sql.keep_only(tx, scope, body[_LATEST]):
                body[_FORGOTTEN] = True
            sql.replace_body(tx, scope, json.dumps(body))
    return scopes[-1] if scopes else None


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
