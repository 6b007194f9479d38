"""Bans, budgets and the state of the log."""

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from hexgate.server import commands
from hexgate.server.door import Admin, Form
from hexgate.server.rendering import page
from hexgate.server.services import Served

router = APIRouter()
_BUDGETS_READ, _BUDGETS_SHOWN = 200, 25


@router.get("/controls")
def controls(request: Request, services: Served) -> Response:
    return page(
        request,
        "controls",
        bans=services.control.bans(),
        budgets=services.control.budgets(limit=_BUDGETS_READ)[:_BUDGETS_SHOWN],
        budgets_read=_BUDGETS_READ,
        checking=services.upkeep.checking,
    )


@router.post("/controls/ban")
def ban(services: Served, admin: Admin, form: Form) -> Response:
    commands.ban(services, admin, form)
    return RedirectResponse("/controls", 303)


@router.post("/controls/lift")
def lift(request: Request, services: Served, admin: Admin) -> Response:
    commands.lift(services, admin, request.query_params)
    return RedirectResponse("/controls", 303)


@router.post("/controls/check")
def check(services: Served) -> Response:
    services.upkeep.check_soon()
    return RedirectResponse("/controls", 303)
