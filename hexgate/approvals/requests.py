"""A request's life: pending, then approved or denied, and an approved one spent or denied. Any of them expires."""

from __future__ import annotations

import json
import secrets
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from hexgate.approvals import sql
from hexgate.approvals.binding import digest, unpack
from hexgate.approvals.sql import RequestRow
from hexgate.runtime import HexgateContext, HexgateError
from hexgate.runtime.decision import who_answers
from hexgate.runtime.tenants import may_see, to_column, within
from hexgate.signing import KeyFileError, SigningKey
from hexgate.store import Transaction

PENDING, APPROVED, DENIED, SPENT, EXPIRED = "pending", "approved", "denied", "spent", "expired"
MAX_PENDING_IN_SESSION = 50
MAX_PENDING_OF_USER = 500
MAX_CLOCK_SKEW = 300
_COLUMNS = ("id", "status", "created", "expires")


class ApprovalError(HexgateError):
    """A request cannot be answered or resumed as asked."""


@dataclass(frozen=True, slots=True)
class Approval:
    """One person's yes, with the held values that they would allow for the rest of the session."""

    user: str
    roles: Sequence[str] = ()
    tenant: str | None = None
    values: Sequence[str] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ApprovalRequest:
    """A held call. `args` is whole, but for the secrets at the paths in `masked`.

    Times are seconds since the epoch. It needs a yes from `quorum` people other than the requester and, with
    `confirm`, from the requester. No `approvers` means that those people need no role. `approvals` has each yes
    so far, and `answered_by` is the person whose answer settled it.

    The keys of `held_values` are what a flow rule held and an approver may allow for the rest of the session.
    `allowed_values` are those that every approver did allow. The marks are keyed hashes, which only flow rules read.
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
    quorum: int = 1
    confirm: bool = False
    approvals: Sequence[Approval] = ()
    held_values: Mapping[str, Sequence[str]] = field(default_factory=dict)
    allowed_values: Sequence[str] = ()
    call_mark: str | None = None
    resume_error: str | None = None

    def why_not(
        self, user: str, roles: Sequence[str], tenant: str | None = None, *, approve: bool = True
    ) -> str | None:
        """Why this person may not approve, or with `approve=False` deny. None if they may.

        A person with no tenant is the operator's own staff.
        """
        if not may_see(tenant, self.tenant):
            return no_such_request(self.id)
        if not self.is_open(approve=approve):
            return f"request {self.id} is {self.status}, so it cannot be answered"
        if self.is_requester(user, tenant) and (self.confirm or not approve):
            repeats = approve and self.is_confirmed
            return f"{user} has already confirmed request {self.id}" if repeats else None
        if not _person(user):
            return "an answer needs the name of the person who gives it"
        if not self.quorum:
            return f"only the person who asked can answer request {self.id}"
        # The tenant is left out, so that leaving it out of an answer does not make one person into two.
        if _person(user) == _person(self.user_id):
            return "nobody answers their own request"
        if not self.accepts(roles, self.approvers):
            return f"answering request {self.id} takes one of these roles: {', '.join(self.approvers)}"
        if approve and any(_person(each.user) == _person(user) for each in self.approvals):
            return f"{user} has already approved request {self.id}, and it needs another person"
        return None

    def is_open(self, *, approve: bool) -> bool:
        """Whether it can still take this answer. A denial also revokes a grant that is unspent."""
        return self.status == PENDING or (self.status == APPROVED and not approve)

    def is_requester(self, user: str, tenant: str | None) -> bool:
        """A name that is only like the requester's can belong to someone else, so this takes the exact one."""
        return (user, tenant) == (self.user_id, self.tenant)

    @property
    def is_confirmed(self) -> bool:
        return any(self.is_requester(each.user, each.tenant) for each in self.approvals)

    @property
    def who_answers(self) -> str:
        return who_answers(self.approvers, self.quorum, self.confirm)

    def satisfies(self, approvers: Sequence[str], quorum: int, confirm: bool) -> bool:
        """Whether the approvals so far are enough for a rule that asks for this."""
        others = [each for each in self.approvals if not self.is_requester(each.user, each.tenant)]
        counted = sum(self.accepts(each.roles, approvers) for each in others)
        return counted >= quorum and (self.is_confirmed or not confirm)

    @staticmethod
    def accepts(roles: Sequence[str], approvers: Sequence[str]) -> bool:
        return not approvers or not set(approvers).isdisjoint(roles)


def _person(name: str) -> str:
    """A name without its case, its outer spaces and whatever cannot be seen."""
    return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name))).strip().casefold()


def no_such_request(id: str) -> str:
    """A person of another tenant hears this too, and so cannot tell that the request exists."""
    return f"there is no request {id[:80]!r}"


def new_id() -> str:
    return "req_" + secrets.token_hex(8)


def add(tx: Transaction, request: ApprovalRequest, fingerprint: str, replay: str) -> None:
    requester = digest(within(request.tenant, request.user_id))
    sql.add(
        tx,
        _row(request, fingerprint, replay),
        requester,
        digest(request.session_id),
        to_column(request.tenant),
    )


def why_no_room(
    tx: Transaction, user: str, session: str | None, now: float, tenant: str | None = None
) -> str | None:
    """Why this user may open no more requests, or None. It locks all the user's requests."""
    tx.lock(requester := digest(within(tenant, user)))
    of_user, in_session = sql.count(tx, requester, digest(session), PENDING, now)
    if in_session >= MAX_PENDING_IN_SESSION:
        return f"{in_session} requests of this session are already waiting"
    return f"{of_user} requests of this user are already waiting" if of_user >= MAX_PENDING_OF_USER else None


def get(tx: Transaction, id: str, now: float) -> tuple[ApprovalRequest, RequestRow]:
    if not isinstance(id, str):
        raise ApprovalError(f"a request is named by its `id`, which is a string, not {type(id).__name__}")
    row = sql.get(tx, id) if id.isprintable() else None
    if row is None:
        raise ApprovalError(no_such_request(id))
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


def of_session(
    tx: Transaction, caller: HexgateContext, now: float
) -> list[tuple[ApprovalRequest, RequestRow]]:
    """The session's requests that are neither spent nor expired, oldest first."""
    rows = sql.of_session(tx, _requester(caller), digest(caller.session_id), now, but=SPENT)
    return [(_request(row, now), row) for row in rows]


def _requester(caller: HexgateContext) -> str:
    return digest(within(caller.tenant, caller.user_id))


def is_spent(tx: Transaction, id: str) -> bool:
    row = sql.get(tx, id)
    return row is not None and row.status == SPENT


def newest(
    tx: Transaction, limit: int, status: str | None, now: float, tenant: str | None = None
) -> list[ApprovalRequest]:
    found = [_request(row, now) for row in sql.newest(tx, limit, status, now, to_column(tenant))]
    return [each for each in found if not _is_postdated(each, now)] if status else found


def unspent(tx: Transaction, fingerprint: str, now: float) -> list[ApprovalRequest]:
    """The requests for this exact call that are neither spent nor expired, oldest first."""
    found = [_request(row, now) for row in sql.unexpired(tx, fingerprint, now, but=SPENT)]
    return [each for each in found if not _is_postdated(each, now)]


def allowing(tx: Transaction, caller: HexgateContext, now: float) -> list[ApprovalRequest]:
    """The requests of this caller's session in which a value has been allowed."""
    rows = sql.holding(tx, _requester(caller), digest(caller.session_id), '"allowed_values": ["')
    return [request for row in rows if (request := _request(row, now)).allowed_values]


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
    values: Sequence[str] = (),
) -> ApprovalRequest:
    """Take one person's answer. A request becomes approved or denied here, and nowhere else."""
    # Answers take turns with each other and with the call that would spend the grant, so none is lost.
    tx.lock(sql.requester_of(tx, get(tx, id, now)[1].id))
    request, row = get(tx, id, now)
    if refusal := request.why_not(user, roles, tenant, approve=approve):
        raise ApprovalError(refusal)
    if unknown := [each for each in values if each not in request.held_values]:
        raise ApprovalError(
            f"no flow rule held {unknown[0][:100]!r} in request {id}, so it cannot be allowed"
        )
    if approve:
        approval = Approval(user, tuple(roles), tenant, tuple(values))
        request = replace(request, approvals=(*request.approvals, approval))
    else:
        # Otherwise a power cut would bring a revoked grant back.
        tx.make_durable()
    if not approve or request.satisfies(request.approvers, request.quorum, request.confirm):
        request = replace(request, status=APPROVED if approve else DENIED, expires=now + request.expires_in)
        request = replace(request, answered_by=user, answered_roles=tuple(roles), answer_reason=reason)
        agreed = (value for value in values if all(value in each.values for each in request.approvals))
        request = replace(request, allowed_values=tuple(dict.fromkeys(agreed)))
    if not sql.change(tx, _row(request, row.fingerprint, row.replay if approve else ""), was=row.status):
        raise ApprovalError(f"request {id} was answered by someone else just now")
    return request


def answer_record(
    request: ApprovalRequest, user: str, roles: Sequence[str], tenant: str | None, reason: str | None
) -> dict[str, Any]:
    """What the log says of the answer that has just left `request` as it is."""
    said = {"approved": request.status != DENIED, "approver": user, "approver_roles": roles, "reason": reason}
    record = {"request": request.id, **said, "status": request.status}
    if tenant:
        record["approver_tenant"] = tenant
    if request.status != DENIED and (values := request.approvals[-1].values):
        record |= {"allow_values": values, "allowed_values": request.allowed_values}
    return record


def spend(tx: Transaction, request: ApprovalRequest) -> None:
    if not sql.change(tx, _row(replace(request, status=SPENT), "", ""), was=APPROVED):
        raise ApprovalError(f"the grant of request {request.id} is already spent")


def unspend(tx: Transaction, row: RequestRow) -> None:
    """Put back a grant whose call took no effect. `row` is the request as it was before it was spent."""
    sql.change(tx, row, was=SPENT)


def _row(request: ApprovalRequest, fingerprint: str, replay: str) -> RequestRow:
    body = {each.name: getattr(request, each.name) for each in fields(request) if each.name not in _COLUMNS}
    text = json.dumps(body, default=asdict)
    return RequestRow(request.id, fingerprint, request.status, request.created, request.expires, text, replay)


def _request(row: RequestRow, now: float) -> ApprovalRequest:
    status = EXPIRED if row.expires <= now and row.status in (PENDING, APPROVED) else row.status
    body = json.loads(row.body)
    if "approvals" not in body and row.status in (APPROVED, SPENT):
        # An older request names its one approver only here.
        body["approvals"] = [{"user": body["answered_by"], "roles": body["answered_roles"]}]
    body["approvals"] = tuple(Approval(**each) for each in body.get("approvals", ()))
    request = ApprovalRequest(id=row.id, status=status, created=row.created, expires=row.expires, **body)
    return replace(request, status=EXPIRED) if status == APPROVED and _is_postdated(request, now) else request


def _is_postdated(request: ApprovalRequest, now: float) -> bool:
    """An answer that was given under a clock that was ahead would otherwise last for longer than `expires_in`."""
    return request.answered_by is not None and request.expires - request.expires_in > now + MAX_CLOCK_SKEW
