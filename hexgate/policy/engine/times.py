"""What `age`, `hour` and `weekday` give. `now` is in seconds since 1970."""

from __future__ import annotations

from datetime import datetime, tzinfo
from typing import Any

from hexgate.policy.engine.values import MISSING

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


def seconds_of(text: Any) -> float | None:
    """An ISO 8601 time. Without a zone it could be any of 26 hours, so it is none."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.timestamp() if moment.tzinfo else None
    except (TypeError, ValueError, OverflowError):
        return None


def zone_of(name: Any) -> tzinfo | None:
    # Loading zoneinfo takes milliseconds, and few policies need it.
    from zoneinfo import ZoneInfo

    try:
        # "localtime" is a file beside the zones, and would give each host its own answer.
        return ZoneInfo(name) if isinstance(name, str) and name != "localtime" else None
    except (KeyError, ValueError, OSError):
        return None


def age(text: Any, now: float) -> Any:
    return MISSING if (then := seconds_of(text)) is None else round(now - then, 6)


def hour(name: Any, now: float) -> Any:
    return datetime.fromtimestamp(now, zone).hour if (zone := zone_of(name)) else MISSING


def weekday(name: Any, now: float) -> Any:
    return WEEKDAYS[datetime.fromtimestamp(now, zone).weekday()] if (zone := zone_of(name)) else MISSING


FUNCTIONS = {"age": age, "hour": hour, "weekday": weekday}
