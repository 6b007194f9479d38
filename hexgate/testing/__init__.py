"""Helpers for testing agents and policies with no model and no network."""

from hexgate.testing.scripted import ScriptedModel, call, say, tool_results

__all__ = ["ScriptedModel", "call", "say", "tool_results"]
