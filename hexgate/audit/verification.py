"""Checks a log against keys that the caller pins. It keeps one link for each chain, whatever the log's size."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import orjson

from hexgate.audit import lines, records
from hexgate.audit.lines import Link
from hexgate.audit.records import ChainRow
from hexgate.audit.writer import CHAINS_OPENED, TAMPERING
from hexgate.runtime import HexgateError
from hexgate.signing import PublicKey, SignatureError, SigningKey, verify_statement
from hexgate.store import Store

PRUNED = "pruned"
_NOTED = frozenset((CHAINS_OPENED, PRUNED, TAMPERING))
_PAGE = 2000
_MAX_CHAIN_NAME = 200


class VerificationError(HexgateError):
    """The log is not what the pinned keys signed. `record` is the id of the first bad record, if it has one."""

    def __init__(self, message: str, record: str | None = None) -> None:
        super().__init__(f"record {record} {message}" if record else message)
        self.record = record


@dataclass(frozen=True, slots=True)
class Verified:
    """`unsealed` counts the newest records that no seal covers yet. They are not among `records`.

    `tenant` is set for an export that holds only that tenant's records.
    """

    records: int
    unsealed: int
    ends: Mapping[str, Link]
    tenant: str | None = None

    @property
    def pruned(self) -> int:
        """How many older records a trusted key has deleted."""
        return 0 if self.tenant else sum(end.seq for end in self.ends.values()) - self.records


def read_signed(text: str | bytes, kind: str, trusted: Collection[PublicKey], what: str) -> dict[str, Any]:
    """A head or a seal that a trusted key signed."""
    try:
        head = verify_statement(orjson.loads(text), kind, trusted)
    except orjson.JSONDecodeError:
        raise VerificationError(f"{what} is not JSON") from None
    except SignatureError as error:
        raise VerificationError(f"{what} is not valid: {error}") from None
    if head["v"] != lines.VERSION:
        raise HexgateError(f"{what} has format {head['v']}, from a newer Hexgate; upgrade to read it")
    return head


class Checker:
    """Takes a log's lines in order: chain after chain by name, and each from its oldest record.

    `kept` is a head from an earlier time, which the log must still contain.
    """

    def __init__(self, kept: Mapping[str, Link]) -> None:
        self._kept = kept
        self._chain = ""
        self._seq = 0
        self._hash = lines.GENESIS
        self._milestone = 0
        self._ends: dict[str, Link] = {}
        self._pruned: dict[str, int] = {}
        self.missing_below: dict[str, int] = {}
        self.count = 0

    def take(self, line: bytes) -> dict[str, Any]:
        try:
            record: dict[str, Any] = orjson.loads(line)
            chain, seq, previous, kind = record["chain"], record["seq"], record["prev"], record["kind"]
        except (ValueError, KeyError, TypeError):
            self._unreadable()
        if (
            type(seq) is not int
            or seq < 1
            or type(kind) is not str
            or type(chain) is not str
            or len(chain) > _MAX_CHAIN_NAME
        ):
            self._unreadable()
        if not lines.intact(line):
            name = f"{self._chain}:{self._seq + 1}" if chain == self._chain else f"{chain[:40]}:{seq}"
            raise VerificationError("was changed: it does not match its hash", name)
        if chain != self._chain or not self.count:
            self._start(chain, seq, previous)
        if seq != self._seq + 1:
            raise VerificationError(
                f"is missing or moved: record {seq} stands in its place", f"{chain}:{self._seq + 1}"
            )
        if previous != self._hash:
            raise VerificationError(f"was changed: record {seq} does not link to it", f"{chain}:{self._seq}")
        self._seq, self._hash = seq, record["hash"]
        self.count += 1
        if seq == self._milestone and self._hash != self._kept[chain].hash:
            raise VerificationError(
                "or one before it was rewritten after the kept head was made", f"{chain}:{seq}"
            )
        if kind in _NOTED:
            self._note(record)
        return record

    def end_of(self, chain: str) -> Link | None:
        return Link(self._seq, self._hash) if self.count and chain == self._chain else self._ends.get(chain)

    def finish(self, signed: Mapping[str, Link]) -> None:
        """Hold what was taken to the ends that the heads vouch for."""
        for chain in sorted({*self.missing_below, *signed, *self._kept, *self._pruned}):
            end, head = self.end_of(chain), signed.get(chain)
            if head is None:
                raise VerificationError(f"the chain {chain} is missing, or no signed head covers it")
            pruned = self._pruned.get(chain, 0)
            if self.missing_below.get(chain, head.seq) > pruned:
                raise VerificationError("is missing, and was not pruned", f"{chain}:{pruned + 1}")
            if end and end.seq < head.seq:
                raise VerificationError(
                    f"is missing: the signed head reaches {head.seq}", f"{chain}:{end.seq + 1}"
                )
            if end and end.seq > head.seq:
                raise VerificationError("was added after the signed head", f"{chain}:{head.seq + 1}")
            if end and end != head:
                raise VerificationError(
                    "or one before it was rewritten: it is not what was signed", f"{chain}:{end.seq}"
                )
            if chain in self._kept and self._kept[chain].seq > head.seq:
                message = f"is missing: the kept head reaches {self._kept[chain].seq}"
                raise VerificationError(message, f"{chain}:{head.seq + 1}")

    def _start(self, chain: str, seq: int, previous: str) -> None:
        if chain < self._chain:
            raise VerificationError("is out of order", f"{chain}:{seq}")
        if self.count:
            self._ends[self._chain] = Link(self._seq, self._hash)
        self._chain, self._seq, self._hash = chain, seq - 1, previous
        self.missing_below[chain] = seq - 1
        kept = self._kept.get(chain, Link(0, lines.GENESIS))
        self._milestone = kept.seq
        if kept.seq == seq - 1 and kept.hash != previous:
            raise VerificationError("does not follow from the kept head", f"{chain}:{seq}")

    def _note(self, record: dict[str, Any]) -> None:
        if record["kind"] == TAMPERING:
            raise VerificationError(
                "reports that the log before it was tampered with", lines.record_id(record)
            )
        try:
            through = record["through"] if record["kind"] == PRUNED else dict.fromkeys(record["chains"], 0)
            for chain, seq in through.items():
                self._pruned[str(chain)] = max(seq, self._pruned.get(chain, 0))
        except (KeyError, TypeError, AttributeError):
            raise VerificationError("is malformed", lines.record_id(record)) from None

    def _unreadable(self) -> NoReturn:
        if not self._chain:
            raise VerificationError("the first line is not a record") from None
        raise VerificationError("is not readable as a record", f"{self._chain}:{self._seq + 1}") from None


def verify_lines(
    export: Iterable[bytes], trusted: Collection[PublicKey], kept: Mapping[str, Link]
) -> Verified:
    """Check an export: records, and then the head that covers them all."""
    checker, last = Checker(kept), b""
    for line in export:
        if line := line.strip():
            if last:
                checker.take(last)
            last = line
    if not last:
        raise VerificationError("the export is empty: even an export of no records ends in a signed head")
    if lines.intact(last):
        record = checker.take(last)
        raise VerificationError(
            "is not followed by a signed head: the export was cut", lines.record_id(record)
        )
    head = read_signed(last, lines.HEAD, trusted, "the last line, which must be the signed head,")
    if orjson.dumps(orjson.loads(last)) != last:
        raise VerificationError("the signed head was changed: it is not written as it was signed")
    if "records" not in head and not checker.count:
        raise VerificationError(
            "this is a kept head, not an export: give it as the head to check a log against"
        )
    ends = lines.ends_in(head)
    checker.finish(ends)
    if head.get("records") != checker.count:
        raise VerificationError(f"the head was not signed for an export of {checker.count} records")
    return Verified(checker.count, 0, ends)


def vouched_ends(
    store: Store, trusted: Collection[PublicKey], key: SigningKey | None
) -> tuple[list[tuple[ChainRow, Link]], int]:
    """Each chain with the furthest end that can be believed, and how many records lie beyond those ends.

    That end is the chain's head or, for a chain of `key`, its last record, whose tag only `key` can check.
    """
    found, unsealed = [], 0
    for row, last in store.read(records.chain_ends):
        seal = read_signed(row.head, lines.SEAL, trusted, f"the seal of chain {row.name}")
        end = lines.ends_in(seal).get(row.name)
        if end is None or end.seq != row.sealed:
            raise VerificationError(f"the seal of chain {row.name} was signed for another chain or place")
        if last and last.seq > end.seq:
            if key and seal["key"] == key.did:
                end = Link(last.seq, lines.stated_hash(last.line))
                if last.tag != lines.record_tag(key, end):
                    raise VerificationError("was not written with the signing key", f"{row.name}:{last.seq}")
            else:
                unsealed += last.seq - end.seq
        found.append((row, end))
    if not found:
        raise VerificationError("the log is empty: nothing was recorded here, or all of it was removed")
    return found, unsealed


def stored_rows(store: Store, row: ChainRow, last: int) -> Iterator[tuple[int, str, str]]:
    first = 1
    while page := store.read(partial(records.page, number=row.number, first=first, last=last, size=_PAGE)):
        yield from page
        first = page[-1][0] + 1
