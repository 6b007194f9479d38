"""The part of a call's transaction that holds it for a person, or spends the grant that they gave."""

from __future__ import annotations

from typing import Any

from hexgate.approvals import ApprovalRequest, binding, requests
from hexgate.audit.masking import Masker
from hexgate.enforcer.attempts import Attempt, Step, place
from hexgate.enforcer.run import Part, Run, Waiting
from hexgate.runtime import Decision, Outcome
from hexgate.runtime.plain import plain
from hexgate.signing import SigningKey
from hexgate.store import Transaction

MAX_CALL_BYTES = 1 << 20
DECLINED = "Do not repeat this call. Tell the user that it was declined."


def still_waiting(tx: Transaction, parts: list[Part]) -> Waiting:
    """The requests of these parts whose call has not run."""
    held = {id: places for part in parts for id, places in part.waiting.items()}
    return {id: places for id, places in held.items() if not requests.is_spent(tx, id)}


class Holding:
    """One call against the stored requests. `opened` is the request that it made, if it made one."""

    def __init__(
        self, tx: Transaction, run: Run, attempt: Attempt, decision: Decision, key: SigningKey, now: float
    ) -> None:
        self.opened: ApprovalRequest | None = None
        self._tx = tx
        self._run = run
        self._attempt = attempt
        self._decision = decision
        self._key = key
        self._now = now

    def settle(self) -> Decision:
        """The policy's decision, as the request for this exact call changes it."""
        decision, call, grant = self._decision, self._decision.call, self._attempt.grant
        canonical = binding.canonical(call, self._run.app, self._attempt.sent)
        if len(canonical) > MAX_CALL_BYTES:
            return self._denied(
                f"{decision.reason}, and its arguments are over the 1 MiB that a request holds"
            )
        masker = Masker(self._redacted(call.tool, call.route), shorten=False)
        shown = masker.arguments(call.args)
        fingerprint = binding.fingerprint(canonical, self._key if masker.altered else None)
        request = requests.standing(self._tx, fingerprint, decision.ruling.approvers, self._now)
        if request and request.status == requests.APPROVED and grant in (None, request.id):
            return self._spend(request)
        if grant:
            reason = f"the grant of request {grant} is spent, has expired, or no longer fits this call"
            return self._denied(reason, request_id=grant)
        if request is None:
            if full := requests.why_no_room(self._tx, call.caller.user_id, call.caller.session_id, self._now):
                return self._denied(f"{decision.reason}, and {full}")
            request = self._open(fingerprint, shown, masker)
        if request.status == requests.DENIED:
            reason = f"{request.answered_by} declined request {request.id}"
            reason += f" ({request.answer_reason})" if request.answer_reason else ""
            return self._denied(reason, advice=DECLINED, request_id=request.id)
        steps = self._steps()
        self._run.waiting[request.id] = {
            place(steps[:n]): [step.agent, step.tool] for n, step in enumerate(steps)
        }
        return decision.amended(request_id=request.id)

    def _denied(self, reason: str, **more: str) -> Decision:
        return self._decision.amended(outcome=Outcome.DENY, reason=reason, **more)

    def _spend(self, request: ApprovalRequest) -> Decision:
        run = self._run
        requests.spend(self._tx, request)
        run.waiting.pop(request.id, None)
        if self._attempt.grant:
            # What follows several held calls goes on once, after the last of them.
            run.waiting = still_waiting(self._tx, run.other_parts)
        return self._decision.amended(
            outcome=Outcome.ALLOW, reason=f"{request.answered_by} approved it", request_id=request.id
        )

    def _open(self, fingerprint: str, shown: dict[str, Any], masker: Masker) -> ApprovalRequest:
        (ruling, call), run = self._decision, self._run
        self.opened = ApprovalRequest(
            id=requests.new_id(),
            status=requests.PENDING,
            created=self._now,
            expires=self._now + ruling.expires_in,
            user_id=call.caller.user_id,
            roles=call.caller.user_roles,
            session_id=call.caller.session_id,
            agent=call.agent,
            tool=masker.label(call.tool),
            args=shown,
            reason=masker.label(ruling.reason),
            rule=self._decision.rule,
            approvers=ruling.approvers,
            expires_in=ruling.expires_in,
            masked=tuple(dict.fromkeys(masker.altered)),
        )
        steps = plain(self._steps()) if self._attempt.resumable else []
        replay = {"app": run.app, "run": run.id, "steps": steps}
        if masker.altered:
            replay["args"] = call.args
        secret = masker.altered or any(self._holds_secret(tool, args) for _, tool, args in steps)
        requests.add(self._tx, self.opened, fingerprint, binding.pack(replay, self._key if secret else None))
        run.hold()
        return self.opened

    def _steps(self) -> list[Step]:
        attempt = self._attempt
        return [*attempt.trail, Step(attempt.agent, attempt.tool, attempt.sent)]

    def _redacted(self, tool: str, route: str | None = None) -> frozenset[str]:
        return self._run.policy.plan(self._run.caller.user_roles, tool, route).redact

    def _holds_secret(self, tool: str, args: dict[str, Any]) -> bool:
        masker = Masker(self._redacted(tool), shorten=False)
        masker.arguments(args)
        return bool(masker.altered)
