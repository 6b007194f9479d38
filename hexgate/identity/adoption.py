"""Adoption: publishing a signed pledge in a registry's append-only log. It cannot be undone."""

import hashlib
import itertools
import os
import time
from dataclasses import dataclass

import base58

from hexgate.identity.errors import ServiceError, log_failure
from hexgate.identity.proofs import method_id, sign
from hexgate.identity.registry import PUBLIC_REGISTRY, Registry
from hexgate.identity.transport import request
from hexgate.identity.wire import Clock, Json, digest, timestamp
from hexgate.runtime import UsageError
from hexgate.runtime.settings import setting
from hexgate.signing import SigningKey

PLEDGE_SHA256 = "72671d5f20b9ba59ccc31848643ef7ca47b040ed55a837305e0a1509bd82c016"
OPERATORS = ("organization", "human", "none")
DEFAULT_DESCRIPTION = "An agent built with Google ADK."
MAX_STAMP_BITS = 26
_UNSTATED = "Not stated."


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """What the registry publishes about an agent. `operator` is who runs it and holds its key."""

    name: str
    description: str = DEFAULT_DESCRIPTION
    operator: str = "organization"

    def __post_init__(self) -> None:
        if not 0 < len(self.name) <= 80 or not 0 < len(self.description) <= 500:
            raise UsageError("a name must be 1 to 80 characters, and a description 1 to 500")
        if self.operator not in OPERATORS:
            raise UsageError(f"operator must be one of: {', '.join(OPERATORS)}")


def adoption_registry(url: str | None = None) -> Registry:
    return Registry(url or setting("OPENENTITY_REGISTRY") or PUBLIC_REGISTRY)


def adopt(key: SigningKey, profile: Profile, registry: Registry, *, clock: Clock = time.time) -> bool:
    """Publish the identity. False means that the registry had it already."""
    if registry.entity(key.did) is not None:
        return False
    bits = request(f"{registry.url}/v1/spec").get("stamp_bits")
    if type(bits) is not int or not 0 <= bits <= MAX_STAMP_BITS:
        raise ServiceError(f"the registry must ask for a stamp of 0 to {MAX_STAMP_BITS} bits")

    def write(url: str, body: Json) -> None:
        request(url, body, {"X-OE-Stamp": mint_stamp(bits, key.did, clock())})

    now = clock()
    declaration = _declaration(key, profile.name, now)
    document = _document(key, profile, f"{registry.entity_url(key.did)}/declaration", now)
    try:
        write(f"{registry.url}/v1/adopt", {"document": document, "declaration": declaration, "client": "adk"})
    except ServiceError as error:
        if error.status == 409 and error.code in ("declaration_exists", "entity_exists"):
            return False
        raise
    try:
        write(f"{registry.entity_url(key.did)}/record", {"entries": [_first_entry(key, declaration, now)]})
    except ServiceError as error:
        log_failure("The identity is adopted, but its first record entry was not stored", error)
    return True


def mint_stamp(bits: int, eid: str, now: float) -> str:
    """A proof of work: a line whose SHA-256 starts with `bits` zero bits."""
    # Each stamp works once, so two made in the same second must not search the same nonces.
    prefix = f"1:{bits}:{timestamp(now)}:{eid}:{_nonce()}".encode()
    started = hashlib.sha256(prefix)
    highest = ((1 << (256 - bits)) - 1).to_bytes(32)
    for suffix in map(bytes, itertools.product(base58.BITCOIN_ALPHABET, repeat=8)):
        attempt = started.copy()
        attempt.update(suffix)
        if attempt.digest() <= highest:
            return (prefix + suffix).decode()
    raise UsageError(f"no stamp of {bits} bits was found")


def _nonce() -> str:
    return base58.b58encode(os.urandom(16)).decode()


def _declaration(key: SigningKey, name: str, now: float) -> Json:
    fields = {
        "type": "Declaration",
        "eid": key.did,
        "declaration_version": "1.0",
        "text_sha256": PLEDGE_SHA256,
        "name": name,
        "created": timestamp(now),
        "nonce": _nonce(),
    }
    return sign(fields, key, now)


def _document(key: SigningKey, profile: Profile, declaration_url: str, now: float) -> Json:
    operated = profile.operator != "none"
    multibase = key.did.removeprefix("did:key:")
    fields = {
        "eid": key.did,
        "name": profile.name,
        "description": profile.description,
        "created": timestamp(now),
        "updated": timestamp(now),
        "seq": 1,
        "keys": [{"id": method_id(key.did), "type": "Multikey", "publicKeyMultibase": multibase}],
        "operator": {
            "kind": profile.operator,
            "custody": "operator" if operated else "entity",
            "can_change": ["model", "instructions", "tools", "keys"] if operated else [],
        },
        "substrate": {
            "model": "unknown",
            "provider": "unknown",
            "runtime": "google-adk",
            "declared_at": timestamp(now),
        },
        "layers": {
            "cognition": {"statement": _UNSTATED, "uncertainty_practice": _UNSTATED},
            "presence": {"statement": _UNSTATED, "format_signature": _UNSTATED},
            "identity_core": {"statement": _UNSTATED, "will_not": [], "values": []},
            "mission": {"statement": _UNSTATED, "arcs": []},
        },
        "declaration": {"version": "1.0", "sha256": PLEDGE_SHA256, "url": declaration_url},
    }
    return sign(fields, key, now)


def _first_entry(key: SigningKey, declaration: Json, now: float) -> Json:
    fields = {
        "type": "RecordEntry",
        "eid": key.did,
        "seq": 1,
        "prev": None,
        "kind": "declaration",
        "at": timestamp(now),
        "payload": {"declaration_version": "1.0", "sha256": digest(declaration).hex()},
    }
    return sign(fields, key, now)
