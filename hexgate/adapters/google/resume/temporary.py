"""Carries `temp:` state from a held run to its resume.

ADK keeps such state for one invocation. A resume is a new invocation, and skips the steps that set it.
"""

from __future__ import annotations

import base64
import json
import logging
import sys
import weakref
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import reduce
from typing import Any
from uuid import UUID

from google.adk.sessions import Session, State
from pydantic import BaseModel, TypeAdapter

from hexgate.adapters.google.enforce import adk_internals
from hexgate.approvals.held_runs import Step, place
from hexgate.gate.run import Run

logger = logging.getLogger("hexgate")

MAX_STATE_BYTES = 1 << 20
_COLLECTIONS: dict[str, Any] = {each.__name__: each for each in (list, tuple, set, frozenset)}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "bytes": base64.b64decode,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "Decimal": Decimal,
    "UUID": UUID,
}


class TemporaryState:
    """The state of each session of a run. An `AgentTool` has a session of its own, known by the calls around it."""

    def __init__(self, run: Run) -> None:
        # The run holds this object, and must be freed as soon as it ends.
        self._run = weakref.ref(run)
        self._states: dict[int, tuple[Sequence[Step], Session]] = {}
        self._lost: set[str] = set()
        run.keep_while_held(self._read)

    def enter(self, session: Session) -> None:
        """Call as an agent or a node starts."""
        if id(session.state) in self._states or (run := self._run()) is None:
            return
        trail = parent.trail if (parent := run.inside()) else ()
        self._states[id(session.state)] = trail, session
        for key, stored in run.resume.temporary.get(place(trail), {}).items() if run.resume else ():
            try:
                session.state.setdefault(key, _decoded(stored))
            except Exception:
                self._lose(key, "its class has changed, or is not imported")

    def _read(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        room = MAX_STATE_BYTES
        for trail, session in list(self._states.values()):
            for key, value in session.state.copy().items():
                if not key.startswith(State.TEMP_PREFIX) or adk_internals.is_adks_state(key):
                    continue
                try:
                    size = len(json.dumps(stored := _encoded(value)))
                except Exception:
                    self._lose(key, "its value cannot be stored")
                    continue
                if size > room:
                    self._lose(key, f"a run keeps {MAX_STATE_BYTES >> 20} MiB of such state")
                    continue
                room -= size
                found.setdefault(place(trail), {})[key] = stored
        return found

    def _lose(self, key: str, reason: str) -> None:
        if key not in self._lost:
            self._lost.add(key)
            logger.warning("The resumed run does not get the state %r, because %s.", key[:80], reason)


def _encoded(value: Any) -> Any:
    """JSON from which `_decoded` makes an equal value of the same type. It raises if there is none."""
    cls = type(value)
    if value is None or cls in (str, int, float, bool):
        return value
    if cls is dict:
        return ["dict", [[_encoded(key), _encoded(item)] for key, item in value.items()]]
    if cls in _COLLECTIONS.values():
        return [cls.__name__, [_encoded(item) for item in value]]
    if cls in (bytes, date, datetime, time, Decimal, UUID):
        return [cls.__name__, base64.b64encode(value).decode() if cls is bytes else str(value)]
    # ADK keeps a user's credentials in `temp:` state so that they are never stored.
    if _is_data(cls) and not adk_internals.is_adks_own(cls):
        stored = [
            "class",
            [cls.__module__, cls.__qualname__, TypeAdapter(cls).dump_json(value, by_alias=True).decode()],
        ]
        if _decoded(stored) == value:
            return stored
    raise TypeError(cls.__name__)


def _decoded(stored: Any) -> Any:
    if not isinstance(stored, list):
        return stored
    kind, body = stored
    if kind == "dict":
        return {_decoded(key): _decoded(item) for key, item in body}
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](map(_decoded, body))
    if kind in _FROM_TEXT:
        return _FROM_TEXT[kind](body)
    module, name, text = body
    # A name from the store imports nothing.
    cls: Any = reduce(getattr, name.split("."), sys.modules[module])
    if not _is_data(cls):
        raise TypeError(name)
    return TypeAdapter(cls).validate_json(text)


def _is_data(cls: type) -> bool:
    return issubclass(cls, BaseModel | Enum) or hasattr(cls, "__dataclass_fields__")
