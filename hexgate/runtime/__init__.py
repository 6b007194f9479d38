"""The caller, the call, the decision and the errors: values that every other folder shares."""

from hexgate.runtime.call import FREE, NO_FACTS, Call
from hexgate.runtime.context import HexgateContext, get_current_context
from hexgate.runtime.decision import Decision, Outcome, Ruling
from hexgate.runtime.errors import HexgateError, UsageError

__all__ = [
    "FREE",
    "NO_FACTS",
    "Call",
    "Decision",
    "HexgateContext",
    "HexgateError",
    "Outcome",
    "Ruling",
    "UsageError",
    "get_current_context",
]
