"""Being one's own issuer: signing attestations and revocations into a folder."""

import os
import time
from collections.abc import Iterable

from hexgate.identity.claims import SEVERITIES, TIERS, Attestation, ClaimType, Statement, read_statement
from hexgate.identity.folder import StatementFolder
from hexgate.identity.proofs import sign
from hexgate.identity.wire import CLOCK_SKEW, DAY, Clock, Json, digest, is_did, normal_did, timestamp
from hexgate.runtime import UsageError
from hexgate.signing import PublicKey, SigningKey

MAX_TEXT = 500
MIN_HASH_PREFIX = 8
_DEFAULT_DAYS = {ClaimType.TIER: 90, ClaimType.POSTURE: 30, ClaimType.VIOLATION: 365}


class LocalIssuer:
    """Signs as `key.did`. Whoever lists that DID as an issuer and reads `folder` honours the result."""

    def __init__(self, key: SigningKey, folder: str | os.PathLike[str], *, clock: Clock = time.time) -> None:
        self.key = key
        self.folder = StatementFolder(folder)
        self._clock = clock

    def attest_tier(self, subject: str, tier: int, *, days: int | None = None) -> Statement:
        """Replace this issuer's earlier tier for `subject`."""
        if type(tier) is not int or tier not in TIERS:
            raise UsageError("a tier is a whole number from 0 to 4")
        return self._attest(subject, ClaimType.TIER, {"tier": tier, "platform": "hexgate"}, days)

    def attest_posture(
        self, subject: str, band: str, *, checks: Iterable[str] = (), days: int | None = None
    ) -> Statement:
        """Record the result of a security review, which is what `require_sma` asks for."""
        claim = {"score_band": _text(band), "checks_passed": list(map(_text, checks))}
        claim |= {"scanner_version": "manual"}
        return self._attest(subject, ClaimType.POSTURE, _with_evidence(claim), days)

    def attest_violation(
        self, subject: str, severity: str, *, policy: str, days: int | None = None
    ) -> Statement:
        if severity not in SEVERITIES:
            raise UsageError(f"a severity is one of: {', '.join(SEVERITIES)}")
        claim = {"policy": _text(policy), "severity": severity, "observed_at": timestamp(self._clock())}
        return self._attest(subject, ClaimType.VIOLATION, _with_evidence(claim), days)

    def revoke(self, sha256: str, *, reason: str | None = None) -> Statement:
        """Revoke the attestation in the folder whose hash is, or starts with, `sha256`."""
        if len(sha256) < MIN_HASH_PREFIX:
            raise UsageError(f"give at least {MIN_HASH_PREFIX} digits of the attestation's hash")
        found = {a.sha256: a for a in self._attestations() if a.sha256.startswith(sha256.lower())}
        if len(found) != 1:
            raise UsageError(f"{len(found) or 'no'} attestations in {self.folder.path} match {sha256[:64]!r}")
        (target,) = found.values()
        if target.issuer != self.key.did:
            raise UsageError(f"only its issuer, {target.issuer}, can revoke that attestation")
        fields = {"type": "Revocation", "attestation_sha256": target.sha256}
        return self._issue(fields | ({"reason": _text(reason)} if reason else {}), self._clock())

    def _attest(self, subject: str, claim_type: ClaimType, claim: Json, days: int | None) -> Statement:
        if not is_did(subject):
            raise UsageError(f"{str(subject)[:80]!r} is not a DID; `hexgate identity show` prints an agent's")
        if subject.startswith("did:key:"):
            PublicKey.parse(subject)
        if subject == self.key.did:
            raise UsageError("an agent cannot vouch for itself; sign with a separate issuer key")
        days = _DEFAULT_DAYS[claim_type] if days is None else days
        longest = min(claim_type.max_lifetime // DAY, 365)
        if not 0 < days <= longest:
            raise UsageError(f"this kind of attestation lasts from 1 to {longest} days")
        # Times are whole seconds and the newest statement wins, so a successor needs a later second.
        now = self._clock()
        series = (self.key.did, normal_did(subject), claim_type)
        earlier = [a.created for a in self._attestations() if (a.issuer, a.subject, a.claim_type) == series]
        created = max([now, *(moment + 1 for moment in earlier if moment < now + CLOCK_SKEW)])
        fields = {"type": "Attestation", "subject": subject, "claim_type": claim_type.value, "claim": claim}
        return self._issue(fields | {"expires": timestamp(created + days * DAY)}, created)

    def _attestations(self) -> list[Attestation]:
        statements = self.folder.read() if self.folder.path.exists() else []
        return [statement for statement in statements if isinstance(statement, Attestation)]

    def _issue(self, fields: Json, created: float) -> Statement:
        fields = {**fields, "issuer": self.key.did, "created": timestamp(created)}
        statement = read_statement(sign(fields, self.key, created))
        self.folder.add(statement)
        return statement


def _with_evidence(claim: Json) -> Json:
    # The claim formats require the hash of a report. A manual finding has no report but itself.
    return claim | {"evidence_hash": digest(claim).hex()}


def _text(text: str) -> str:
    if not 0 < len(text.strip()) <= MAX_TEXT:
        raise UsageError(f"a band, check, policy or reason must be 1 to {MAX_TEXT} characters")
    return text.strip()
