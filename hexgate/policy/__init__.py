"""YAML to a checked tree to closures, with a pure `evaluate`."""

from hexgate.policy.engine.policy_set import Plan, PolicySet
from hexgate.policy.faults import Fault, PolicyError
from hexgate.policy.load.loader import load_policy_set, parse_policy_set

__all__ = ["Fault", "Plan", "PolicyError", "PolicySet", "load_policy_set", "parse_policy_set"]
