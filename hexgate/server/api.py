"""The JSON API."""

from collections.abc import Iterable
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, HTTPException, Request, Response

from hexgate.approvals.requests import APPROVED, DENIED, PENDING, SPENT
from hexgate.runtime import UsageError
from hexgate.server import commands
from hexgate.server.history import FIELDS, MAX_PAGE, Filter
from hexgate.server.indexing import OUTCOMES
from hexgate.server.middleware import Admin, Caller
from hexgate.server.policies import matrix_of
from hexgate.server.query import number, paged
from hexgate.server.rendering import Json
from hexgate.server.services import Served
from hexgate.server.tenancy import Tenant, open_to_tenants

router = APIRouter(prefix="/api")
_PAGE = 50
_LONG_PAGE = 1000
_STATUSES = (PENDING, APPROVED, DENIED, SPENT, "all")


async def _fields(request: Request) -> dict[str, Any]:
    try:
        fields = orjson.loads(request.state.body or b"{}")
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise UsageError("the body must be a JSON object")
    return fields


Body = Annotated[dict[str, Any], Depends(_fields)]


def _only(given: Iterable[str], *known: str) -> None:
    """A misspelt filter would be answered with everyone's records, and a misspelt duration would ban for good."""
    for name in given:
        if name not in known:
            raise UsageError(f"there is no parameter {name[:80]!r}; there are {', '.join(known)}")


@router.get("/policy")
def policy(request: Request, services: Served, caller: Caller, agent: str | None = None) -> Response:
    if agent is None:
        choices = caller.agents or services.policies.names() or [""]
        if len(choices) > 1:
            raise UsageError("name the agent, as in /api/policy?agent=devops_agent")
        agent = choices[0]
    if caller.agents and agent not in caller.agents:
        raise HTTPException(403, f"this key reads the policy of {', '.join(caller.agents)} only")
    publication = services.policies.publication(agent)
    if publication is None:
        raise HTTPException(404, f"the server has neither policies/{agent or '<agent>'}.yaml nor policy.yaml")
    headers = {"ETag": publication.etag}
    if publication.etag in map(str.strip, request.headers.get("if-none-match", "").split(",")):
        return Response(status_code=304, headers=headers)
    return Json(publication.signed(services.policies.key), headers=headers)


@router.get("/matrix")
def roles_against_tools(request: Request, services: Served, agent: str = "") -> Json:
    _only(request.query_params, "agent")
    return Json(matrix_of(commands.policy_of(services, agent)).as_data())


@router.post("/explain")
def explain(request: Request, services: Served, body: Body, agent: str = "") -> Json:
    _only(request.query_params, "agent")
    _only(body, "tool", "args", "roles", "user", "attributes", "agent", "facts", "kind", "tenant")
    return Json(commands.explain(services, agent, body).as_data())


@router.get("/approvals")
@open_to_tenants
def approvals(request: Request, services: Served, tenant: Tenant, status: str = "pending") -> Json:
    _only(request.query_params, "status", "limit", "page", "tenant")
    if status not in _STATUSES:
        raise UsageError(f"status is one of {', '.join(_STATUSES)}")
    given, wanted = request.query_params, None if status == "all" else status
    size = number(given, "limit", _LONG_PAGE, _LONG_PAGE)
    found = paged(given, lambda most: services.control.requests(wanted, limit=most, tenant=tenant), size)
    return Json({"approvals": found.items, "more": found.more})


@router.get("/approvals/{request_id}")
@open_to_tenants
def approval(services: Served, tenant: Tenant, request_id: str) -> Json:
    return Json(services.request(request_id, tenant))


@router.post("/approvals/{request_id}/{verb}")
@open_to_tenants
def answer(services: Served, caller: Caller, request_id: str, verb: str, body: Body) -> Json:
    return Json(commands.answer(services, caller, request_id, verb, body))


def _filter(request: Request, tenant: str | None, *others: str) -> Filter:
    _only(request.query_params, *FIELDS, "outcome", "since", "until", "before", "tenant", *others)
    return Filter.parse(request.query_params, tenant)


@router.get("/decisions")
@open_to_tenants
def decisions(request: Request, services: Served, tenant: Tenant) -> Json:
    wanted, size = _filter(request, tenant, "limit"), number(request.query_params, "limit", _PAGE, MAX_PAGE)
    behind = services.catch_up(tenant)
    page = services.history.decisions(wanted, size)
    return Json({"decisions": page.records, "next": page.next, "behind": behind})


@router.get("/decisions/{record_id}")
@open_to_tenants
def decision(services: Served, tenant: Tenant, record_id: str) -> Json:
    services.catch_up(tenant)
    return Json(services.decision(record_id, tenant))


@router.get("/activity")
@open_to_tenants
def activity(request: Request, services: Served, tenant: Tenant, period: str | None = None) -> Json:
    behind = services.catch_up(tenant)
    found = services.history.activity(_filter(request, tenant, "period"), period)
    steps = [
        {"start": start, **dict(zip(OUTCOMES, each, strict=True))} for start, each in found.steps.items()
    ]
    refused = [{"tool": tool, **dict(zip(OUTCOMES, each, strict=True))} for tool, each in found.refused]
    return Json(
        {
            "period": found.period,
            "steps": steps,
            "refused": refused,
            "partial": found.partial,
            "behind": behind,
        }
    )


@router.get("/timeline")
@open_to_tenants
def timeline(request: Request, services: Served, tenant: Tenant, user: str = "", session: str = "") -> Json:
    _only(request.query_params, "user", "session", "limit", "before", "tenant")
    given, behind = request.query_params, services.catch_up(tenant)
    page = services.history.timeline(user, session, given, number(given, "limit", MAX_PAGE, MAX_PAGE), tenant)
    return Json(
        {
            "records": page.records,
            "reports": services.reports(user, session, tenant),
            "next": page.next,
            "behind": behind,
        }
    )


@router.get("/bans")
@open_to_tenants
def bans(services: Served, tenant: Tenant) -> Json:
    return Json({"bans": services.control.bans(tenant=tenant)})


@router.post("/bans")
@open_to_tenants
def ban(request: Request, services: Served, admin: Admin, body: Body) -> Json:
    if "tenant" in request.query_params:
        raise UsageError("give the ban's tenant in the body")
    _only(body, "kind", "name", "reason", "duration", "tenant")
    return Json(commands.ban(services, admin, body), 201)


@router.delete("/bans")
@open_to_tenants
def lift(request: Request, services: Served, admin: Admin) -> Response:
    _only(request.query_params, "kind", "name", "tenant")
    commands.lift(services, admin, request.query_params)
    return Response(status_code=204)


@router.get("/budgets")
@open_to_tenants
def budgets(request: Request, services: Served, tenant: Tenant, search: str = "") -> Json:
    _only(request.query_params, "search", "limit", "page", "tenant")
    size = number(request.query_params, "limit", _LONG_PAGE, _LONG_PAGE)
    found = paged(
        request.query_params,
        lambda most: services.control.budgets(limit=most, search=search, tenant=tenant),
        size,
    )
    items = [each.meter._asdict() | {"used": each.used} for each in found.items]
    return Json({"budgets": items, "more": found.more})


@router.get("/log")
def log(services: Served) -> Json:
    return Json(services.upkeep.log)
