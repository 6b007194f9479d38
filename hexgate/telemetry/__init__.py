"""Decisions as OpenTelemetry spans and metrics. Nothing here can change a decision."""

from hexgate.telemetry.content import note_redactions
from hexgate.telemetry.decisions import trace_id

__all__ = ["note_redactions", "trace_id"]
