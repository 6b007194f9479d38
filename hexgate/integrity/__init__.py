"""Signs that an agent has been hijacked."""

from hexgate.integrity.detection import (
    UNSCANNED,
    Detector,
    DetectorError,
    Finding,
    LiteLLMDetector,
    Severity,
    result_text,
    run_detectors,
    scan,
    scan_message,
    scan_result,
)

__all__ = [
    "UNSCANNED",
    "Detector",
    "DetectorError",
    "Finding",
    "LiteLLMDetector",
    "Severity",
    "result_text",
    "run_detectors",
    "scan",
    "scan_message",
    "scan_result",
]
