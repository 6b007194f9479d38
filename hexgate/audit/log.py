"""The log as a whole: what an investigator or an operator does with it."""

from __future__ import annotations

import codecs
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime
from functools import partial
from io import TextIOBase
from os import SEEK_END, PathLike
from pathlib import Path
from typing import Any, BinaryIO, cast

from hexgate.audit import extracts, lines, reading, records
from hexgate.audit.keyring import Keyring
from hexgate.audit.lines import Link
from hexgate.audit.reading import Query, Record
from hexgate.audit.verification import (
    PRUNED,
    Checker,
    VerificationError,
    Verified,
    read_signed,
    stored_rows,
    verify_lines,
    vouched_ends,
)
from hexgate.audit.writer import CHAINS_OPENED
from hexgate.runtime import UsageError
from hexgate.runtime.tenants import checked_tenant
from hexgate.signing import PublicKey
from hexgate.store import Store, Transaction

Keys = str | Collection[str]
Progress = Callable[[int], None]
_DELETE_AT_ONCE = 5000
_PROGRESS_STEP = 4096
_TAIL_BYTES = 8192
_SQLITE = b"SQLite format 3\0"


def verify_export(
    path: str | PathLike[str],
    *,
    public_keys: Keys,
    head: str | bytes | None = None,
    progress: Progress | None = None,
) -> Verified:
    """Check an exported log against the keys that you pin. Raises `VerificationError`.

    `head` is one that you kept from an earlier time, which the log must still contain.
    """
    trusted = _pinned(public_keys)
    with Path(path).open("rb") as file:
        if file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise UsageError(f"{path} is UTF-16 text; save it as UTF-8")
        if file.peek(len(_SQLITE)).startswith(_SQLITE):
            raise UsageError(f"{path} is a store, not an export; to verify it, name it in HEXGATE_STORE")
        if _holds_extract(file):
            if head is not None:
                raise UsageError(
                    f"{path} holds one tenant's records, and a kept head can check only a whole log"
                )
            return extracts.verify_extract(_file_lines(file, progress), trusted)
        return verify_lines(_file_lines(file, progress), trusted, _kept(head, trusted))


class AuditLog:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring

    @property
    def public_key(self) -> str:
        return self._keyring.writer.key.did

    def records(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        newest_first: bool = False,
        **equal: Any,
    ) -> Iterator[Record]:
        """The records whose fields have these values, such as `user="ana", outcome="deny"`, in order of time."""
        return reading.find(self._store, _query(equal, since, until), newest_first=newest_first)

    def follow(self, *, backlog: int = 0, since: datetime | None = None, **equal: Any) -> Iterator[Record]:
        """The last `backlog` matching records, and then each new one as it is committed. It never ends."""
        return reading.follow(self._store, _query(equal, since, None), backlog)

    def record(self, record_id: str) -> Record | None:
        return reading.get(self._store, record_id)

    def verify(
        self, *, public_keys: Keys, head: str | bytes | None = None, progress: Progress | None = None
    ) -> Verified:
        """Check the stored log as `verify_export` checks a file."""
        trusted = _pinned(public_keys)
        return self._check(trusted, _kept(head, trusted), progress, lambda line, record: None)

    def head(self, *, public_keys: Keys = ()) -> str:
        """A signed statement of where the log has got to, to keep out of reach of whoever can write the store.

        Here, in `export` and in `prune`, `public_keys` are those of other writers: this host's own are known.
        """
        key = self._keyring.signer()
        ends, _ = vouched_ends(self._store, self._trusted(public_keys), key)
        return lines.sign_ends(key, lines.HEAD, {row.name: end for row, end in ends})

    def export(
        self,
        file: BinaryIO,
        *,
        public_keys: Keys = (),
        progress: Progress | None = None,
        tenant: str | None = None,
    ) -> Verified:
        """Write the log as JSON Lines. It ends in a signed head only if the whole log verified on the way.

        With `tenant`, it holds only that tenant's records, and ends in a signature of those.
        """
        if isinstance(cast(object, file), str | PathLike | TextIOBase):
            raise UsageError('export takes a file that is open for bytes, as from open(path, "wb")')
        key = self._keyring.signer()
        if tenant := checked_tenant(tenant):
            extract = extracts.Extract(file, tenant)
            return extract.finish(
                key, self._check(self._trusted(public_keys), {}, progress, extract.offer).unsealed
            )
        result = self._check(
            self._trusted(public_keys), {}, progress, lambda line, _: file.write(line + b"\n")
        )
        file.write(lines.sign_ends(key, lines.HEAD, result.ends, records=result.records).encode() + b"\n")
        return result

    def prune(self, before: datetime, *, public_keys: Keys = (), progress: Progress | None = None) -> int:
        """Delete the records older than `before`, and give their number. A log that does not verify is kept."""
        self._keyring.signer()
        before = _aware(before)
        through: dict[str, int] = {}
        first: dict[str, int] = {}
        kept: set[str] = set()
        now = time.time()

        def note(line: bytes, record: Record) -> None:
            chain, seq = record["chain"], record["seq"]
            first.setdefault(chain, seq)
            through.setdefault(chain, seq - 1)
            if chain in kept:
                return
            if (written := reading.time_of(record)) < before:
                through[chain] = seq
            elif written.timestamp() <= now:
                # A time still to come is from a wrong clock. Such a record goes with the next old one after it.
                kept.add(chain)

        verified = self._check(self._trusted(public_keys), {}, progress, note)
        through = {name: through.get(name, end.seq) for name, end in verified.ends.items()}
        through = self._store.write(partial(self._record_prune, before, through))
        deleted = 0
        for row in self._store.read(records.chains):
            last = through.get(row.name, 0)
            for start in range(first.get(row.name, 1), last + 1, _DELETE_AT_ONCE):
                end = min(start + _DELETE_AT_ONCE - 1, last)
                deleted += self._store.write(
                    partial(records.delete, number=row.number, first=start, last=end)
                )
                # Running agents get their turn at the store between batches.
                time.sleep(0.01)
            while self._store.write(partial(records.delete_index, number=row.number, last=last, now=now)):
                time.sleep(0.01)
        return deleted

    def rotate_key(self) -> str:
        """Sign with a new key from now on, and give its public half. Older records still need the old one."""
        old = self._keyring.writer

        def rotate(tx: Transaction) -> str:
            old.seal_abandoned(tx)
            new = self._keyring.rotate()
            new.append(tx, "key_rotated", {"old": old.key.did, "new": new.key.did})
            old.append(tx, CHAINS_OPENED, {"chains": [row.name for row in records.chains(tx)]})
            new.seal(tx)
            return new.key.did

        return self._store.write(rotate)

    def _record_prune(self, before: datetime, through: Mapping[str, int], tx: Transaction) -> dict[str, int]:
        writer = self._keyring.writer
        writer.seal_abandoned(tx)
        # A chain goes on from its head once its records are gone, so only what a head covers may go.
        ends = {row.name: min(through.get(row.name, 0), row.sealed) for row in records.chains(tx)}
        writer.append(tx, PRUNED, {"before": before, "through": ends})
        writer.seal(tx)
        return ends

    def _trusted(self, others: Keys) -> list[PublicKey]:
        return [*self._keyring.public_keys(), *(_pinned(others) if others else ())]

    def _check(
        self,
        trusted: Collection[PublicKey],
        kept: Mapping[str, Link],
        progress: Progress | None,
        each: Callable[[bytes, Record], object],
    ) -> Verified:
        key = self._keyring.existing()
        ends, unsealed = vouched_ends(self._store, trusted, key if key and key.public in trusted else None)
        checker = Checker(kept)
        for row, end in ends:
            for seq, text, _ in stored_rows(self._store, row, end.seq):
                record = checker.take(line := text.encode())
                if record["chain"] != row.name or record["seq"] != seq:
                    raise VerificationError("is stored in another record's place", lines.record_id(record))
                each(line, record)
                if progress and checker.count % _PROGRESS_STEP == 0:
                    progress(_PROGRESS_STEP)
        signed = {row.name: end for row, end in ends}
        checker.finish(signed)
        return Verified(checker.count, unsealed, signed)


def _holds_extract(file: BinaryIO) -> bool:
    if not file.seekable():
        return False
    file.seek(max(0, file.seek(0, SEEK_END) - _TAIL_BYTES))
    tail = file.read()
    file.seek(0)
    return extracts.is_extract(tail.removeprefix(codecs.BOM_UTF8))


def _pinned(keys: Keys) -> list[PublicKey]:
    if not keys:
        raise UsageError("pin at least one public key: a key that is found in the log is never trusted")
    return [PublicKey.parse(key.strip()) for key in ([keys] if isinstance(keys, str) else keys)]


def _kept(head: str | bytes | None, trusted: Collection[PublicKey]) -> dict[str, Link]:
    if head is None:
        return {}
    if len(head) > lines.MAX_LINE_BYTES:
        raise UsageError(f"the kept head is longer than {lines.MAX_LINE_BYTES >> 20} MiB, as no head is")
    text = head.removeprefix("\ufeff") if isinstance(head, str) else head.removeprefix(codecs.BOM_UTF8)
    return lines.ends_in(read_signed(text, lines.HEAD, trusted, "the kept head"))


def _aware(moment: datetime) -> datetime:
    if not isinstance(moment, datetime):
        raise UsageError(f"a time must be a datetime, not {type(moment).__name__}")
    return moment if moment.tzinfo else moment.astimezone()


def _query(equal: Mapping[str, Any], since: datetime | None, until: datetime | None) -> Query:
    wanted = {name: value for name, value in equal.items() if value is not None}
    return Query(wanted, since and _aware(since), until and _aware(until))


def _file_lines(file: BinaryIO, progress: Progress | None) -> Iterator[bytes]:
    for number, line in enumerate(iter(partial(file.readline, lines.MAX_LINE_BYTES), b""), 1):
        if len(line) == lines.MAX_LINE_BYTES:
            raise VerificationError(
                f"line {number} is longer than {lines.MAX_LINE_BYTES >> 20} MiB, as no record is"
            )
        if progress and number % _PROGRESS_STEP == 0:
            progress(_PROGRESS_STEP)
        yield from (line.removeprefix(codecs.BOM_UTF8) if number == 1 else line).split(b"\r")
