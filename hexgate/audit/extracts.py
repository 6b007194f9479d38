"""An export of one tenant's records.

Other tenants' records lie between them, so they form no chain. The last line signs the hash of them all instead.
"""

from collections.abc import Collection, Iterable
from hashlib import sha256
from typing import Any, BinaryIO

import orjson

from hexgate.audit import lines
from hexgate.audit.verification import VerificationError, Verified, read_signed
from hexgate.signing import PublicKey, SigningKey

KIND = "extract"
_START = b'{"kind":"%s"' % KIND.encode()


class Extract:
    """Is offered each record of a log that is being verified, and writes those of its tenant."""

    def __init__(self, file: BinaryIO, tenant: str) -> None:
        self._file, self._tenant = file, tenant
        self._hash, self._count = sha256(), 0

    def offer(self, line: bytes, record: dict[str, Any]) -> None:
        if record.get("tenant") == self._tenant:
            self._file.write(line + b"\n")
            self._hash.update(line + b"\n")
            self._count += 1

    def finish(self, key: SigningKey, unsealed: int) -> Verified:
        signed: dict[str, int | str] = {
            "tenant": self._tenant,
            "records": self._count,
            "sha256": self._hash.hexdigest(),
        }
        self._file.write(lines.sign_ends(key, KIND, {}, **signed).encode() + b"\n")
        return Verified(self._count, unsealed, {}, self._tenant)


def is_extract(tail: bytes) -> bool:
    """Whether a file that ends in these bytes is an extract."""
    return tail.strip().replace(b"\r", b"\n").rpartition(b"\n")[2].startswith(_START)


def verify_extract(export: Iterable[bytes], trusted: Collection[PublicKey]) -> Verified:
    digest, count, last = sha256(), 0, b""
    for line in filter(None, map(bytes.strip, export)):
        if last:
            digest.update(last + b"\n")
            count += 1
        last = line
    signed = read_signed(last, KIND, trusted, "the last line, which must sign the tenant's records,")
    if orjson.dumps(orjson.loads(last)) != last:
        raise VerificationError("the last line was changed: it is not written as it was signed")
    if (signed["records"], signed["sha256"]) != (count, digest.hexdigest()):
        raise VerificationError(
            f"a record was changed, moved, added or removed: {signed['records']} were signed"
        )
    return Verified(count, 0, {}, signed["tenant"])
