"""Keeps later steps waiting for a held call, and leads a new run back to it.

Hexgate speaks in the model's place until that call has been made. Each step still goes through the gate.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.models import LlmResponse
from google.adk.utils.content_utils import SKIP_THOUGHT_SIGNATURE_VALIDATOR
from google.adk.workflow import START, BaseNode, Edge, Workflow
from google.genai import types

from hexgate.adapters.google import private
from hexgate.adapters.google.routes import TRANSFER
from hexgate.enforcer.attempts import Attempt, Step
from hexgate.enforcer.run import Run

_MAX_TRANSFERS = 32


class Retrace:
    """`steps` are the calls still to make: those that the held one was inside, and then itself."""

    def __init__(self, request_id: str, steps: Sequence[Step], snapshot: dict[str, object]) -> None:
        self.request_id = request_id
        self.steps = list(steps)
        self.snapshot = snapshot
        self._agents = [step.agent for step in steps]
        self._transfers = 0
        self._graphs: set[tuple[str, str]] = set()
        self._held: Attempt | None = None

    def reply(self, agent: BaseAgent) -> LlmResponse | None:
        """What this agent's model should say next, while there are steps left."""
        step = next((step for step in self.steps if step.agent == agent.name), None)
        if step is not None:
            graphs = (getattr(tool, "node", tool) for tool in getattr(agent, "tools", ()))
            self._graphs |= {(agent.name, graph.name) for graph in graphs if isinstance(graph, Workflow)}
            return _calling(step.tool, dict(step.args))
        if self._held and self._held.refusal and agent.name in self._agents[1:]:
            # This agent was started again for that one call, so it gets no free turn in its place.
            return LlmResponse(
                content=types.Content(role="model", parts=[types.Part(text=self._held.refusal)])
            )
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
                if not self.steps:
                    self._held = attempt
                elif attempt.within[-1:] != (step.tool,) and (step.agent, step.tool) not in self._graphs:
                    attempt.obstacle = (
                        "it has run once, and resuming the call inside it would repeat its effects"
                    )
                return

    def args_of(self, tool: str) -> dict[str, Any] | None:
        return next((dict(step.args) for step in self.steps if step.tool == tool), None)

    def skips(self, agent: BaseAgent, *, first: bool) -> bool:
        """Whether this agent has had its turn already, before or beside the one that was held."""
        parent = agent.parent_agent
        if isinstance(parent, ParallelAgent) and _holds(parent, self._agents):
            return not _holds(agent, self._agents)
        if not self.steps or self._leads_on(agent) or isinstance(parent, LlmAgent) or first:
            return False
        return isinstance(agent, LlmAgent) or (parent is not None and self._leads_on(parent))

    def node_in(self, graph: BaseNode) -> BaseNode | None:
        """The node of this graph that the next step is in, where the graph then starts."""
        if not self.steps:
            return None
        nodes, step = list(private.children(graph)), self.steps[0]
        return next(
            (node for name in (step.agent, step.tool) for node in nodes if _holds(node, [name])), None
        )

    def _leads_on(self, node: BaseNode) -> bool:
        return _holds(node, [step.agent for step in self.steps])


def waiting_message(run: Run, agent: BaseAgent) -> str | None:
    """What a step says in place of starting, if one that comes before it has a held call."""
    parent = agent.parent_agent
    if isinstance(parent, SequentialAgent | LoopAgent):
        order = [each.name for each in parent.sub_agents]
        before = (
            parent.sub_agents
            if isinstance(parent, LoopAgent)
            else parent.sub_agents[: order.index(agent.name)]
        )
        if request := _request_in(run, before):
            return f"[approval_required] The step '{agent.name}' waits until a person approves request {request}."
    return None


def pausing(workflow: Workflow, run: Run, retrace: Retrace | None) -> Workflow:
    """A copy that goes no further than a node with a held call and, on a resume, starts at that node."""
    if workflow.graph is None:
        return workflow
    graph, nodes = copy.copy(workflow.graph), {node.name: node for node in workflow.graph.nodes}
    following = workflow.graph.get_next_pending_nodes
    if retrace and (first := retrace.node_in(workflow)):
        later = [edge for edge in graph.edges if edge.from_node.name != START.name]
        graph.edges = [Edge(from_node=START, to_node=first), *later]

    def unless_held(node_name: str, routes_to_match: Any) -> list[str]:
        return [] if _request_in(run, [nodes[node_name]]) else following(node_name, routes_to_match)

    vars(graph)["get_next_pending_nodes"] = unless_held
    workflow = copy.copy(workflow)
    vars(workflow)["graph"] = graph
    return workflow


def _request_in(run: Run, nodes: Sequence[BaseNode]) -> str | None:
    held = run.waiting.copy().items()
    return next((request for request, names in held if any(_holds(node, names) for node in nodes)), None)


def _holds(node: BaseNode, names: Sequence[str]) -> bool:
    name = node.tool.name if isinstance(node, private.ToolNode) else node.name
    return name in names or any(_holds(child, names) for child in private.children(node))


def _calling(tool: str, args: dict[str, object]) -> LlmResponse:
    call = types.FunctionCall(name=tool, args=args)
    # Gemini refuses a call that has no thought signature, unless it carries this one.
    part = types.Part(function_call=call, thought_signature=SKIP_THOUGHT_SIGNATURE_VALIDATOR)
    return LlmResponse(content=types.Content(role="model", parts=[part]))
