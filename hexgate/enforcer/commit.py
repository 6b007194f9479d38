"""The transaction that settles a call: bans, counts, the policy, the grant and the record, all or nothing."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from hexgate.approvals import ApprovalRequest, binding, requests
from hexgate.audit.masking import Masker
from hexgate.audit.writer import Writer
from hexgate.enforcer.attempts import Attempt, Kind, Step
from hexgate.enforcer.metering import Metering
from hexgate.enforcer.run import Run
from hexgate.limits import Ban, bans
from hexgate.policy import Plan
from hexgate.policy.compiler import field_of
from hexgate.policy.values import MISSING
from hexgate.runtime import Call, Decision, Outcome
from hexgate.runtime.decision import refusal
from hexgate.runtime.plain import plain
from hexgate.store import Transaction

ALLOW, DENY, APPROVAL_REQUIRED = Outcome.ALLOW, Outcome.DENY, Outcome.APPROVAL_REQUIRED
_DECLINED = "Do not repeat this call. Tell the user that it was declined."


@dataclass(slots=True)
class Commit:
    """One call on its way through the store. Calling it is the transaction, and sets the fields that follow `args`.

    With `has_handler`, a call that needs approval leaves `asking` set and is not yet decided. The gate then
    sets `answer` and runs the transaction again, which judges the call afresh.
    """

    writer: Writer
    run: Run
    attempt: Attempt
    call: Call
    plan: Plan
    objection: str | None
    shadow: bool
    has_handler: bool
    trace: str | None
    masker: Masker
    args: dict[str, Any]
    runs: bool = False
    record: str | None = None
    asking: str | None = None
    answer: bool | None = None
    opened: ApprovalRequest | None = None

    def __call__(self, tx: Transaction) -> Decision:
        now = time.time()
        run, attempt = self.run, self.attempt
        if self.answer is not None:
            answer = {"request": self.asking, "approved": self.answer, "approver": "approval_handler"}
            self.writer.append(tx, "answer", self._about() | answer)
        ban = self.ban(tx)
        with run.lock:
            metering = (
                Metering(tx, run, self.call, self.plan, now) if self.plan.limits or run.policy.facts else None
            )
            if ban or self.objection:
                decision = refusal(self.call, str(ban or self.objection))
            else:
                decision = self._judge(tx, metering, now)
            if self.asking and self.answer is None:
                return decision
            allowed = decision.ruling.outcome is ALLOW
            self.runs = allowed or (self.shadow and not ban)
            self.record = self.writer.append(tx, "decision", self._record(decision))
            if metering and allowed:
                metering.spend(decision)
            if attempt.kind is Kind.CALL:
                self._count(decision, metering)
        if ban and (ban.kind == "user" or (ban.kind, ban.name) == ("agent", run.agent)):
            run.stopped = str(ban)
        return decision

    def ban(self, tx: Transaction) -> Ban | None:
        attempt = self.attempt
        agents = (self.run.agent, attempt.agent, *attempt.within)
        return bans.stopping(tx, time.time(), self.run.caller.user_id, agents, attempt.tool)

    def _judge(self, tx: Transaction, metering: Metering | None, now: float) -> Decision:
        call = self.call
        if metering:
            facts = {**call.facts, **metering.facts()}
            call = call._replace(
                facts=facts | {"run": self.run.facts(call.tool)} if self.plan.facts else facts
            )
        decision = self.run.policy.evaluate(call)
        ruling = decision.ruling
        if ruling.spent and metering:
            return metering.with_retry_time(decision, ruling.spent)
        if ruling.outcome is DENY or self.shadow:
            return decision
        if self.attempt.grant:
            return self._resumed(tx, decision, now)
        if ruling.outcome is ALLOW:
            return decision
        if self.attempt.retraced:
            return decision.amended(
                outcome=ALLOW, reason="it ran before, and leads to a call that was approved"
            )
        if self.has_handler:
            return self._through_handler(tx, decision)
        return decision if self.attempt.kind is Kind.OFFER else self._through_store(tx, decision, now)

    def _through_handler(self, tx: Transaction, decision: Decision) -> Decision:
        if self.answer is None:
            self.asking = requests.new_id()
            self._record_request(tx, decision, self.asking)
            return decision.amended(request_id=self.asking)
        if self.answer:
            return decision.amended(
                outcome=ALLOW, reason="the approval handler approved it", request_id=self.asking
            )
        return decision.amended(
            reason=f"{decision.reason}, which was not given", advice=_DECLINED, request_id=self.asking
        )

    def _through_store(self, tx: Transaction, decision: Decision, now: float) -> Decision:
        fingerprint, shown, secret = self._binding()
        request = requests.standing(tx, fingerprint, decision.ruling.approvers, now)
        if request is None:
            request = self.opened = self._request(decision, shown, now)
            steps = plain(
                [*self.attempt.trail, Step(self.attempt.agent, self.attempt.tool, self.attempt.sent)]
            )
            secret = secret or _holds_secret([step[2] for step in steps]) or self._trail_is_redacted()
            replay = {
                "app": self.run.app,
                "run": self.run.snapshot(),
                "steps": steps if self.attempt.resumable else [],
            }
            requests.add(tx, request, fingerprint, binding.pack(replay, self.writer.key if secret else None))
            self._record_request(tx, decision, request.id)
        if request.status == requests.APPROVED:
            return self._spend(tx, decision, request)
        if request.status == requests.DENIED:
            reason = f"{request.answered_by} declined request {request.id}"
            reason += f" ({request.answer_reason})" if request.answer_reason else ""
            return decision.amended(outcome=DENY, reason=reason, advice=_DECLINED, request_id=request.id)
        return decision.amended(request_id=request.id)

    def _resumed(self, tx: Transaction, decision: Decision, now: float) -> Decision:
        request = requests.standing(tx, self._binding()[0], decision.ruling.approvers, now)
        if request and request.id == self.attempt.grant and request.status == requests.APPROVED:
            return self._spend(tx, decision, request)
        reason = (
            f"the grant of request {self.attempt.grant} is spent, has expired, or no longer fits this call"
        )
        return decision.amended(outcome=DENY, reason=reason, request_id=self.attempt.grant)

    def _spend(self, tx: Transaction, decision: Decision, request: ApprovalRequest) -> Decision:
        requests.spend(tx, request)
        return decision.amended(
            outcome=ALLOW, reason=f"{request.answered_by} approved it", request_id=request.id
        )

    def _binding(self) -> tuple[str, dict[str, Any], bool]:
        """The call's fingerprint, its arguments as an approver sees them, and whether they hide a secret."""
        masker = Masker(self.plan.redact, shorten=False)
        shown = masker.arguments(self.call.args)
        secret = bool(masker.altered)
        return (
            binding.fingerprint(self.call, self.run.app, self.writer.key if secret else None),
            shown,
            secret,
        )

    def _trail_is_redacted(self) -> bool:
        return any(
            self.run.policy.plan(self.run.caller.user_roles, step.tool).redact for step in self.attempt.trail
        )

    def _request(self, decision: Decision, shown: dict[str, Any], now: float) -> ApprovalRequest:
        caller, ruling = self.run.caller, decision.ruling
        return ApprovalRequest(
            id=requests.new_id(),
            status=requests.PENDING,
            created=now,
            expires=now + ruling.expires_in,
            user_id=caller.user_id,
            roles=caller.user_roles,
            session_id=caller.session_id,
            agent=self.call.agent,
            tool=self.masker.label(self.call.tool),
            args=shown,
            reason=self.masker.label(ruling.reason),
            rule=decision.rule,
            approvers=ruling.approvers,
            expires_in=ruling.expires_in,
        )

    def _count(self, decision: Decision, metering: Metering | None) -> None:
        run = self.run
        if self.runs:
            run.calls[decision.tool] += 1
        else:
            run.note_refusal(decision)
        if decision.ruling.outcome is DENY:
            run.counts["denials"] += 1
        if metering and (self.runs or decision.ruling.outcome is DENY):
            metering.count("tool_calls" if self.runs else "denials")

    def _about(self) -> dict[str, Any]:
        return about(self.run, self.call, self.masker, self.shadow)

    def _record_request(self, tx: Transaction, decision: Decision, request: str) -> None:
        self.run.counts["approvals"] += 1
        fields = {
            "request": request,
            "args": self.args,
            "approvers": decision.ruling.approvers,
            "rule": decision.rule,
        }
        self.writer.append(tx, "request", self._about() | fields)

    def _record(self, decision: Decision) -> dict[str, Any]:
        run, ruling = self.run, decision.ruling
        fields = self._about()
        fields.update(
            app=run.app,
            roles=run.caller.user_roles,
            attributes=run.attributes,
            args=self.args,
            outcome=ruling.outcome,
            reason=self.masker.label(ruling.reason),
            role=ruling.role,
            rule=decision.rule,
            policy=run.policy.hash,
            trace=self.trace,
        )
        if self.masker.altered:
            fields["masked"] = self.masker.altered
        if self.call.route is not None:
            fields["route"] = self.masker.label(self.call.route)
        if ruling.request_id:
            fields["request"] = ruling.request_id
        if self.plan.facts:
            read = {path: field_of(decision.call.facts, tuple(path.split("."))) for path in self.plan.facts}
            fields["facts"] = {path: value for path, value in read.items() if value is not MISSING}
        return fields


def about(run: Run, call: Call, masker: Masker, shadow: bool) -> dict[str, Any]:
    """The fields that every record of a call has."""
    caller = run.caller
    return {
        "user": caller.user_id,
        "session": caller.session_id,
        "run": run.id,
        "agent": call.agent,
        "tool": masker.label(call.tool),
        "shadow": shadow,
    }


def _holds_secret(value: Any) -> bool:
    masker = Masker(shorten=False)
    masker.value(value)
    return bool(masker.altered)
