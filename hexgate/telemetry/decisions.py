"""One decision, as a span of its own and in the metrics."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import Any

from opentelemetry import metrics, trace

from hexgate.runtime import Decision, Outcome

logger = logging.getLogger("hexgate")

OTHER_TOOL = "(other)"
MAX_TOOL_LABELS = 500
MAX_DENIED_TOOL_LABELS = 100
_LONGEST_LABEL = 128
_SECONDS = (0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1, 5, 30, 300)


class _Meters:
    """A model can invent tool names without end, so only the first few become labels.

    Names that were only ever denied have their own allowance, and cannot crowd out the tools that run.
    """

    def __init__(self) -> None:
        meter = metrics.get_meter("hexgate")
        self._count = meter.create_counter("hexgate.decisions", "{decision}", "Calls decided.")
        self._duration = meter.create_histogram(
            "hexgate.decision.duration",
            "s",
            "Time to decide and record a call.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._passed: set[str] = set()
        self._denied: set[str] = set()

    def add(self, tool: str, outcome: Outcome, shadow: bool, seconds: float) -> None:
        if tool not in self._passed and tool not in self._denied:
            names, limit = (
                (self._denied, MAX_DENIED_TOOL_LABELS)
                if outcome is Outcome.DENY
                else (self._passed, MAX_TOOL_LABELS)
            )
            if len(names) < limit and len(tool) <= _LONGEST_LABEL:
                names.add(tool)
            else:
                tool = OTHER_TOOL
        self._count.add(1, {"hexgate.outcome": outcome.value, "hexgate.tool": tool, "hexgate.shadow": shadow})
        self._duration.record(seconds, {"hexgate.outcome": outcome.value})


_tracer: trace.Tracer | None = None
_meters: _Meters | None = None
_remember: Callable[[int, Any], None] | None = None


def report_to(tracer: trace.Tracer | None, *, meters: bool, remember: Callable[[int, Any], None]) -> None:
    """Until this is called, a decision is reported nowhere and costs nothing. `remember` gets its arguments."""
    global _tracer, _meters, _remember
    _tracer, _remember = tracer, remember
    if meters and _meters is None:
        _meters = _Meters()


def trace_id() -> str | None:
    context = trace.get_current_span().get_span_context()
    return f"{context.trace_id:032x}" if context.is_valid else None


def report_decision(
    decision: Decision, *, tool: str, record: str | None, shadow: bool, seconds: float
) -> None:
    """`tool` is the tool's name with secrets masked, and `record` the id of the decision's audit record."""
    try:
        if _meters:
            _meters.add(tool, decision.outcome, shadow, seconds)
        if _tracer:
            if _remember:
                _remember(trace.get_current_span().get_span_context().trace_id, decision.args)
            details = {
                "openinference.span.kind": "GUARDRAIL",
                "hexgate.outcome": decision.outcome.value,
                "hexgate.tool": tool,
                "hexgate.agent": decision.agent,
                "hexgate.role": decision.role,
                "hexgate.rule": decision.rule,
                "hexgate.record": record,
                "hexgate.request": decision.request_id,
                "hexgate.shadow": shadow,
            }
            attributes = {name: value for name, value in details.items() if value is not None}
            started = time.time_ns() - int(seconds * 1e9)
            _tracer.start_span("hexgate.decision", attributes=attributes, start_time=started).end()
    except Exception:
        logger.exception("A decision could not be reported to OpenTelemetry.")
