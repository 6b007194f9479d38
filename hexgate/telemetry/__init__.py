"""Decisions as OpenTelemetry spans and metrics. Nothing here can change a decision."""

from hexgate.telemetry.decisions import report_decision, trace_id

__all__ = ["report_decision", "trace_id"]
