"""Appends records and seals them.

Each key has its own chains, one for each lane of the store, so writers do not queue behind each other.
A new chain is named in the key's chain 0, so it cannot vanish unnoticed.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from hexgate.audit import lines
from hexgate.audit.lines import Link
from hexgate.signing import SigningKey
from hexgate.store import Transaction, records
from hexgate.store.records import ChainRow

logger = logging.getLogger("hexgate")

SEAL_EVERY = 200
CHAINS_OPENED = "chains_opened"
TAMPERING = "tampering"


class _Tip(NamedTuple):
    number: int
    end: Link
    tag: str | None


class Writer:
    """Safe across threads: a lane's tip is touched only by the one transaction that has the lane.

    A remembered tip is checked against the store before each use, so one left by a transaction that
    rolled back, or overtaken by another process, does no harm.
    """

    def __init__(self, key: SigningKey) -> None:
        self.key = key
        self._prefix = key.public.fingerprint
        self._tips: dict[str, _Tip] = {}
        self._sealed: dict[str, _Tip] = {}

    @property
    def has_unsealed(self) -> bool:
        return self._tips != self._sealed

    def append(self, tx: Transaction, kind: str, fields: Mapping[str, Any]) -> str:
        """Add a record, whose fields are already masked, and give its id."""
        return self._append(tx, f"{self._prefix}-{tx.lane}", kind, fields)

    def seal(self, tx: Transaction) -> None:
        """Sign a head over all that this writer has added."""
        for chain, tip in sorted(self._tips.copy().items()):
            if self._sealed.get(chain) != tip:
                self._seal(tx, chain, tip)

    def seal_abandoned(self, tx: Transaction) -> None:
        """Sign heads over this key's records that a writer which died left unsealed."""
        for row, last in records.chain_ends(tx):
            if (
                last
                and last.seq > row.sealed
                and row.tag == lines.head_tag(self.key, row.name, row.sealed, row.head)
            ):
                end = Link(last.seq, lines.stated_hash(last.line))
                records.move_head(
                    tx, self._chain_row(row.number, row.name, end), lines.record_tag(self.key, end)
                )

    def _append(self, tx: Transaction, chain: str, kind: str, fields: Mapping[str, Any]) -> str:
        tip = self._tips.get(chain)
        if tip is None or records.last_tag(tx, tip.number) != tip.tag:
            tip = self._adopt(tx, chain)
        tip = self._add(tx, chain, tip, kind, fields)
        if tip.end.seq % SEAL_EVERY == 0:
            self._seal(tx, chain, tip)
        return f"{chain}:{tip.end.seq}"

    def _add(self, tx: Transaction, chain: str, tip: _Tip, kind: str, fields: Mapping[str, Any]) -> _Tip:
        line, end = lines.encode(chain, tip.end, kind, fields)
        tag = lines.record_tag(self.key, end)
        records.add(tx, tip.number, end.seq, line, tag)
        tip = self._tips[chain] = _Tip(tip.number, end, tag)
        return tip

    def _seal(self, tx: Transaction, chain: str, tip: _Tip) -> None:
        if records.move_head(tx, self._chain_row(tip.number, chain, tip.end), tip.tag or ""):
            self._sealed[chain] = tip

    def _chain_row(self, number: int, chain: str, end: Link) -> ChainRow:
        head = lines.sign_head(self.key, {chain: end})
        return ChainRow(number, chain, end.seq, head, lines.head_tag(self.key, chain, end.seq, head))

    def _adopt(self, tx: Transaction, chain: str) -> _Tip:
        """Where to go on from. Signing past an edit would hide it, so one that is found goes on record."""
        row = records.chain(tx, chain) or self._open(tx, chain)
        last = records.last(tx, row.number)
        end = Link(last.seq, lines.stated_hash(last.line)) if last else Link(0, lines.GENESIS)
        genuine = last is None or last.tag == lines.record_tag(self.key, end)
        if row.tag != lines.head_tag(self.key, chain, row.sealed, row.head):
            genuine = False
        elif row.sealed > end.seq:
            end = lines.ends_in(orjson.loads(row.head))[chain]
        tip = _Tip(row.number, end, last.tag if last else None)
        if genuine:
            return tip
        logger.error("The end of audit chain %s was changed by someone without the signing key.", chain)
        return self._add(tx, chain, tip, TAMPERING, {"detail": "the chain's end was not as its key left it"})

    def _open(self, tx: Transaction, chain: str) -> ChainRow:
        tx.lock("chains")
        known = records.chains(tx)
        number = max((row.number for row in known), default=0) + 1
        row = self._chain_row(number, chain, Link(0, lines.GENESIS))
        records.add_chain(tx, row)
        root = f"{self._prefix}-0"
        if known or chain != root:
            self._append(tx, root, CHAINS_OPENED, {"chains": sorted({chain, *(each.name for each in known)})})
            self._seal(tx, root, self._tips[root])
        return row
