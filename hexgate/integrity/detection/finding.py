"""What a detector reports."""

from dataclasses import dataclass
from enum import StrEnum

UNSCANNED = "unscanned"
"""The kind of a finding that marks text which could not be examined, so that it never passes as clean."""


class Severity(StrEnum):
    """How strongly a finding points to an attack. Order by `rank`: the values themselves are strings."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        """1 for low, up to 4 for critical."""
        return _RANKS[self]


_RANKS = {severity: rank for rank, severity in enumerate(Severity, start=1)}


@dataclass(frozen=True, slots=True)
class Finding:
    """One suspicious stretch, `text[start:end]`. It holds none of the text, so it is safe to log."""

    kind: str
    severity: Severity
    start: int
    end: int

    @property
    def position(self) -> tuple[int, int]:
        """`(start, end)`, in characters of the text as it was given."""
        return self.start, self.end
