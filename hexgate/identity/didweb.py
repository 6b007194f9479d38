"""The keys of a did:web issuer, from the document on its own host."""

import base64
import re
import threading
from collections.abc import Callable
from urllib.parse import unquote

from hexgate.identity.errors import ServiceError
from hexgate.identity.transport import request
from hexgate.identity.wire import Clock, Json, normal_did
from hexgate.runtime import UsageError
from hexgate.signing import PublicKey

KEY_SECONDS = 600
REFETCH_SECONDS = 30

_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?")
_SEGMENT = re.compile(r"(?!\.+$)[A-Za-z0-9._~-]+")
_JWK_X = re.compile(r"[A-Za-z0-9_-]{43}")


def document_url(did: str) -> str:
    host, *path = map(unquote, did.removeprefix("did:web:").split(":"))
    if not _HOST.fullmatch(host) or not all(map(_SEGMENT.fullmatch, path)):
        raise UsageError(f"{did!r} does not name a host and a plain path")
    return f"https://{host}/{'/'.join(path) or '.well-known'}/did.json"


class WebKeys:
    """A `KeyFinder` for did:web. It keeps one document per DID, so ask it about trusted issuers only."""

    def __init__(self, clock: Clock, fetch: Callable[[str], Json] = request) -> None:
        self._clock = clock
        self._fetch = fetch
        self._known: dict[str, tuple[float, dict[str, PublicKey]]] = {}
        self._lock = threading.Lock()

    def __call__(self, did: str, method: str) -> list[PublicKey]:
        fragment = method.partition("#")[2]
        with self._lock:
            now = self._clock()
            fetched, keys = self._known.get(did, (float("-inf"), {}))
            if not 0 <= now - fetched < (KEY_SECONDS if fragment in keys else REFETCH_SECONDS):
                keys = _assertion_keys(did, self._fetch(document_url(did)))
                self._known[did] = now, keys
        return [keys[fragment]] if fragment in keys else []


def _assertion_keys(did: str, document: Json) -> dict[str, PublicKey]:
    """The Ed25519 keys that the document lets make assertions, by the fragment of their id."""
    if normal_did(str(document.get("id"))) != normal_did(did):
        raise ServiceError(f"the document served for {did} belongs to another DID")
    methods = document.get("verificationMethod", [])
    allowed = document.get("assertionMethod", methods)
    if not isinstance(methods, list) or not isinstance(allowed, list):
        raise ServiceError(f"the document of {did} is malformed")
    by_name = {_fragment(did, method.get("id")): method for method in methods if isinstance(method, dict)}
    keys = {}
    for entry in allowed:
        method = entry if isinstance(entry, dict) else by_name.get(_fragment(did, entry), {})
        if (name := _fragment(did, method.get("id"))) and (key := _key(method)):
            keys[name] = key
    return keys


def _fragment(did: str, method: object) -> str:
    owner, _, fragment = str(method).partition("#")
    return fragment if normal_did(owner or did) == normal_did(did) else ""


def _key(method: Json) -> PublicKey | None:
    jwk = method.get("publicKeyJwk")
    if isinstance(jwk, dict) and (jwk.get("kty"), jwk.get("crv")) == ("OKP", "Ed25519"):
        x = str(jwk.get("x"))
        return PublicKey(base64.urlsafe_b64decode(x + "=")) if _JWK_X.fullmatch(x) else None
    try:
        return PublicKey.parse(f"did:key:{method.get('publicKeyMultibase')}")
    except UsageError:
        return None
