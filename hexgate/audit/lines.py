"""Format 1 of a record and of a head.

A record is one line of JSON that ends in `,"hash":"<64 hex digits>"}`. The hash is the SHA-256 of the
line's bytes before that ending. Those bytes hold the record's chain, its number and the hash before it.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from time import gmtime, strftime
from typing import Any, NamedTuple

import orjson

from hexgate.runtime import UsageError
from hexgate.runtime.encoding import json_bytes
from hexgate.signing import SigningKey, sign_statement

VERSION = 1
GENESIS = "0" * 64
HEAD = "head"
SEAL = "seal"
MAX_LINE_BYTES = 16 * 1024 * 1024
_OWN_FIELDS = 6
_ENDING = b',"hash":"%s"}'
_ENDING_BYTES = len(_ENDING % GENESIS.encode())


class Link(NamedTuple):
    """The end of a chain."""

    seq: int
    hash: str


def encode(
    chain: str, after: Link, kind: str, fields: Mapping[str, Any], at: float | None = None
) -> tuple[str, Link]:
    """The line for a record, and the chain's new end."""
    seq, now = after.seq + 1, datetime.now(UTC) if at is None else datetime.fromtimestamp(at, UTC)
    record = {
        "v": VERSION,
        "chain": chain,
        "seq": seq,
        "time": now,
        "kind": kind,
        **fields,
        "prev": after.hash,
    }
    body = json_bytes(record)[:-1]
    # Either fault would leave a log that can never verify again.
    if len(record) != len(fields) + _OWN_FIELDS or "hash" in record:
        raise UsageError("a record's fields cannot be named v, chain, seq, time, kind, prev or hash")
    if len(body) > MAX_LINE_BYTES - 2 * _ENDING_BYTES:
        raise UsageError(f"a record cannot be longer than {MAX_LINE_BYTES >> 20} MiB")
    digest = sha256(body).hexdigest()
    return f'{body.decode()},"hash":"{digest}"}}', Link(seq, digest)


def stated_hash(line: str) -> str:
    return line[-66:-2]


def intact(line: bytes) -> bool:
    return line[-_ENDING_BYTES:] == _ENDING % sha256(line[:-_ENDING_BYTES]).hexdigest().encode()


def record_id(record: Mapping[str, Any]) -> str:
    return f"{record['chain']}:{record['seq']}"


def sign_ends(key: SigningKey, kind: str, ends: Mapping[str, Link], **more: int | str) -> str:
    """A statement that these chains had reached these ends: a `HEAD` of all of them, or the `SEAL` of one."""
    chains = {name: {"seq": seq, "hash": digest} for name, (seq, digest) in ends.items()}
    time = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime())
    fields = {"v": VERSION, "time": time, **more, "chains": chains}
    return orjson.dumps(sign_statement(key, kind, fields)).decode()


def ends_in(head: Mapping[str, Any]) -> dict[str, Link]:
    return {name: Link(end["seq"], end["hash"]) for name, end in head["chains"].items()}


def record_tag(key: SigningKey, end: Link) -> str:
    """Lets the key's holder tell its own records from forged ones before a head covers them."""
    return key.tag(b"record %d %s" % (end.seq, end.hash.encode()))


def head_tag(key: SigningKey, chain: str, sealed: int, head: str) -> str:
    return key.tag(f"head {chain} {sealed} {head}".encode())
