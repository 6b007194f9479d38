"""Tells a call that is over its budget when to try again."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal

from hexgate.limits.budgets import Tally
from hexgate.policy.engine.budgeting import EXACT, amount_of, cap_of
from hexgate.policy.engine.facts import LIMITS
from hexgate.runtime import Call, Decision
from hexgate.runtime.decision import Limit

_ZERO = Decimal(0)


def with_retry_time(decision: Decision, tally: Tally, evaluate: Callable[[Call], Decision]) -> Decision:
    """The refusal by whichever of the call's limits stays full for longest, saying how long that is."""
    call, used = decision.call, dict(tally.used)
    waits: dict[Limit, tuple[float, Decision]] = {}
    while (limit := decision.ruling.spent) and limit not in waits:
        seconds = tally.seconds_until_room(
            limit, amount_of(limit, call.args) or _ZERO, cap_of(limit, call) or _ZERO
        )
        waits[limit] = (math.inf if seconds is None else seconds, decision)
        used[limit] = _ZERO
        decision = evaluate(call._replace(facts={**call.facts, LIMITS: used}))
    limit = max(waits, key=lambda each: waits[each][0])
    seconds, decision = waits[limit]
    cap = cap_of(limit, call) or _ZERO
    if seconds < math.inf:
        advice = f"Try again in {_spoken(seconds)}, and tell the user so."
    elif (amount_of(limit, call.args) or _ZERO) > cap:
        advice = "Waiting will not help, as this one call is over the whole limit. Tell the user."
    else:
        advice = f"Waiting will not help, as this budget does not refill for this {limit.per}. Tell the user."
    left = max(_ZERO, EXACT.subtract(cap, tally.used[limit]))
    reason = f"{decision.reason}, of which {left:f} is left"
    return Decision(decision.ruling, call).amended(reason=reason, advice=advice)


def _spoken(seconds: float) -> str:
    unit, size = ("second", 1) if seconds <= 120 else ("minute", 60) if seconds <= 7200 else ("hour", 3600)
    count = max(1, math.ceil(seconds / size))
    return f"{count} {unit}{'s' * (count != 1)}"
