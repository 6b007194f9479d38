"""The folder that holds local state, and how private files get into it."""

import os
import tempfile
from pathlib import Path

from hexgate.runtime.settings import setting


def home_path() -> Path:
    """Where `HEXGATE_HOME` points. The folder may not exist yet."""
    return Path(setting("HEXGATE_HOME") or ".hexgate").expanduser().absolute()


def make_home(path: Path) -> Path:
    """Create the folder if need be, closed to other users and ignored by git."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(path.iterdir()):
        path.chmod(0o700)
        write_private(path / ".gitignore", b"*\n", replace=False)
    return path


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write a whole file with mode 0600, so that no reader ever sees part of it.

    With `replace=False` a file that exists is kept, even when processes race to create it.
    """
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(name, path)
    except FileExistsError:
        pass
    finally:
        Path(name).unlink(missing_ok=True)
