"""Attestations and revocations as values. Reading one checks its shape, and never its signature."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from hexgate.identity.errors import InvalidObjectError
from hexgate.identity.wire import DAY, Json, digest, is_did, normal_did, parse_timestamp

TIERS = range(5)
SEVERITIES = ("low", "medium", "high", "critical")
YEAR = 366 * DAY


class ClaimType(StrEnum):
    TIER = "trust_tier"
    POSTURE = "custom:securemyagent:security_posture"
    VIOLATION = "custom:clawgrc:violation"
    LIVENESS = "custom:moltbotden:liveness"

    @property
    def max_lifetime(self) -> int:
        return YEAR if self in (ClaimType.TIER, ClaimType.VIOLATION) else 30 * DAY


@dataclass(frozen=True, slots=True)
class Attestation:
    sha256: str
    issuer: str
    subject: str
    claim_type: str
    claim: Json
    created: float
    expires: float
    signed: Json = field(repr=False)

    @property
    def tier(self) -> int | None:
        """The tier claimed, if it is one."""
        tier = self.claim.get("tier")
        return tier if type(tier) is int and tier in TIERS else None


@dataclass(frozen=True, slots=True)
class Revocation:
    sha256: str
    issuer: str
    target: str
    created: float
    signed: Json = field(repr=False)


Statement = Attestation | Revocation


def read_statement(signed: object) -> Statement:
    if not isinstance(signed, dict) or signed.get("type") not in ("Attestation", "Revocation"):
        raise InvalidObjectError("it is neither an Attestation nor a Revocation")
    sha256, issuer = digest(signed).hex(), _did(signed, "issuer")
    created = parse_timestamp(signed.get("created"))
    if signed["type"] == "Revocation":
        target = signed.get("attestation_sha256")
        if not isinstance(target, str):
            raise InvalidObjectError("it names no attestation")
        return Revocation(sha256, issuer, target, created, signed)
    claim_type, claim = signed.get("claim_type"), signed.get("claim")
    if not isinstance(claim_type, str) or not isinstance(claim, dict):
        raise InvalidObjectError("it makes no claim")
    expires = parse_timestamp(signed.get("expires"))
    return Attestation(sha256, issuer, _did(signed, "subject"), claim_type, claim, created, expires, signed)


def _did(signed: Json, name: str) -> str:
    did = signed.get(name)
    if not is_did(did):
        raise InvalidObjectError(f"its {name} is not a DID")
    return normal_did(did)
