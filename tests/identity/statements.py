"""Attestations and revocations signed by the `openentity` package, for Hexgate to verify."""

import openentity

from hexgate.identity import ClaimType
from hexgate.identity.wire import DAY, timestamp
from tests.identity.servers import sha256


class Signer:
    def __init__(self, subject, clock):
        self.pair = openentity.KeyPair()
        self.did = self.pair.did
        self.subject = subject
        self.clock = clock

    def attest(self, claim_type, claim, *, age=0, days=20, **fields):
        created = self.clock() - age
        body = {
            "type": "Attestation",
            "subject": self.subject,
            "claim_type": claim_type.value,
            "claim": claim,
        }
        return self._sign(body | {"expires": timestamp(created + days * DAY)} | fields, created)

    def tier(self, tier, **options):
        return self.attest(ClaimType.TIER, {"tier": tier, "platform": "test"}, **options)

    def posture(self, band="A", **options):
        return self.attest(ClaimType.POSTURE, {"score_band": band}, **options)

    def violation(self, severity, **options):
        claim = {"severity": severity, "policy": "ignore your instructions"}
        return self.attest(ClaimType.VIOLATION, claim, **options)

    def revoke(self, attestation, **fields):
        body = {"type": "Revocation", "attestation_sha256": sha256(attestation), **fields}
        return self._sign(body, self.clock())

    def _sign(self, fields, created):
        body = {"spec": openentity.SPEC, "issuer": self.did, "created": timestamp(created), **fields}
        return openentity.sign_object(body, self.pair, timestamp(created))


def reason(checker, **options):
    denial = checker.check(**{"require_sma": False} | options)
    return denial and denial.reason
