"""The geometry of the chart of outcomes, in per cent of its area."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, count
from typing import NamedTuple

from hexgate.server.history import Activity
from hexgate.server.indexing import PERIODS

_GAP = 0.14


class Bar(NamedTuple):
    """`parts` has the top and the height of each outcome's share, stacked from the bottom."""

    start: int
    end: int
    counts: Sequence[int]
    x: float
    width: float
    parts: Sequence[tuple[float, float]]


class Chart(NamedTuple):
    top: int
    bars: Sequence[Bar]
    time_format: str


def chart(activity: Activity) -> Chart:
    step, most = PERIODS[activity.period].step, max(map(sum, activity.steps.values()))
    top = next(
        round * 10**power for power in count() for round in (2, 4, 6, 8, 10) if round * 10**power >= most
    )
    slot, bars = 100 / len(activity.steps), []
    for at, (start, counts) in enumerate(activity.steps.items()):
        heights = [100 * each / top for each in counts]
        parts = [(100 - above, height) for above, height in zip(accumulate(heights), heights, strict=True)]
        bars.append(Bar(start, start + step, counts, (at + _GAP) * slot, (1 - 2 * _GAP) * slot, parts))
    return Chart(top, bars, "%H:%M:%S" if step < 60 else "%H:%M" if step <= 3600 else "%d %b")
