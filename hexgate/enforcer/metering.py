"""Which counts a call reads and adds to."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from hexgate.enforcer.run import Run
from hexgate.limits.budgets import Meter, Tally
from hexgate.policy import Plan
from hexgate.policy.facts import LIMITS, USAGE_ROOTS, USAGE_WINDOWS
from hexgate.policy.judges import amount_of
from hexgate.runtime import Call, Decision
from hexgate.runtime.decision import Limit
from hexgate.store import Transaction

_USAGE = "(usage)"


def usage_meters(run: Run, paths: Iterable[str]) -> dict[str, Meter]:
    """The meter behind each `agent_usage.*` and `user_usage.*` among `paths`."""
    meters = {}
    for path in paths:
        root, _, name = path.partition(".")
        if root in USAGE_ROOTS:
            metric, _, window = name.rpartition("_")
            per, subject = ("agent", run.agent) if root == "agent_usage" else ("user", run.caller.user_id)
            meters[path] = Meter(_USAGE, metric, per, (subject,), USAGE_WINDOWS[window])
    return meters


def add_usage(tx: Transaction, meters: Iterable[Meter], amounts: Mapping[str, int], now: float) -> None:
    tally = Tally(tx, [meter for meter in meters if meter.metric in amounts], now)
    for meter in tally.used:
        tally.add(meter, Decimal(amounts[meter.metric]))


class Metering:
    """The counts of one call, read and spent in one transaction."""

    __slots__ = ("_limits", "_tally", "_usage")

    def __init__(self, tx: Transaction, run: Run, call: Call, plan: Plan, now: float) -> None:
        self._limits = {limit: _meter(limit, run, call) for limit in plan.limits}
        self._usage = usage_meters(run, run.policy.facts)
        self._tally = Tally(tx, [*self._limits.values(), *self._usage.values()], now)

    def facts(self) -> dict[str, Any]:
        used = self._tally.used
        facts: dict[str, Any] = {LIMITS: {limit: used[meter] for limit, meter in self._limits.items()}}
        for path, meter in self._usage.items():
            root, _, name = path.partition(".")
            # The run that is asking has been counted, and is not one of those that came before it.
            facts.setdefault(root, {})[name] = max(0, int(used[meter]) - (meter.metric == "invocations"))
        return facts

    def spend(self, decision: Decision) -> None:
        for limit in decision.ruling.limits:
            self._tally.add(self._limits[limit], amount_of(limit, decision.args) or Decimal(0))

    def count(self, metric: str) -> None:
        for meter in self._usage.values():
            if meter.metric == metric:
                self._tally.add(meter, Decimal(1))

    def with_retry_time(self, decision: Decision, limit: Limit) -> Decision:
        meter, amount = self._limits[limit], amount_of(limit, decision.args) or Decimal(0)
        seconds = self._tally.seconds_until_room(meter, amount)
        if seconds is not None:
            advice = f"Try again in {_spoken(seconds)}, and tell the user so."
        elif amount > limit.max:
            advice = "Waiting will not help, as this one call is over the whole limit. Tell the user."
        else:
            advice = (
                f"Waiting will not help, as this budget does not refill for this {limit.per}. Tell the user."
            )
        left = max(Decimal(0), limit.max - self._tally.used[meter])
        return decision.amended(reason=f"{decision.reason}, of which {left:f} is left", advice=advice)


def _meter(limit: Limit, run: Run, call: Call) -> Meter:
    user = run.caller.user_id
    subject = {
        "run": (user, run.id),
        "session": (user, run.app, run.caller.session_id or ""),
        "user": (user,),
        "agent": (call.agent or run.agent,),
    }[limit.per]
    metric = "args." + ".".join(limit.argument) if limit.argument else "calls"
    return Meter(limit.rule, metric, limit.per, subject, limit.window, limit.max)


def _spoken(seconds: float) -> str:
    unit, size = ("second", 1) if seconds <= 120 else ("minute", 60) if seconds <= 7200 else ("hour", 3600)
    count = max(1, math.ceil(seconds / size))
    return f"{count} {unit}{'s' * (count != 1)}"
