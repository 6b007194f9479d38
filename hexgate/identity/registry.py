"""Reading an Open Entity registry. Nothing that it says is verified here."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from hexgate.identity.claims import Attestation, ClaimType, Revocation, Statement, read_statement
from hexgate.identity.errors import InvalidObjectError, ServiceError, log
from hexgate.identity.ethereum import checksum_address
from hexgate.identity.issuers import TrustedIssuers
from hexgate.identity.transport import request, service_url
from hexgate.identity.wire import Json, normal_did

PUBLIC_REGISTRY = "https://openentity.org"
MAX_PAGES = 20


@dataclass(slots=True)
class Listing:
    """What a registry holds on one subject. `revoked` has the hashes that it says are revoked."""

    withdrawn: bool = False
    statements: list[Statement] = field(default_factory=list)
    revoked: set[str] = field(default_factory=set)


class Registry:
    def __init__(self, url: str) -> None:
        self.url = service_url(url, "the registry").rstrip("/")

    def entity_url(self, eid: str) -> str:
        return f"{self.url}/v1/entities/{quote(eid, safe=':')}"

    def entity(self, eid: str) -> Json | None:
        """The registry's entry, or None if it says that it has none. Any other 404 is a wrong URL."""
        try:
            return _about(eid, request(self.entity_url(eid)))
        except ServiceError as error:
            if (error.status, error.code) == (404, "entity_not_found"):
                return None
            raise

    def listing(self, eid: str, issuers: TrustedIssuers) -> Listing:
        """Every row from `issuers`. Asking by issuer keeps strangers' rows from crowding them out."""
        entity = self.entity(eid)
        if entity is None:
            return Listing()
        listing = Listing(withdrawn=bool(entity.get("withdrawn") or entity.get("suppressed")))
        for issuer in issuers.by_did.values():
            # A registry that ignores case gives the same rows for each spelling.
            rows = {repr(row): row for did in _spellings(issuer.did) for row in self._rows(eid, did)}
            for row in rows.values():
                _add_row(listing, row, eid, issuers)
        return listing

    def _rows(self, eid: str, issuer: str | None) -> Iterator[Json]:
        query = {"issuer": issuer} if issuer else {}
        for _ in range(MAX_PAGES):
            page = _about(eid, request(f"{self.entity_url(eid)}/attestations?{urlencode(query)}"))
            rows = page.get("attestations")
            if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
                raise ServiceError("the registry's page holds no list of attestations")
            yield from rows
            if page.get("next") is None:
                return
            query["offset"] = str(page["next"])
        raise ServiceError(f"the registry has more than {MAX_PAGES} pages from {issuer or 'all issuers'}")


def _spellings(did: str) -> list[str | None]:
    """The ways in which an issuer may have written its DID, because the registry compares exactly.

    None asks for the rows of every issuer. It stands in for a spelling that cannot be worked out.
    """
    spellings: list[str | None] = [did, normal_did(did)]
    if did.startswith("did:pkh:"):
        chain, _, address = did.rpartition(":")
        mixed = checksum_address(address)
        spellings.append(mixed and f"{chain}:{mixed}")
    return list(dict.fromkeys(spellings))


def _about(eid: str, answer: Json) -> Json:
    if normal_did(str(answer.get("eid"))) != eid:
        raise ServiceError("the registry answered about another entity")
    return answer


def _add_row(listing: Listing, row: Json, eid: str, issuers: TrustedIssuers) -> None:
    signed = row.get("attestation")
    if not isinstance(signed, dict) or not issuers.trusts(signed.get("issuer"), signed.get("claim_type")):
        return
    violation = signed["claim_type"] == ClaimType.VIOLATION
    try:
        attestation = read_statement(signed)
    except InvalidObjectError as error:
        if violation and not row.get("expired"):
            raise ServiceError(f"the registry lists a violation that cannot be read: {error}") from None
        log.warning("Skipped a row about %s: %s", eid, error)
        return
    # A new key inherits the violations of the old one, and none of its credit.
    about = {eid, normal_did(str(row.get("inherited_from")))} if violation else {eid}
    if not isinstance(attestation, Attestation) or attestation.subject not in about:
        return
    listing.statements.append(attestation)
    if row.get("revoked_at") or row.get("revocation"):
        listing.revoked.add(attestation.sha256)
        try:
            if isinstance(revocation := read_statement(row.get("revocation")), Revocation):
                listing.statements.append(revocation)
        except InvalidObjectError as error:
            log.warning("The revocation of %s cannot be read: %s", attestation.sha256, error)
