"""A folder of signed statements, one to a JSON file, exactly as they would travel."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from hexgate.identity.claims import Statement, read_statement
from hexgate.identity.errors import IdentityError, InvalidObjectError
from hexgate.identity.wire import file_form, read_object
from hexgate.runtime.home import write_private

MAX_FILES = 20_000

_Version = tuple[str, int, int, int]


class StatementFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._parsed: dict[_Version, Statement] = {}

    def read(self) -> list[Statement]:
        """Every `*.json` below the folder. One that cannot be read is an error: it may be a revocation."""
        parsed = {}
        try:
            for path in list(self._files()):
                status = os.stat(path)
                version = (path, status.st_mtime_ns, status.st_ctime_ns, status.st_size)
                parsed[version] = self._parsed.get(version) or _read(Path(path))
        except OSError as error:
            raise IdentityError(f"cannot read {error.filename}: {error.strerror}") from error
        self._parsed = parsed
        return list(parsed.values())

    def path_of(self, statement: Statement) -> Path:
        return self.path / f"{statement.sha256}.json"

    def add(self, statement: Statement) -> None:
        path = self.path_of(statement)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            write_private(path, file_form(statement.signed))
            # Statements hold no secret, and the agent that reads them seldom runs as their issuer.
            path.chmod(0o644)
        except OSError as error:
            raise IdentityError(f"cannot write to {self.path}: {error.strerror}") from error

    def _files(self) -> Iterator[str]:
        count = 0
        for parent, folders, files in os.walk(self.path, onerror=_fail, followlinks=True):
            count += len(folders) + len(files)
            if count > MAX_FILES:
                raise IdentityError(f"{self.path} holds more than {MAX_FILES} files")
            folders[:] = [name for name in folders if not name.startswith(".")]
            for name in files:
                if name.lower().endswith(".json") and not name.startswith("."):
                    yield os.path.join(parent, name)


def _read(path: Path) -> Statement:
    try:
        return read_statement(read_object(path))
    except InvalidObjectError as error:
        raise IdentityError(f"cannot read {path}: {error}") from None


def _fail(error: OSError) -> NoReturn:
    raise error
