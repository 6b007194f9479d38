"""Runs the built-in scanner and the user's detectors, without holding up the event loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache

from hexgate.integrity.detection import (
    UNSCANNED,
    Detector,
    Finding,
    result_text,
    run_detectors,
    scan,
    scan_result,
)
from hexgate.integrity.detection.results import small_text
from hexgate.runtime import UsageError
from hexgate.runtime.threads import in_thread

Scanner = Callable[[str], list[Finding]]
_MAX_DESCRIPTIONS = 4096


class Screen:
    """`clean_descriptions` need not be shown to it again."""

    def __init__(self, detectors: Iterable[Detector] | None) -> None:
        self._detectors = tuple(detectors) if isinstance(detectors, Iterable) else ()
        if not isinstance(detectors, Iterable | None) or not all(map(callable, self._detectors)):
            raise UsageError("detectors must be a list of functions, each from text to findings")
        self.clean_descriptions: set[str] = set()
        self._described: dict[str, list[Finding]] = {}

    async def value(self, value: object, scanner: Scanner) -> list[Finding]:
        """The findings of `scanner`, and of each detector, in all the strings of `value`."""
        text = small_text(value)
        findings = await scan_large(value, scanner) if text is None else scanner(text)
        if self._detectors:
            try:
                text = await in_thread(result_text, value) if text is None else text
            except UsageError:
                # The scanner has reported it as unscanned.
                return findings
            findings += await run_detectors(self._detectors, text) if text else ()
        return findings

    async def description(self, text: str) -> list[Finding]:
        findings = self._described.get(text)
        if findings is None:
            findings = _scan_description(text) + await run_detectors(self._detectors, text)
            if len(self._described) >= _MAX_DESCRIPTIONS:
                self._described.clear()
                self.clean_descriptions.clear()
            if not findings:
                self.clean_descriptions.add(text)
            # A detector that failed gets another try.
            if all(finding.kind != UNSCANNED for finding in findings):
                self._described[text] = findings
        return findings


async def scan_large(value: object, scanner: Scanner) -> list[Finding]:
    return await in_thread(scan_result, value, scanner)


_scan_description = lru_cache(maxsize=_MAX_DESCRIPTIONS)(scan)
