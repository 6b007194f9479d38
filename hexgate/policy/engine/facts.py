"""The names that an expression may read beside the call itself, and what each is when not gathered.

`Call.facts` maps a root, such as `run`, to its fields. `Call.facts[LIMITS]` maps each `Limit` to how
much of it is in use, and `Call.facts[TRUST]` each `TrustBar` to why it is not met, or to None if it is.
`Call.facts[LOOKUP]` maps a lookup's name to its result, and `Call.facts[NOW]` is the time in seconds since 1970.
"""

import math
from typing import Any

from hexgate.runtime.decision import UNITS

LIMITS = "limits"
TRUST = "trust"
INTEGRITY = "integrity"
LOOKUP = "lookup"
NOW = "now"

TOKEN_METRICS = ("llm_calls", "input_tokens", "output_tokens", "total_tokens")
COST = "cost_usd"
USAGE_METRICS = ("invocations", "tool_calls", "denials", *TOKEN_METRICS)
USAGE_WINDOWS = {name: int(name[:-1]) * UNITS[name[-1]] for name in ("5m", "1h", "24h", "7d", "30d")}
USAGE_ROOTS = ("agent_usage", "user_usage")
# These are read inside the transaction that decides a call.
COUNTED_ROOTS = frozenset(("run", *USAGE_ROOTS))
INTEGRITY_SCORES = ("score", "adversarial", "behavioural", "governance", "recovery", "drift")

_RUN_COUNTS = ("tool_calls", "calls_of_this_tool", "denials", "approvals", "errors", *TOKEN_METRICS)
_USAGE = {f"{metric}_{window}": 0 for metric in USAGE_METRICS for window in USAGE_WINDOWS}
_USAGE_COSTS = {f"{COST}_{window}": 0.0 for window in USAGE_WINDOWS}

FACTS: dict[str, dict[str, Any]] = {
    "run": {"id": "", "agent": "", "elapsed_seconds": 0.0, "tools_used": (), "tools_succeeded": (), COST: 0.0}
    | dict.fromkeys(_RUN_COUNTS, 0),
    **dict.fromkeys(USAGE_ROOTS, _USAGE | _USAGE_COSTS),
    # With no session there are no findings, and nothing to score: no test of NaN is true or false.
    INTEGRITY: {"flagged": False, "severity": 0, "findings": 0, "unseen": 0}
    | dict.fromkeys(("kinds", "sources", "alerts"), ())
    | dict.fromkeys(INTEGRITY_SCORES, math.nan),
}
