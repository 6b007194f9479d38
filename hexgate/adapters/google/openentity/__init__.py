"""Open Entity and Moltbot Den for ADK. Each piece works on a stock `App` as well as under `HexgateRunner`."""

from hexgate.adapters.google.openentity.decorator import open_entity_verified
from hexgate.adapters.google.openentity.gate import OpenEntityGate
from hexgate.adapters.google.openentity.liveness import MoltbotDenLiveness
from hexgate.adapters.google.openentity.toolsets import mcp_toolsets

__all__ = ["MoltbotDenLiveness", "OpenEntityGate", "mcp_toolsets", "open_entity_verified"]
