"""Appends records and seals them.

Each key has its own chains, one for each lane of the store, so writers do not queue behind each other.
A new chain is named in the key's chain 0, so it cannot vanish unnoticed.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import orjson

from hexgate.audit import lines, records
from hexgate.audit.lines import Link
from hexgate.audit.records import ChainRow
from hexgate.signing import SigningKey
from hexgate.store import StoreError, Transaction

logger = logging.getLogger("hexgate")

SEAL_EVERY = 200
CHAINS_OPENED = "chains_opened"
TAMPERING = "tampering"


Listener = Callable[[str], object]


class Written(NamedTuple):
    """A record's id, and its place in the store."""

    id: str
    number: int
    end: Link


class _Tip(NamedTuple):
    number: int
    end: Link
    commit_epoch: object


class Writer:
    """Safe across threads: a lane's tip is touched only by the one transaction that has the lane.

    A tip from the transaction's own commit epoch is known to be committed. The writer goes on from it whatever
    the store now holds, so records that were cut from under it leave a gap that cannot be signed over.
    `replaces` is the writer of the key before this one, whose last records are still to be sealed.
    `listener` is given each line once it is committed.
    `before_opening` is shown the store's chains before a new one is added, and may refuse it by raising.
    """

    def __init__(
        self,
        key: SigningKey,
        replaces: Writer | None = None,
        listener: Listener | None = None,
        before_opening: Callable[[Sequence[ChainRow]], None] | None = None,
    ) -> None:
        self.key = key
        self._before_opening = before_opening
        self._listener = listener
        self._replaces = replaces
        self._prefix = key.public.fingerprint
        self._tips: dict[str, _Tip] = {}
        self._sealed: dict[str, _Tip] = {}

    @property
    def has_unsealed(self) -> bool:
        return self._tips != self._sealed or (self._replaces is not None and self._replaces.has_unsealed)

    def append(self, tx: Transaction, kind: str, fields: Mapping[str, Any]) -> str:
        """Add a record, whose fields are already masked, and give its id."""
        return self.add(tx, kind, fields).id

    def add(self, tx: Transaction, kind: str, fields: Mapping[str, Any], at: float | None = None) -> Written:
        """`append`, for a writer that may need to find the record again. `at` is when the event was, if not now."""
        chain = f"{self._prefix}-{tx.lane}"
        tip = self._append(tx, chain, kind, fields, at)
        return Written(f"{chain}:{tip.end.seq}", tip.number, tip.end)

    def is_stored(self, tx: Transaction, record: Written | _Tip) -> bool:
        """A commit whose connection fails may have taken effect all the same, and this tells."""
        return records.tag_at(tx, record.number, record.end.seq) == lines.record_tag(self.key, record.end)

    def seal(self, tx: Transaction) -> None:
        """Sign over all that this writer has added."""
        if self._replaces:
            self._replaces.seal(tx)
        for chain, tip in sorted(self._tips.copy().items()):
            if self._sealed.get(chain) == tip:
                continue
            if tip.commit_epoch is tx.commit_epoch or self.is_stored(tx, tip):
                self._seal(tx, chain, tip)
            elif row := records.chain(tx, chain):
                # The tip was rolled back or is not yet committed, and the records before it still count.
                self._seal_stored(tx, row)

    def seal_abandoned(self, tx: Transaction) -> None:
        """Sign over this key's records that a writer which died left unsealed."""
        for row in records.chains(tx):
            self._seal_stored(tx, row)

    def _seal_stored(self, tx: Transaction, row: ChainRow) -> None:
        last = records.last(tx, row.number)
        if last and last.seq > row.sealed and self._is_own(row):
            end = Link(last.seq, lines.stated_hash(last.line))
            if last.tag == lines.record_tag(self.key, end):
                records.move_head(tx, self._chain_row(row.number, row.name, end))

    def _append(
        self, tx: Transaction, chain: str, kind: str, fields: Mapping[str, Any], at: float | None = None
    ) -> _Tip:
        known = self._tips.get(chain)
        if known and known.commit_epoch is not tx.commit_epoch:
            known = None
        tip = known and self._add(tx, chain, known, kind, fields, at)
        tip = tip or self._add(tx, chain, self._adopt(tx, chain, known), kind, fields, at)
        if tip is None:
            raise StoreError(f"the audit chain {chain} has a record where its next one belongs")
        if tip.end.seq % SEAL_EVERY == 0:
            self._seal(tx, chain, tip)
        return tip

    def _add(
        self,
        tx: Transaction,
        chain: str,
        tip: _Tip,
        kind: str,
        fields: Mapping[str, Any],
        at: float | None = None,
    ) -> _Tip | None:
        """The new tip, or None if another writer has overtaken this one."""
        line, end = lines.encode(chain, tip.end, kind, fields, at)
        if not records.add(tx, tip.number, end.seq, line, lines.record_tag(self.key, end)):
            return None
        if self._listener:
            tx.after_commit(partial(self._listener, line))
        tip = self._tips[chain] = _Tip(tip.number, end, tx.commit_epoch)
        return tip

    def _seal(self, tx: Transaction, chain: str, tip: _Tip) -> None:
        records.move_head(tx, self._chain_row(tip.number, chain, tip.end))
        self._sealed[chain] = tip

    def _is_own(self, row: ChainRow) -> bool:
        return row.tag == lines.head_tag(self.key, row.name, row.sealed, row.head)

    def _chain_row(self, number: int, chain: str, end: Link) -> ChainRow:
        head = lines.sign_ends(self.key, lines.SEAL, {chain: end})
        return ChainRow(number, chain, end.seq, head, lines.head_tag(self.key, chain, end.seq, head))

    def _adopt(self, tx: Transaction, chain: str, known: _Tip | None) -> _Tip:
        """Where to go on from. Signing past an edit would hide it, so one that is found goes on record."""
        row = records.chain(tx, chain) or self._open(tx, chain)
        last = records.last(tx, row.number)
        end = Link(last.seq, lines.stated_hash(last.line)) if last else Link(0, lines.GENESIS)
        genuine = last is None or last.tag == lines.record_tag(self.key, end)
        if not self._is_own(row):
            genuine, end = False, Link(max(end.seq, row.sealed), end.hash)
        elif row.sealed > end.seq:
            end = lines.ends_in(orjson.loads(row.head))[chain]
        if known and genuine:
            own = lines.record_tag(self.key, known.end)
            genuine = end.seq >= known.end.seq and records.tag_at(tx, row.number, known.end.seq) in (
                own,
                None,
            )
        tip = _Tip(row.number, end, tx.commit_epoch)
        if genuine:
            return tip
        logger.error("The end of audit chain %s was changed by someone without the signing key.", chain)
        detail = {"detail": "the chain's end was not as its key left it"}
        marked = self._add(tx, chain, tip, TAMPERING, detail)
        if marked is None:
            raise StoreError(f"the audit chain {chain} was tampered with, and cannot be continued")
        self._seal(tx, chain, marked)
        return marked

    def _open(self, tx: Transaction, chain: str) -> ChainRow:
        tx.lock("chains")
        known = records.chains(tx)
        if self._before_opening:
            self._before_opening(known)
        number = max((row.number for row in known), default=0) + 1
        row = self._chain_row(number, chain, Link(0, lines.GENESIS))
        records.add_chain(tx, row)
        root = f"{self._prefix}-0"
        if known or chain != root:
            # Each opening names the one before it, which is enough to link all the chains.
            before = sorted(known, key=lambda each: each.number)[-1:]
            self._append(
                tx, root, CHAINS_OPENED, {"chains": sorted({chain, *(each.name for each in before)})}
            )
            self._seal(tx, root, self._tips[root])
        return row
