"""Roles against tools, and the form that explains a call."""

from functools import lru_cache
from itertools import islice
from typing import Any

from fastapi import APIRouter, Request, Response

from hexgate.analysis.matrix import matrix
from hexgate.runtime import UsageError
from hexgate.server import commands
from hexgate.server.door import Form
from hexgate.server.history import number
from hexgate.server.rendering import page
from hexgate.server.services import Served, Services

router = APIRouter()
_CELLS = 600
_MAX_PAGES = 100_000
_matrix = lru_cache(maxsize=16)(matrix)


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
    whole, at = _matrix(loaded.policy), number(request.query_params, "page", 1, _MAX_PAGES)
    size = max(1, _CELLS // len(whole.roles or [""]))
    rows = list(islice(whole.cells.items(), (at - 1) * size, at * size))
    return shown | {"roles": whole.roles, "rows": rows, "at": at, "more": len(whole.cells) > at * size}
