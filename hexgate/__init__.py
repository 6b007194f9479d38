"""Role-based policy and a signed record for Google ADK agents."""

from hexgate.enforcer.policy_enforcer import PolicyEnforcer
from hexgate.policy import PolicyError, PolicySet, load_policy_set, parse_policy_set
from hexgate.runtime import Decision, HexgateContext, HexgateError, Outcome

__all__ = [
    "Decision",
    "HexgateContext",
    "HexgateError",
    "Outcome",
    "PolicyEnforcer",
    "PolicyError",
    "PolicySet",
    "load_policy_set",
    "parse_policy_set",
]
