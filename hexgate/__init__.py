"""Role-based policy and a signed record for Google ADK agents."""

import importlib
from typing import TYPE_CHECKING, Any

from hexgate.enforcer.policy_enforcer import PolicyEnforcer
from hexgate.policy import PolicyError, PolicySet, load_policy_set, parse_policy_set
from hexgate.runtime import Call, Decision, HexgateContext, HexgateError, Outcome

if TYPE_CHECKING:
    from hexgate.approvals import ApprovalError, ApprovalRequest
    from hexgate.enforcer.control import Control
    from hexgate.enforcer.secret_guard import mask_secrets
    from hexgate.gate.guards import Refuse, Rewrite
    from hexgate.gate.refusals import ToolError
    from hexgate.store import StoreError

# These load on first use, so that a program which only decides pays nothing for the store and the keys.
_LAZY = {
    "ApprovalError": "approvals",
    "ApprovalRequest": "approvals",
    "Control": "enforcer.control",
    "Refuse": "gate.guards",
    "Rewrite": "gate.guards",
    "StoreError": "store",
    "ToolError": "gate.refusals",
    "mask_secrets": "enforcer.secret_guard",
}

__all__ = [
    "ApprovalError",
    "ApprovalRequest",
    "Call",
    "Control",
    "Decision",
    "HexgateContext",
    "HexgateError",
    "Outcome",
    "PolicyEnforcer",
    "PolicyError",
    "PolicySet",
    "Refuse",
    "Rewrite",
    "StoreError",
    "ToolError",
    "load_policy_set",
    "mask_secrets",
    "parse_policy_set",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'hexgate' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hexgate.{_LAZY[name]}"), name)
