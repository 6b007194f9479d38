"""Keeps the calls of one reply in the order that the model gave, however long each takes to decide."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future

from hexgate.gate.commit import Committed, Proposal


class Place:
    """One call in the line. `proposal` is set when it is ready, and `commit` when a transaction has taken it."""

    __slots__ = ("_waiter", "commit", "index", "proposal")

    def __init__(self) -> None:
        self.proposal: Proposal | None = None
        self.commit: Future[list[Committed]] | None = None
        self.index = 0
        self._waiter: asyncio.Future[None] | None = None

    def woken(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Reply:
    """The calls that have come to the gate and have not started. It belongs to one event loop.

    `expected` is how many calls are still to come. The first waits a moment for them, to share one commit.
    """

    def __init__(self, expected: int = 1) -> None:
        self.expected = expected
        # When bans were last read for these calls, and how many this process had made by then.
        self.bans_read = (0.0, 0)
        self._line: deque[Place] = deque()
        self._outside: asyncio.Lock | None = None
        self._first_outside = Place()

    def join(self) -> Place:
        self.expected -= 1
        self._line.append(place := Place())
        return place

    def is_first(self, place: Place) -> bool:
        return self._line[0] is place

    async def turn_of(self, place: Place) -> None:
        while self._line[0] is not place:
            await place.woken()

    def ready(self) -> Iterator[Place]:
        """The calls that can be decided now, with none decided ahead of one that came before it."""
        for place in self._line:
            if place.proposal is None:
                return
            if place.commit is None:
                yield place

    def leave(self, place: Place) -> None:
        self._line.remove(place)
        (self._line[0] if self._line else self._first_outside).wake()

    async def all_started(self) -> None:
        """Wait until no call is in the line. Those who wait here go on one at a time, in their order."""
        if self._outside is None:
            if not self._line:
                return
            self._outside = asyncio.Lock()
        async with self._outside:
            while self._line:
                await self._first_outside.woken()
