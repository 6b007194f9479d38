"""Open Entity: an agent's identity, and the trust that others place in it.

Importing this opens no socket, file or keychain.
"""

from hexgate.identity.claims import ClaimType
from hexgate.identity.errors import IdentityError, InvalidObjectError, ServiceError
from hexgate.identity.issuers import PUBLIC_ISSUERS, Issuer
from hexgate.identity.issuing import LocalIssuer
from hexgate.identity.keystore import identity_key
from hexgate.identity.presentations import PresentationVerifier, present
from hexgate.identity.standing import Reason, Standing, TrustDenial
from hexgate.identity.trust import TrustChecker

__all__ = [
    "PUBLIC_ISSUERS",
    "ClaimType",
    "IdentityError",
    "InvalidObjectError",
    "Issuer",
    "LocalIssuer",
    "PresentationVerifier",
    "Reason",
    "ServiceError",
    "Standing",
    "TrustChecker",
    "TrustDenial",
    "identity_key",
    "present",
]
