"""Writes a notice in the transaction of its event, so that neither is ever stored without the other."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection
from weakref import WeakValueDictionary

from hexgate.approvals import ApprovalRequest
from hexgate.notices import outbox, wording
from hexgate.notices.receivers import console_address, receivers_in
from hexgate.notices.sender import Sender
from hexgate.runtime import UsageError
from hexgate.runtime.settings import setting
from hexgate.store import Store, Transaction

logger = logging.getLogger("hexgate")

# An application may build a runner for each web request, and they all share one thread for each receiver.
_shared: WeakValueDictionary[tuple[Store, str, str], Sender] = WeakValueDictionary()


class Notifier:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._urls = setting("HEXGATE_NOTIFY")
        self._console = setting("HEXGATE_CONSOLE_URL") if self._urls else ""
        self._senders: list[Sender] = []

    def start(self) -> None:
        """Begin to send, also what earlier processes left. Raises `UsageError` if the settings cannot be used."""
        if self._urls and not self._senders:
            store, console = self._store, console_address(self._console)
            self._senders = [
                _shared.setdefault((store, each.key, console), Sender(store, each, console))
                for each in receivers_in(self._urls)
            ]
        for sender in self._senders:
            sender.start()

    def start_if_possible(self) -> None:
        """For an answer, which a wrong setting must not block: it may be a denial that cannot wait."""
        try:
            self.start()
        except UsageError as error:
            logger.error("This process sends no notices: %s", error)

    def opened(self, tx: Transaction, request: ApprovalRequest) -> None:
        if self._senders:
            self._add(tx, request, wording.of_request(request), ())

    def answered(self, tx: Transaction, request: ApprovalRequest, person: str, reason: str | None) -> None:
        """Whoever heard of the request hears of its answer, even if this process does not know their URL."""
        if (earlier := outbox.receivers_of(tx, request.id)) or self._senders:
            self._add(tx, request, wording.of_answer(request, person, reason), earlier)

    def _add(
        self, tx: Transaction, request: ApprovalRequest, notice: wording.Notice, more: Collection[str]
    ) -> None:
        receivers = {*more, *(sender.receiver.key for sender in self._senders)}
        outbox.add(tx, request.id, sorted(receivers), notice, time.time())
        for sender in self._senders:
            tx.after_commit(sender.wake)
