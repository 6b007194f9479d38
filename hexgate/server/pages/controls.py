"""Bans, budgets and the state of the log."""

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from hexgate.limits import Ban
from hexgate.server import commands
from hexgate.server.budgets import MAX_BUDGETS
from hexgate.server.filters import link
from hexgate.server.history import Filter
from hexgate.server.middleware import Admin, Form
from hexgate.server.query import paged
from hexgate.server.rendering import page
from hexgate.server.services import Served, Services
from hexgate.server.tenancy import Tenant, open_to_tenants

router = APIRouter()
_PAGE = 25


@router.get("/controls")
@open_to_tenants
def controls(
    request: Request, services: Served, tenant: Tenant, search: str = "", kind: str = "", name: str = ""
) -> Response:
    """`kind` and `name` are those of a ban that was just made."""
    given, wanted = request.query_params, search.strip().casefold()
    bans = [ban for ban in services.control.bans(tenant=tenant) if wanted in ban.name.casefold()]
    bans.sort(key=lambda ban: -ban.since)
    made = next((ban for ban in bans if (ban.kind, ban.name) == (kind, name)), None)
    reading = services.budgets.latest(wanted, tenant)
    return page(
        request,
        "controls",
        bans=paged(given, lambda _: bans, _PAGE, "bans"),
        budgets=paged(given, lambda _: reading.budgets or (), _PAGE, "budgets"),
        reading=reading,
        most=MAX_BUDGETS,
        search=wanted,
        unmatched=made if made and not _has_calls(services, made) else None,
        checking=services.upkeep.checking,
    )


def _has_calls(services: Services, ban: Ban) -> bool:
    services.catch_up()
    return bool(services.history.decisions(Filter.parse({ban.kind: ban.name}, ban.tenant), 1).records)


@router.post("/controls/ban")
@open_to_tenants
def ban(services: Served, admin: Admin, form: Form) -> Response:
    made = commands.ban(services, admin, form)
    return RedirectResponse(link("/controls", kind=made.kind, name=made.name), 303)


@router.post("/controls/lift")
@open_to_tenants
def lift(request: Request, services: Served, admin: Admin) -> Response:
    commands.lift(services, admin, request.query_params)
    return RedirectResponse("/controls", 303)


@router.post("/controls/check")
def check(services: Served) -> Response:
    services.upkeep.check_soon()
    return RedirectResponse("/controls", 303)
