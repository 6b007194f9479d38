"""What one call means to a limit: how much it spends, of whose budget, and under what cap."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Context, Decimal
from typing import Any

from hexgate.policy.engine.facts import LOOKUP
from hexgate.policy.engine.values import field_of, kind
from hexgate.runtime import Call
from hexgate.runtime.decision import SCOPES, Limit

# Wide enough to add any two floats without rounding.
EXACT = Context(prec=1000)


def amount_of(limit: Limit, args: Mapping[str, Any]) -> Decimal | None:
    """What a call spends of `limit`, or None if its amount is not a number from zero up."""
    return Decimal(1) if limit.argument is None else _from_zero(field_of(args, limit.argument))


def cap_of(limit: Limit, call: Call) -> Decimal | None:
    """None if the cap is read from a path, and that gives no number from zero up."""
    return _from_zero(value_at(limit.max, call)) if isinstance(limit.max, str) else limit.max


def value_of(limit: Limit, call: Call) -> str | None:
    """For a limit `per` a path, the value that has this budget. None unless it is text or a number.

    7, 7.0 and "7" share one, as most databases would find the same row for each.
    """
    value = value_at(limit.per, call)
    if kind(value) == "number":
        return f"{_decimal(value).normalize(EXACT):f}" if value else "0"
    return value if isinstance(value, str) else None


def has_owner(limit: Limit, call: Call) -> bool:
    """Whether the call says whose budget it would spend."""
    if limit.per == "tenant":
        return call.caller.tenant is not None
    return limit.per in SCOPES or value_of(limit, call) is not None


def value_at(path: str, call: Call) -> Any:
    root, *fields = path.split(".")
    roots = {"args": call.args, "ctx": call.caller.attributes, LOOKUP: call.facts.get(LOOKUP)}
    return field_of(roots[root], tuple(fields))


def _from_zero(value: Any) -> Decimal | None:
    return _decimal(value) if kind(value) == "number" and value >= 0 else None


def _decimal(number: Any) -> Decimal:
    return Decimal(float.__repr__(number) if isinstance(number, float) else number)
