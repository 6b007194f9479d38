"""One bounded JSON request. Every socket that this package opens is opened here.

httpx is imported on first use, so that checking trust against a folder never loads it.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from hexgate.identity.errors import InvalidObjectError, ServiceError
from hexgate.identity.wire import DAY, Json, parse_object
from hexgate.runtime import UsageError

if TYPE_CHECKING:
    import ssl

    import httpx

TIMEOUT = 30.0
MAX_ANSWER_BYTES = 16 << 20
MAX_RETRY_AFTER = DAY
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def service_url(url: str, setting: str) -> str:
    """`url`, if keys and trust may travel over it."""
    try:
        parts = urlsplit(url)
        private = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)
        usable = private and parts.hostname and parts.port != 0 and parts.username is None
    except ValueError:
        usable = False
    if not usable:
        raise UsageError(f"{setting} must be an https:// URL (or http:// on localhost) with no user name")
    return url


def request(url: str, body: Json | None = None, headers: Mapping[str, str] | None = None) -> Json:
    """GET `url`, or POST `body` to it, and return the object in a 2xx answer. Redirects are refused."""
    import httpx

    method = "GET" if body is None else "POST"
    parts = urlsplit(url)
    what = f"{method} {parts.netloc}{parts.path}"
    # Uncompressed, so that the bound on bytes received is also a bound on memory.
    sent = {"Accept": "application/json", "Accept-Encoding": "identity", **(headers or {})}
    try:
        with (
            httpx.Client(timeout=TIMEOUT, verify=_tls(), trust_env=parts.hostname not in _LOOPBACK) as client,
            client.stream(method, url, json=body, headers=sent) as response,
        ):
            content = _read(response, what)
    except httpx.ConnectError as error:
        raise ServiceError(f"{what} failed: cannot connect: {error}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # httpx quotes a header that it cannot send, and that header may be the API key.
        raise ServiceError(f"{what} failed: {type(error).__name__}") from None
    if not response.is_success:
        raise _refusal(what, response, content)
    try:
        return parse_object(content)
    except InvalidObjectError as error:
        raise ServiceError(f"cannot use the answer to {what}: {error}") from None


@functools.cache
def _tls() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()


def _read(response: httpx.Response, what: str) -> bytes:
    deadline = time.monotonic() + TIMEOUT
    content = bytearray()
    for chunk in response.iter_raw():
        content += chunk
        if len(content) > MAX_ANSWER_BYTES:
            raise ServiceError(f"the answer to {what} is larger than {MAX_ANSWER_BYTES} bytes")
        if time.monotonic() > deadline:
            raise ServiceError(f"the answer to {what} took longer than {TIMEOUT:g} s")
    return bytes(content)


def _refusal(what: str, response: httpx.Response, content: bytes) -> ServiceError:
    answer: Json = {}
    with contextlib.suppress(InvalidObjectError):
        answer = parse_object(content)
    said = answer.get("error") or answer.get("detail")
    return ServiceError(
        f"{what} answered {response.status_code}" + (f" {str(said)[:200]!r}" if said else ""),
        status=response.status_code,
        code=answer.get("error"),
        retry_after=min(max(_retry_after(response.headers), 0.0), MAX_RETRY_AFTER),
        wants_credentials="www-authenticate" in response.headers,
    )


def _retry_after(headers: Mapping[str, str]) -> float:
    from email.utils import parsedate_to_datetime as parse_date

    value = headers.get("retry-after", "").strip()
    if value.isascii() and value.isdigit():
        return float(value)
    try:
        # Measured on the server's own clock when it gives one, since ours may be what is wrong.
        now = parse_date(headers["date"]).timestamp() if "date" in headers else time.time()
        return parse_date(value).timestamp() - now
    except (ValueError, OverflowError):
        return 0.0
