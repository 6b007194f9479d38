"""Options that several commands share."""

import getpass
import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hexgate.policy.load.shapes import parse_duration
from hexgate.runtime import UsageError
from hexgate.store import open_store

if TYPE_CHECKING:
    from hexgate.enforcer.control import Control

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_MAX_KEY_FILE = 200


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


class _PublicKey(click.ParamType[str]):
    """A key, or the file that `hexgate audit key` was saved to."""

    name = "key"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from hexgate.signing import PublicKey, shown_path

        if value.lstrip().startswith("did:"):
            return str(PublicKey.parse(value.strip()))
        if not os.path.isfile(value):
            raise UsageError(
                f"{shown_path(value)!r} is not a file, nor a public key, which starts with did:key:z6Mk"
            )
        text = short_text(Path(value), _MAX_KEY_FILE).strip()
        if not text.startswith("did:key:"):
            # The text is not repeated, as it may be the secret key.
            raise UsageError(f"{value} does not hold a public key, as `hexgate audit key` prints it")
        return str(PublicKey.parse(text))


def short_text(path: Path, most: int) -> str:
    """The first `most` characters of a file that a command's output was saved to."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(most)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def keys_option(*aliases: str, help: str = "The key of another host that writes the log") -> Callable[[F], F]:
    help += ", or a file that holds it. May be repeated."
    return click.option("--public-key", *aliases, "public_keys", type=_PublicKey(), multiple=True, help=help)


def with_options(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


DURATION = _Duration()
MOMENT = _Moment()
