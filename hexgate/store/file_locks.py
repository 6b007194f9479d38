"""Locks that keep a SQLite store safe when other code in the process opens its files.

SQLite uses POSIX locks, and a process loses all of those on a file as soon as it closes any descriptor of
that file. A search tool or a backup that only reads the store is enough. The next process to close the
store would then believe that it is the last, and delete the write-ahead log that is still in use.

So each lock that matters is held a second time, on an open file description, which only its own descriptor
can release. Other processes see these as SQLite's own. The offsets are from SQLite's file format:
https://www.sqlite.org/fileformat2.html#the_lock_byte_page and https://www.sqlite.org/walformat.html#locks
"""

from __future__ import annotations

import contextlib
import os
import struct
import sys
import time
from pathlib import Path

if sys.platform != "win32":
    import fcntl

    _SET = getattr(fcntl, "F_OFD_SETLK", None)
else:
    # Windows ties each lock to its own handle already.
    _SET = None

_DATABASE_IN_USE = (0x40000002, 510)
_INDEX_IN_USE = (128, 1)
_READ_MARKS = (123, 5)
# SQLite locks nothing here. Its own write lock cannot be doubled, as the two would exclude each other.
_WRITING = (0x40000200, 1)
# A process that is killed gives up its locks one by one, and its log must not be taken for another's meanwhile.
_LOOKS, _LOOK_SECONDS = 10, 0.05


class FileLocks:
    """Make one once the connection has read from the store, and close it before the connection.

    A method raises `BlockingIOError` if another process is in the way.
    """

    def __init__(self, path: str) -> None:
        self._files: list[int] = []
        if _SET is None:
            return
        try:
            for name, place in ((path, _DATABASE_IN_USE), (f"{path}-shm", _INDEX_IN_USE)):
                self._files.append(os.open(name, os.O_RDWR))
                _set(self._files[-1], fcntl.F_RDLCK, place)
        except BaseException:
            self.close()
            raise

    def begin_write(self) -> None:
        if self._files:
            _set(self._files[0], fcntl.F_WRLCK, _WRITING)

    def hold_snapshot(self) -> None:
        """Call once a read has begun. No checkpoint can then overwrite the pages that it sees."""
        if self._files:
            _set(self._files[1], fcntl.F_RDLCK, _READ_MARKS)

    def end(self, *, write: bool) -> None:
        if self._files:
            _set(self._files[0 if write else 1], fcntl.F_UNLCK, _WRITING if write else _READ_MARKS)

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())


def drop_foreign_log(path: str) -> None:
    """Delete the write-ahead log beside `path` if it belongs to a file that was deleted or replaced while in use.

    SQLite would lay that log's pages over the new file, and corrupt it. A process that uses a log also locks its
    database, so a log that is in use beside a database that is not must be another's.
    """
    if _SET is None:
        return
    with contextlib.ExitStack() as files, contextlib.suppress(OSError):
        database, index = (
            files.enter_context(open(name, "r+b", 0)).fileno() for name in (path, f"{path}-shm")
        )
        # This fails if the database is in use. Otherwise it keeps others out until the files are closed.
        _set(database, fcntl.F_WRLCK, _DATABASE_IN_USE)
        for _ in range(_LOOKS):
            with contextlib.suppress(BlockingIOError):
                _set(index, fcntl.F_WRLCK, _INDEX_IN_USE)
                return
            time.sleep(_LOOK_SECONDS)
        if os.path.samestat(os.fstat(index), os.stat(f"{path}-shm")):
            Path(f"{path}-wal").unlink(missing_ok=True)
            Path(f"{path}-shm").unlink()


def _set(file: int, kind: int, place: tuple[int, int]) -> None:
    assert _SET is not None
    # These are the two layouts of `struct flock`.
    if sys.platform == "darwin":
        request = struct.pack("qqihh", *place, 0, kind, os.SEEK_SET)
    else:
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, *place, 0)
    fcntl.fcntl(file, _SET, request)
