"""The one trust check, behind the policy's `trust:`, the plugin and the decorator."""

from __future__ import annotations

import asyncio
import functools
import os
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from hexgate.identity.background import Job
from hexgate.identity.claims import ClaimType
from hexgate.identity.errors import ServiceError, log, log_failure
from hexgate.identity.evidence import Gatherer
from hexgate.identity.folder import StatementFolder
from hexgate.identity.issuers import PUBLIC_ISSUERS, Issuer, TrustedIssuers
from hexgate.identity.keystore import find_identity
from hexgate.identity.registry import Listing, Registry
from hexgate.identity.standing import Bar, Reason, Standing, TrustDenial, weigh
from hexgate.identity.wire import Clock, is_did, normal_did
from hexgate.runtime import UsageError
from hexgate.runtime.home import home_path
from hexgate.runtime.settings import setting

MAX_SUBJECTS = 1024
MAX_LOOKUPS = 64
FOLDER_SECONDS = 2.0
FAILURE_SECONDS = 2.0

_UNAVAILABLE = TrustDenial(Reason.UNAVAILABLE, "Trust could not be checked just now.")
_PENDING = TrustDenial(Reason.PENDING, "Trust is still being looked up; try again in a moment.")
_NOT_CONFIGURED = TrustDenial(Reason.NOT_CONFIGURED, "No source of trust is configured.")
_NO_IDENTITY = TrustDenial(Reason.NO_IDENTITY, "This agent has no identity yet.")
_INVALID_REQUIREMENT = TrustDenial(Reason.INVALID_REQUIREMENT, "The trust requirement is not valid.")
INVALID_SUBJECT = TrustDenial(Reason.INVALID_SUBJECT, "There is no valid DID to check.")

_bar = functools.lru_cache(maxsize=64, typed=True)(Bar)


class _Fetched(NamedTuple):
    listing: Listing
    at: float


class _Entry(NamedTuple):
    answer: Standing | TrustDenial
    since: float
    until: float
    fetched: _Fetched | None = None


class TrustChecker:
    """Decides whether an identity clears a bar. One object serves any number of threads and event loops.

    `folder`, `registry` and `issuers` default to `HEXGATE_TRUST_FOLDER`, `OPENENTITY_REGISTRY` and
    `HEXGATE_TRUST_ISSUERS`; naming either source here turns off both variables for sources. There is no
    default registry. Bad settings raise `UsageError` here. After that nothing raises: a failure denies.
    """

    def __init__(
        self,
        *,
        folder: str | os.PathLike[str] | None = None,
        registry: str | None = None,
        issuers: Iterable[Issuer | str] | None = None,
        sma_bands: Iterable[str] | None = None,
        require_liveness: bool = False,
        cache_seconds: float = 60.0,
        outage_seconds: float = 0.0,
        timeout: float = 10.0,
        home: str | os.PathLike[str] | None = None,
        clock: Clock = time.time,
    ) -> None:
        if not (cache_seconds >= 1 and outage_seconds >= 0 and timeout > 0):
            raise UsageError("cache_seconds must be at least 1, outage_seconds at least 0, timeout above 0")
        if isinstance(sma_bands, str):
            raise UsageError("sma_bands must be a list, not a string")
        if folder is None and registry is None:
            folder, registry = setting("HEXGATE_TRUST_FOLDER") or None, setting("OPENENTITY_REGISTRY") or None
        if issuers is None:
            issuers = _listed("HEXGATE_TRUST_ISSUERS") or (PUBLIC_ISSUERS if registry else ())
        bands = (_listed("HEXGATE_TRUST_BANDS") or None) if sma_bands is None else sma_bands
        reads = frozenset(kind for kind in ClaimType if require_liveness or kind != ClaimType.LIVENESS)
        trusted = TrustedIssuers(issuers, reads, clock)
        if (folder or registry) and not trusted.by_did:
            raise UsageError("no issuer is trusted; set HEXGATE_TRUST_ISSUERS or pass issuers=")
        self.configured = bool(folder or registry)
        self._registry = Registry(registry) if registry else None
        self._needs_network = bool(registry) or trusted.need_network
        remembered = home_path() if home is None else Path(home).expanduser().absolute()
        self._gatherer = Gatherer(trusted, StatementFolder(folder) if folder else None, remembered)
        self._bands = None if bands is None else {band.casefold() for band in bands}
        self._require_liveness = require_liveness
        self._cache_seconds = cache_seconds
        self._outage_seconds = outage_seconds
        self._timeout = timeout
        self._clock = clock
        self._own_did: str | None = None
        self._entries: dict[str | None, _Entry] = {}
        self._lookups: dict[str | None, Job[Standing | TrustDenial]] = {}
        self._lock = threading.Lock()

    def check(
        self,
        *,
        min_tier: int = 2,
        require_sma: bool = True,
        deny_on_violation: str | None = "high",
        subject: str | None = None,
    ) -> TrustDenial | None:
        """None if `subject`, or else this agent, clears the bar.

        On a thread that runs an event loop this does not wait for the network: it starts the lookup and
        denies with `trust_pending`. Use `check_async` there.
        """
        bar = _checked_bar(min_tier, require_sma, deny_on_violation)
        return bar if isinstance(bar, TrustDenial) else _judge(self.standing(subject), bar)

    async def check_async(
        self,
        *,
        min_tier: int = 2,
        require_sma: bool = True,
        deny_on_violation: str | None = "high",
        subject: str | None = None,
    ) -> TrustDenial | None:
        """As `check`, and leaves the loop free while it waits."""
        bar = _checked_bar(min_tier, require_sma, deny_on_violation)
        if isinstance(bar, TrustDenial):
            return bar
        try:
            answer = self._answer(subject)
            if isinstance(answer, Future):
                answer = await asyncio.wait_for(asyncio.wrap_future(answer), self._timeout)
        except Exception as error:
            return _failed(error)
        return _judge(answer, bar)

    def standing(self, subject: str | None = None) -> Standing | TrustDenial:
        """What is known of the subject, or why nothing is. Waits as `check` does."""
        try:
            answer = self._answer(subject)
            if not isinstance(answer, Future):
                return answer
            return _PENDING if self._needs_network and _on_a_loop() else answer.result(self._timeout)
        except Exception as error:
            return _failed(error)

    def _cached(self, subject: str | None) -> Standing | TrustDenial | None:
        entry = self._entries.get(subject)
        return entry.answer if entry is not None and entry.since <= self._clock() < entry.until else None

    def _answer(self, subject: str | None) -> Standing | TrustDenial | Future[Standing | TrustDenial]:
        if (answer := self._cached(subject)) is not None:
            return answer
        if subject is not None and not is_did(subject):
            return INVALID_SUBJECT
        if not self.configured:
            log.warning("Denied: trust needs HEXGATE_TRUST_FOLDER or OPENENTITY_REGISTRY to be set")
            return _NOT_CONFIGURED
        with self._lock:
            self._lookups = {key: job for key, job in self._lookups.items() if job.running}
            if (answer := self._cached(subject)) is not None:
                return answer
            if subject not in self._lookups:
                if len(self._lookups) >= MAX_LOOKUPS:
                    raise ServiceError(f"{MAX_LOOKUPS} other identities are being looked up already")
                self._lookups[subject] = Job("hexgate-trust", functools.partial(self._refresh, subject))
            return self._lookups[subject].future

    def _refresh(self, subject: str | None) -> Standing | TrustDenial:
        last = self._entries.get(subject)
        fetched = last.fetched if last else None
        try:
            entry = self._look_up(subject, fetched)
        except Exception as error:
            now = self._clock()
            pause = min(error.retry_after, self._cache_seconds) if isinstance(error, ServiceError) else 0
            entry = _Entry(_failed(error), now, now + max(pause, FAILURE_SECONDS), fetched)
        with self._lock:
            self._entries.pop(subject, None)
            self._entries[subject] = entry
            if len(self._entries) > MAX_SUBJECTS:
                del self._entries[next(iter(self._entries))]
        return entry.answer

    def _look_up(self, subject: str | None, fetched: _Fetched | None) -> _Entry:
        if subject is None and self._own_did is None and (identity := find_identity()):
            self._own_did = identity.key.did
        eid = self._own_did if subject is None else normal_did(subject)
        if eid is None:
            log.warning("Denied: this agent has no identity; `hexgate identity show` makes one")
            return _Entry(_NO_IDENTITY, 0, 0)
        until = float("inf")
        if self._registry:
            fetched, until = self._fetch(self._registry, eid, fetched)
        evidence = self._gatherer.gather(eid, fetched.listing if fetched else Listing(), self._clock())
        now = self._clock()
        standing = weigh(evidence, now, bands=self._bands, require_liveness=self._require_liveness)
        if self._gatherer.folder:
            until = min(until, now + min(FOLDER_SECONDS, self._cache_seconds))
        return _Entry(standing, now, min(until, standing.changes_at), fetched)

    def _fetch(self, registry: Registry, eid: str, last: _Fetched | None) -> tuple[_Fetched, float]:
        """The listing to go by, and until when."""
        if last and last.at <= self._clock() < last.at + self._cache_seconds:
            return last, last.at + self._cache_seconds
        try:
            fetched = _Fetched(registry.listing(eid, self._gatherer.issuers), self._clock())
        except ServiceError as error:
            now, grace = self._clock(), self._cache_seconds + self._outage_seconds
            if last is None or not last.at <= now < last.at + grace:
                raise
            log_failure("Using the registry's last answer", error)
            return last, min(now + self._cache_seconds, last.at + grace)
        return fetched, fetched.at + self._cache_seconds


def _listed(variable: str) -> list[str]:
    return setting(variable).replace(",", " ").split()


def _checked_bar(min_tier: int, require_sma: bool, deny_on_violation: str | None) -> Bar | TrustDenial:
    try:
        return _bar(min_tier, require_sma, deny_on_violation)
    except (UsageError, TypeError) as error:
        log.warning("Denied: %s", error)
        return _INVALID_REQUIREMENT


def _judge(answer: Standing | TrustDenial, bar: Bar) -> TrustDenial | None:
    return answer.against(bar) if isinstance(answer, Standing) else answer


def _failed(error: Exception) -> TrustDenial:
    """The boundary at which any failure becomes a denial. Its text goes to the log, not to the model."""
    late = isinstance(error, TimeoutError)
    log_failure("Denied, as trust could not be checked", ServiceError("timed out") if late else error)
    return _UNAVAILABLE


def _on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
