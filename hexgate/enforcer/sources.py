"""Finding the policy, and keeping up with changes to it."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Protocol

from hexgate.policy import PolicyError, PolicySet, load_policy_set, parse_policy_set
from hexgate.policy.discovery import configured_policy, conventional_policy, no_policy
from hexgate.policy.loader import role_files
from hexgate.runtime import UsageError

logger = logging.getLogger("hexgate")

PolicySetting = PolicySet | str | os.PathLike[str] | None
# Raises `PolicyError` for a policy that loads, and does not fit the runner.
Accept = Callable[[PolicySet], None]
_STAMP = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


class PolicySource(Protocol):
    policy: PolicySet

    async def refresh(self) -> str | None:
        """Bring `policy` up to date, as a run starts, or say why nothing may run under it.

        It keeps the last good one if the new one is broken.
        """

    def close(self) -> None: ...


def find_policy(
    given: PolicySetting, *, agent: str, api_key: str | None, accept: Accept, shadow: bool
) -> PolicySource:
    """The first of: `given`, `HEXGATE_LOCAL_POLICY`, the server, `policies/<agent>.yaml`, `policy.yaml`."""
    if isinstance(given, PolicySet):
        accept(given)
        return FixedPolicy(given)
    if not isinstance(given, str | os.PathLike | None):
        raise UsageError(f"policy= takes a path or a PolicySet, not {type(given).__name__}")
    if isinstance(given, str) and "\n" in given:
        raise UsageError("policy= takes a path; for YAML text, pass hexgate.parse_policy_set(text)")
    path = Path(given) if given is not None else configured_policy()
    if path is None and (url := os.environ.get("HEXGATE_API_URL")):
        from hexgate.enforcer.served_policy import ServedPolicy

        return ServedPolicy(url, agent=agent, api_key=api_key, accept=accept, shadow=shadow)
    path = path or conventional_policy(agent)
    if path is not None:
        return PolicyFile(path, accept)
    if not shadow:
        raise no_policy(agent)
    return FixedPolicy(parse_policy_set("", "<no policy>"))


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
            await asyncio.to_thread(self._reload)

    def close(self) -> None:
        pass

    def _load(self) -> PolicySet:
        policy = load_policy_set(self._path)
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


def file_stamp(path: Path, folder: bool) -> object:
    """A value that changes whenever the policy at `path` does."""
    try:
        # A file's name is its role, and renaming a link changes nothing in what it points to.
        return [(file, _STAMP(os.stat(file))) for file in (role_files(path) if folder else [path])]
    except OSError:
        return None
