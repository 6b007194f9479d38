"""Settings from a `.env` file."""

import os
from collections import ChainMap
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from hexgate.runtime.errors import UsageError

MAX_SIZE = 256 * 1024


def load_env_file(path: Path) -> None:
    """Set the variables in `path`, if it exists, that are not set already. Raises `UsageError`."""
    if not path.is_file():
        return
    too_large = UsageError(f"{path} is larger than {MAX_SIZE >> 10} KiB, with its variables expanded")
    if path.stat().st_size > MAX_SIZE:
        raise too_large
    try:
        # The environment holds bytes, and the locale may have no way to write an accent.
        text = os.fsdecode(path.read_text("utf-8-sig").encode())
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8")
    # python-dotenv expands with no bound, and forty lines of `A=${A}${A}` would fill the memory.
    found: dict[str, str] = {}
    known, room = ChainMap(dict(os.environ), found), MAX_SIZE
    for name, value, original, malformed in parse_stream(StringIO(text)):
        if malformed:
            # The line is not repeated, as it may hold a password. The parser counts from the blank lines above it.
            blank = original.string.removesuffix(original.string.lstrip())
            line = original.line + blank.count("\n")
            raise UsageError(f"{path}:{line} is not NAME=value; check for a missing `=` or an unclosed quote")
        if name is None or value is None:
            continue
        if "=" in name:
            raise UsageError(f"{path} has a variable with `=` in its name")
        parts = [part.resolve(known) for part in parse_variables(value)]
        room -= sum(map(len, parts))
        if room < 0:
            raise too_large
        found[name] = "".join(parts)
    for name, value in found.items():
        os.environ.setdefault(name, value)
