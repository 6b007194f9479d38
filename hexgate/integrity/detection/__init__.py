"""Find injected instructions in text. Detectors report; only the policy blocks."""

from hexgate.integrity.detection.detectors import Detector, run_detectors
from hexgate.integrity.detection.finding import UNSCANNED, Finding, Severity
from hexgate.integrity.detection.llm import DetectorError, LiteLLMDetector
from hexgate.integrity.detection.results import result_text, scan_result
from hexgate.integrity.detection.scanner import scan, scan_message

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
