"""Finds the application's OpenTelemetry providers, and makes them from the `OTEL_*` variables if it has none."""

import importlib
import logging
import os
from typing import Any

from opentelemetry import _logs, metrics, trace

logger = logging.getLogger("hexgate")

_API = ("opentelemetry.trace", "opentelemetry.metrics", "opentelemetry._logs")
_PROTOCOLS = {"http/protobuf": "http", "grpc": "grpc"}


def has_tracer_provider() -> bool:
    return _is_real(trace.get_tracer_provider())


def has_meter_provider() -> bool:
    return _is_real(metrics.get_meter_provider())


def any_is_set() -> bool:
    return has_tracer_provider() or has_meter_provider() or _is_real(_logs.get_logger_provider())


def export_as_configured() -> None:
    """Set a global provider for each signal that has an OTLP endpoint and no provider."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return
    unset = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    if unset and (exporter := _exporter("TRACES", "trace_exporter", "OTLPSpanExporter")):
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
    if not has_meter_provider() and (
        exporter := _exporter("METRICS", "metric_exporter", "OTLPMetricExporter")
    ):
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(exporter)]))


def _is_real(provider: object) -> bool:
    # The API's own packages define only stand-ins and providers that do nothing.
    return not type(provider).__module__.startswith(_API)


def _exporter(signal: str, module: str, name: str) -> Any:
    def setting(what: str) -> str:
        own, shared = f"OTEL_EXPORTER_OTLP_{signal}_{what}", f"OTEL_EXPORTER_OTLP_{what}"
        return (os.environ.get(own) or os.environ.get(shared) or "").strip()

    chosen = os.environ.get(f"OTEL_{signal}_EXPORTER", "").lower()
    if not ("otlp" in chosen if chosen else setting("ENDPOINT")):
        return None
    protocol = setting("PROTOCOL").lower() or "http/protobuf"
    if protocol not in _PROTOCOLS:
        logger.error("No %s are exported: the OTLP protocol must be http/protobuf or grpc.", signal.lower())
        return None
    package = f"opentelemetry.exporter.otlp.proto.{_PROTOCOLS[protocol]}"
    try:
        return getattr(importlib.import_module(f"{package}.{module}"), name)()
    except ImportError:
        logger.error("No %s are exported: install %s.", signal.lower(), package.replace(".", "-"))
        return None
