"""Whose word counts, on what, and with which keys."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hexgate.identity.claims import ClaimType, Statement
from hexgate.identity.didweb import WebKeys, document_url
from hexgate.identity.proofs import own_key, verify
from hexgate.identity.wire import Clock, is_did, normal_did
from hexgate.runtime import UsageError
from hexgate.signing import PublicKey

_DID_PKH = re.compile(r"did:pkh:eip155:[0-9]+:0x[0-9a-fA-F]{40}")


@dataclass(frozen=True, slots=True, init=False)
class Issuer:
    """A DID that is trusted for `claims`. A did:web with pinned `keys` is never looked up."""

    did: str
    claims: frozenset[ClaimType]
    keys: tuple[PublicKey, ...]

    def __init__(self, did: str, *, claims: Iterable[str] = ClaimType, keys: Iterable[str] = ()) -> None:
        pinned = tuple(map(PublicKey.parse, keys))
        if is_did(did) and did.startswith("did:web:"):
            document_url(did)
        elif is_did(did) and did.startswith("did:key:"):
            PublicKey.parse(did)
        elif not (is_did(did) and _DID_PKH.fullmatch(did)):
            # Any other text is not repeated, as it may be the issuer's secret key.
            shown = repr(did[:80]) if str(did).startswith("did:") else "that was given"
            raise UsageError(f"the issuer {shown} is not a did:key, did:web or did:pkh:eip155")
        if pinned and not did.startswith("did:web:"):
            raise UsageError(f"{did} already names its key; only a did:web takes pinned keys")
        try:
            trusted_for = frozenset(map(ClaimType, claims))
        except ValueError:
            raise UsageError(f"claims must be a list of: {', '.join(ClaimType)}") from None
        object.__setattr__(self, "did", did)
        object.__setattr__(self, "claims", trusted_for)
        object.__setattr__(self, "keys", pinned)

    @classmethod
    def parse(cls, text: str) -> Issuer:
        """`DID`, or `did:web:HOST=KEY+KEY` with each key written as a did:key."""
        did, pins, keys = text.partition("=")
        return cls(did, keys=keys.split("+") if pins else ())


PUBLIC_ISSUERS = (
    Issuer("did:web:api.clawgrc.com", claims=[ClaimType.TIER, ClaimType.VIOLATION]),
    Issuer("did:web:securemyagent.ai", claims=[ClaimType.POSTURE]),
    Issuer("did:pkh:eip155:8453:0x62fef02E2859726EC1c0B534853Ad2cdd5FdDE1a", claims=[ClaimType.POSTURE]),
    Issuer("did:web:moltbotden.com", claims=[ClaimType.LIVENESS]),
)


class TrustedIssuers:
    """The issuers of one checker, narrowed to the types of claim that it reads."""

    def __init__(self, issuers: Iterable[Issuer | str], reads: frozenset[ClaimType], clock: Clock) -> None:
        if isinstance(issuers, str):
            raise UsageError("issuers must be a list, not a string")
        given = [issuer if isinstance(issuer, Issuer) else Issuer.parse(str(issuer)) for issuer in issuers]
        if len({normal_did(issuer.did) for issuer in given}) != len(given):
            raise UsageError("an issuer is listed twice; give it once, with all of its keys")
        self.by_did = {normal_did(issuer.did): issuer for issuer in given if issuer.claims & reads}
        self._reads = reads
        self._web_keys = WebKeys(clock)

    @property
    def need_network(self) -> bool:
        return any(did.startswith("did:web:") and not issuer.keys for did, issuer in self.by_did.items())

    def trusts(self, issuer: object, claim_type: object) -> bool:
        known = self.by_did.get(normal_did(str(issuer)))
        return known is not None and str(claim_type) in known.claims & self._reads

    def verify(self, statement: Statement) -> None:
        """Raise `InvalidObjectError` for a bad proof, and `ServiceError` if the keys cannot be had."""
        verify(statement.signed, statement.issuer, self._keys)

    def _keys(self, did: str, method: str) -> Iterable[PublicKey]:
        find = self._web_keys if did.startswith("did:web:") else own_key
        return self.by_did[did].keys or find(did, method)
