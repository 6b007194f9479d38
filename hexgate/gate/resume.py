"""A resumed run, checked against the request that it resumes.

The adapter leads the run back to the held call, and is trusted no more than a model. A call counts as one of
the stored steps only if its agent and tool match, it then gets the stored arguments, and each step counts once.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hexgate.approvals import ApprovalError, ApprovalRequest, held_runs, requests
from hexgate.approvals.held_runs import Part, Step, Waiting
from hexgate.gate.action import Action, Form
from hexgate.policy.engine.routing import AS_TOOL, HANDOFF
from hexgate.policy.engine.tree import AGENT_KEYS
from hexgate.policy.names import TRANSFER
from hexgate.runtime import HexgateContext
from hexgate.signing import SigningKey
from hexgate.store import Transaction


class Claim(NamedTuple):
    """`grant` is the request's id on the held call. `repeated` marks a call on the way there, which has paid."""

    grant: str | None = None
    repeated: bool = False


UNCLAIMED = Claim()


class Resume:
    """`steps` are the calls still to make: those that the held one was inside, and then itself.

    `reached` says that one of them has come to the gate. `refusal` is set if the held call was refused.
    `temporary` is what the framework kept only in memory while the run was held, under each `place`.
    """

    def __init__(
        self,
        request: ApprovalRequest,
        app: str,
        run_id: str,
        steps: Sequence[Step],
        parts: Sequence[Part],
        waiting: Waiting,
        temporary: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self.request = request
        self.app = app
        self.run_id = run_id
        self.parts = parts
        self.waiting = waiting
        self.temporary = temporary
        self.reached = False
        self.refusal: str | None = None
        self._steps = tuple(steps)
        self._passed: set[tuple[object, ...]] = set()

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._steps

    def abandon(self) -> None:
        self._steps = ()

    def claim(self, action: Action) -> tuple[Action, Claim]:
        for index, step in enumerate(self._steps):
            if (step.agent, step.tool) != (action.agent, action.subject.tool):
                continue
            self._steps, self.reached = self._steps[index + 1 :], True
            action = action._replace(sent=step.args)
            if not self._steps:
                return action, Claim(grant=self.request.id)
            if not (action.is_graph or action.subject.via == AS_TOOL):
                obstacle = "it has run once, and resuming the call inside it would repeat its effects"
                action = action._replace(obstacle=obstacle)
            return action, Claim(repeated=True)
        return action, self.claim_passage(action)

    def claim_passage(self, action: Action) -> Claim:
        """An admission, a start or a handoff that comes before the held call is on the way back to it.

        Each counts as that once. An agent that can have effects of its own would repeat them, so it does not count.
        """
        is_handoff = action.form is Form.CALL and action.subject.via == HANDOFF
        passage = (action.agent, action.subject)
        if not self._steps or not (is_handoff or action.form is Form.START) or passage in self._passed:
            return UNCLAIMED
        self._passed.add(passage)
        return Claim(repeated=True)


def approved_as(action: Action, tool: str) -> str:
    """The name under which a run notes an approval. A handoff and the start that follows it share one."""
    subject = action.subject
    return AGENT_KEYS[HANDOFF] + subject.target if subject.via == HANDOFF else tool


def was_approved(action: Action, tool: str, parts: Sequence[Part]) -> bool:
    names = {approved_as(action, tool)}
    if action.subject.via == HANDOFF:
        # Release 0.1.0 noted a handoff without its target.
        names.add(TRANSFER)
    return any(not names.isdisjoint(part.approved) for part in parts)


def find_resume(
    tx: Transaction, request_id: str, caller: HexgateContext, app: str, key: SigningKey
) -> Resume:
    """Raises `ApprovalError` unless this caller has an unspent grant for a tool call. Nothing is spent here."""
    request, row = requests.get(tx, request_id, time.time())
    check_owner(request, caller)
    if request.status != requests.APPROVED:
        raise ApprovalError(f"request {request.id} is {request.status}, so it has no grant to spend")
    replay = requests.replay(row, key)
    if replay["app"] != app:
        raise ApprovalError(f"request {request.id} belongs to another application")
    if not replay["steps"]:
        raise ApprovalError(
            f"request {request.id} does not hold a tool call; send the message again to use its grant"
        )
    parts = held_runs.parts(tx, held_runs.key(app, request.user_id, replay["run"]))
    steps = [Step(*step) for step in replay["steps"]]
    waiting, temporary = held_runs.still_waiting(tx, parts), held_runs.temporary_state(parts, key)
    return Resume(request, app, replay["run"], steps, parts, waiting, temporary)


def check_owner(request: ApprovalRequest, caller: HexgateContext) -> None:
    if caller.user_id != request.user_id or caller.session_id not in (None, request.session_id):
        raise ApprovalError(f"request {request.id} belongs to another user or session")
