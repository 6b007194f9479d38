"""What every request passes before any route sees it. A route is closed unless it is named here."""

from __future__ import annotations

import asyncio
import hmac
from typing import Annotated
from urllib.parse import parse_qsl, urlencode

from fastapi import Depends, HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hexgate.server.access import Holder, form_token
from hexgate.server.rendering import error_response, is_api
from hexgate.server.services import Services
from hexgate.store import StoreError

MAX_BODY_BYTES = 64 * 1024
MAX_QUERY_BYTES = 16 * 1024
_BODY_SECONDS = 10
_MAX_FIELDS = 32
_SAFE = ("GET", "HEAD")
_OPEN = ("/healthz", "/login")
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        b"form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]
_HSTS = (b"strict-transport-security", b"max-age=31536000")


class Door:
    """Leaves `holder`, `session` and `body` in the request's state."""

    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services = app, services
        self._headers = _HEADERS + [_HSTS] * (services.address.secure and not services.address.local)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        caching = b"no-cache" if scope["path"].startswith("/static/") else b"no-store"

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *self._headers, (b"cache-control", caching)]
            await send(message)

        request = Request(scope, receive)
        with self._services.upkeep.serving():
            try:
                refusal = await self._admit(request)
            except (HTTPException, StoreError) as error:
                refusal = error_response(request, error)
            return await (refusal or self._app)(scope, receive, send_guarded)

    async def _admit(self, request: Request) -> Response | None:
        path, state = request.scope["path"], request.state
        state.holder, state.session, state.body = None, None, b""
        self._check_source(request)
        if path not in _OPEN and not path.startswith("/static/"):
            await run_in_threadpool(self._identify, request)
            if state.holder is None:
                return _ask_to_sign_in(request)
            if state.holder.kind == "runner" and path != "/api/policy":
                raise HTTPException(403, "a runner's key only reads /api/policy")
        if request.method not in _SAFE:
            state.body = await _read_body(request)
            if state.session and not hmac.compare_digest(
                (await form(request)).get("csrf", "").encode(), form_token(state.session).encode()
            ):
                raise HTTPException(403, "this form is out of date; go back, reload the page and try again")
        return None

    def _check_source(self, request: Request) -> None:
        address, headers = self._services.address, request.headers
        host = headers.get("host", "")
        if not address.answers(host, any_number=request.scope["path"] == "/healthz"):
            raise HTTPException(400, "this server does not answer to that host name; start it with --url")
        if len(request.scope["query_string"]) > MAX_QUERY_BYTES:
            raise HTTPException(414, f"a query has at most {MAX_QUERY_BYTES >> 10} KiB")
        foreign = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        foreign = foreign or not address.is_own(headers.get("origin", address.url), host)
        if foreign and (
            request.method not in _SAFE or headers.get("sec-fetch-dest", "document") != "document"
        ):
            raise HTTPException(403, "requests from other sites are refused")

    def _identify(self, request: Request) -> None:
        access, state = self._services.access, request.state
        if (token := _bearer(request)) is not None:
            state.holder = access.holder_of(token)
        elif not is_api(request) and (session := request.cookies.get(self._services.address.cookie)):
            state.holder, state.session = access.holder_of(session, session=True), session


def _bearer(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _ask_to_sign_in(request: Request) -> Response:
    if is_api(request):
        message = "send a token from `hexgate keys create` as `Authorization: Bearer TOKEN`"
        if _bearer(request):
            message = "this token is unknown, expired or revoked; `hexgate keys list` shows those in force"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    wanted = request.scope["raw_path"] + b"?" + request.scope["query_string"]
    back = urlencode({"next": wanted.removesuffix(b"?")}) if request.method in _SAFE else ""
    return RedirectResponse(f"/login?{back}", 303)


async def _read_body(request: Request) -> bytes:
    body = b""
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"a request's body has at most {MAX_BODY_BYTES >> 10} KiB")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the request's body did not arrive") from None
    return body


async def form(request: Request) -> dict[str, str]:
    try:
        return dict(parse_qsl(request.state.body.decode(), max_num_fields=_MAX_FIELDS, errors="strict"))
    except ValueError:
        raise HTTPException(400, "this is not a form of the console") from None


async def _holder(request: Request) -> Holder:
    holder: Holder = request.state.holder
    return holder


async def _admin(request: Request) -> Holder:
    holder = await _holder(request)
    if not holder.admin:
        raise HTTPException(403, "this takes a key made with `hexgate keys create NAME --admin`")
    return holder


Form = Annotated[dict[str, str], Depends(form)]
Caller = Annotated[Holder, Depends(_holder)]
Admin = Annotated[Holder, Depends(_admin)]
