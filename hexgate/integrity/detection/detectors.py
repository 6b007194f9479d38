"""The extension point: any callable from text to findings."""

import inspect
import logging
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias

from hexgate.integrity.detection.finding import UNSCANNED, Finding, Severity

Detector: TypeAlias = Callable[[str], Iterable[Finding] | Awaitable[Iterable[Finding]]]
"""A function, sync or async, that returns no findings for clean text and raises when it cannot tell."""

_log = logging.getLogger(__name__)


async def run_detectors(detectors: Iterable[Detector], text: str) -> list[Finding]:
    """The findings of each detector in turn. A sync detector runs on the caller's loop.

    One that raises, or returns anything but findings, adds an `unscanned` finding, and the rest still run.
    """
    findings: list[Finding] = []
    for detector in detectors:
        try:
            answer = detector(text)
            findings += [
                _checked(found) for found in (await answer if inspect.isawaitable(answer) else answer)
            ]
        except Exception as error:  # The boundary with users' code.
            # The error's message may quote the scanned text, so only its type is logged.
            name = getattr(detector, "__name__", type(detector).__name__)
            _log.warning("detector %s failed with %s", name, type(error).__name__)
            findings.append(Finding(UNSCANNED, Severity.HIGH, 0, len(text)))
    return findings


def _checked(finding: object) -> Finding:
    if not isinstance(finding, Finding):
        raise TypeError("a detector returns findings")
    return Finding(str(finding.kind), Severity(finding.severity), _place(finding.start), _place(finding.end))


def _place(position: int) -> int:
    return min(max(0, int(position)), sys.maxsize)
