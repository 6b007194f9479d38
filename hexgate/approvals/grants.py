"""One call against the stored requests: finding its own, opening one, and spending or returning its grant."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hexgate.approvals import binding, requests
from hexgate.approvals.held_runs import Step
from hexgate.approvals.requests import APPROVED, DENIED, PENDING, Approval, ApprovalRequest
from hexgate.audit.masking import Masker
from hexgate.policy import PolicySet
from hexgate.policy.engine.flow_rules import FLOW, OFFER
from hexgate.runtime import Decision, Outcome, Ruling
from hexgate.runtime.plain import plain
from hexgate.signing import SigningKey
from hexgate.store import Transaction, Work

MAX_CALL_BYTES = 1 << 20
HANDLER = "approval_handler"


class Held(NamedTuple):
    """A call as a request stores it. `fingerprint` is None if the call is too large for that."""

    request: ApprovalRequest
    steps: Sequence[Step]
    fingerprint: str | None
    replay: dict[str, Any]
    key: SigningKey | None
    """Set if the call, or one on the way to it, holds a secret."""


class Found(NamedTuple):
    """The unspent requests for one exact call, oldest first, and why no other could be opened."""

    requests: Sequence[ApprovalRequest] = ()
    too_large: bool = False
    no_room: str | None = None


def held(
    decision: Decision,
    policy: PolicySet,
    app: str,
    run: str,
    steps: Sequence[Step],
    resumable: bool,
    key: SigningKey,
    now: float,
) -> Held:
    ruling, call = decision.ruling, decision.call
    roles = call.caller.user_roles

    def holds_secret(tool: str, args: dict[str, Any]) -> bool:
        masker = Masker(policy.plan(roles, tool).redact, shorten=False)
        masker.arguments(args)
        return bool(masker.altered)

    canonical = binding.canonical(call, app, steps[-1].args)
    fits = len(canonical) <= MAX_CALL_BYTES
    masker = Masker(policy.plan(roles, call.tool, call.route).redact, shorten=False)
    shown = masker.arguments(call.args) if fits else {}
    held_values, call_mark = call.facts.get(FLOW, {}).get(OFFER, ({}, None))
    request = ApprovalRequest(
        id="",
        status=PENDING,
        created=now,
        expires=now + ruling.expires_in,
        user_id=call.caller.user_id,
        tenant=call.caller.tenant,
        roles=roles,
        session_id=call.caller.session_id,
        agent=call.agent,
        tool=masker.label(call.tool),
        args=shown,
        reason=masker.label(ruling.reason),
        rule=decision.rule,
        approvers=ruling.approvers,
        quorum=ruling.quorum,
        confirm=ruling.confirm,
        held_values=held_values,
        call_mark=call_mark,
        expires_in=ruling.expires_in,
        masked=tuple(dict.fromkeys(masker.altered)),
    )
    kept = plain(steps) if resumable and fits else []
    replay = {"app": app, "run": run, "steps": kept} | ({"args": call.args} if masker.altered else {})
    secret = masker.altered or any(holds_secret(tool, args) for _, tool, args in kept)
    fingerprint = binding.fingerprint(canonical, key if masker.altered else None) if fits else None
    return Held(request, steps, fingerprint, replay, key if secret else None)


def find(tx: Transaction, held: Held) -> Found:
    """It stays true until the transaction ends."""
    if held.fingerprint is None:
        return Found(too_large=True)
    request = held.request
    no_room = requests.why_no_room(tx, request.user_id, request.session_id, request.created)
    return Found(requests.unspent(tx, held.fingerprint, request.created), no_room=no_room)


def standing(found: Sequence[ApprovalRequest], ruling: Ruling) -> ApprovalRequest | None:
    """The request that already answers or holds the call.

    One that was made under another rule does not count, unless its approvals are enough for this rule too.
    """
    asked = (set(ruling.approvers), ruling.quorum, ruling.confirm)
    # A call that is resumed after the policy has come to allow it needs nobody's yes.
    quorum = 0 if ruling.outcome is Outcome.ALLOW else ruling.quorum
    for request in found:
        if (
            request.status == DENIED
            or (request.status == APPROVED and request.satisfies(ruling.approvers, quorum, ruling.confirm))
            or (
                request.status == PENDING
                and (set(request.approvers), request.quorum, request.confirm) == asked
            )
        ):
            return request
    return None


def open_request(tx: Transaction, held: Held, request_id: str) -> ApprovalRequest:
    assert held.fingerprint is not None
    request = replace(held.request, id=request_id)
    requests.add(tx, request, held.fingerprint, binding.pack(held.replay, held.key))
    return request


def keep_answer(tx: Transaction, held: Held, request_id: str) -> None:
    """Store the approval handler's yes as a grant."""
    if held.fingerprint is not None:
        roles = held.request.approvers
        request = replace(held.request, status=APPROVED, answered_by=HANDLER, answered_roles=roles)
        request = replace(request, approvals=(Approval(HANDLER, roles),))
        open_request(tx, held._replace(request=request), request_id)


def spend(tx: Transaction, request: ApprovalRequest) -> Work[None]:
    """Spend a grant, and give the work that would return it."""
    # Otherwise a power cut just after the tool has run would bring the grant back.
    tx.make_durable()
    _, row = requests.get(tx, request.id, time.time())
    requests.spend(tx, request)
    return lambda tx: requests.unspend(tx, row)
