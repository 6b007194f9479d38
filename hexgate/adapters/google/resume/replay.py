"""Leads a new run back to a held call.

Hexgate speaks in the model's place until that call has been made. Each step still goes through the gate.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.models import LlmResponse
from google.adk.sessions import Session
from google.adk.workflow import BaseNode
from google.genai import types

from hexgate.adapters.google.enforce import adk_internals, notices
from hexgate.adapters.google.resume.history import calling
from hexgate.approvals.held_runs import Step
from hexgate.gate.resume import Resume
from hexgate.policy.names import TRANSFER

REFUSED = "HEXGATE_CALL_REFUSED"
_RESUMING = "Request {} was approved. Go on."
_RESUMES = re.compile(re.escape(_RESUMING).replace(r"\{\}", r"(req_\w{1,64})"))


def resume_message(request_id: str) -> types.Content:
    """The message that resumes an approved request, when its requester sends it to an app under `protect`."""
    return types.Content(role="user", parts=[types.Part(text=_RESUMING.format(request_id))])


def request_in(message: types.Content | None) -> str | None:
    """The request that a message resumes. It must say nothing else, as a resumed run does not hear it."""
    match message.parts if message else None:
        case [types.Part(text=str(text))] if found := _RESUMES.fullmatch(text.strip()):
            return found[1]
    return None


class Replay:
    """`spoke` says that one of the stored calls has been made in the model's place, whatever came of it."""

    def __init__(self, resume: Resume) -> None:
        self.resume = resume
        self.spoke = False
        self._agents = [step.agent for step in resume.steps]
        self._spoken_for: set[tuple[str, int]] = set()

    @property
    def steps(self) -> Sequence[Step]:
        return self.resume.steps

    def reply(self, agent: LlmAgent, session: Session) -> LlmResponse | None:
        """What this agent's model should say next, while there are steps left."""
        if self.resume.refusal and agent.name in self._agents[1:]:
            # This agent was started again for that one call, so it gets no free turn in its place.
            if notices.keeps_output(agent):
                return LlmResponse(error_code=REFUSED, error_message=self.resume.refusal)
            return LlmResponse(
                content=types.Content(role="model", parts=[types.Part(text=self.resume.refusal)])
            )
        if (agent.name, len(self.steps)) in self._spoken_for:
            # The last reply in this model's place never came to the gate, and would not if it were repeated.
            self.resume.abandon()
        if not self.steps:
            return None
        self._spoken_for.add((agent.name, len(self.steps)))
        if step := next((step for step in self.steps if step.agent == agent.name), None):
            self.spoke = True
            return calling(agent, session, step.tool, dict(step.args))
        toward = next((child for child in agent.sub_agents if self._leads_on(child)), agent.parent_agent)
        return calling(agent, session, TRANSFER, {"agent_name": toward.name}) if toward else None

    def args_of(self, tool: str) -> dict[str, Any] | None:
        return next((dict(step.args) for step in self.steps if step.tool == tool), None)

    def skips(self, agent: BaseAgent, *, first: bool) -> bool:
        """Whether this agent has had its turn already, before or beside the one that was held."""
        parent = agent.parent_agent
        if isinstance(parent, adk_internals.ParallelAgent) and holds(parent, self._agents):
            return not holds(agent, self._agents)
        if not self.steps or self._leads_on(agent) or isinstance(parent, LlmAgent) or first:
            return False
        return isinstance(agent, LlmAgent) or (parent is not None and self._leads_on(parent))

    def node_in(self, graph: BaseNode) -> BaseNode | None:
        """The node of this graph that the next step is in, where the graph then starts."""
        if not self.steps:
            return None
        nodes, step = list(adk_internals.children(graph)), self.steps[0]
        return next((node for name in (step.agent, step.tool) for node in nodes if holds(node, [name])), None)

    def _leads_on(self, node: BaseNode) -> bool:
        return holds(node, [step.agent for step in self.steps])


def holds(node: BaseNode, names: Sequence[str]) -> bool:
    name = node.tool.name if isinstance(node, adk_internals.ToolNode) else node.name
    return name in names or any(holds(child, names) for child in adk_internals.children(node))
