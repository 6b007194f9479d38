"""Takes payloads out of spans and log records before any exporter sees them, and says whose run a span is from.

The SDK has no public way to remove what a span holds, or to go ahead of a processor that was added
earlier. Every private name that this takes is in this module.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Collection
from contextvars import ContextVar
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk._logs import LogRecordProcessor
from opentelemetry.sdk.trace import Event, Span, SpanProcessor
from opentelemetry.sdk.util import BoundedList

from hexgate.telemetry.content import Content

logger = logging.getLogger("hexgate")

_MAX_OPEN_SPANS = 100_000


class RunLabels(NamedTuple):
    user: str
    session: str | None
    roles: tuple[str, ...]
    tag: str


current_run: ContextVar[RunLabels | None] = ContextVar("hexgate_traced_run", default=None)


class SpanScrubber(SpanProcessor):
    """Scrubs every span of the `framework` scopes, and any other that starts inside a governed run."""

    def __init__(self, content: Content, framework: Collection[str]) -> None:
        self._content = content
        self._framework = framework
        self._runs: dict[int, RunLabels] = {}

    def guard(self, tracer: object) -> bool:
        """Go first among the processors of this tracer's provider. False if it is not the SDK's."""
        processors = getattr(tracer, "span_processor", None)
        return hasattr(SpanProcessor, "_on_ending") and _put_first(self, processors, "_span_processors")

    def claim(self, span: trace.SpanContext | None, run: RunLabels) -> None:
        """Count this open span, and those that start below it, as part of `run`."""
        if span and span.is_valid:
            if len(self._runs) >= _MAX_OPEN_SPANS:
                self._runs.pop(next(iter(self._runs)), None)
            self._runs[span.span_id] = run

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        run = current_run.get() or (self._runs.get(span.parent.span_id) if span.parent else None)
        if run:
            self.claim(span.context, run)
        if span._attributes:
            self._scrub(span, run, ended=False)

    def _on_ending(self, span: Span) -> None:
        self._scrub(span, self._runs.pop(span.context.span_id, None), ended=True)
        if span.parent is None or span.parent.is_remote:
            self._content.forget(span.context.trace_id)

    def _scrub(self, span: Span, run: RunLabels | None, *, ended: bool) -> None:
        framework = _scope(span) in self._framework
        if not framework and not run:
            return
        content, trace_id = self._content, span.context.trace_id
        try:
            attributes = content.attributes(span._attributes, trace_id, framework=framework)
            if run and ended:
                attributes |= _labelled(attributes, run)
            events = [
                Event(
                    content.name(each.name),
                    content.attributes(each.attributes, trace_id, framework=framework),
                    each.timestamp,
                )
                for each in span._events
            ]
            links = [
                trace.Link(
                    each.context,
                    BoundedAttributes(
                        None, content.attributes(each.attributes, trace_id, framework=framework)
                    ),
                )
                for each in span._links
            ]
            name, description = content.name(span.name), span.status.description
            description = description and content.payload(description, trace_id)
        except Exception as error:
            logger.error("A span was emptied, as it could not be scrubbed: %s", type(error).__name__)
            attributes, events, links, name, description = {}, [], [], "(emptied)", None
        limits = span._limits
        span._attributes = BoundedAttributes(
            limits.max_span_attributes, attributes, ended, limits.max_span_attribute_length
        )
        span._name = name
        if span._events:
            span._events = BoundedList.from_seq(limits.max_events, events)
        if span._links:
            span._links = BoundedList.from_seq(limits.max_links, links)
        if span.status.description:
            span._status = trace.Status(span.status.status_code, description)


class LogScrubber(LogRecordProcessor):
    """Scrubs the framework's log records, and any other library's GenAI events."""

    def __init__(self, content: Content, framework: Collection[str]) -> None:
        self._content = content
        self._framework = framework

    def guard(self, provider: object) -> None:
        _put_first(self, getattr(provider, "_multi_log_record_processor", None), "_log_record_processors")

    def on_emit(self, log_record: Any) -> None:
        record = log_record.log_record
        if _scope(log_record) in self._framework or (record.event_name or "").startswith("gen_ai."):
            body, attributes, trace_id = record.body, record.attributes, record.trace_id
            # ADK keeps the whole request in the context, and `adk web` reads it back from there.
            record.body, record.attributes, record.context = None, BoundedAttributes(), Context()
            try:
                record.attributes = BoundedAttributes(
                    None, self._content.attributes(attributes, trace_id, framework=True)
                )
                self._content.remember(trace_id, body)
                record.body = self._content.payload(body, trace_id)
            except Exception as error:
                logger.error(
                    "A log record was emptied, as it could not be scrubbed: %s", type(error).__name__
                )

    def shutdown(self) -> None:
        """Nothing is held."""

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return True


def _put_first(processor: object, owner: Any, field: str) -> bool:
    present = getattr(owner, field, None)
    if not isinstance(present, tuple):
        return False
    if processor not in present:
        with owner._lock:
            setattr(owner, field, (processor, *getattr(owner, field)))
    return True


def _scope(signal: Any) -> str | None:
    return signal.instrumentation_scope.name if signal.instrumentation_scope else None


def _labelled(attributes: dict[str, Any], run: RunLabels) -> dict[str, Any]:
    """The run's labels in OpenInference's names, joined to the tags and metadata that the application set."""
    try:
        metadata = dict(json.loads(attributes.get("metadata", "{}")))
    except (TypeError, ValueError):
        metadata = {}
    tags = attributes.get("tag.tags", ())
    return {
        "user.id": run.user,
        "session.id": run.session or "",
        "metadata": json.dumps(metadata | {"user_roles": run.roles}),
        "tag.tags": tuple(dict.fromkeys((*((tags,) if isinstance(tags, str) else tags), run.tag))),
    }
