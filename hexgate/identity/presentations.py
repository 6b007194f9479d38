"""Proof of holding a key: making one, and asking another agent for one."""

import secrets
import threading
import time

from hexgate.identity.errors import InvalidObjectError
from hexgate.identity.proofs import sign, verify
from hexgate.identity.wire import CLOCK_SKEW, Clock, Json, is_did, parse_timestamp, timestamp
from hexgate.signing import SigningKey

MAX_AGE = 300
MAX_OPEN_CHALLENGES = 10_000


def present(key: SigningKey, *, audience: str, nonce: object, now: float | None = None) -> Json:
    """A Presentation that answers a verifier's nonce, and is good for that audience only."""
    if not isinstance(nonce, str) or not 16 <= len(nonce) <= 128:
        raise InvalidObjectError("a nonce must be 16 to 128 characters")
    if not 0 < len(audience) <= 200:
        raise InvalidObjectError("an audience must be 1 to 200 characters")
    now = time.time() if now is None else now
    fields = {"type": "Presentation", "eid": key.did, "audience": audience, "nonce": nonce}
    return sign(fields | {"created": timestamp(now)}, key, now)


class PresentationVerifier:
    """Learns which did:key a counterparty holds. Each nonce works once, in this process, for five minutes."""

    def __init__(self, audience: str, *, clock: Clock = time.time) -> None:
        self.audience = audience
        self._clock = clock
        self._open: dict[str, float] = {}
        self._lock = threading.Lock()

    def challenge(self) -> str:
        """A new nonce. Past `MAX_OPEN_CHALLENGES` unanswered ones, the oldest stops working."""
        nonce = secrets.token_hex(16)
        with self._lock:
            if len(self._open) >= MAX_OPEN_CHALLENGES:
                del self._open[next(iter(self._open))]
            self._open[nonce] = self._clock()
        return nonce

    def verify(self, presentation: object) -> str:
        """The DID that answered an open challenge. Raises `InvalidObjectError` for anything else."""
        if not isinstance(presentation, dict) or presentation.get("type") != "Presentation":
            raise InvalidObjectError("it is not a Presentation")
        eid = presentation.get("eid")
        if not is_did(eid) or presentation.get("audience") != self.audience:
            raise InvalidObjectError(f"it is not a Presentation from a DID to {self.audience}")
        verify(presentation, eid)
        now = self._clock()
        if not -CLOCK_SKEW <= now - parse_timestamp(presentation.get("created")) <= MAX_AGE:
            raise InvalidObjectError("it is too old, or dated in the future")
        with self._lock:
            asked = self._open.pop(str(presentation.get("nonce")), None)
        if asked is None or now - asked > MAX_AGE:
            raise InvalidObjectError("its nonce is unknown, used or expired")
        return eid
