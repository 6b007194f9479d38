"""Where a gate gets its policy, and how it keeps up with changes."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Protocol

from hexgate.policy import PolicyError, PolicySet, load_policy_set
from hexgate.policy.document import MAX_BYTES
from hexgate.policy.load.loader import role_files
from hexgate.runtime.threads import in_thread

logger = logging.getLogger("hexgate")

PolicySetting = PolicySet | str | os.PathLike[str] | None
# Raises `PolicyError` for a policy that loads, and does not fit the runner.
Accept = Callable[[PolicySet], None]
_STAMP = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
_MAX_RECENT = 32
_recent: dict[Path, tuple[object, PolicySet]] = {}
_recent_lock = threading.Lock()


class PolicySource(Protocol):
    policy: PolicySet

    async def refresh(self) -> str | None:
        """Bring `policy` up to date, as a run starts, or say why nothing may run under it.

        It keeps the last good one if the new one is broken.
        """

    def close(self) -> None: ...


class FixedPolicy:
    def __init__(self, policy: PolicySet) -> None:
        self.policy = policy

    async def refresh(self) -> None:
        pass

    def close(self) -> None:
        pass


class PolicyFile:
    """A file, or a folder of role files, read again when it changes."""

    def __init__(self, path: Path, accept: Accept) -> None:
        self._path = path.absolute()
        self._folder = path.is_dir()
        self._accept = accept
        self._lock = threading.Lock()
        self._stamp = file_stamp(self._path, self._folder)
        self.policy = self._load()

    async def refresh(self) -> None:
        if file_stamp(self._path, self._folder) != self._stamp:
            await in_thread(self._reload)

    def close(self) -> None:
        pass

    def _load(self) -> PolicySet:
        policy = _compiled(self._path, self._folder)
        self._accept(policy)
        return policy

    def _reload(self) -> None:
        with self._lock:
            stamp = file_stamp(self._path, self._folder)
            if stamp == self._stamp:
                return
            try:
                self.policy = self._load()
            except (PolicyError, OSError) as error:
                logger.error(
                    "The changed policy does not load, so the last good one stays in force.\n%s", error
                )
            self._stamp = stamp


def _compiled(path: Path, folder: bool) -> PolicySet:
    """A runner that is built for each request compiles its policy once. A file's times are too coarse to tell by."""
    content = _content(path, folder)
    with _recent_lock:
        known = _recent.get(path)
    if known and known[0] == content:
        return known[1]
    policy = load_policy_set(path)
    if content is not None and content == _content(path, folder):
        with _recent_lock:
            _recent.pop(path, None)
            _recent[path] = (content, policy)
            if len(_recent) > _MAX_RECENT:
                del _recent[next(iter(_recent))]
    return policy


def _content(path: Path, folder: bool) -> object:
    """None for files that only the loader should open, as it refuses them or they can be read only once."""
    try:
        files = role_files(path) if folder else [path]
        if all(map(Path.is_file, files)) and sum(file.stat().st_size for file in files) <= MAX_BYTES:
            return [(file.name, file.read_bytes()) for file in files]
    except OSError:
        pass
    return None


def file_stamp(path: Path, folder: bool) -> object:
    """A value that changes whenever the policy at `path` does."""
    try:
        # A file's name is its role, and renaming a link changes nothing in what it points to.
        return [(file, _STAMP(os.stat(file))) for file in (role_files(path) if folder else [path])]
    except OSError:
        return None
