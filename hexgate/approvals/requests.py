"""A request's life: pending, then approved or denied, and an approved one spent. Any of them expires."""

from __future__ import annotations

import json
import secrets
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from hexgate.approvals import sql
from hexgate.approvals.binding import digest, unpack
from hexgate.approvals.sql import RequestRow
from hexgate.runtime import HexgateError
from hexgate.runtime.tenants import may_see
from hexgate.signing import KeyFileError, SigningKey
from hexgate.store import Transaction

PENDING, APPROVED, DENIED, SPENT, EXPIRED = "pending", "approved", "denied", "spent", "expired"
MAX_PENDING_IN_SESSION = 50
MAX_PENDING_OF_USER = 500
MAX_CLOCK_SKEW = 300
_COLUMNS = ("id", "status", "created", "expires")


class ApprovalError(HexgateError):
    """A request cannot be answered or resumed as asked."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ApprovalRequest:
    """A held call. `args` is whole, but for the secrets at the paths in `masked`.

    Times are seconds since the epoch. No `approvers` means that anyone but the requester may answer.
    """

    id: str
    status: str
    created: float
    expires: float
    user_id: str
    roles: Sequence[str]
    session_id: str | None
    agent: str | None
    tool: str
    args: Mapping[str, Any]
    reason: str
    rule: str | None
    approvers: Sequence[str]
    expires_in: int
    tenant: str | None = None
    masked: Sequence[str] = ()
    answered_by: str | None = None
    answered_roles: Sequence[str] = ()
    answer_reason: str | None = None
    resume_error: str | None = None

    def why_not(self, user: str, roles: Sequence[str], tenant: str | None = None) -> str | None:
        """Why this person may not answer, or None if they may. One with no tenant is the operator's own staff."""
        if not may_see(tenant, self.tenant):
            return _no_such_request(self.id)
        if self.status != PENDING:
            return f"request {self.id} is {self.status}, so it cannot be answered"
        if not _person(user):
            return "an answer needs the name of the person who gives it"
        if tenant == self.tenant and _person(user) == _person(self.user_id):
            return "nobody answers their own request"
        if not self.accepts(roles, self.approvers):
            return f"answering request {self.id} takes one of these roles: {', '.join(self.approvers)}"
        return None

    @staticmethod
    def accepts(roles: Sequence[str], approvers: Sequence[str]) -> bool:
        return not approvers or not set(approvers).isdisjoint(roles)


def _person(name: str) -> str:
    """A name without its case, its outer spaces and whatever cannot be seen."""
    return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name))).strip().casefold()


def _no_such_request(id: str) -> str:
    """A person of another tenant hears this too, and so cannot tell that the request exists."""
    return f"there is no request {id[:80]!r}"


def new_id() -> str:
    return "req_" + secrets.token_hex(8)


def add(tx: Transaction, request: ApprovalRequest, fingerprint: str, replay: str) -> None:
    sql.add(tx, _row(request, fingerprint, replay), digest(request.user_id), digest(request.session_id))


def why_no_room(tx: Transaction, user: str, session: str | None, now: float) -> str | None:
    """Why this user may open no more requests, or None. It locks all the user's requests."""
    tx.lock(digest(user))
    of_user, in_session = sql.count(tx, digest(user), digest(session), PENDING, now)
    if in_session >= MAX_PENDING_IN_SESSION:
        return f"{in_session} requests of this session are already waiting"
    return f"{of_user} requests of this user are already waiting" if of_user >= MAX_PENDING_OF_USER else None


def get(tx: Transaction, id: str, now: float) -> tuple[ApprovalRequest, RequestRow]:
    if not isinstance(id, str):
        raise ApprovalError(f"a request is named by its `id`, which is a string, not {type(id).__name__}")
    row = sql.get(tx, id) if id.isprintable() else None
    if row is None:
        raise ApprovalError(_no_such_request(id))
    return _request(row, now), row


def replay(row: RequestRow, key: SigningKey) -> Any:
    """What was kept to make the call again. It is dropped when the request is denied or spent."""
    if not row.replay:
        raise ApprovalError(f"request {row.id} is {row.status}, so its call is no longer kept")
    try:
        return unpack(row.replay, key)
    except KeyFileError:
        raise ApprovalError(
            f"request {row.id} holds a secret, and needs the signing key that made it"
        ) from None


def is_spent(tx: Transaction, id: str) -> bool:
    row = sql.get(tx, id)
    return row is not None and row.status == SPENT


def newest(tx: Transaction, limit: int, status: str | None, now: float) -> list[ApprovalRequest]:
    found = [_request(row, now) for row in sql.newest(tx, limit, status, now)]
    return [each for each in found if not _is_postdated(each, now)] if status else found


def unspent(tx: Transaction, fingerprint: str, now: float) -> list[ApprovalRequest]:
    """The requests for this exact call that are neither spent nor expired, oldest first."""
    found = [_request(row, now) for row in sql.unexpired(tx, fingerprint, now, but=SPENT)]
    return [each for each in found if not _is_postdated(each, now)]


def answer(
    tx: Transaction,
    id: str,
    *,
    approve: bool,
    user: str,
    roles: Sequence[str],
    reason: str | None,
    now: float,
    tenant: str | None = None,
) -> ApprovalRequest:
    request, row = get(tx, id, now)
    if refusal := request.why_not(user, roles, tenant):
        raise ApprovalError(refusal)
    request = replace(request, status=APPROVED if approve else DENIED, expires=now + request.expires_in)
    request = replace(request, answered_by=user, answered_roles=tuple(roles), answer_reason=reason)
    if not sql.change(tx, _row(request, row.fingerprint, row.replay if approve else ""), was=PENDING):
        raise ApprovalError(f"request {id} was answered by someone else just now")
    return request


def spend(tx: Transaction, request: ApprovalRequest) -> None:
    if not sql.change(tx, _row(replace(request, status=SPENT), "", ""), was=APPROVED):
        raise ApprovalError(f"the grant of request {request.id} is already spent")


def unspend(tx: Transaction, row: RequestRow) -> None:
    """Put back a grant whose call took no effect. `row` is the request as it was before it was spent."""
    sql.change(tx, row, was=SPENT)


def _row(request: ApprovalRequest, fingerprint: str, replay: str) -> RequestRow:
    body = {each.name: getattr(request, each.name) for each in fields(request) if each.name not in _COLUMNS}
    text = json.dumps(body)
    return RequestRow(request.id, fingerprint, request.status, request.created, request.expires, text, replay)


def _request(row: RequestRow, now: float) -> ApprovalRequest:
    status = EXPIRED if row.expires <= now and row.status in (PENDING, APPROVED) else row.status
    request = ApprovalRequest(
        id=row.id, status=status, created=row.created, expires=row.expires, **json.loads(row.body)
    )
    return replace(request, status=EXPIRED) if status == APPROVED and _is_postdated(request, now) else request


def _is_postdated(request: ApprovalRequest, now: float) -> bool:
    """An answer that was given under a clock that was ahead would otherwise last for longer than `expires_in`."""
    return request.answered_by is not None and request.expires - request.expires_in > now + MAX_CLOCK_SKEW
