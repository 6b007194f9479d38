"""What a tenant's token may reach. A route is closed to it unless the route says that it keeps to the tenant."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import Depends, HTTPException, Request

from hexgate.runtime.tenants import checked_tenant
from hexgate.server.access import Holder

F = TypeVar("F", bound=Callable[..., object])
OPEN_TO_TENANTS: set[object] = set()


def open_to_tenants(endpoint: F) -> F:
    """For a route that shows and changes nothing but the data of the caller's tenant."""
    OPEN_TO_TENANTS.add(endpoint)
    return endpoint


async def check_route(request: Request) -> None:
    """The application runs this before every route."""
    holder = request.state.holder
    if holder and holder.tenant is not None and request.scope["endpoint"] not in OPEN_TO_TENANTS:
        raise HTTPException(403, "this is for the operator's own staff, and your token is for one tenant")


def scope_of(holder: Holder, asked: str | None) -> str | None:
    """The tenant to keep to. The operator's staff may name any, and get all of them if they name none."""
    if holder.tenant is None:
        return checked_tenant(asked or None)
    if asked and asked != holder.tenant:
        raise HTTPException(403, "your token is for another tenant")
    return holder.tenant


async def _tenant(request: Request) -> str | None:
    return scope_of(request.state.holder, request.query_params.get("tenant"))


Tenant = Annotated[str | None, Depends(_tenant)]
