"""One decision, on the current span and in the metrics."""

import logging

from opentelemetry import metrics, trace

from hexgate.runtime import Decision

logger = logging.getLogger("hexgate")

_meter = metrics.get_meter("hexgate")
_count = _meter.create_counter("hexgate.decisions", "{decision}", "Calls decided.")
_duration = _meter.create_histogram("hexgate.decision.duration", "s", "Time to decide and record a call.")


def trace_id() -> str | None:
    context = trace.get_current_span().get_span_context()
    return f"{context.trace_id:032x}" if context.is_valid else None


def report_decision(
    decision: Decision, *, tool: str, record: str | None, shadow: bool, seconds: float
) -> None:
    """`tool` is the tool's name with secrets masked, and `record` the id of the decision's audit record."""
    try:
        labels = {"hexgate.outcome": decision.outcome.value, "hexgate.tool": tool}
        _count.add(1, labels)
        _duration.record(seconds, labels)
        span = trace.get_current_span()
        if span.is_recording():
            details = {"hexgate.role": decision.role, "hexgate.rule": decision.rule, "hexgate.record": record}
            span.set_attributes(labels | {name: value for name, value in details.items() if value})
            span.set_attribute("hexgate.shadow", shadow)
    except Exception:
        logger.exception("A decision could not be reported to OpenTelemetry.")
