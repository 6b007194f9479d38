"""The list of decisions, and one decision with its rule."""

from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from hexgate.audit.reading import Record
from hexgate.server.chart import chart
from hexgate.server.filters import place
from hexgate.server.history import MAX_COUNTED, Filter
from hexgate.server.middleware import Caller
from hexgate.server.policies import SHARED, Policies
from hexgate.server.rendering import page
from hexgate.server.services import Served
from hexgate.server.tenancy import Tenant, open_to_tenants

router = APIRouter()
_PAGE = 50
_LINES_BEFORE, _LINES_AFTER = 4, 7


class Excerpt(NamedTuple):
    line: int
    lines: list[tuple[int, str]]


@router.get("/decisions")
@open_to_tenants
def listing(
    request: Request, services: Served, tenant: Tenant, caller: Caller, period: str | None = None
) -> Response:
    wanted, behind = Filter.parse(request.query_params, tenant), services.catch_up(tenant)
    activity = services.history.activity(wanted, period)
    return page(
        request,
        "decisions",
        found=services.history.decisions(wanted, _PAGE),
        filtered=wanted != Filter.parse({}, caller.tenant),
        activity=activity,
        chart=chart(activity),
        counted=MAX_COUNTED,
        behind=behind,
    )


@router.get("/decisions/{record_id}")
@open_to_tenants
def one(request: Request, services: Served, tenant: Tenant, caller: Caller, record_id: str) -> Response:
    behind, record = services.catch_up(tenant), services.decision(record_id, tenant)
    # The policy is the operator's, and its lines can name other tenants.
    is_staff = caller.tenant is None
    agent = record.get("root") or record.get("agent")
    return page(
        request,
        "decision",
        record=record,
        excerpt=_excerpt(services.policies, record) if is_staff else None,
        agent=agent,
        explainable=is_staff and any(name in (agent, SHARED) for name in services.policies.names()),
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
