"""Statements seen before, kept so that a source cannot take bad news back by leaving it out.

One write-once file per statement, so any number of processes may share the folder.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from hexgate.identity.claims import YEAR, Statement
from hexgate.identity.folder import StatementFolder
from hexgate.identity.wire import DAY
from hexgate.runtime.home import make_home

LAYOUT = "trust-v1"

# By then a statement has lapsed, and so has anything that it replaced or revoked. Files go a day after
# they are last written, so that they are not written and removed by turns.
_MATTERS_FOR = YEAR + DAY


class Memory:
    """What has been verified about one subject."""

    def __init__(self, home: Path, subject: str, now: float) -> None:
        self._home = home
        self._now = now
        self._folder = StatementFolder(home / LAYOUT / hashlib.sha256(subject.encode()).hexdigest())
        self.statements = self._folder.read() if self._folder.path.exists() else []

    def keep(self, verified: Iterable[Statement]) -> None:
        known = {statement.sha256 for statement in self.statements}
        for statement in verified:
            if statement.sha256 not in known and self._now < statement.created + _MATTERS_FOR:
                make_home(self._home)
                self._folder.add(statement)
        for statement in self.statements:
            if self._now > statement.created + _MATTERS_FOR + DAY:
                self._folder.path_of(statement).unlink(missing_ok=True)
