"""Looks for the ban that stops an attempt."""

import time
from functools import partial

from hexgate.enforcer.attempts import Attempt, Kind
from hexgate.enforcer.run import Run
from hexgate.limits import Ban, bans
from hexgate.store import Store, StoreError, Transaction
from hexgate.store.bans import any_in_force


class Lookout:
    def __init__(self) -> None:
        self._saw_none = False

    def ban_on(self, run: Run, attempt: Attempt, tx: Transaction) -> Ban | None:
        now = time.time()
        self._saw_none = none = not any_in_force(tx, now)
        if none:
            return None
        agents = (run.agent, attempt.agent, *attempt.within)
        return bans.stopping(tx, now, run.caller.user_id, agents, attempt.tool)

    async def lets(self, run: Run, attempt: Attempt, store: Store) -> bool:
        """For a step that needs no record. Raises `StoreError` if a ban may be hidden by an outage."""
        try:
            return await store.submit(partial(self.ban_on, run, attempt), write=False) is None
        except StoreError:
            # Nobody was banned, so the model may still speak, and tell the user why each of its calls is refused.
            if attempt.kind is Kind.PASSAGE and self._saw_none:
                return True
            raise
