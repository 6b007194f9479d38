"""What a run had done when a request held it up, kept so that waiting resets none of its counts."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from hexgate.approvals import requests, sql
from hexgate.approvals.binding import digest, unpack
from hexgate.runtime.plain import plain
from hexgate.signing import KeyFileError, SigningKey
from hexgate.store import Transaction

_PAUSED = "paused "
_PAGE = 500

# For each request, where its call stands: the agent and tool of each step, under the `place` of that step.
Waiting = Mapping[str, Mapping[str, Sequence[str]]]


class Step(NamedTuple):
    """A call, in enough detail to make it again."""

    agent: str
    tool: str
    args: Mapping[str, Any]


class Part(NamedTuple):
    """What a run did in one invocation. Parts add up to the whole run. The field names are stored."""

    invocation: str
    seconds: float
    counts: dict[str, int]
    calls: dict[str, int]
    succeeded: list[str]
    approved: list[str]
    waiting: Waiting
    temporary: str = ""
    """What the framework had only in memory. Any of it may be secret, so it is always encrypted."""


def place(trail: Sequence[Step]) -> str:
    """Names the calls that a step is inside. It is too short to confirm a guess at a secret argument."""
    return hashlib.sha256(json.dumps(plain(trail), default=lambda _: None).encode()).hexdigest()[:4]


def places(steps: Sequence[Step]) -> dict[str, list[str]]:
    return {place(steps[:n]): [step.agent, step.tool] for n, step in enumerate(steps)}


def key(app: str, user: str, run: str) -> str:
    return digest([app, user, run])


def save(tx: Transaction, key: str, name: str, part: Part) -> None:
    fields = part._asdict()
    if not part.temporary:
        # A worker of release 0.1.0 can then still read the part.
        del fields["temporary"]
    sql.put_part(tx, key, name, time.time(), json.dumps(fields))


def parts(tx: Transaction, key: str, *, but: str = "") -> list[Part]:
    return [Part(**json.loads(body)) for body in sql.other_parts(tx, key, but)]


def still_waiting(tx: Transaction, parts: Sequence[Part]) -> Waiting:
    """The requests of these parts whose call has not run."""
    held = {id: places for part in parts for id, places in part.waiting.items()}
    return {id: places for id, places in held.items() if not requests.is_spent(tx, id)}


def temporary_state(parts: Sequence[Part], key: SigningKey) -> dict[str, dict[str, Any]]:
    """What these parts kept, under each `place`. A later part's value replaces an earlier one's."""
    found: dict[str, dict[str, Any]] = {}
    try:
        for part in parts:
            for where, values in unpack(part.temporary, key).items() if part.temporary else ():
                found.setdefault(where, {}).update(values)
    except KeyFileError:
        raise requests.ApprovalError(
            "the held run's temporary state is encrypted, and needs the signing key that made it"
        ) from None
    return found


def note_pause(tx: Transaction, key: str, run: str) -> None:
    """A resumed run has an invocation of its own, and the framework will go on under that one's id."""
    sql.put_part(tx, _PAUSED + key, "", time.time(), run)


def paused_run(tx: Transaction, key: str) -> str | None:
    """The run that an invocation had resumed when it was paused, if any."""
    return next(iter(sql.other_parts(tx, _PAUSED + key, "-")), None)


def forget_some(tx: Transaction, after: str, before: float) -> str | None:
    """Delete runs that were idle since `before` and wait for no stored request. Returns where to go on from."""
    rows = sql.parts_of_idle_runs(tx, before, after, _PAGE)
    for run, found in groupby(rows, itemgetter(0)):
        waiting = (
            () if run.startswith(_PAUSED) else [id for _, body in found for id in json.loads(body)["waiting"]]
        )
        if not any(sql.get(tx, id) for id in waiting):
            sql.delete_run(tx, run, before)
    return rows[-1][0] if rows else None
