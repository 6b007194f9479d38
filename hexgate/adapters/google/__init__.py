"""Hexgate for Google's Agent Development Kit."""

from hexgate.adapters.google.coverage import Coverage
from hexgate.adapters.google.runner import HexgateRunner
from hexgate.adapters.google.wrapping import protect, wrap_google_agent

__all__ = ["Coverage", "HexgateRunner", "protect", "wrap_google_agent"]
