"""Which counts a call reads and adds to.

Every transaction takes its locks in one order: the run's own, then budgets, the agent's usage, the user's
usage, the run's parts and last its requests.
"""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict
from decimal import Decimal
from functools import lru_cache
from typing import Any

from hexgate.approvals.binding import digest
from hexgate.enforcer.run import Part, Run
from hexgate.limits import budgets, usage
from hexgate.limits.budgets import Bucket, Tally
from hexgate.policy.facts import LIMITS, USAGE_ROOTS, USAGE_WINDOWS
from hexgate.policy.judges import EXACT, amount_of
from hexgate.runtime import Call, Decision
from hexgate.runtime.decision import Limit
from hexgate.store import Transaction, requests

_AGENT_USAGE, _USER_USAGE = USAGE_ROOTS
_ZERO = Decimal(0)


def tally(tx: Transaction, run: Run, call: Call, limits: tuple[Limit, ...], now: float) -> Tally:
    """Lock and read the limits of one call."""
    caller = run.caller
    return Tally(
        tx, _buckets(limits, caller.user_id, run.app, caller.session_id, run.id, call.agent or run.agent), now
    )


@lru_cache(maxsize=4096)
def _buckets(
    limits: tuple[Limit, ...], user: str, app: str, session: str | None, run: str, agent: str
) -> list[Bucket]:
    subjects = {"run": (user, run), "session": (user, app, session or ""), "user": (user,), "agent": (agent,)}
    return budgets.buckets(limits, subjects)


def with_retry_time(decision: Decision, tally: Tally, evaluate: Callable[[Call], Decision]) -> Decision:
    """The refusal by whichever of the call's limits stays full for longest, saying how long that is."""
    call, used = decision.call, dict(tally.used)
    waits: dict[Limit, tuple[float, Decision]] = {}
    while (limit := decision.ruling.spent) and limit not in waits:
        seconds = tally.seconds_until_room(limit, amount_of(limit, call.args) or _ZERO)
        waits[limit] = (math.inf if seconds is None else seconds, decision)
        used[limit] = _ZERO
        decision = evaluate(call._replace(facts={**call.facts, LIMITS: used}))
    limit = max(waits, key=lambda each: waits[each][0])
    seconds, decision = waits[limit]
    if seconds < math.inf:
        advice = f"Try again in {_spoken(seconds)}, and tell the user so."
    elif (amount_of(limit, call.args) or _ZERO) > limit.max:
        advice = "Waiting will not help, as this one call is over the whole limit. Tell the user."
    else:
        advice = f"Waiting will not help, as this budget does not refill for this {limit.per}. Tell the user."
    left = max(_ZERO, EXACT.subtract(limit.max, tally.used[limit]))
    reason = f"{decision.reason}, of which {left:f} is left"
    return Decision(decision.ruling, call).amended(reason=reason, advice=advice)


def _spoken(seconds: float) -> str:
    unit, size = ("second", 1) if seconds <= 120 else ("minute", 60) if seconds <= 7200 else ("hour", 3600)
    count = max(1, math.ceil(seconds / size))
    return f"{count} {unit}{'s' * (count != 1)}"


@lru_cache(maxsize=1024)
def usage_read(paths: frozenset[str]) -> tuple[tuple[str, str], ...]:
    """The root and window of each usage fact among `paths`, the agent's first."""
    found = {(path.partition(".")[0], path.rpartition("_")[2]) for path in paths}
    return tuple(sorted(each for each in found if each[0] in USAGE_ROOTS))


def gather_counts(tx: Transaction, run: Run, paths: frozenset[str], now: float) -> dict[str, Any]:
    """The usage facts among `paths`. It also brings `run.other_parts` up to date."""
    facts: dict[str, Any] = {}
    if usage_read(run.policy.facts):
        for subject in _subjects(run).values():
            usage.lock(tx, *subject)
    for root, window in usage_read(paths):
        used = usage.read(tx, *_subjects(run)[root], USAGE_WINDOWS[window], now)
        if run.seconds < USAGE_WINDOWS[window]:
            # The run that is asking is not one of those that came before it.
            used["invocations"] = max(0, used["invocations"] - run.saved.get("invocations", 0))
        facts.setdefault(root, {}).update({f"{metric}_{window}": count for metric, count in used.items()})
    if run.part:
        tx.lock(key := run_key(run.app, run.caller.user_id, run.id))
        run.other_parts = stored_parts(tx, key, but=run.part)
    return facts


def save_counts(tx: Transaction, run: Run, *, ending: bool = False) -> None:
    """Store what other runs must see. Usage that this run's policy does not read waits for its `ending`."""
    now = time.time()
    with run.lock:
        used = dict(run.usage)
        if ending or usage_read(run.policy.facts):
            amounts = {metric: count - run.saved.get(metric, 0) for metric, count in used.items()}
            if any(amounts.values()):
                for subject in _subjects(run).values():
                    usage.add(tx, *subject, amounts, now)
                run.saved = used
        if run.part:
            key = run_key(run.app, run.caller.user_id, run.id)
            requests.put_part(tx, key, run.part, now, json.dumps(asdict(run.own_part())))


def _subjects(run: Run) -> dict[str, tuple[str, str]]:
    """All runs of an agent queue for its usage, so that is kept only if the policy reads it."""
    read = usage_read(run.policy.facts)
    agent = {_AGENT_USAGE: ("agent", run.agent)} if read and read[0][0] == _AGENT_USAGE else {}
    return agent | {_USER_USAGE: ("user", run.caller.user_id)}


def run_key(app: str, user: str, run: str) -> str:
    return digest([app, user, run])


def stored_parts(tx: Transaction, key: str, *, but: str = "") -> list[Part]:
    return [Part(**json.loads(body)) for body in requests.other_parts(tx, key, but)]
