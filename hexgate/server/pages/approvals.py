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
from hexgate.server.tenancy import Tenant, open_to_tenants

router = APIRouter()
_PAGE = 20
_SETTLED = 10


@router.get("/")
@open_to_tenants
def home(services: Served, tenant: Tenant) -> Response:
    return RedirectResponse(
        "/approvals" if services.control.requests(limit=1, tenant=tenant) else "/decisions", 303
    )


@router.get("/approvals")
@open_to_tenants
def inbox(request: Request, services: Served, tenant: Tenant, answered: str = "") -> Response:
    pending = paged(
        request.query_params, lambda most: services.control.requests(limit=most, tenant=tenant), _PAGE
    )
    settled = [
        each
        for each in services.control.requests(None, limit=5 * _PAGE, tenant=tenant)
        if each.status != "pending"
    ]
    try:
        done = services.control.request(answered, tenant=tenant) if answered else None
    except ApprovalError:
        done = None
    return page(request, "approvals", pending=pending, settled=settled[:_SETTLED], done=done)


@router.get("/approvals/{request_id}")
@open_to_tenants
def one(request: Request, services: Served, tenant: Tenant, request_id: str) -> Response:
    return page(request, "approval", held=services.request(request_id, tenant))


@router.post("/approvals/{request_id}/{verb}")
@open_to_tenants
def answer(services: Served, caller: Caller, request_id: str, verb: str, form: Form) -> Response:
    # A form has one value for each name, so each box that is ticked has a name of its own.
    ticked = [value for name, value in form.items() if name.startswith("allow_value_")]
    done = commands.answer(services, caller, request_id, verb, {**form, "allow_values": ticked})
    return RedirectResponse(link("/approvals", answered=done.id), 303)
