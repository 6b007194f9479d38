"""The inbox of held calls."""

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from hexgate.approvals import ApprovalError
from hexgate.server import commands
from hexgate.server.filters import link
from hexgate.server.middleware import Caller, Form
from hexgate.server.query import paged
from hexgate.server.rendering import page
from hexgate.server.services import Served

router = APIRouter()
_PAGE = 20
_SETTLED = 10


@router.get("/")
def home(services: Served) -> Response:
    return RedirectResponse("/approvals" if services.control.requests(limit=1) else "/decisions", 303)


@router.get("/approvals")
def inbox(request: Request, services: Served, answered: str = "") -> Response:
    pending = paged(request.query_params, lambda most: services.control.requests(limit=most), _PAGE)
    settled = [each for each in services.control.requests(None, limit=5 * _PAGE) if each.status != "pending"]
    try:
        done = services.control.request(answered) if answered else None
    except ApprovalError:
        done = None
    return page(request, "approvals", pending=pending, settled=settled[:_SETTLED], done=done)


@router.get("/approvals/{request_id}")
def one(request: Request, services: Served, request_id: str) -> Response:
    return page(request, "approval", held=services.request(request_id))


@router.post("/approvals/{request_id}/{verb}")
def answer(services: Served, caller: Caller, request_id: str, verb: str, form: Form) -> Response:
    # A form has one value for each name, so each box that is ticked has a name of its own.
    ticked = [value for name, value in form.items() if name.startswith("allow_value_")]
    done = commands.answer(services, caller, request_id, verb, {**form, "allow_values": ticked})
    return RedirectResponse(link("/approvals", answered=done.id), 303)
