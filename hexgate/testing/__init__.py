"""Helpers for testing agents and policies with no model and no network."""

import importlib
from typing import TYPE_CHECKING, Any

from hexgate.testing.policies import PolicyCase, assert_covered, assert_outcome, policy_cases

if TYPE_CHECKING:
    from hexgate.testing.scripted import ScriptedModel, call, say, tool_results

__all__ = [
    "PolicyCase",
    "ScriptedModel",
    "assert_covered",
    "assert_outcome",
    "call",
    "policy_cases",
    "say",
    "tool_results",
]


def __getattr__(name: str) -> Any:
    """The scripted model needs ADK, so it loads only when it is used."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.scripted"), name)
