"""Which key signs the log."""

from __future__ import annotations

import os
from pathlib import Path

from hexgate.audit.writer import Listener, Writer
from hexgate.runtime import UsageError
from hexgate.runtime.home import home_path, make_home, write_private
from hexgate.signing import KeyFileError, PublicKey, SigningKey

KEY_FILE = "signing-key.pem"
_RETIRED = ".retired"


class Keyring:
    """The key that was supplied, or else the one in `HEXGATE_HOME`, which is made when first needed.

    A `listener` that is set before the first record is given each line once it is committed.
    """

    def __init__(self, supplied: SigningKey | str | os.PathLike[str] | None) -> None:
        self.listener: Listener | None = None
        self._own = supplied is None
        self._writer: Writer | None = None
        self._supplied = supplied if isinstance(supplied, SigningKey) else None
        self._stamp: tuple[int, int] | None = None
        self._path: Path | None = None
        if not isinstance(supplied, SigningKey):
            self._path = (
                home_path() / KEY_FILE if supplied is None else Path(supplied).expanduser().absolute()
            )

    @property
    def writer(self) -> Writer:
        if self._writer is None and self._supplied:
            self._writer = Writer(self._supplied, None, self.listener)
        elif self._writer is None:
            assert self._path is not None
            try:
                if self._own:
                    make_home(self._path.parent)
                stamp = _stamp(self._path)
                key = SigningKey.load_or_create(self._path) if self._own else SigningKey.load(self._path)
            except OSError as error:
                raise KeyFileError(f"cannot create the signing key {self._path}: {error.strerror}") from error
            self._writer, self._stamp = Writer(key, None, self.listener), stamp or _stamp(self._path)
        return self._writer

    def refresh(self) -> None:
        """Take up a key that another process has rotated in. One that cannot be read leaves the old one in use."""
        if self._path and (stamp := _stamp(self._path)) and stamp != self._stamp:
            self._writer, self._stamp = (
                Writer(SigningKey.load(self._path), self._writer, self.listener),
                stamp,
            )

    def existing(self) -> SigningKey | None:
        """The key, if there is one. None is made."""
        return (
            self.writer.key if self._writer or not self._own or (self._path and self._path.exists()) else None
        )

    def signer(self) -> SigningKey:
        key = self.existing()
        if key is None:
            raise KeyFileError(
                f"there is no signing key at {self._path}; set HEXGATE_HOME or HEXGATE_SIGNING_KEY"
            )
        return key

    def public_keys(self) -> list[PublicKey]:
        """This key, and those that it replaced."""
        retired = self._path.parent.glob(f"*{_RETIRED}") if self._path and self._own else ()
        return [self.signer().public, *(PublicKey.parse(path.read_text().strip()) for path in retired)]

    def rotate(self) -> Writer:
        if not self._own or self._path is None:
            raise UsageError("this key was supplied, so rotate it by supplying another")
        old = self.writer.key.public
        write_private(self._path.with_name(old.fingerprint + _RETIRED), f"{old}\n".encode())
        SigningKey().save(self._path)
        self.refresh()
        return self.writer


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns)
