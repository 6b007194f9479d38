"""Keeps the steps that follow a held call waiting, until it has been resumed."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.agents.context import Context
from google.adk.workflow import START, BaseNode, JoinNode

from hexgate.adapters.google.enforce import adk_internals
from hexgate.adapters.google.resume.branches import HALTED, output_of
from hexgate.adapters.google.resume.replay import Replay, holds
from hexgate.approvals.held_runs import Step, place
from hexgate.gate.refusals import step_waits
from hexgate.gate.run import Run

_IN_ORDER = (adk_internals.SequentialAgent, adk_internals.LoopAgent)


def waiting_message(run: Run, agent: BaseAgent) -> str | None:
    """What a step says in place of starting, if one that comes before it has a held call."""
    parent = agent.parent_agent
    if run.waiting and isinstance(parent, _IN_ORDER) and not (run.resume and run.resume.steps):
        order = [each.name for each in parent.sub_agents]
        before = (
            parent.sub_agents
            if isinstance(parent, adk_internals.LoopAgent)
            else parent.sub_agents[: order.index(agent.name)]
        )
        if request := _request_in(run, _trail(run), before):
            return step_waits(agent.name, request)
    return None


def is_held(runs: Sequence[Run], node: BaseNode) -> Callable[[], bool]:
    """Call as the node starts. The result says whether a call in it is waiting for approval."""
    places = [(run, _trail(run)) for run in runs]
    return lambda: any(_request_in(run, trail, [node]) for run, trail in places)


def pausing(
    workflow: adk_internals.Workflow, context: Context, run: Run, replay: Replay | None
) -> adk_internals.Workflow:
    """A copy that goes no further than a node that is refused or held and, on a resume, starts at that node."""
    if workflow.graph is None:
        return workflow
    original = workflow.graph
    graph, nodes = copy.copy(original), {node.name: node for node in original.nodes}
    if replay and (first := replay.node_in(workflow)):
        # It is handed the graph's input, which need not fit its schema. The held call has its own arguments.
        first = adk_internals.unvalidated_while(first, lambda: bool(replay.steps))
        graph.edges = _edges_from(first, graph.edges, _earlier_outputs(context, run))
        graph.nodes = list((nodes | {edge.to_node.name: edge.to_node for edge in graph.edges}).values())

    def unless_halted(node_name: str, routes_to_match: Any) -> list[str]:
        halted = routes_to_match == HALTED
        # A refusal fits no output schema, and would clash with another branch's output.
        adk_internals.count_output(graph, original, node_name, counts=not halted)
        return [] if halted else type(graph).get_next_pending_nodes(graph, node_name, routes_to_match)

    return adk_internals.graph_with(workflow, graph, unless_halted)


def _edges_from(
    first: BaseNode, edges: Sequence[adk_internals.Edge], outputs: dict[str, Any]
) -> list[adk_internals.Edge]:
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
    starts = [first, *(adk_internals.finished_node(name, outputs[name]) for name in names if name in outputs)]
    joining = [adk_internals.Edge(from_node=edge.from_node, to_node=edge.to_node) for edge in joining]
    return [*kept, *joining, *(adk_internals.Edge(from_node=START, to_node=node) for node in starts)]


def _earlier_outputs(context: Context, run: Run) -> dict[str, Any]:
    """The last output of each node of this graph, in the run's invocations, unless it was refused or held."""
    invocations, outputs = {part.invocation for part in run.other_parts}, {}
    graph = adk_internals.node_names(context.node_path)[-1]
    for event in context.session.events:
        info, output, halted = event.node_info, output_of(event), event.actions.route == HALTED
        if event.invocation_id in invocations and (output is not None or halted):
            for path in (info.path, *(info.output_for or ())):
                names = adk_internals.node_names(path)
                if names[-2:-1] == [graph]:
                    outputs[names[-1]] = None if halted else output
    return {name: output for name, output in outputs.items() if output is not None}


def _trail(run: Run) -> Sequence[Step]:
    parent = run.inside()
    return parent.trail if parent else ()


def _request_in(run: Run, trail: Sequence[Step], nodes: Sequence[BaseNode]) -> str | None:
    """A request that holds a call in one of these nodes, as they run inside this trail of calls."""
    for request, places in run.waiting.items():
        names = places.get(place(trail), ())
        if any(holds(node, names) for node in nodes):
            return request
    return None
