"""Signing in to the console, and out."""

import re

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from hexgate.server.access import SESSION_SECONDS
from hexgate.server.middleware import Form
from hexgate.server.rendering import page
from hexgate.server.services import Served, Services
from hexgate.server.tenancy import open_to_tenants

router = APIRouter()
_OWN_PATH = re.compile(r"/[a-z][!-\[\]-~]*")


@router.get("/login")
def by_link(request: Request, services: Served, code: str = "") -> Response:
    if not code:
        return page(request, "login")
    if session := services.access.sign_in(code, link=True):
        return _signed_in(services, session, "/")
    if services.access.holder_of(request.cookies.get(services.address.cookie, ""), session=True):
        return RedirectResponse("/", 303)
    return page(request, "login", 401, problem="That link was used already, or has expired.")


@router.post("/login")
def by_key(request: Request, services: Served, form: Form) -> Response:
    if session := services.access.sign_in(form.get("token", "").strip()):
        wanted = request.query_params.get("next", "")
        return _signed_in(services, session, wanted if _OWN_PATH.fullmatch(wanted) else "/")
    return page(request, "login", 401, problem="That is not a person's token, or it was revoked.")


@router.post("/logout")
@open_to_tenants
def sign_out(request: Request, services: Served) -> Response:
    services.access.sign_out(request.state.session or "")
    response = RedirectResponse("/login", 303)
    response.delete_cookie(services.address.cookie, secure=services.address.secure, httponly=True)
    return response


def _signed_in(services: Services, session: str, path: str) -> Response:
    response, address = RedirectResponse(path, 303), services.address
    response.set_cookie(address.cookie, session, SESSION_SECONDS, secure=address.secure, httponly=True)
    return response
