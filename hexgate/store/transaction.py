"""What work is given to read and write with, and how it fails."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from hexgate.runtime import HexgateError

T = TypeVar("T")

WAIT_SECONDS = 5.0


class StoreError(HexgateError):
    """The store could not be read or written. The message names the cause and holds no credentials.

    `told` is what a model or its user may hear: the cause, without the store's host or path.
    """

    def __init__(self, message: str, told: str | None = None) -> None:
        super().__init__(message)
        self.told = told or message


class Transaction(Protocol):
    """Work may be run again after a rollback, so it changes memory only through `after_commit`.

    `lane` is a small number that no other open write on this store has.

    `commit_epoch` is replaced whenever a transaction fails. So what was written under the current epoch,
    by an earlier transaction, is known to be committed.
    """

    dialect: str
    lane: int
    commit_epoch: object

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        """Run a statement with `?` placeholders, and give its DB-API cursor."""

    def lock(self, name: str) -> None:
        """Wait until no other transaction holds `name`, and hold it to the end of this one."""

    def make_durable(self) -> None:
        """Have this commit reach the disk before it takes effect, so that a power cut cannot undo it."""

    def after_commit(self, change: Callable[[], object]) -> None:
        """Call `change` if and when this transaction has committed. It must be quick, and must not raise."""


Work = Callable[[Transaction], T]
