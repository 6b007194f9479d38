"""The folder that is shared with the vendor's tools."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hexgate.identity.errors import IdentityError
from hexgate.runtime import UsageError
from hexgate.runtime.settings import setting

LOCK_SECONDS = 60


def qualified(stem: str) -> str:
    """`stem`, marked with `HEXGATE_IDENTITY` so that several agents on one account can differ."""
    name = setting("HEXGATE_IDENTITY")
    if not name:
        return stem
    if not re.fullmatch(r"[a-z0-9_-]{1,64}", name):
        raise UsageError("HEXGATE_IDENTITY must be 1 to 64 of a-z, 0-9, `_` and `-`")
    return f"{stem}-{name}"


def state_path(stem: str, suffix: str) -> Path:
    home = Path(setting("OPENENTITY_HOME") or "~/.openentity").expanduser().absolute()
    return home / (qualified(stem) + suffix)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folder of `path`, and keep other threads and processes from writing it meanwhile."""
    from filelock import FileLock

    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=LOCK_SECONDS, mode=0o600):
            yield
    except OSError as error:
        raise IdentityError(f"cannot write {path}: {error.strerror or error}") from error
