"""Checkpoint and restore of a session's integrity state, and a fresh start for baselines. Each is recorded.

A checkpoint is a record of the signed log, and its id is that record's. These functions block.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from hexgate.enforcer.control import Control
from hexgate.integrity import sessions, stored
from hexgate.integrity import sql as rows
from hexgate.integrity.baselines import agent_key
from hexgate.integrity.sessions import Session, SessionId, add_counts
from hexgate.runtime import UsageError
from hexgate.store import Transaction


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """`last_event` is where the conversation had got to, or None if it had not begun."""

    id: str
    session: SessionId
    last_event: str | None
    state: Session


def save_checkpoint(control: Control, id: SessionId, last_event: str | None, by: str) -> str:
    def work(tx: Transaction) -> str:
        state, _ = sessions.update(
            tx, id, lambda state: add_counts(state.counts, {"checkpoints": 1}), time.time()
        )
        kept = {name: value for name, value in asdict(state).items() if name != "tenant" or value}
        saved = {"last_event": last_event, "state": kept, "by": by}
        return _record(control, tx, "checkpoint", id.fields | saved)

    return control.store.write(work)


def find_checkpoint(control: Control, id: SessionId, checkpoint_id: str) -> Checkpoint:
    """Raises `UsageError` unless the checkpoint was made of this very session."""
    record = control.audit.record(checkpoint_id) if isinstance(checkpoint_id, str) else None
    wanted = {**id._asdict(), "kind": "checkpoint"}
    if not record or any(record.get(name) != value for name, value in wanted.items()):
        raise UsageError(f"this session has no checkpoint {str(checkpoint_id)[:80]!r}")
    return Checkpoint(checkpoint_id, id, record["last_event"], sessions.parse(stored.dumps(record["state"])))


def restore_checkpoint(control: Control, checkpoint: Checkpoint, by: str) -> None:
    """Call this only once the conversation is back where it was, as it clears the flags that guard it."""
    cleared = {}

    def change(state: Session) -> None:
        cleared["findings_cleared"] = max(0, sum(state.found.values()) - sum(checkpoint.state.found.values()))
        restores, gravest = state.counts.get("restores", 0) + 1, state.gravest() or state.cleared
        for field in fields(Session):
            if field.name != "taught":
                setattr(state, field.name, getattr(checkpoint.state, field.name))
        state.counts = state.counts | {"restores": restores}
        state.restored, state.cleared = time.time(), gravest

    def work(tx: Transaction) -> None:
        sessions.update(tx, checkpoint.session, change, time.time())
        restored = {"checkpoint": checkpoint.id, "by": by, **cleared}
        _record(control, tx, "restore", checkpoint.session.fields | restored)

    control.store.write(work)


def reset_baselines(control: Control, *, app: str, agent: str, by: str = "application") -> int:
    """Forget what is usual for an agent, under all roles, and give how many baselines it had."""

    def work(tx: Transaction) -> int:
        count = rows.delete_baselines(tx, agent_key(app, agent))
        _record(control, tx, "baseline_reset", {"app": app, "agent": agent, "baselines": count, "by": by})
        return count

    return control.store.write(work)


def _record(control: Control, tx: Transaction, kind: str, fields: Mapping[str, Any]) -> str:
    control.keyring.refresh()
    writer = control.keyring.writer
    record = writer.append(tx, kind, fields)
    writer.seal(tx)
    return record
