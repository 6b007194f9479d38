"""A store that hands on the log records which pass through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from hexgate.store.contract import Store, T, Transaction, Work
from hexgate.store.records import ADD


class _Tapped:
    def __init__(self, tx: Transaction, lines: list[str]) -> None:
        self._tx = tx
        self._lines = lines

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tx, name)

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        cursor = self._tx.execute(sql, parameters)
        if sql is ADD[self._tx.dialect] and cursor.rowcount:
            self._lines.append(parameters[1])
        return cursor


class TappedStore(Store):
    """Calls `tap` with a transaction's lines once it has committed, and never with those of one that failed."""

    def __init__(self, inner: Store, tap: Callable[[list[str]], None]) -> None:
        super().__init__(inner.name, workers=1)
        self._inner = inner
        self._tap = tap

    async def submit(self, work: Work[T], *, write: bool = True) -> T:
        return self._handed_on(*await self._inner.submit(_listening(work), write=write))

    def close(self) -> None:
        self._inner.close()

    def _run(self, work: Work[T], write: bool, deadline: float) -> T:
        return self._handed_on(*self._inner._run(_listening(work), write, deadline))

    def _handed_on(self, result: T, lines: list[str]) -> T:
        if lines:
            self._tap(lines)
        return result


def _listening(work: Work[T]) -> Work[tuple[T, list[str]]]:
    def listen(tx: Transaction) -> tuple[T, list[str]]:
        lines: list[str] = []
        return work(cast(Transaction, _Tapped(tx, lines))), lines

    return listen
