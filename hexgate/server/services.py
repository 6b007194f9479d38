"""What the pages and the API have to work with."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from hexgate.approvals import ApprovalError, ApprovalRequest
from hexgate.audit.reading import Record
from hexgate.enforcer.control import Control
from hexgate.enforcer.reports import ChainStatus, SessionReport, session_reports
from hexgate.server.access import Access
from hexgate.server.address import Address
from hexgate.server.background import Upkeep
from hexgate.server.budgets import FullestBudgets
from hexgate.server.history import History
from hexgate.server.indexing import Indexer
from hexgate.server.policies import Policies, policy_key
from hexgate.store import StoreError

logger = logging.getLogger("hexgate")


class Services:
    def __init__(self, control: Control, address: Address, writers: Sequence[str] = ()) -> None:
        self.control = control
        self.address = address
        self.access = Access(control)
        self.policies = Policies(control, policy_key())
        self.indexer = Indexer(control.store)
        self.history = History(control.store)
        self.upkeep = Upkeep(control, self.indexer, writers)
        self.budgets = FullestBudgets(control.store, self.upkeep.give_way)

    def catch_up(self) -> int:
        """How many records the index is still behind by. A store that is too busy to write can still be read."""
        try:
            return self.indexer.catch_up()
        except StoreError as error:
            logger.warning("%s", error)
            return self.indexer.behind()

    def request(self, request_id: str) -> ApprovalRequest:
        try:
            return self.control.request(request_id)
        except ApprovalError as error:
            raise HTTPException(404, str(error)) from None

    def decision(self, record_id: str) -> Record:
        record = self.control.audit.record(record_id)
        if record is None or record.get("kind") != "decision":
            raise HTTPException(404, "there is no such decision; it may have been pruned")
        return self.history.with_end(record | {"id": record_id})

    def reports(self, user: str, session: str) -> list[SessionReport]:
        """One for each application that has a session of this name."""
        chain = {"verified": ChainStatus("intact"), "failed": ChainStatus("broken")}.get(
            self.upkeep.log.status
        )
        return session_reports(self.control, session=session, user=user, chain=chain)


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Served = Annotated[Services, Depends(_services)]
