"""What `check` has to say about a policy that loads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from hexgate.analysis.calls import as_data, as_words
from hexgate.policy.faults import Fault, Span
from hexgate.runtime import Decision
from hexgate.runtime.text import visible


@dataclass(frozen=True, slots=True)
class Finding:
    """A fault and, where there is one, a call that shows it, as the engine decided that call."""

    fault: Fault
    example: Decision | None = None

    @property
    def code(self) -> str:
        return self.fault.code

    def __str__(self) -> str:
        if self.example is None:
            return str(self.fault)
        return f"{self.fault}\n" + visible(
            f"  example: {as_words(self.example.call)} -> {self.example.outcome}"
        )

    def as_data(self) -> dict[str, Any]:
        fault, example = self.fault, self.example
        return {
            "code": fault.code,
            "severity": fault.severity,
            "message": fault.message,
            "help": fault.help,
            "file": fault.span.file,
            "line": fault.span.line,
            "column": fault.span.column,
            "example": None if example is None else as_data(example.call) | {"outcome": example.outcome},
        }


def error(code: str, message: str, span: Span, help: str, example: Decision | None = None) -> Finding:
    return Finding(Fault(code, message, span, help), example)


def warning(code: str, message: str, span: Span, help: str, example: Decision | None = None) -> Finding:
    return Finding(Fault(code, message, span, help, "warning"), example)


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """In file order, and once each, however many roles inherit the rule."""
    unique: dict[tuple[str, int, int, str], Finding] = {}
    for finding in findings:
        span = finding.fault.span
        unique.setdefault((span.file, span.line, span.column, finding.fault.message), finding)
    return [unique[key] for key in sorted(unique)]
