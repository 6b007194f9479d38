"""YAML to a checked tree to closures, with a pure `evaluate`."""

from hexgate.policy.faults import Fault, PolicyError
from hexgate.policy.loader import load_policy_set, parse_policy_set
from hexgate.policy.policy_set import Plan, PolicySet

__all__ = ["Fault", "Plan", "PolicyError", "PolicySet", "load_policy_set", "parse_policy_set"]
