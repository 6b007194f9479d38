"""The list of decisions, and one decision with its rule."""

from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from hexgate.audit.reading import Record
from hexgate.server.chart import chart
from hexgate.server.filters import place
from hexgate.server.history import MAX_COUNTED, Filter
from hexgate.server.policies import SHARED, Policies
from hexgate.server.rendering import page
from hexgate.server.services import Served

router = APIRouter()
_PAGE = 50
_LINES_BEFORE, _LINES_AFTER = 4, 7


class Excerpt(NamedTuple):
    line: int
    lines: list[tuple[int, str]]


@router.get("/decisions")
def listing(request: Request, services: Served, period: str | None = None) -> Response:
    wanted, behind = Filter.parse(request.query_params), services.catch_up()
    activity = services.history.activity(wanted, period)
    return page(
        request,
        "decisions",
        found=services.history.decisions(wanted, _PAGE),
        filtered=wanted != Filter(),
        activity=activity,
        chart=chart(activity),
        counted=MAX_COUNTED,
        behind=behind,
    )


@router.get("/decisions/{record_id}")
def one(request: Request, services: Served, record_id: str) -> Response:
    behind, record = services.catch_up(), services.decision(record_id)
    agent = record.get("root") or record.get("agent")
    return page(
        request,
        "decision",
        record=record,
        excerpt=_excerpt(services.policies, record),
        agent=agent,
        explainable=any(name in (agent, SHARED) for name in services.policies.names()),
        behind=behind,
    )


def _excerpt(policies: Policies, record: Record) -> Excerpt | None:
    """The lines around the rule, if the server has the very policy that made this decision."""
    name, _, number = place(record.get("rule")).rpartition(":")
    policy = policies.with_hash(record.get("policy")) if number.isdecimal() else None
    for source in policy.sources if policy else ():
        if policy and (len(policy.sources) == 1 or place(source.name) == name):
            line = int(number)
            first = max(1, line - _LINES_BEFORE)
            return Excerpt(line, list(enumerate(source.lines[first - 1 : line + _LINES_AFTER], first)))
    return None
