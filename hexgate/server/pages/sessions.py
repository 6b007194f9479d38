"""Recent ADK sessions, and one session's timeline."""

from fastapi import APIRouter, Request, Response

from hexgate.server.history import RECENT_DECISIONS, Filter
from hexgate.server.middleware import Caller
from hexgate.server.query import paged
from hexgate.server.rendering import page
from hexgate.server.services import Served
from hexgate.server.tenancy import Tenant, open_to_tenants

router = APIRouter()
_SESSIONS = 50
_PAGE = 100


@router.get("/sessions")
@open_to_tenants
def listing(
    request: Request, services: Served, tenant: Tenant, caller: Caller, findings: str = ""
) -> Response:
    wanted, behind = Filter.parse(request.query_params, tenant), services.catch_up(tenant)
    found = services.history.sessions(wanted, findings_only=bool(findings))
    return page(
        request,
        "sessions",
        sessions=paged(request.query_params, lambda _: found, _SESSIONS),
        filtered=findings or wanted != Filter.parse({}, caller.tenant),
        counted=RECENT_DECISIONS,
        behind=behind,
    )


@router.get("/sessions/timeline")
@open_to_tenants
def timeline(
    request: Request, services: Served, tenant: Tenant, user: str = "", session: str = ""
) -> Response:
    behind = services.catch_up(tenant)
    found = services.history.timeline(user, session, request.query_params, _PAGE, tenant)
    reports = services.reports(user, session, tenant)
    return page(
        request,
        "timeline",
        user=user,
        session=session,
        tenant=tenant,
        found=found,
        reports=reports,
        behind=behind,
    )
