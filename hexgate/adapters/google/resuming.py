"""Leads a new run back to a held call.

Hexgate speaks in the model's place until that call has been made. Each step still goes through the gate.
"""

from __future__ import annotations

from collections.abc import Sequence

from google.adk.agents import BaseAgent, LlmAgent, ParallelAgent
from google.adk.models import LlmResponse
from google.adk.utils.content_utils import SKIP_THOUGHT_SIGNATURE_VALIDATOR
from google.adk.workflow import BaseNode
from google.genai import types

from hexgate.adapters.google import private
from hexgate.adapters.google.routes import TRANSFER
from hexgate.enforcer.attempts import Attempt, Step

_MAX_TRANSFERS = 32


class Retrace:
    """`steps` are the calls still to make: those that the held one was inside, and then itself."""

    def __init__(self, request_id: str, steps: Sequence[Step], snapshot: dict[str, object]) -> None:
        self.request_id = request_id
        self.steps = list(steps)
        self.snapshot = snapshot
        self._agents = [step.agent for step in steps]
        self._transfers = 0

    def reply(self, agent: BaseAgent) -> LlmResponse | None:
        """What this agent's model should say next, while there are steps left."""
        step = next((step for step in self.steps if step.agent == agent.name), None)
        if step is not None:
            return _calling(step.tool, dict(step.args))
        toward = next((child for child in agent.sub_agents if self._leads_on(child)), agent.parent_agent)
        if not self.steps or toward is None or self._transfers >= _MAX_TRANSFERS:
            return None
        self._transfers += 1
        return _calling(TRANSFER, {"agent_name": toward.name})

    def claim(self, attempt: Attempt) -> None:
        """Mark `attempt` if it is one of the steps, and give it the arguments that it had then."""
        for index, step in enumerate(self.steps):
            if (step.agent, step.tool) == (attempt.agent, attempt.tool):
                del self.steps[: index + 1]
                attempt.sent = step.args
                attempt.grant, attempt.retraced = (None, True) if self.steps else (self.request_id, False)
                return

    def skips(self, agent: BaseAgent, *, first: bool) -> bool:
        """Whether this agent has had its turn already, before or beside the one that was held."""
        parent = agent.parent_agent
        if isinstance(parent, ParallelAgent) and _holds(parent, self._agents):
            return not _holds(agent, self._agents)
        if not self.steps or self._leads_on(agent) or isinstance(parent, LlmAgent) or first:
            return False
        return isinstance(agent, LlmAgent) or (parent is not None and self._leads_on(parent))

    def node_in(self, graph: BaseNode) -> BaseNode | None:
        """The node of this graph that the next step is in, which is then the only one to run."""
        if not self.steps:
            return None
        nodes, step = list(private.children(graph)), self.steps[0]
        return next(
            (node for name in (step.agent, step.tool) for node in nodes if _holds(node, [name])), None
        )

    def _leads_on(self, node: BaseNode) -> bool:
        return _holds(node, [step.agent for step in self.steps])


def _holds(node: BaseNode, names: Sequence[str]) -> bool:
    name = node.tool.name if isinstance(node, private.ToolNode) else node.name
    return name in names or any(_holds(child, names) for child in private.children(node))


def _calling(tool: str, args: dict[str, object]) -> LlmResponse:
    call = types.FunctionCall(name=tool, args=args)
    # Gemini refuses a call that has no thought signature, unless it carries this one.
    part = types.Part(function_call=call, thought_signature=SKIP_THOUGHT_SIGNATURE_VALIDATOR)
    return LlmResponse(content=types.Content(role="model", parts=[part]))
