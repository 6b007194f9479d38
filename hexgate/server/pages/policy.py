"""Roles against tools, and the form that explains a call."""

from typing import Any

from fastapi import APIRouter, Request, Response

from hexgate.runtime import UsageError
from hexgate.server import commands
from hexgate.server.middleware import Form
from hexgate.server.policies import matrix_of
from hexgate.server.query import paged
from hexgate.server.rendering import page
from hexgate.server.services import Served, Services

router = APIRouter()
_CELLS = 600


@router.get("/policy")
def policy(request: Request, services: Served) -> Response:
    return page(request, "policy", asked={}, **_shown(request, services))


@router.post("/policy")
def explain(request: Request, services: Served, form: Form) -> Response:
    shown = _shown(request, services)
    fields = {**form, "roles": [role.strip() for role in form.get("roles", "").split(",") if role.strip()]}
    try:
        explanation = commands.explain(services, shown["agent"], fields)
    except UsageError as error:
        return page(request, "policy", 400, asked=form, problem=str(error), **shown)
    return page(request, "policy", asked=form, explanation=explanation, **shown)


def _shown(request: Request, services: Services) -> dict[str, Any]:
    names = services.policies.names()
    agent = request.query_params.get("agent", names[0] if names else "")
    loaded = services.policies.load(agent)
    shown = {"names": names, "agent": agent, "loaded": loaded, "public_key": services.policies.key.did}
    if loaded is None or loaded.policy is None:
        return shown
    whole = matrix_of(loaded.policy)
    size = max(1, _CELLS // len(whole.roles or [""]))
    return shown | {
        "roles": whole.roles,
        "rows": paged(request.query_params, lambda _: whole.cells.items(), size),
    }
