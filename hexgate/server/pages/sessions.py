"""Recent ADK sessions, and one session's timeline."""

from fastapi import APIRouter, Request, Response

from hexgate.server.history import RECENT_DECISIONS, Filter
from hexgate.server.query import paged
from hexgate.server.rendering import page
from hexgate.server.services import Served

router = APIRouter()
_SESSIONS = 50
_PAGE = 100


@router.get("/sessions")
def listing(request: Request, services: Served, findings: str = "") -> Response:
    wanted, behind = Filter.parse(request.query_params), services.catch_up()
    found = services.history.sessions(wanted, findings_only=bool(findings))
    return page(
        request,
        "sessions",
        sessions=paged(request.query_params, lambda _: found, _SESSIONS),
        filtered=findings or wanted != Filter(),
        counted=RECENT_DECISIONS,
        behind=behind,
    )


@router.get("/sessions/timeline")
def timeline(request: Request, services: Served, user: str = "", session: str = "") -> Response:
    behind = services.catch_up()
    found = services.history.timeline(user, session, request.query_params, _PAGE)
    reports = services.reports(user, session)
    return page(request, "timeline", user=user, session=session, found=found, reports=reports, behind=behind)
