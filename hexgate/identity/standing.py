"""From statements to a subject's standing, and from a standing to an answer. Reads no file or clock.

1. Good news needs proof: it must verify, be on offer now, be dated sensibly and come from someone else.
2. Bad news needs none: a violation, a revocation or a lower tier counts even if it fails to verify.
3. An issuer's newest tier, posture or lease is its only one. When that ends, no older one returns.
4. A violation ends only by expiring, or by a revocation that verifies.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from hexgate.identity.claims import SEVERITIES, TIERS, Attestation, ClaimType, Revocation
from hexgate.identity.wire import CLOCK_SKEW
from hexgate.runtime import UsageError

# Scanners name their own bands and the protocol lists none, so with no list given only these are refused.
FAILING_BANDS = frozenset({"", "d", "e", "f", "fail", "failed", "failing", "poor", "red", "critical"})


class Reason(StrEnum):
    NOT_CONFIGURED = "not_configured"
    INVALID_REQUIREMENT = "invalid_requirement"
    NO_IDENTITY = "no_identity"
    INVALID_SUBJECT = "invalid_subject"
    PENDING = "trust_pending"
    UNAVAILABLE = "trust_unavailable"
    WITHDRAWN = "withdrawn"
    TIER_TOO_LOW = "tier_too_low"
    POSTURE_MISSING = "sma_posture_missing"
    VIOLATION = "violation"
    LIVENESS_MISSING = "liveness_missing"


@dataclass(frozen=True, slots=True)
class TrustDenial:
    """Why a call may not run. It holds no text from a service, an issuer or an exception."""

    reason: Reason
    detail: str
    eid: str | None = None
    observed: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Bar:
    """What a call demands of its subject."""

    min_tier: int = 2
    require_sma: bool = True
    deny_on_violation: str | None = "high"

    def __post_init__(self) -> None:
        if type(self.min_tier) is not int or self.min_tier not in TIERS:
            raise UsageError("min_tier must be a whole number from 0 to 4")
        if not isinstance(self.require_sma, bool):
            raise UsageError("require_sma must be True or False")
        if self.deny_on_violation is not None and self.deny_on_violation not in SEVERITIES:
            raise UsageError(f"deny_on_violation must be None or one of: {', '.join(SEVERITIES)}")


@dataclass(frozen=True, slots=True)
class Violation:
    """`severity` is `unknown` if the claim's is not one of the four, and then ranks above them all."""

    severity: str
    sha256: str


_RANK = {severity: rank for rank, severity in enumerate((*SEVERITIES, "unknown"))}


@dataclass(frozen=True, slots=True)
class Standing:
    """What trusted issuers say of `eid`. It holds, at most, until `changes_at`. Worst violation first."""

    eid: str
    withdrawn: bool
    tier: int
    posture: bool
    lacks_liveness: bool
    violations: tuple[Violation, ...]
    changes_at: float

    def against(self, bar: Bar) -> TrustDenial | None:
        if self.withdrawn:
            return TrustDenial(Reason.WITHDRAWN, "The identity is withdrawn or suppressed.", self.eid)
        if self.tier < bar.min_tier:
            detail = f"This needs trust tier {bar.min_tier}, and the identity has tier {self.tier}."
            return TrustDenial(Reason.TIER_TOO_LOW, detail, self.eid, {"trust_tier": self.tier})
        if bar.require_sma and not self.posture:
            detail = "The identity has no current, acceptable security posture."
            return TrustDenial(Reason.POSTURE_MISSING, detail, self.eid)
        if self.violations and bar.deny_on_violation is not None:
            worst = self.violations[0]
            if _RANK[worst.severity] >= _RANK[bar.deny_on_violation]:
                detail = f"The identity has a violation of {worst.severity} severity on record."
                observed = {"violations": [{"severity": worst.severity, "sha256": worst.sha256}]}
                return TrustDenial(Reason.VIOLATION, detail, self.eid, observed)
        if self.lacks_liveness:
            return TrustDenial(Reason.LIVENESS_MISSING, "The identity has no liveness lease.", self.eid)
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """Trusted issuers' statements about `eid`. The sets hold hashes; `offered` leaves out the remembered."""

    eid: str
    attestations: Sequence[Attestation]
    revocations: Sequence[Revocation]
    verified: Set[str]
    offered: Set[str]
    said_revoked: Set[str]
    withdrawn: bool


def weigh(evidence: Evidence, now: float, *, bands: Set[str] | None, require_liveness: bool) -> Standing:
    def band_passes(attestation: Attestation) -> bool:
        band = attestation.claim.get("score_band")
        name = band.strip().casefold() if isinstance(band, str) else ""
        return name not in FAILING_BANDS if bands is None else name in bands

    scales = _Scales(evidence, now)
    moments = (m for a in evidence.attestations for m in (a.created - CLOCK_SKEW, _end(a)) if m > now)
    return Standing(
        eid=evidence.eid,
        withdrawn=evidence.withdrawn,
        tier=scales.best(ClaimType.TIER, lambda attestation: attestation.tier or 0),
        posture=bool(scales.best(ClaimType.POSTURE, band_passes)),
        lacks_liveness=require_liveness and not scales.best(ClaimType.LIVENESS, lambda attestation: 1),
        violations=scales.violations(),
        changes_at=min(moments, default=float("inf")),
    )


class _Scales:
    def __init__(self, evidence: Evidence, now: float) -> None:
        self._evidence = evidence
        self._now = now
        self._revoked = {(r.issuer, r.target) for r in evidence.revocations}
        self._cleared = {
            (r.issuer, r.target)
            for r in evidence.revocations
            if r.sha256 in evidence.verified and r.created <= now + CLOCK_SKEW
        }

    def best(self, claim_type: ClaimType, worth: Callable[[Attestation], int]) -> int:
        """The most that any one issuer grants."""
        by_issuer: dict[str, list[Attestation]] = {}
        for attestation in self._evidence.attestations:
            if attestation.claim_type == claim_type and attestation.issuer != self._evidence.eid:
                by_issuer.setdefault(attestation.issuer, []).append(attestation)
        return max((self._granted(series, worth) for series in by_issuer.values()), default=0)

    def violations(self) -> tuple[Violation, ...]:
        found = [
            Violation(a.claim["severity"] if a.claim.get("severity") in SEVERITIES else "unknown", a.sha256)
            for a in self._evidence.attestations
            if a.claim_type == ClaimType.VIOLATION and self._counts_against(a)
        ]
        return tuple(sorted(found, key=lambda violation: (-_RANK[violation.severity], violation.sha256)))

    def _granted(self, series: list[Attestation], worth: Callable[[Attestation], int]) -> int:
        newest = max((a.created for a in series if self._is_proven(a)), default=None)
        if newest is None:
            return 0
        grants = []
        for attestation in series:
            if attestation.created == newest and self._is_proven(attestation):
                grants.append(worth(attestation) if self._counts_for(attestation) else 0)
            elif attestation.created >= newest and self._counts_against(attestation):
                grants.append(worth(attestation))
        return min(grants)

    def _is_proven(self, attestation: Attestation) -> bool:
        return attestation.sha256 in self._evidence.verified and attestation.created <= self._now + CLOCK_SKEW

    def _counts_for(self, attestation: Attestation) -> bool:
        return (
            attestation.sha256 in self._evidence.offered
            and attestation.sha256 not in self._evidence.said_revoked
            and (attestation.issuer, attestation.sha256) not in self._revoked
            and self._now < attestation.expires == _end(attestation)
        )

    def _counts_against(self, attestation: Attestation) -> bool:
        return self._now < _end(attestation) and (attestation.issuer, attestation.sha256) not in self._cleared


def _end(attestation: Attestation) -> float:
    """When it expires, or when its type's longest lifetime runs out if that is sooner."""
    return min(attestation.expires, attestation.created + ClaimType(attestation.claim_type).max_lifetime)
