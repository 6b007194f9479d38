"""Decisions as OpenTelemetry spans and metrics. Nothing here can change a decision."""

from hexgate.telemetry.content import note_redactions
from hexgate.telemetry.decisions import report_decision, trace_id

__all__ = ["note_redactions", "report_decision", "trace_id"]
