"""From a setting to a store."""

import os
import re
from pathlib import Path
from weakref import WeakValueDictionary

from hexgate.runtime import UsageError
from hexgate.runtime.home import home_path, make_home
from hexgate.runtime.settings import setting
from hexgate.store.contract import Store
from hexgate.store.transaction import StoreError

FILE_NAME = "hexgate.db"
# A mistyped URL or a connection string may hold a password, and errors repeat a path.
_NOT_A_PATH = re.compile(r"(?i)://|(?:password|pwd)\s*=|:[^/\\]*@")
_POSTGRES = ("postgresql://", "postgres://")
_open: WeakValueDictionary[str, Store] = WeakValueDictionary()


def open_store(location: str | os.PathLike[str] | None = None, *, create: bool = True) -> Store:
    """The store at a `postgresql://` URL or in a SQLite file. Those who ask for the same one share it.

    The default is `HEXGATE_STORE`, else a file in `HEXGATE_HOME`. With `create=False` the SQLite file
    must exist, or the home that it belongs in.
    """
    text = os.fspath(location or setting("HEXGATE_STORE"))
    if text.startswith(_POSTGRES):
        return _open.get(text) or _open.setdefault(text, _postgres(text))
    text = text.removeprefix("sqlite:///")
    if _NOT_A_PATH.search(text) or text == ":memory:":
        raise UsageError("a store is a postgresql:// URL or the path of a SQLite file")
    path = Path(text).expanduser().absolute() if text else home_path() / FILE_NAME
    if not create and not (path if text else path.parent).exists():
        raise StoreError(
            f"there is no store at {path}; run an agent first, or set HEXGATE_HOME or HEXGATE_STORE"
        )
    if not text:
        make_home(path.parent)
    from hexgate.store.sqlite import SqliteStore

    return _open.get(str(path)) or _open.setdefault(str(path), SqliteStore(path))


def shared_store() -> Store | None:
    """The store that the settings name, if it is one that many hosts share. Nothing is created."""
    return open_store() if setting("HEXGATE_STORE").startswith(_POSTGRES) else None


def _postgres(url: str) -> Store:
    try:
        from hexgate.store.postgres import PostgresStore
    except ImportError as error:
        raise StoreError(
            'Postgres needs the extra: run `pip install ".[postgres]"` in the checkout'
        ) from error
    return PostgresStore(url)
