"""Where the values in a session came from, and whether a sink may be given them."""

from hexgate.flow.checks import Finding, check
from hexgate.flow.ledger import Ledger, Origin
from hexgate.flow.session import Session
from hexgate.flow.shared_state import StateWatch
from hexgate.flow.terms import readable

__all__ = ["Finding", "Ledger", "Origin", "Session", "StateWatch", "check", "readable"]
