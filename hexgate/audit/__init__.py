"""The signed log: masking, writing, reading and verifying."""

from hexgate.audit.log import AuditLog, verify_export
from hexgate.audit.verification import VerificationError, Verified

__all__ = ["AuditLog", "VerificationError", "Verified", "verify_export"]
