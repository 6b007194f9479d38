"""Switches tracing on at the first run that finds it configured. A failure here is logged and changes nothing."""

from __future__ import annotations

import importlib
import logging
import os
import sys
import threading
from collections.abc import Collection
from typing import Any

from opentelemetry import _logs, trace

from hexgate.audit.masking import Masker
from hexgate.runtime import HexgateContext
from hexgate.runtime.settings import setting
from hexgate.telemetry import providers
from hexgate.telemetry.content import Content
from hexgate.telemetry.decisions import report_to

logger = logging.getLogger("hexgate")

_INSTRUMENTOR = "openinference.instrumentation.google_adk"
_FRAMEWORK = frozenset(("gcp.vertex.agent", "google.adk.plugins.auto_tracing_plugin", _INSTRUMENTOR))


class _Tracing:
    """Exists once something is there to send to, as it loads the SDK."""

    def __init__(self) -> None:
        from hexgate.telemetry import scrubbing

        wanted = setting("HEXGATE_TRACE_CONTENT").strip().lower()
        if wanted not in ("", "none", "masked"):
            logger.error("HEXGATE_TRACE_CONTENT must be none or masked, so content is left out.")
        self._content = Content(_mask, keep_masked=wanted == "masked")
        self._spans = scrubbing.SpanScrubber(self._content, _FRAMEWORK)
        self._logs = scrubbing.LogScrubber(self._content, _FRAMEWORK)
        self._scrubbing = scrubbing
        self._tracer: trace.Tracer | None = None

    def enter(self, caller: HexgateContext, agent: str, *, hosted: bool) -> None:
        with _lock:
            self._logs.guard(_logs.get_logger_provider())
            if self._tracer is None and providers.has_tracer_provider():
                self._tracer = trace.get_tracer("hexgate")
                self._instrument()
            # The application may have given the instrumentor a provider that is not the global one.
            theirs = _instrumentors_tracer()
            guarded = [self._spans.guard(tracer) for tracer in (self._tracer, theirs) if tracer]
        report_to(
            self._tracer or theirs, meters=providers.has_meter_provider(), remember=self._content.remember
        )
        run = self._scrubbing.RunLabels(
            caller.user_id, caller.session_id, caller.user_roles, f"google.runner.run.{agent}"
        )
        if not hosted:
            self._scrubbing.current_run.set(run)
        elif any(guarded) and (span := trace.get_current_span().get_span_context()).trace_flags.sampled:
            self._spans.claim(span, run)

    def _instrument(self) -> None:
        if isinstance(self._tracer, trace.NoOpTracer):
            return
        if not self._spans.guard(self._tracer):
            os.environ["ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS"] = "false"
            os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "NO_CONTENT"
            logger.warning(
                "The tracer provider is not the OpenTelemetry SDK's, so Hexgate cannot scrub its spans. "
                "ADK's content capture is now off, but error texts and other instrumentors' payloads remain."
            )
            return
        try:
            instrumentor = importlib.import_module(_INSTRUMENTOR).GoogleADKInstrumentor()
            if not instrumentor.is_instrumented_by_opentelemetry:
                from openinference.instrumentation import TraceConfig

                # A long history would push the other attributes over the span's limit before it is scrubbed.
                hide = None if self._content.keep_masked else True
                instrumentor.instrument(config=TraceConfig(hide_inputs=hide, hide_outputs=hide))
        except Exception as error:
            logger.warning("ADK is traced without OpenInference, which failed to start: %r", error)


_lock = threading.RLock()
_tracing: _Tracing | None = None
_looked = False


def trace_run(caller: HexgateContext, agent: str) -> None:
    """Called by HexgateRunner in the run's own contextvars.Context, before ADK starts."""
    _enter(caller, agent, hosted=False)


def trace_hosted_run(caller: HexgateContext, agent: str) -> None:
    """Called as a run begins under a runner that is not ours (`protect`, `wrap_google_agent`)."""
    _enter(caller, agent, hosted=True)


def _enter(caller: HexgateContext, agent: str, *, hosted: bool) -> None:
    global _tracing, _looked
    try:
        if not _looked:
            with _lock:
                try:
                    providers.export_as_configured()
                finally:
                    _looked = True
        if _tracing is None:
            if not (providers.any_is_set() or _instrumentors_tracer()):
                return
            with _lock:
                _tracing = _tracing or _Tracing()
        _tracing.enter(caller, agent, hosted=hosted)
    except Exception:
        logger.exception("Tracing could not be set up. Enforcement goes on.")


def _instrumentors_tracer() -> trace.Tracer | None:
    instrumentor = getattr(
        getattr(sys.modules.get(_INSTRUMENTOR), "GoogleADKInstrumentor", None), "_instance", None
    )
    if not getattr(instrumentor, "is_instrumented_by_opentelemetry", False):
        return None
    tracer = getattr(getattr(instrumentor, "_tracer", None), "__wrapped__", None)
    return None if isinstance(tracer, trace.ProxyTracer) else tracer


def _mask(value: Any, redact: Collection[str], secrets: Collection[str]) -> Any:
    masker = Masker(redact, shorten=False)
    if secrets:
        masker.arguments({"secret": list(secrets)})
    return masker.value(value)
