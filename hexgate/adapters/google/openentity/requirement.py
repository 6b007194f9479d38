"""What the plugin and the decorator share: a bar, a subject, a checker, and the denial that a model sees."""

import copy
import functools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from hexgate.identity import Reason, TrustChecker, TrustDenial
from hexgate.identity.errors import log, log_failure
from hexgate.identity.standing import Bar
from hexgate.identity.trust import INVALID_SUBJECT
from hexgate.identity.wire import is_did
from hexgate.runtime import UsageError
from hexgate.runtime.settings import setting

DENIED = "open_entity_denied"

Subject = str | Callable[[], str | None] | None
Denial = dict[str, Any]

_CHECKER_SETTINGS = (
    *(
        "HEXGATE_HOME",
        "HEXGATE_IDENTITY",
        "HEXGATE_TRUST_FOLDER",
        "HEXGATE_TRUST_ISSUERS",
        "HEXGATE_TRUST_BANDS",
    ),
    *("OPENENTITY_HOME", "OPENENTITY_KEYCHAIN", "OPENENTITY_REGISTRY"),
)
_BAD_SETTINGS = TrustDenial(Reason.NOT_CONFIGURED, "The trust settings are not valid.")


class Requirement:
    def __init__(self, bar: Bar, subject: Subject, checker: TrustChecker | None) -> None:
        if not (subject is None or callable(subject) or is_did(subject)):
            raise UsageError("subject must be a DID, or a function that returns one")
        self._bar = asdict(bar)
        self._subject = subject
        self._checker = checker

    def refusal(self, tool: str) -> Denial | None:
        ready = self._prepare()
        if isinstance(ready, TrustDenial):
            return self._for_model(tool, ready)
        return self._for_model(tool, ready[0].check(subject=ready[1], **self._bar))

    async def refusal_async(self, tool: str) -> Denial | None:
        ready = self._prepare()
        if isinstance(ready, TrustDenial):
            return self._for_model(tool, ready)
        return self._for_model(tool, await ready[0].check_async(subject=ready[1], **self._bar))

    def _prepare(self) -> tuple[TrustChecker, str | None] | TrustDenial:
        if self._checker is None:
            # Not at construction: decorators run at import, often before the application has set its variables.
            try:
                self._checker = _shared_checker(tuple(map(setting, _CHECKER_SETTINGS)))
            except Exception as error:
                log_failure("The trust settings are not valid", error)
                return _BAD_SETTINGS
        if not callable(self._subject):
            return self._checker, self._subject
        try:
            subject = self._subject()
        except Exception as error:
            log_failure("The subject function failed", error)
            return INVALID_SUBJECT
        # To the checker None means this agent, whose standing must not pass for a missing counterparty's.
        return (self._checker, subject) if isinstance(subject, str) else INVALID_SUBJECT

    def _for_model(self, tool: str, denial: TrustDenial | None) -> Denial | None:
        if denial is None:
            return None
        log.warning("Denied %r for %s: %s", tool, denial.eid or "an unknown identity", denial.reason)
        return {
            "error": DENIED,
            "denied": True,
            "reason": denial.reason.value,
            "detail": denial.detail,
            "eid": denial.eid,
            "required": dict(self._bar),
            "observed": copy.deepcopy(dict(denial.observed)),
            "subject": "self" if self._subject is None else "counterparty",
        }


@functools.lru_cache(maxsize=1)
def _shared_checker(settings: tuple[str, ...]) -> TrustChecker:
    """One checker, and so one cache, for everything that is set up under the same variables."""
    return TrustChecker()
