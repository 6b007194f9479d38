"""Bans, budgets and the state of the log."""

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from hexgate.server import commands
from hexgate.server.budgets import MAX_BUDGETS
from hexgate.server.door import Admin, Form
from hexgate.server.query import paged
from hexgate.server.rendering import page
from hexgate.server.services import Served

router = APIRouter()
_PAGE = 25


@router.get("/controls")
def controls(request: Request, services: Served, search: str = "") -> Response:
    given, wanted = request.query_params, search.strip().casefold()
    bans = [ban for ban in services.control.bans() if wanted in ban.name.casefold()]
    bans.sort(key=lambda ban: -ban.since)
    reading = services.budgets.latest(wanted)
    return page(
        request,
        "controls",
        bans=paged(given, lambda _: bans, _PAGE, "bans"),
        budgets=paged(given, lambda _: reading.budgets or (), _PAGE, "budgets"),
        reading=reading,
        most=MAX_BUDGETS,
        search=wanted,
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
