"""A runner's policy from the server: checked against a pinned key, kept on disk, and refreshed in the background."""

from __future__ import annotations

import hashlib
import logging
import math
import random
import threading
import time
import weakref
from collections.abc import Callable
from urllib.parse import urlencode

import orjson

from hexgate.identity.errors import ServiceError
from hexgate.identity.transport import request, service_url
from hexgate.policy import PolicySet
from hexgate.policy.load.shapes import parse_duration
from hexgate.remote.signed_policy import PolicyUnavailableError, Publication
from hexgate.runtime import HexgateError, UsageError
from hexgate.runtime.decision import duration
from hexgate.runtime.home import home_path, make_home, write_private
from hexgate.runtime.settings import setting
from hexgate.runtime.threads import in_thread
from hexgate.signing import PublicKey, SignatureError

logger = logging.getLogger("hexgate")

_START_WAIT_SECONDS = 3.0
# A 304 is not signed, so it proves nothing. After this share of the allowed age a new signature is fetched.
_RENEW_AFTER = 0.01
_NOT_MODIFIED = 304
_KEY_REFUSED = (401, 403)


class ServedPolicy:
    """With no policy that is young enough it raises `PolicyUnavailableError` as it is built, and later stops runs.

    In shadow mode nothing is enforced, so a policy of any age will do.
    """

    policy: PolicySet

    def __init__(
        self, url: str, *, agent: str, api_key: str | None, accept: Callable[[PolicySet], None], shadow: bool
    ) -> None:
        self._server = service_url(url.strip(), "HEXGATE_API_URL").rstrip("/")
        self._authorization = f"Bearer {_api_key(api_key)}"
        self._pinned = _pinned_keys()
        self._every = _seconds("HEXGATE_POLICY_REFRESH", "5s")
        self._max_age = _seconds("HEXGATE_POLICY_MAX_AGE", "24h")
        self._agent, self._accept, self._shadow = agent, accept, shadow
        self._file = home_path() / f"policy-{hashlib.sha256(agent.encode()).hexdigest()[:16]}.json"
        self._held: Publication | None = None
        self._failure: Exception | None = None
        self._least_version = 0
        self._begin()

    def _begin(self) -> None:
        self._load_kept()
        self._start()
        try:
            self._tried.wait(_START_WAIT_SECONDS if self._usable() else None)
            refused = isinstance(self._failure, ServiceError) and self._failure.status in _KEY_REFUSED
            if refused or not self._usable():
                raise self._unavailable()
        except BaseException:
            self.close()
            raise

    async def refresh(self) -> str | None:
        # The thread is gone after a fork, or when a closed runner is used again.
        if self._closed.is_set() or not self._thread.is_alive():
            self._start()
        if not self._usable() and self._failure is None:
            # The server is not known to be down, so this process was probably suspended.
            await in_thread(self._poll)
        if self._usable():
            return None
        logger.error("A run is refused: %s", self._unavailable())
        return "its policy is too old, and the server has given no newer one"

    def close(self) -> None:
        self._closed.set()

    def _start(self) -> None:
        self._lock, self._tried, self._closed = threading.Lock(), threading.Event(), threading.Event()
        arguments = (weakref.WeakMethod(self._poll), self._every, self._closed)
        self._thread = threading.Thread(
            target=_keep_polling, args=arguments, name="hexgate-policy", daemon=True
        )
        self._thread.start()

    def _age(self) -> float:
        return time.time() - self._held.issued if self._held else math.inf

    def _usable(self) -> bool:
        return self._held is not None and (self._shadow or self._age() <= self._max_age)

    def _unavailable(self) -> PolicyUnavailableError:
        message = f"the server {self._server} gave no policy for {self._agent}: "
        message += str(self._failure or "its clock is far behind this machine's")
        if self._held and not self._usable():
            message += f". The last one is older than HEXGATE_POLICY_MAX_AGE ({duration(self._max_age)})"
        return PolicyUnavailableError(message)

    def _poll(self) -> None:
        with self._lock:
            try:
                self._fetch()
                self._failure = None
            except Exception as error:
                if self._held and str(error) != str(self._failure):
                    logger.error(
                        "The policy for %s was not refreshed. The last good one stays until it is %s old: %s",
                        self._agent,
                        duration(self._max_age),
                        error,
                    )
                self._failure = error
            finally:
                self._tried.set()

    def _fetch(self) -> None:
        headers = {"Authorization": self._authorization}
        if self._held and self._age() < self._max_age * _RENEW_AFTER:
            headers["If-None-Match"] = self._held.etag
        try:
            statement = self._ask(headers)
        except ServiceError as error:
            if error.status == _NOT_MODIFIED and "If-None-Match" in headers:
                return
            raise
        try:
            offered = Publication.verified(statement, self._agent, self._pinned)
        except SignatureError as error:
            raise SignatureError(f"what it sent is refused, as {error}") from None
        if self._take(offered):
            self._keep(offered, statement)

    def _ask(self, headers: dict[str, str]) -> object:
        return request(f"{self._server}/api/policy?{urlencode({'agent': self._agent})}", None, headers)

    def _take(self, offered: Publication) -> bool:
        if offered.version < self._least_version:
            raise SignatureError(
                f"it sent version {offered.version}, which is older than {self._least_version}"
            )
        held = self._held
        if held and _order(offered) <= _order(held):
            return False
        self._least_version = offered.version
        if held is None or (offered.folder, offered.files) != (held.folder, held.files):
            policy = offered.compile()
            self._accept(policy)
            self.policy = policy
        self._held = offered
        return True

    def _kept(self) -> Publication | None:
        try:
            return Publication.verified(orjson.loads(self._file.read_bytes()), self._agent, self._pinned)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, SignatureError) as error:
            logger.warning("The policy kept in %s is ignored: %s", self._file, error)
            return None

    def _load_kept(self) -> None:
        try:
            if kept := self._kept():
                self._take(kept)
        except HexgateError as error:
            logger.warning("The policy kept in %s does not fit this runner: %s", self._file, error)

    def _keep(self, publication: Publication, statement: object) -> None:
        # Another process with this home may have kept a later one.
        if (kept := self._kept()) and _order(kept) >= _order(publication):
            return
        try:
            make_home(self._file.parent)
            write_private(self._file, orjson.dumps(statement))
        except OSError as error:
            logger.warning("The policy could not be kept, so a restart will need the server: %s", error)


def _keep_polling(poll: weakref.WeakMethod[Callable[[], None]], every: int, closed: threading.Event) -> None:
    """Holds its source only while it polls, so a runner that is dropped unclosed takes its thread with it."""
    while once := poll():
        once()
        del once
        if closed.wait(every * random.uniform(0.8, 1)):
            return


def _order(publication: Publication) -> tuple[int, int]:
    return publication.version, publication.issued


def _api_key(given: str | None) -> str:
    key = (given or setting("HEXGATE_API_KEY")).strip()
    if not key:
        raise UsageError(
            "HEXGATE_API_URL needs a key: pass api_key= or set HEXGATE_API_KEY to one from "
            "`hexgate keys create NAME --runner`"
        )
    if not (key.isascii() and key.isprintable()):
        raise UsageError("the API key holds characters that no key has; copy it again")
    return key


def _pinned_keys() -> list[PublicKey]:
    names = setting("HEXGATE_PUBLIC_KEY").replace(",", " ").split()
    if not names:
        raise UsageError(
            "HEXGATE_API_URL needs HEXGATE_PUBLIC_KEY: set it to the policy key that `hexgate serve` prints"
        )
    return list(map(PublicKey.parse, names))


def _seconds(name: str, default: str) -> int:
    seconds = parse_duration((setting(name) or default).strip())
    if not seconds:
        raise UsageError(f"{name} must be a duration, such as {default}")
    return seconds
