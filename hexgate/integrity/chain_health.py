"""Keeps an eye on the log as it grows, at a cost that does not grow with it."""

from __future__ import annotations

import logging
import threading
from weakref import WeakKeyDictionary

from hexgate.audit import VerificationError, lines, records
from hexgate.audit.lines import Link
from hexgate.audit.records import ChainRow
from hexgate.audit.verification import Checker
from hexgate.signing import SigningKey
from hexgate.store import Store, Transaction

logger = logging.getLogger("hexgate")

CHECK_SECONDS = 2.0
MAX_RECORDS = 250


class ChainHealth:
    """`intact` is None until there has been something to check. Once it is false, it stays so."""

    def __init__(self) -> None:
        self.intact: bool | None = None
        self._reached: dict[str, Link] = {}
        self._checked = 0.0
        self._lock = threading.Lock()

    def checked(self, tx: Transaction, key: SigningKey, now: float) -> bool | None:
        """`intact`, after a check of the newest records of this key's chains if it is time for one."""
        if 0 <= now - self._checked < CHECK_SECONDS or self.intact is False or not self._lock.acquire(False):
            return self.intact
        try:
            own = [row for row in records.chains(tx) if row.name.startswith(key.public.fingerprint)]
            for row in own:
                self._check(tx, key, row, max(2, MAX_RECORDS // len(own)))
            if own:
                self.intact, self._checked = True, now
        except VerificationError as error:
            self.intact = False
            logger.error("The audit log was changed: %s", error)
        finally:
            self._lock.release()
        return self.intact

    def _check(self, tx: Transaction, key: SigningKey, row: ChainRow, room: int) -> None:
        if row.tag != lines.head_tag(key, row.name, row.sealed, row.head):
            raise VerificationError(f"the head of chain {row.name} was not written with the signing key")
        reached = self._reached.get(row.name, Link(0, lines.GENESIS))
        page = records.page(tx, row.number, reached.seq, size=room, newest_first=True)
        if not page:
            # Pruning may empty a chain, but it never takes the end off one.
            if records.last(tx, row.number):
                raise VerificationError("is missing", f"{row.name}:{reached.seq}")
            return
        checker = Checker({row.name: reached})
        for _, line, _ in reversed(page):
            checker.take(line.encode() if type(line) is str else b"")
        end = checker.end_of(row.name)
        if end is None or end.seq < row.sealed:
            raise VerificationError("is missing", f"{row.name}:{row.sealed}")
        if page[0][2] != lines.record_tag(key, end):
            raise VerificationError("was not written with the signing key", f"{row.name}:{end.seq}")
        self._reached[row.name] = end


_by_store: WeakKeyDictionary[Store, dict[str, ChainHealth]] = WeakKeyDictionary()


def chain_health(store: Store, key: SigningKey) -> ChainHealth:
    """One for each store and key, so that a runner built for each request does not check the same records again."""
    return _by_store.setdefault(store, {}).setdefault(key.public.fingerprint, ChainHealth())
