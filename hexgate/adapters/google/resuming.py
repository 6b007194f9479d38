"""Keeps later steps waiting for a held call, and leads a new run back to it.

Hexgate speaks in the model's place until that call has been made. Each step still goes through the gate.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.agents.context import Context
from google.adk.events import Event
from google.adk.models import LlmResponse
from google.adk.utils.content_utils import SKIP_THOUGHT_SIGNATURE_VALIDATOR
from google.adk.workflow import START, BaseNode, Edge, JoinNode, Workflow
from google.genai import types

from hexgate.adapters.google import private
from hexgate.adapters.google.routes import TRANSFER
from hexgate.enforcer.attempts import Attempt, Step
from hexgate.enforcer.run import Run


class Retrace:
    """`steps` are the calls still to make: those that the held one was inside, and then itself.

    `reached` says that one of them has been made, whatever came of it.
    """

    def __init__(self, request_id: str, steps: Sequence[Step], snapshot: dict[str, object]) -> None:
        self.request_id = request_id
        self.steps = list(steps)
        self.snapshot = snapshot
        self._agents = [step.agent for step in steps]
        self._spoken_for: set[tuple[str, int]] = set()
        self.reached = False
        self._graphs: set[tuple[str, str]] = set()
        self._held: Attempt | None = None

    def reply(self, agent: BaseAgent) -> LlmResponse | None:
        """What this agent's model should say next, while there are steps left."""
        if self._held and self._held.refusal and agent.name in self._agents[1:]:
            # This agent was started again for that one call, so it gets no free turn in its place.
            return LlmResponse(
                content=types.Content(role="model", parts=[types.Part(text=self._held.refusal)])
            )
        if (agent.name, len(self.steps)) in self._spoken_for:
            # What was said in its place was refused, or answered by a callback, before it came to `claim`.
            self.steps.clear()
        if not self.steps:
            return None
        self._spoken_for.add((agent.name, len(self.steps)))
        if step := next((step for step in self.steps if step.agent == agent.name), None):
            graphs = (getattr(tool, "node", tool) for tool in getattr(agent, "tools", ()))
            self._graphs |= {(agent.name, graph.name) for graph in graphs if isinstance(graph, Workflow)}
            self.reached = True
            return _calling(step.tool, dict(step.args))
        toward = next((child for child in agent.sub_agents if self._leads_on(child)), agent.parent_agent)
        return _calling(TRANSFER, {"agent_name": toward.name}) if toward else None

    def claim(self, attempt: Attempt) -> None:
        """Mark `attempt` if it is one of the steps, and give it the arguments that it had then."""
        for index, step in enumerate(self.steps):
            if (step.agent, step.tool) == (attempt.agent, attempt.tool):
                del self.steps[: index + 1]
                attempt.sent, self.reached = step.args, True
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


def waiting_message(run: Run, agent: BaseAgent, retrace: Retrace | None) -> str | None:
    """What a step says in place of starting, if one that comes before it has a held call."""
    parent = agent.parent_agent
    if run.waiting and isinstance(parent, SequentialAgent | LoopAgent) and not (retrace and retrace.steps):
        order = [each.name for each in parent.sub_agents]
        before = (
            parent.sub_agents
            if isinstance(parent, LoopAgent)
            else parent.sub_agents[: order.index(agent.name)]
        )
        if request := _request_in(run, before):
            return f"[approval_required] The step '{agent.name}' waits until a person approves request {request}."
    return None


def pausing(workflow: Workflow, context: Context, run: Run, retrace: Retrace | None) -> Workflow:
    """A copy that goes no further than a node with a held call and, on a resume, starts at that node."""
    if workflow.graph is None:
        return workflow
    graph, nodes = copy.copy(workflow.graph), {node.name: node for node in workflow.graph.nodes}
    if retrace and (first := retrace.node_in(workflow)):
        graph.edges = _edges_from(first, graph.edges, _earlier_outputs(context, run))
        graph.nodes = list((nodes | {edge.to_node.name: edge.to_node for edge in graph.edges}).values())

    def unless_held(node_name: str, routes_to_match: Any) -> list[str]:
        if _request_in(run, [nodes[node_name]]):
            return []
        return type(graph).get_next_pending_nodes(graph, node_name, routes_to_match)

    vars(graph)["get_next_pending_nodes"] = unless_held
    workflow = copy.copy(workflow)
    vars(workflow)["graph"] = graph
    return workflow


class _Earlier(JoinNode):
    """Stands in for a node that has run already, and whose output a join still needs."""

    output: Any = None

    async def _run_impl(self, *, ctx: Context, node_input: Any) -> AsyncGenerator[Event, None]:
        yield Event(output=self.output)


def _edges_from(first: BaseNode, edges: Sequence[Edge], outputs: dict[str, Any]) -> list[Edge]:
    ahead = {first.name}
    while found := {edge.to_node.name for edge in edges if edge.from_node.name in ahead} - ahead:
        ahead |= found
    kept = [edge for edge in edges if edge.from_node.name in ahead]
    joining = [
        edge
        for edge in edges
        if edge.to_node.name in ahead
        and isinstance(edge.to_node, JoinNode)
        and edge.from_node.name not in (*ahead, START.name)
    ]
    names = dict.fromkeys(edge.from_node.name for edge in joining)
    starts = [first, *(_Earlier(name=name, output=outputs[name]) for name in names if name in outputs)]
    joining = [Edge(from_node=edge.from_node, to_node=edge.to_node) for edge in joining]
    return [*kept, *joining, *(Edge(from_node=START, to_node=node) for node in starts)]


def _earlier_outputs(context: Context, run: Run) -> dict[str, Any]:
    """The last output of each node of this graph, in the invocations that the run has had."""
    invocations, outputs = {part.invocation for part in run.other_parts}, {}
    graph = context.node_path.rpartition("/")[2].partition("@")[0]
    for event in context.session.events:
        info = event.node_info
        if event.invocation_id in invocations and (event.output is not None or info.message_as_output):
            parts = event.content.parts or () if event.content else ()
            said = "".join(part.text or "" for part in parts if not part.thought)
            for path in (info.path, *(info.output_for or ())):
                names = [segment.partition("@")[0] for segment in path.split("/")]
                if names[-2:-1] == [graph]:
                    outputs[names[-1]] = said if event.output is None else event.output
    return outputs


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
