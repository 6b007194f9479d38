"""Where the server is reached, and so which `Host` headers it answers."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from hexgate.identity.transport import service_url
from hexgate.runtime import UsageError

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Address:
    """`url` is loopback or https, as tokens travel to it."""

    url: str

    @classmethod
    def of(cls, host: str, port: int, *, url: str | None = None, tls: bool = False) -> Address:
        if url is None:
            host = _EVERYWHERE.get(host, host)
            if not tls and host not in _LOOPBACK:
                raise UsageError(
                    f"plain http to {host} would leak tokens: give --tls-cert, or a proxy's --url"
                )
            url = f"http{'s' * tls}://{f'[{host}]' if ':' in host else host}:{port}"
        parts = urlsplit(service_url(url, "--url"))
        if parts.path.strip("/") or parts.query or parts.fragment:
            raise UsageError("--url takes no path: give the server a host name of its own")
        netloc = parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")
        return cls(f"{parts.scheme}://{netloc}")

    @property
    def secure(self) -> bool:
        return self.url.startswith("https:")

    @property
    def local(self) -> bool:
        return urlsplit(self.url).hostname in _LOOPBACK

    @property
    def cookie(self) -> str:
        # Browsers share cookies between a host's ports, so two local consoles need two names.
        return "__Host-hexgate" if self.secure else f"hexgate-{urlsplit(self.url).port or 80}"

    def answers(self, host: str, *, any_number: bool = False) -> bool:
        """Whether a `Host` header names this server. With `any_number`, so does any IP address."""
        try:
            parts = urlsplit(f"//{host}")
            if parts.netloc != host or "@" in host or parts.port == 0:
                return False
            if parts.hostname in (*_LOOPBACK, urlsplit(self.url).hostname):
                return True
            return any_number and ipaddress.ip_address(parts.hostname or "") is not None
        except ValueError:
            return False

    def is_own(self, origin: str, host: str) -> bool:
        return origin in (self.url, f"http{'s' * self.secure}://{host}")
