"""Gathering and verifying what is said about a subject. All of it may block."""

from dataclasses import dataclass
from pathlib import Path

from hexgate.identity.claims import Attestation, Revocation, Statement
from hexgate.identity.errors import InvalidObjectError, log
from hexgate.identity.folder import StatementFolder
from hexgate.identity.issuers import TrustedIssuers
from hexgate.identity.memory import Memory
from hexgate.identity.registry import Listing
from hexgate.identity.standing import Evidence


@dataclass(frozen=True, slots=True)
class Gatherer:
    issuers: TrustedIssuers
    folder: StatementFolder | None
    home: Path

    def gather(self, eid: str, listing: Listing, now: float) -> Evidence:
        """Join the registry's listing, the folder and what is remembered; then remember the result."""
        filed = self.folder.read() if self.folder else []
        offered = [*listing.statements, *(s for s in filed if isinstance(s, Revocation) or s.subject == eid)]
        memory = Memory(self.home, eid, now)
        known = {statement.sha256: statement for statement in (*memory.statements, *offered)}.values()
        attestations = [
            s for s in known if isinstance(s, Attestation) and self.issuers.trusts(s.issuer, s.claim_type)
        ]
        targets = {(attestation.issuer, attestation.sha256) for attestation in attestations}
        revocations = [s for s in known if isinstance(s, Revocation) and (s.issuer, s.target) in targets]
        relevant: list[Statement] = [*attestations, *revocations]
        verified = [statement for statement in relevant if self._verifies(statement)]
        memory.keep(verified)
        return Evidence(
            eid=eid,
            attestations=attestations,
            revocations=revocations,
            verified={statement.sha256 for statement in verified},
            offered={statement.sha256 for statement in offered},
            said_revoked=listing.revoked,
            withdrawn=listing.withdrawn,
        )

    def _verifies(self, statement: Statement) -> bool:
        try:
            self.issuers.verify(statement)
        except InvalidObjectError as error:
            log.warning("%s from %s does not verify: %s", statement.sha256, statement.issuer, error)
            return False
        return True
