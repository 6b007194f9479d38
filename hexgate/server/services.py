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
from hexgate.runtime.tenants import may_see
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

    def catch_up(self, tenant: str | None = None) -> int:
        """How many records the index is still behind by. A store that is too busy to write can still be read.

        The number is of all tenants' records, so for one tenant it is only 0 or 1.
        """
        try:
            behind = self.indexer.catch_up()
        except StoreError as error:
            logger.warning("%s", error)
            behind = self.indexer.behind()
        return min(behind, 1) if tenant else behind

    def request(self, request_id: str, tenant: str | None) -> ApprovalRequest:
        try:
            return self.control.request(request_id, tenant=tenant)
        except ApprovalError as error:
            raise HTTPException(404, str(error)) from None

    def decision(self, record_id: str, tenant: str | None) -> Record:
        record = self.control.audit.record(record_id)
        if record is None or record.get("kind") != "decision" or not may_see(tenant, record.get("tenant")):
            raise HTTPException(404, "there is no such decision; it may have been pruned")
        return self.history.with_end(record | {"id": record_id})

    def reports(self, user: str, session: str, tenant: str | None) -> list[SessionReport]:
        """One for each application that has a session of this name."""
        chain = {"verified": ChainStatus("intact"), "failed": ChainStatus("broken")}.get(
            self.upkeep.log.status
        )
        found = session_reports(self.control, session=session, user=user, chain=chain, tenant=tenant)
        return [report for report in found if report.tenant == tenant]


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Served = Annotated[Services, Depends(_services)]
