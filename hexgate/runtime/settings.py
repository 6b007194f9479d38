"""Where runners, `Control` and commands all find a setting, so that they agree on the store and the key.

The process's environment comes first. Then comes `.env` in the working folder, and in each folder above it.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hexgate.runtime.env_file import PATH_SETTINGS, anchored, content_of, variables
from hexgate.runtime.errors import UsageError

_FILE_NAME = ".env"


def setting(name: str) -> str:
    """The value, or "" if there is none. Raises `UsageError` if a `.env` that may hold it cannot be used.

    It reads files, so it belongs where something is built, and not on the path of a call.
    """
    given = os.environ.get(name)
    if given is not None and (
        name not in PATH_SETTINGS or not given or os.path.isabs(given) or "://" in given
    ):
        return given
    for file, content in _files():
        # A file that is only for other programs may be in a form of their own. UTF-16 puts zeros between letters.
        if name.encode() not in content.replace(b"\0", b""):
            continue
        if (value := variables(file, content).get(name)) is not None:
            # An equal value was copied from the file, as by `load_dotenv()`, and means the same place.
            return anchored(name, value, file) if given in (None, value) else given or ""
    return given or ""


@contextmanager
def env_file_exported() -> Iterator[None]:
    """Lend the variables of the working folder's `.env` to an application's own code, while a command imports it."""
    file = Path(_FILE_NAME)
    found = variables(file, content_of(file)) if file.is_file() else {}
    lent = {name: value for name, value in found.items() if name not in os.environ}
    os.environ.update(lent)
    try:
        yield
    finally:
        for name in lent:
            os.environ.pop(name, None)


def _files() -> Iterator[tuple[Path, bytes]]:
    """Each `.env` with its content, the nearest first."""
    try:
        folder = here = os.getcwd()
    except FileNotFoundError:
        return
    while True:
        path = os.path.join(folder, _FILE_NAME)
        if os.path.isfile(path) and (folder == here or not _is_from_a_stranger(path)):
            file = Path(_FILE_NAME if folder == here else path)
            try:
                yield file, content_of(file)
            except OSError as error:
                # A service manager often reads the file, and keeps it from the service's own user.
                if not (os.environ.get("HEXGATE_STORE") or os.environ.get("HEXGATE_HOME")):
                    raise UsageError(
                        f"cannot read {file}, which may name the store: {error.strerror}; "
                        "make it readable, or set HEXGATE_HOME or HEXGATE_STORE in the environment"
                    ) from error
        if folder == (folder := os.path.dirname(folder)):
            return


def _is_from_a_stranger(path: str) -> bool:
    """Any user can leave a file in a folder such as /tmp, and must not choose the policy of those below it."""
    if not hasattr(os, "geteuid") or os.lstat(path).st_uid in (0, os.geteuid()):
        return False
    return bool(os.stat(os.path.dirname(path)).st_mode & stat.S_IWOTH)
