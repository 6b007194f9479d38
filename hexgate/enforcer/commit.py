"""The transaction that settles a call: bans, counts, the policy, the grant and the record, all or nothing."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from hexgate.approvals import ApprovalRequest, requests
from hexgate.audit.masking import Masker
from hexgate.audit.writer import Writer
from hexgate.enforcer.attempts import Attempt, Kind
from hexgate.enforcer.holding import DECLINED, Holding
from hexgate.enforcer.lookout import Lookout
from hexgate.enforcer.metering import gather_counts, save_counts, tally, with_retry_time
from hexgate.enforcer.run import Run
from hexgate.limits import Ban
from hexgate.limits.budgets import Tally
from hexgate.policy import Plan
from hexgate.policy.compiler import field_of
from hexgate.policy.facts import LIMITS
from hexgate.policy.tree import ADMISSION
from hexgate.policy.values import MISSING
from hexgate.runtime import Call, Decision, Outcome
from hexgate.runtime.decision import refusal
from hexgate.store import Transaction

ALLOW, DENY = Outcome.ALLOW, Outcome.DENY


@dataclass(slots=True)
class Commit:
    """One call on its way through the store. Calling it is the transaction, and sets the fields that follow `args`.

    With `has_handler`, a call that needs approval leaves `asking` set and is not yet decided. The gate then
    sets `answer` and runs the transaction again, which judges the call afresh.
    """

    writer: Writer
    lookout: Lookout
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
    asked: float = 0.0
    answer: bool | None = None
    opened: ApprovalRequest | None = None

    def __call__(self, tx: Transaction) -> Decision:
        now = time.time()
        run, attempt = self.run, self.attempt
        ban = self.lookout.ban_on(run, attempt, tx)
        with run.lock:
            spending = None
            # The run can stop while a call waits for its facts, a handler or the store.
            if objection := ban or run.objection or self.objection:
                decision = refusal(self.call, str(objection))
            else:
                # A step on the way back to a held call paid when it first ran.
                if self.plan.limits and not attempt.retraced:
                    spending = tally(tx, run, self.call, self.plan.limits, now)
                decision = self._judge(tx, spending, now)
            if self.asking:
                if self.answer is None:
                    return decision
                answer = {"request": self.asking, "approved": self.answer, "approver": "approval_handler"}
                self.writer.append(tx, "answer", self._about() | answer)
            allowed = decision.ruling.outcome is ALLOW
            # A grant is good for one call, in shadow mode too.
            self.runs = allowed or (self.shadow and not ban and not attempt.grant)
            if spending and allowed:
                spending.spend(decision.ruling.limits, self.call.args)
            self._count(decision, ban)
            if run.policy.facts or run.part:
                save_counts(tx, run)
            self.record = self.writer.append(tx, "decision", self._record(decision))
        return decision

    def _judge(self, tx: Transaction, spending: Tally | None, now: float) -> Decision:
        call, run, attempt = self.call, self.run, self.attempt
        if spending or run.policy.facts or run.part:
            call = Call(
                call.tool, call.args, call.caller, call.agent, call.route, self._facts(tx, spending, now)
            )
        decision = run.policy.evaluate(call)
        outcome = decision.ruling.outcome
        if outcome is DENY:
            if spending and decision.ruling.spent:
                return with_retry_time(decision, spending, run.policy.evaluate)
            return decision
        if attempt.grant:
            return self._through_store(tx, decision, now)
        if outcome is ALLOW or self.shadow:
            return decision
        if attempt.retraced and any(call.tool in part.approved for part in run.other_parts):
            return decision.amended(
                outcome=ALLOW, reason="it was approved, and leads to a call that now is too"
            )
        if self.has_handler:
            return self._through_handler(tx, decision, now)
        return decision if attempt.kind is Kind.OFFER else self._through_store(tx, decision, now)

    def _facts(self, tx: Transaction, spending: Tally | None, now: float) -> dict[str, Any]:
        run, facts = self.run, {**self.call.facts} if self.call.facts else {}
        if spending:
            facts[LIMITS] = spending.used
        if run.policy.facts or run.part:
            facts.update(gather_counts(tx, run, self.plan.facts, now))
        if self.plan.facts:
            facts["run"] = run.facts(self.call.tool, counted=self.attempt.retraced)
        return facts

    def _through_handler(self, tx: Transaction, decision: Decision, now: float) -> Decision:
        if self.answer is None:
            self.asking, self.asked = requests.new_id(), now
            self._record_request(tx, decision, self.asking)
            return decision.amended(request_id=self.asking)
        if not self.answer:
            reason = f"{decision.reason}, which was not given"
            return decision.amended(reason=reason, advice=DECLINED, request_id=self.asking)
        if now >= self.asked + decision.ruling.expires_in:
            return decision.amended(outcome=DENY, reason="its approval came too late", request_id=self.asking)
        return decision.amended(
            outcome=ALLOW, reason="the approval handler approved it", request_id=self.asking
        )

    def _through_store(self, tx: Transaction, decision: Decision, now: float) -> Decision:
        holding = Holding(tx, self.run, self.attempt, decision, self.writer.key, now)
        settled = holding.settle()
        if holding.opened:
            self.opened = holding.opened
            self._record_request(tx, decision, holding.opened.id)
        return settled

    def _count(self, decision: Decision, ban: Ban | None) -> None:
        run, attempt, (ruling, call) = self.run, self.attempt, decision
        if attempt.kind is Kind.CALL:
            if not self.runs:
                run.note_refusal(decision)
                attempt.refusal = decision.as_error_message() if attempt.grant else None
            elif not attempt.retraced:
                run.calls[call.tool] += 1
                run.usage["tool_calls"] += 1
                if ruling.request_id:
                    run.approved.append(call.tool)
            if ruling.outcome is DENY:
                run.counts["denials"] += 1
                run.usage["denials"] += 1
        elif call.tool == ADMISSION and not self.runs:
            # Otherwise a caller who kept asking would never come back under a cap on invocations.
            run.usage["invocations"] = 0
        if ban and (ban.kind == "user" or (ban.kind, ban.name) == ("agent", run.agent)):
            run.stopped = str(ban)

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
        if run.agent != self.call.agent:
            fields["root"] = run.agent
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
