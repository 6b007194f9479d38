"""What a `.env` file says."""

import os
from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache
from io import StringIO
from pathlib import Path

from hexgate.runtime.errors import UsageError

MAX_SIZE = 256 * 1024
_KEY_FILES = ("HEXGATE_SIGNING_KEY", "HEXGATE_POLICY_KEY")
PATH_SETTINGS = frozenset(
    (
        *("HEXGATE_HOME", "HEXGATE_STORE", "HEXGATE_LOCAL_POLICY", "HEXGATE_TRUST_FOLDER", "OPENENTITY_HOME"),
        *("PGPASSFILE", "PGSSLCERT", "PGSSLKEY", "PGSSLROOTCERT", *_KEY_FILES),
    )
)
# These stand where a path may, and are not paths.
_WORDS = {("HEXGATE_SIGNING_KEY", "identity"), ("HEXGATE_STORE", ":memory:"), ("PGSSLROOTCERT", "system")}


def load_env_file(path: Path) -> None:
    """Set the variables in `path`, if it exists, that are not set already. Raises `UsageError`.

    Hexgate finds its own settings without this. It is for those of other libraries, such as a model's API key.
    """
    if path.is_file():
        for name, value in variables(path, content_of(path)).items():
            os.environ.setdefault(name, anchored(name, value, path))


def content_of(path: Path) -> bytes:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_SIZE:
            raise _too_large(path)
        return file.read()


def variables(path: Path, content: bytes) -> Mapping[str, str]:
    """The variables in `content`, with each `${NAME}` expanded. It is parsed once, however often it is asked for."""
    outside = tuple((name, os.environ[name]) for name in _referred(path, content) if name in os.environ)
    return _expanded(path, content, outside)


def anchored(name: str, value: str, file: Path) -> str:
    """`value`, where a relative path starts at the folder of the `file` that gave it."""
    if name not in PATH_SETTINGS or (name, value) in _WORDS:
        return value
    path, folder = value.removeprefix("sqlite:///"), file.parent.absolute()
    if not path or path.startswith("~") or "://" in path or os.path.isabs(path) or folder == Path.cwd():
        return value
    if name in _KEY_FILES and not (os.path.lexists(folder / path) or os.path.lexists(path)):
        # It may be the key itself, which must not pass for a path that an error can repeat.
        return value
    return str(folder / path)


@lru_cache(maxsize=16)
def _assignments(path: Path, content: bytes) -> list[tuple[str, str]]:
    from dotenv.parser import parse_stream

    try:
        # The environment holds bytes, and the locale may have no way to write an accent.
        text = os.fsdecode(content.decode("utf-8-sig").encode())
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8")
    found = []
    for name, value, original, malformed in parse_stream(StringIO(text, newline=None)):
        if malformed:
            # The line is not repeated, as it may hold a password. The parser counts from the blank lines above it.
            blank = original.string.removesuffix(original.string.lstrip())
            line = original.line + blank.count("\n")
            raise UsageError(f"{path}:{line} is not NAME=value; check for a missing `=` or an unclosed quote")
        if name is None or value is None:
            continue
        if "=" in name:
            raise UsageError(f"{path} has a variable with `=` in its name")
        found.append((name, value))
    return found


@lru_cache(maxsize=16)
def _referred(path: Path, content: bytes) -> frozenset[str]:
    from dotenv.variables import Variable, parse_variables

    parts = (part for _, value in _assignments(path, content) for part in parse_variables(value))
    return frozenset(part.name for part in parts if isinstance(part, Variable))


@lru_cache(maxsize=16)
def _expanded(path: Path, content: bytes, outside: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    from dotenv.variables import parse_variables

    # python-dotenv expands with no bound, and forty lines of `A=${A}${A}` would fill the memory.
    found: dict[str, str] = {}
    known, room = ChainMap(dict(outside), found), MAX_SIZE
    for name, value in _assignments(path, content):
        parts = [part.resolve(known) for part in parse_variables(value)]
        room -= sum(map(len, parts))
        if room < 0:
            raise _too_large(path)
        found[name] = "".join(parts)
    return found


def _too_large(path: Path) -> UsageError:
    return UsageError(f"{path} is larger than {MAX_SIZE >> 10} KiB, with its variables expanded")
