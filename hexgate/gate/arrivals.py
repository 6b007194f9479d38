"""How each agent of a run was reached, so that one step to an agent is decided and charged once."""

from __future__ import annotations

from typing import NamedTuple

from hexgate.gate.action import Action
from hexgate.gate.observer import RunInfo
from hexgate.policy.engine.routing import HANDOFF, route
from hexgate.policy.engine.tree import AGENT_KEYS
from hexgate.runtime import Call
from hexgate.runtime.call import Kind, Subject


class _Arrival(NamedTuple):
    source: str
    via: str
    ruled: bool


class Arrivals:
    def __init__(self, run: RunInfo) -> None:
        self._run = run
        self._arrivals: dict[str, _Arrival] = {}
        self._started_under: set[str] = set()

    @property
    def any_started(self) -> bool:
        return bool(self._started_under)

    def note(self, action: Action, call: Call) -> None:
        """An action that leads to another agent has been allowed."""
        subject = action.subject
        ruled = not subject.tool or call.route == AGENT_KEYS[subject.via] + subject.target
        self._arrivals[subject.target] = _Arrival(action.agent, subject.via, ruled)

    def is_root(self, start: Action) -> bool:
        """Whether this is the first start of the run's own agent, which `admission` has decided."""
        if start.agent != self._run.agent or self._started_under:
            return False
        self._started_under.add(AGENT_KEYS[HANDOFF] + start.agent)
        return True

    def resolve(self, start: Action, inside: Action | None) -> tuple[Action, bool]:
        """The start as it really came about, and whether the policy has allowed it already.

        `inside` is the call that the start happens in. A delegation speaks only for what starts inside it.
        """
        name, arrival = start.agent, self._arrivals.get(start.agent)
        if arrival and (arrival.via == HANDOFF or (inside and inside.subject.target == name)):
            subject = Subject(Kind.AGENT, target=name, via=arrival.via)
            return start._replace(subject=subject, sent={"agent": arrival.source}), arrival.ruled
        return start, route(self._run.policy, start.subject, self._run.agent).tool in self._started_under

    def started(self, call: Call) -> None:
        self._started_under.add(call.tool)
