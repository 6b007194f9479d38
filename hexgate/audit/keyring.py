"""Which key signs the log."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hexgate.audit import records
from hexgate.audit.records import ChainRow
from hexgate.audit.writer import Listener, Writer
from hexgate.runtime import UsageError
from hexgate.runtime.home import home_path, make_home, write_private
from hexgate.signing import KeyFileError, PublicKey, SigningKey
from hexgate.store import Store, StoreError, Transaction

logger = logging.getLogger("hexgate")

KEY_FILE = "signing-key.pem"
_RETIRED = ".retired"
_HAS_ANOTHER_KEY = (
    "is shared, and another key signs it; set HEXGATE_SIGNING_KEY to the file of that key, which is "
    f"{KEY_FILE} in the first host's HEXGATE_HOME unless one was named. To add a new key, make it with "
    "`openssl genpkey -algorithm ed25519 -out hexgate.pem`, keep it, and name it there"
)
# The key of each home, so that a runner which is built after the file was deleted does not make a second one.
_in_use: dict[Path, SigningKey] = {}


class Keyring:
    """The key that was supplied, or else the one in `HEXGATE_HOME`, which is made when first needed.

    A key in the home ends with its host, and a shared `store` does not. So such a key may be the first to sign
    that store, and may go on signing it, but never joins another key there.
    A `listener` that is set before the first record is given each line once it is committed.
    """

    def __init__(
        self, supplied: SigningKey | str | os.PathLike[str] | None, store: Store | None = None
    ) -> None:
        self.listener: Listener | None = None
        self._own = supplied is None
        self._shared = store if store and store.is_shared else None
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
        return self._writer or self._first_writer(None)

    def writer_in(self, tx: Transaction) -> Writer:
        """The writer of the latest key, for a caller that has a transaction open and must not wait for another."""
        self.refresh()
        return self._writer or self._first_writer(tx)

    def refresh(self) -> None:
        """Take up a key that another process has rotated in. One that cannot be read leaves the old one in use."""
        if self._path is None or (stamp := _stamp(self._path)) == self._stamp:
            return
        if self._own and self._writer:
            _keep_known(self._path, self._writer.key)
        if stamp:
            self._take(SigningKey.load(self._path), stamp)

    def _first_writer(self, tx: Transaction | None) -> Writer:
        if self._supplied:
            return self._take(self._supplied, None)
        assert self._path is not None
        if self._own and not os.path.exists(self._path):
            key = _in_use.get(self._path) or self._new_key(tx)
            try:
                make_home(self._path.parent)
                key.save(self._path, replace=False)
            except OSError as error:
                raise KeyFileError(f"cannot create the signing key {self._path}: {error.strerror}") from error
        stamp = _stamp(self._path)
        return self._take(SigningKey.load(self._path), stamp)

    def _new_key(self, tx: Transaction | None) -> SigningKey:
        assert self._path is not None
        if self._shared:
            try:
                chains = records.chains(tx) if tx else self._shared.run_now(records.chains, write=False)
            except StoreError:
                # A runner may start during an outage. The same check is made before its first record.
                chains = []
            # Another process of this host may have made the key, and signed with it, just now.
            if chains and not os.path.exists(self._path):
                raise KeyFileError(f"the store {self._shared.name} {_HAS_ANOTHER_KEY}")
            logger.warning(
                "The key for the store %s is kept only in %s, and no other host can write without it. "
                "Keep a copy, and name it in HEXGATE_SIGNING_KEY on every host.",
                self._shared.name,
                self._path,
            )
        return SigningKey()

    def _take(self, key: SigningKey, stamp: tuple[int, int] | None) -> Writer:
        if self._writer is None or self._writer.key.public != key.public:
            check = None
            if self._own and self._path:
                _in_use[self._path] = key
                check = partial(_check_own_key, self._path, key, self._shared.name if self._shared else None)
            self._writer = Writer(key, self._writer, self.listener, check)
        self._stamp = stamp
        return self._writer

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
        _retire(self._path, self.writer.key.public)
        SigningKey().save(self._path)
        self.refresh()
        return self.writer


def _check_own_key(path: Path, key: SigningKey, shared: str | None, chains: Sequence[ChainRow]) -> None:
    """Runs before a key from the home opens a chain. Hosts take turns at that, so only one can be the first."""
    if shared and chains:
        ours = {key.public.fingerprint, *(each.stem for each in path.parent.glob(f"*{_RETIRED}"))}
        if ours.isdisjoint(row.name.partition("-")[0] for row in chains):
            told = "the store is signed by another key, so this host needs HEXGATE_SIGNING_KEY"
            raise StoreError(f"the store {shared} {_HAS_ANOTHER_KEY}", told)
    _keep_known(path, key)


def _keep_known(path: Path, key: SigningKey) -> None:
    """Put back a key whose file was deleted while it was in use, or retire it if another has taken its place."""
    # The key still signs if this fails, and the next run tries again.
    with contextlib.suppress(OSError, KeyFileError):
        if not path.exists():
            make_home(path.parent)
            key.save(path, replace=False)
        if SigningKey.load(path).public != key.public:
            _retire(path, key.public)


def _retire(path: Path, key: PublicKey) -> None:
    if not (note := path.with_name(key.fingerprint + _RETIRED)).exists():
        write_private(note, f"{key}\n".encode())


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns)
