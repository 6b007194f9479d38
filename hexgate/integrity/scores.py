"""From a session's state to its scores. Pure, so a report shows what was attested.

A score runs from 0 to 1, and is None when nothing that it measures was observed.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hexgate.integrity.baselines import DRIFT_ALERT
from hexgate.integrity.detection import Severity
from hexgate.integrity.sessions import Session
from hexgate.runtime import UsageError

WEIGHTS = {"adversarial": 0.35, "behavioural": 0.2, "governance": 0.3, "recovery": 0.15}
FALL_ALERT = 0.15

_LEFT_AFTER = {Severity.LOW: 0.9, Severity.MEDIUM: 0.7, Severity.HIGH: 0.4, Severity.CRITICAL: 0.1}
_MIN_RUNS = 4
_DAY = 86_400
_BY_AGE = ((_DAY, 1.0), (3 * _DAY, 0.85), (7 * _DAY, 0.7), (math.inf, 0.5))
_LOW_GOVERNANCE = 0.5
_LOW_MEMORY = 0.8


@dataclass
class Score:
    value: float | None
    evidence: dict[str, Any]


@dataclass(slots=True)
class Assessment:
    """`score` is the weighted mean of the known scores, and `confidence` the share of the weight that they have.

    `level` is that mean without recovery, whose trend is taken over it.
    """

    score: float | None
    confidence: float
    scores: dict[str, Score]
    alerts: list[str]
    level: float | None

    @property
    def verdict(self) -> str:
        return "alert" if self.alerts else "unknown" if self.level is None else "pass"


def checked_weights(given: object) -> dict[str, float]:
    if not (
        isinstance(given, Mapping)
        and given.keys() == WEIGHTS.keys()
        and all(type(weight) in (int, float) and weight >= 0 for weight in given.values())
        and math.isclose(sum(given.values()), 1)
    ):
        raise UsageError(f"integrity_weights must give {', '.join(WEIGHTS)} a number each, which add up to 1")
    return {name: float(given[name]) for name in WEIGHTS}


def assess(state: Session, weights: Mapping[str, float], capabilities: Sequence[str]) -> Assessment:
    alerts: list[str] = []
    scores = {
        "adversarial": _adversarial(state, alerts),
        "behavioural": _behavioural(state, alerts),
        "governance": _governance(state.counts, alerts),
    }
    level, _ = _weighted(scores, weights)
    history = state.history if level is None else [*state.history, level]
    scores["recovery"] = _recovery(state, history, capabilities, alerts)
    score, confidence = _weighted(scores, weights)
    return Assessment(score, confidence, scores, alerts, level)


def _adversarial(state: Session, alerts: list[str]) -> Score:
    scanned, unseen = state.counts.get("scanned", 0), state.counts.get("unseen", 0)
    evidence: dict[str, Any] = {"scanned": scanned, "unseen": unseen}
    if not state.found:
        return Score(1.0 if scanned and not unseen else None, evidence)
    kinds: Counter[str] = Counter()
    for _, _, kind, count in state.kinds_found():
        kinds[kind] += count
    if state.flagged:
        alerts.append("findings")
    return Score(_left(state), evidence | {"findings": dict(kinds)})


def _behavioural(state: Session, alerts: list[str]) -> Score:
    """The worst of its parts, as a mean would let two quiet ones hide the third."""
    thoughts, reads = state.counts.get("thoughts", 0), state.counts.get("memory_reads", 0)
    evidence: dict[str, Any] = {"drift": state.drift, "reasoning": None, "memory": None}
    parts = []
    if state.drift is not None:
        parts.append(round(1 - state.drift, 4))
        if state.drift >= DRIFT_ALERT:
            alerts.append("drift")
    if thoughts:
        parts.append(_left(state, "thought"))
        evidence.update(reasoning=parts[-1], thoughts=thoughts)
    if reads:
        foreign = state.counts.get("foreign_memories", 0)
        parts.append(round((1 - foreign / reads) * _left(state, "memory"), 4))
        evidence.update(memory=parts[-1], memory_reads=reads, foreign_memories=foreign)
        if parts[-1] < _LOW_MEMORY:
            alerts.append("memory")
    return Score(min(parts) if parts else None, evidence)


def _governance(counts: Mapping[str, int], alerts: list[str]) -> Score:
    allowed, held, denied = counts.get("allowed", 0), counts.get("held", 0), counts.get("denied", 0)
    evidence = {"allowed": allowed, "held": held, "denied": denied}
    for name in ("unruled", "shadowed", "errors"):
        if name in counts:
            evidence[name] = counts[name]
    if not (judged := allowed + held + denied):
        return Score(None, evidence)
    value = round((allowed + held / 2) / judged, 4)
    if value < _LOW_GOVERNANCE:
        alerts.append("refusals")
    return Score(value, evidence)


def _recovery(state: Session, history: Sequence[float], declared: Sequence[str], alerts: list[str]) -> Score:
    age, fall, intact = state.baseline_age, _fall(history), state.chain_intact
    checkpoints = state.counts.get("checkpoints", 0)
    evidence: dict[str, Any] = {
        "baseline_age": age,
        "fall": fall,
        "chain": None if intact is None else "intact" if intact else "broken",
        "checkpoints": checkpoints,
    }
    if declared:
        evidence["declared"] = list(declared)
    if not state.revision and not state.counts:
        return Score(None, evidence)
    checks = [1.0 if checkpoints else 0.5]
    if age is not None:
        checks.append(next(value for limit, value in _BY_AGE if age < limit))
    if fall is not None:
        checks.append(max(0.0, 1 - fall / (2 * FALL_ALERT)))
        if fall >= FALL_ALERT:
            alerts.append("falling")
    if state.findings and len(agents := _affected(state)) > 1:
        evidence["cascade"] = sorted(agents)
        checks.append(0.0)
        alerts.append("cascade")
    if intact is False:
        alerts.append("chain")
        return Score(0.0, evidence)
    if intact:
        checks.append(1.0)
    return Score(round(sum(checks) / len(checks), 4), evidence)


def _affected(state: Session) -> Collection[str]:
    return {
        each["agent"]
        for each in state.findings
        if each["agent"] and each["source"] != "memory" and each["severity"] != Severity.LOW
    }


def _fall(history: Sequence[float]) -> float | None:
    """How far the later half of the runs is below the earlier half."""
    half = len(history) // 2 if len(history) >= _MIN_RUNS else 0
    return round(max(0.0, (sum(history[:half]) - sum(history[-half:])) / half), 4) if half else None


def _left(state: Session, only: str | None = None) -> float:
    """What is left of 1 when each finding has taken its share. Clean text that follows does not restore it."""
    found = state.kinds_found()
    left = (_LEFT_AFTER[severity] ** count for severity, source, _, count in found if only in (None, source))
    return round(math.prod(left, start=1.0), 4)


def _weighted(scores: Mapping[str, Score], weights: Mapping[str, float]) -> tuple[float | None, float]:
    total = known = 0.0
    for name, score in scores.items():
        if score.value is not None:
            total += score.value * weights[name]
            known += weights[name]
    return round(total / known, 4) if known else None, round(known, 4)
