"""What people do to running agents: answer requests, ban, and read the log. Each change is recorded."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from hexgate.approvals import ApprovalError, ApprovalRequest, follow_ups, requests
from hexgate.audit import AuditLog
from hexgate.audit.keyring import Keyring
from hexgate.audit.log import Keys, Progress
from hexgate.audit.masking import Masker
from hexgate.enforcer.pruning import forget_state
from hexgate.limits import Ban, Budget, bans, budgets
from hexgate.limits.bans import Kind
from hexgate.notices.notifier import Notifier
from hexgate.runtime import HexgateContext, UsageError
from hexgate.runtime.settings import setting
from hexgate.runtime.tenants import checked_tenant, may_see, tenant_field
from hexgate.signing import SigningKey
from hexgate.store import Store, Transaction, open_store

StoreSetting = Store | str | os.PathLike[str] | None
KeySetting = SigningKey | str | os.PathLike[str] | None
_AGE = timedelta(days=36_525)


def signing_keyring(given: KeySetting, store: Store | None) -> Keyring:
    """`given`, else `HEXGATE_SIGNING_KEY`: the path of a PEM file, or `identity` for the agent's identity key."""
    key = given or setting("HEXGATE_SIGNING_KEY") or None
    if key == "identity":
        from hexgate.identity import identity_key

        return Keyring(identity_key())
    if isinstance(key, str) and "PRIVATE KEY" in key:
        raise UsageError("the signing key is given as the path of its file, not as its text")
    return Keyring(key, store)


class Control:
    """A store and its signing key. With no arguments they are the ones that a runner would use.

    Its methods block, so async code calls them through `asyncio.to_thread`. They believe the names and
    roles that they are given: authenticating the person is the caller's job.

    A method that reads keeps to `tenant` if one is given, and otherwise covers all tenants.
    """

    def __init__(self, *, store: StoreSetting = None, signing_key: KeySetting = None) -> None:
        self.store = store if isinstance(store, Store) else open_store(store)
        self.keyring = signing_keyring(signing_key, self.store)
        self.audit = AuditLog(self.store, self.keyring)
        self.notifier = Notifier(self.store)

    def requests(
        self, status: str | None = requests.PENDING, *, limit: int = 1000, tenant: str | None = None
    ) -> list[ApprovalRequest]:
        """The newest requests with this status that have not expired, or with None, of any status and age."""
        if status not in (None, requests.PENDING, requests.APPROVED, requests.DENIED, requests.SPENT):
            raise UsageError("status is pending, approved, denied, spent or None")
        return self.store.read(
            lambda tx: follow_ups.with_errors(tx, requests.newest(tx, limit, status, time.time(), tenant))
        )

    def request(self, request_id: str, *, tenant: str | None = None) -> ApprovalRequest:
        (request,) = self.store.read(
            lambda tx: follow_ups.with_errors(tx, requests.get(tx, request_id, time.time())[:1])
        )
        if not may_see(checked_tenant(tenant), request.tenant):
            raise ApprovalError(requests.no_such_request(request_id))
        return request

    def unmasked_args(
        self, request_id: str, *, by: str = "application", tenant: str | None = None
    ) -> Mapping[str, Any]:
        """An unspent request's arguments with their secrets, which takes the signing key. The look is recorded."""
        self.request(request_id, tenant=tenant)
        request, row = self.store.read(lambda tx: requests.get(tx, request_id, time.time()))
        if not request.masked:
            return request.args
        args: Mapping[str, Any] = requests.replay(row, self.keyring.writer.key)["args"]
        self.store.write(
            lambda tx: self.record(
                tx, "unmask", {"request": request.id, "by": by, **tenant_field(request.tenant)}
            )
        )
        return args

    def approve(
        self,
        request_id: str,
        *,
        user: str,
        roles: Sequence[str] = (),
        reason: str | None = None,
        tenant: str | None = None,
        allow_values: Sequence[str] = (),
    ) -> ApprovalRequest:
        """Say yes to the held call. It may run once when it has every yes that its rule asks for.

        `allow_values` names those of the request's `held_values` that may pass for the rest of its session.
        Raises `ApprovalError` if this person may not answer, or the request is not pending.
        """
        if not (
            isinstance(allow_values, (list, tuple)) and all(isinstance(each, str) for each in allow_values)
        ):
            raise UsageError("allow_values is a list of the request's held values")
        return self._answer(
            request_id,
            True,
            HexgateContext(user_id=user, user_roles=roles, tenant=tenant),
            reason,
            allow_values,
        )

    def deny(
        self,
        request_id: str,
        *,
        user: str,
        roles: Sequence[str] = (),
        reason: str | None = None,
        tenant: str | None = None,
    ) -> ApprovalRequest:
        """Refuse the held call, and any repeat of it until the request expires.

        From the requester this withdraws the request. After an approval it revokes the grant, if that is unspent.
        """
        return self._answer(
            request_id, False, HexgateContext(user_id=user, user_roles=roles, tenant=tenant), reason
        )

    def ban(
        self,
        *,
        user: str | None = None,
        agent: str | None = None,
        tool: str | None = None,
        reason: str | None = None,
        duration: timedelta | None = None,
        by: str = "application",
        tenant: str | None = None,
    ) -> Ban:
        """Stop one user, agent or tool, by exact name, from its next call on. With no `tenant`, in all of them."""
        kind, name = _subject(user, agent, tool)
        if duration is not None and not (isinstance(duration, timedelta) and timedelta(0) < duration < _AGE):
            raise UsageError("a ban's duration is a timedelta of more than zero and under 100 years")
        now = time.time()
        until = now + duration.total_seconds() if duration else None
        ban = Ban(kind, name, reason and Masker().text(reason), by, now, until, checked_tenant(tenant))

        def work(tx: Transaction) -> None:
            bans.put(tx, ban)
            self.record(
                tx,
                "ban",
                {kind: name, "reason": ban.reason, "by": by, "until": until, **tenant_field(tenant)},
            )

        self.store.write(work)
        return ban

    def unban(
        self,
        *,
        user: str | None = None,
        agent: str | None = None,
        tool: str | None = None,
        by: str = "application",
        tenant: str | None = None,
    ) -> bool:
        """Returns whether there was a ban to lift. `tenant` is the one that the ban was made with."""
        kind, name = _subject(user, agent, tool)

        def work(tx: Transaction) -> bool:
            lifted = bans.lift(tx, kind, name, time.time(), checked_tenant(tenant))
            if lifted:
                self.record(tx, "unban", {kind: name, "by": by, **tenant_field(tenant)})
            return lifted

        return self.store.write(work)

    def bans(self, *, tenant: str | None = None) -> list[Ban]:
        return self.store.read(lambda tx: bans.in_force(tx, time.time(), checked_tenant(tenant)))

    def budgets(self, *, limit: int = 1000, search: str = "", tenant: str | None = None) -> list[Budget]:
        """The fullest of all budgets that something has been spent from, or of those that name `search`."""
        return budgets.fullest(budgets.in_use(self.store, time.time(), checked_tenant(tenant)), limit, search)

    def prune(self, before: datetime, *, public_keys: Keys = (), progress: Progress | None = None) -> int:
        """Delete the records older than `before`, with the requests, spending and sessions that had lapsed by then."""
        deleted = self.audit.prune(before, public_keys=public_keys, progress=progress)
        forget_state(self.store, before.timestamp(), time.time())
        return deleted

    def _answer(
        self,
        request_id: str,
        approve: bool,
        person: HexgateContext,
        reason: str | None,
        values: Sequence[str] = (),
    ) -> ApprovalRequest:
        user, roles, reason = person.user_id, person.user_roles, reason and Masker().text(reason)

        def work(tx: Transaction) -> ApprovalRequest:
            done = requests.answer(
                tx,
                request_id,
                approve=approve,
                user=user,
                roles=roles,
                reason=reason,
                now=time.time(),
                tenant=person.tenant,
                values=values,
            )
            about = {"user": done.user_id, "session": done.session_id, "agent": done.agent, "tool": done.tool}
            answer = requests.answer_record(done, user, roles, person.tenant, reason)
            self.record(tx, "answer", {**about, **tenant_field(done.tenant), **answer})
            self.notifier.answered(tx, done, user, reason)
            return done

        self.notifier.start_if_possible()
        return self.store.write(work)

    def record(self, tx: Transaction, kind: str, fields: Mapping[str, Any]) -> None:
        """Sign a record of a change, in the transaction that makes it. `fields` holds no secrets."""
        writer = self.keyring.writer_in(tx)
        # A command line can hold bytes that are not text, which a record cannot.
        fields = json.loads(json.dumps(fields, ensure_ascii=False).encode(errors="replace"))
        writer.append(tx, kind, fields)
        writer.seal(tx)


def _subject(user: str | None, agent: str | None, tool: str | None) -> tuple[Kind, str]:
    given: dict[Kind, str | None] = {"user": user, "agent": agent, "tool": tool}
    named = [(kind, name) for kind, name in given.items() if name is not None]
    if len(named) != 1 or not isinstance(named[0][1], str) or not named[0][1]:
        raise UsageError("name exactly one user, agent or tool")
    kind, name = named[0]
    if kind != "user" and {"*", "?"} & set(name):
        raise UsageError(f"a ban takes the {kind}'s exact name, and a pattern would stop nothing")
    return kind, name
