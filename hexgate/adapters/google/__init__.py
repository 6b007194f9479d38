"""Hexgate for Google's Agent Development Kit."""

import importlib
from typing import TYPE_CHECKING, Any

from hexgate.adapters.google.checkpoints import checkpoint, restore
from hexgate.adapters.google.describe.coverage import Coverage
from hexgate.adapters.google.enforce.tenant_sessions import own_user_id
from hexgate.adapters.google.resume.replay import resume_message
from hexgate.adapters.google.resumer import Resumer, start_resumer
from hexgate.adapters.google.runner import HexgateRunner
from hexgate.adapters.google.wrapping import protect, wrap_google_agent

if TYPE_CHECKING:
    from hexgate.adapters.google.openentity import (
        MoltbotDenLiveness,
        OpenEntityGate,
        mcp_toolsets,
        open_entity_verified,
    )

__all__ = [
    "Coverage",
    "HexgateRunner",
    "MoltbotDenLiveness",
    "OpenEntityGate",
    "Resumer",
    "checkpoint",
    "mcp_toolsets",
    "open_entity_verified",
    "own_user_id",
    "protect",
    "restore",
    "resume_message",
    "start_resumer",
    "wrap_google_agent",
]


def __getattr__(name: str) -> Any:
    """The Open Entity pieces load only when they are used."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.openentity"), name)
