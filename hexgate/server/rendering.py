"""Answers: pages, JSON and errors."""

from __future__ import annotations

import json
import logging
import time
from dataclasses import fields, is_dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import Request
from jinja2 import ChainableUndefined, Environment, PackageLoader
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response

from hexgate.approvals import ApprovalError
from hexgate.audit import VerificationError
from hexgate.runtime import HexgateError, UsageError
from hexgate.runtime.decision import duration
from hexgate.server import filters, index_sql
from hexgate.server.access import form_token
from hexgate.server.indexing import OUTCOMES, PERIODS
from hexgate.store import StoreError

logger = logging.getLogger("hexgate")

_STATUS = {UsageError: 400, ApprovalError: 409, VerificationError: 409, HexgateError: 503}


class _Templates(Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # A record's fields come before a dict's methods, and looking there first is several times quicker.
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


templates = _Templates(
    loader=PackageLoader("hexgate.server"),
    autoescape=True,
    finalize=filters.plain,
    undefined=ChainableUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
for _name in ("amount", "as_json", "brief", "exact", "lines", "place", "prose", "relative", "size", "when"):
    templates.filters[_name] = getattr(filters, _name)
templates.filters["duration"] = duration
templates.globals.update(link=filters.link, OUTCOMES=OUTCOMES, PERIODS=PERIODS)


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        try:
            return orjson.dumps(content, default=str)
        except orjson.JSONEncodeError:
            # A name can hold half a character, which only this encoder writes.
            return json.dumps(content, default=_as_data).encode()


def _as_data(value: Any) -> Any:
    return (
        {each.name: getattr(value, each.name) for each in fields(value)}
        if is_dataclass(value)
        else str(value)
    )


def is_api(request: Request) -> bool:
    return bool(request.scope["path"] == "/api" or request.scope["path"].startswith("/api/"))


def page(request: Request, name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    services, state = request.app.state.services, request.state
    person = state.holder if state.holder and state.holder.kind == "person" else None
    if person and name != "error":
        values["waiting"] = services.control.store.read(
            partial(index_sql.waiting, now=time.time(), tenant=person.tenant)
        )
    html = templates.get_template(f"{name}.html").render(
        person=person,
        csrf=form_token(state.session) if state.session else "",
        # The state of the log counts and names every tenant's records.
        log=services.upkeep.log if person and person.tenant is None else None,
        query=dict(request.query_params),
        **values,
    )
    return HTMLResponse(html, status)


def error_response(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    else:
        status, message = next(code for kind, code in _STATUS.items() if isinstance(error, kind)), str(error)
    if isinstance(error, StoreError):
        logger.error("%s", error)
        message = "the store is not answering; the server's own log says why"
    if is_api(request):
        return Json({"error": filters.plain(message)}, status, headers)
    return page(request, "error", status, heading=HTTPStatus(status).phrase, message=message)
