"""From the URLs in the settings to Apprise's services. A URL is a credential, so nothing here repeats one."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from urllib.parse import urlsplit

from hexgate.runtime import UsageError

# A comma may also be part of a URL, as in a list of mail addresses.
_BETWEEN_URLS = re.compile(r",?\s[\s,]*|,(?=[a-zA-Z][a-zA-Z0-9]*://)")
_CONSOLE = re.compile(r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?")
_in_apprise = ContextVar("hexgate_in_apprise", default=False)


class Receiver:
    """`key` stands for the URL in the store, and `name` in the log."""

    def __init__(self, url: str, place: int) -> None:
        try:
            import apprise
        except ImportError:
            raise UsageError(
                'HEXGATE_NOTIFY needs the extra: run `pip install ".[notify]"` in the checkout'
            ) from None
        # With no images, a message does not make its readers fetch Apprise's logo from another site.
        asset = apprise.AppriseAsset(
            app_id="Hexgate", app_desc="Hexgate", image_url_mask="", image_url_logo="", image_path_mask=""
        )
        try:
            with _unlogged():
                service = apprise.Apprise.instantiate(url, asset=asset)
        except Exception:
            service = None
        if service is None:
            raise UsageError(
                f"URL number {place} in HEXGATE_NOTIFY is not one that Apprise can use; "
                "a webhook is written as jsons://host/path, and docs/notices.md has the other forms"
            )
        self.key, self.name = _key(url), f"URL number {place} in HEXGATE_NOTIFY"
        self._service = service

    def send(self, title: str, body: str) -> bool:
        """Whether the receiver took it. Saying that it is plain text makes Apprise escape it for each service."""
        import apprise

        if self._service.resolve_format(apprise.NotifyFormat.TEXT) == apprise.NotifyFormat.MARKDOWN:
            # Markdown joins lines that have no empty line between them.
            body = body.replace("\n", "\n\n")
        try:
            with _unlogged():
                return bool(self._service.notify(body, title, body_format=apprise.NotifyFormat.TEXT))
        except Exception:
            return False


def receivers_in(urls: str) -> list[Receiver]:
    """Raises `UsageError` if Apprise is missing or a URL is bad."""
    distinct = dict.fromkeys(filter(None, _BETWEEN_URLS.split(urls.strip(", \t\r\n"))))
    return [Receiver(url, place) for place, url in enumerate(distinct, 1)]


def console_address(url: str) -> str:
    """The start of a notice's link. Everyone who reads a notice sees it, so it can carry no password or token."""
    try:
        is_sound = not url or bool(_CONSOLE.fullmatch(url) and urlsplit(url).hostname)
    except ValueError:
        is_sound = False
    if not is_sound:
        raise UsageError("HEXGATE_CONSOLE_URL must be an http:// or https:// address, with no user or query")
    return url.rstrip("/")


@lru_cache(maxsize=64)
def _key(url: str) -> str:
    # A URL may hold a weak password, so the digest is slow to guess at. It must be the same on every host.
    return hashlib.scrypt(
        url.encode(errors="replace"), salt=b"hexgate notices", n=2**14, r=8, p=1, dklen=12
    ).hex()


@contextmanager
def _unlogged() -> Iterator[None]:
    """Apprise logs parts of a URL when it fails, and at the debug level all of it."""
    logging.getLogger("apprise").addFilter(_is_not_ours)
    token = _in_apprise.set(True)
    try:
        yield
    finally:
        _in_apprise.reset(token)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _in_apprise.get()
