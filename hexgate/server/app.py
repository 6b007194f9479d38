"""The server, put together."""

from __future__ import annotations

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from hexgate.runtime import HexgateError, UsageError
from hexgate.server import api, pages
from hexgate.server.middleware import Door
from hexgate.server.rendering import Json, error_response, templates
from hexgate.server.services import Services
from hexgate.server.tenancy import check_route


def create_app(services: Services) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        for name in templates.list_templates():
            templates.get_template(name)
        with services.upkeep.running():
            yield

    services.control.notifier.start()
    app = FastAPI(
        openapi_url=None, redirect_slashes=False, lifespan=lifespan, dependencies=[Depends(check_route)]
    )
    app.state.services = services
    app.add_middleware(Door, services=services)
    for kind in (HTTPException, HexgateError):
        app.add_exception_handler(kind, error_response)
    for router in (api.router, *pages.ROUTERS):
        app.include_router(router)
    app.add_api_route("/healthz", _health, methods=["GET", "HEAD"])
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return app


def listen(host: str, port: int) -> socket.socket:
    """Bound before anything is printed, so that the link that is printed works. Port 0 takes a free one."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise UsageError(f"cannot listen on {host}:{port}: {error.strerror}; try another --port") from None
    # Accepted connections inherit this. Without it each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def web_server(services: Services, cert: Path | None = None, key: Path | None = None) -> uvicorn.Server:
    # No access log, as it would hold sign-in links and what people search for.
    config = uvicorn.Config(
        create_app(services),
        ssl_certfile=cert,
        ssl_keyfile=key,
        ws="none",
        access_log=False,
        log_config=None,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=5,
    )
    try:
        config.load()
    except OSError as error:
        raise UsageError(f"--tls-cert and --tls-key must be a PEM certificate and its key: {error}") from None
    return uvicorn.Server(config)


async def _health() -> Json:
    return Json({"status": "ok"})
