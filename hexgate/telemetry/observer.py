"""Reports each decision of a run, once there is somewhere to report to."""

from hexgate.gate.observer import Decided, Observer, RunInfo
from hexgate.telemetry.decisions import report_decision


class _Reporter(Observer):
    def __init__(self, shadow: bool) -> None:
        self._shadow = shadow

    def decided(self, decided: Decided) -> None:
        decision, _, tool, record, seconds = decided
        report_decision(decision, tool=tool, record=record, shadow=self._shadow, seconds=seconds)


def telemetry_observer(run: RunInfo) -> Observer:
    return _Reporter(run.shadow)
