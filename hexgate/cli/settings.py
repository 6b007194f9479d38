"""Options that several commands share."""

import getpass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from hexgate.policy.shapes import parse_duration
from hexgate.store import open_store

if TYPE_CHECKING:
    from hexgate.enforcer.control import Control


def existing_control() -> "Control":
    """The store that runners use. It is never created here: a ban in a new, empty store would stop nothing."""
    from hexgate.enforcer.control import Control

    return Control(store=open_store(create=False))


def operator() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


class _Duration(click.ParamType[timedelta]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> timedelta:
        seconds = parse_duration(value)
        return (
            timedelta(seconds=seconds)
            if seconds
            else self.fail("write it like 30s, 15m, 24h or 7d", param, ctx)
        )


class _Moment(click.ParamType[datetime]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        if seconds := parse_duration(value):
            return datetime.now(UTC) - timedelta(seconds=seconds)
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            self.fail("write a time like 2027-01-31 or 2027-01-31T09:00Z, or an age like 30d", param, ctx)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


DURATION = _Duration()
MOMENT = _Moment()
