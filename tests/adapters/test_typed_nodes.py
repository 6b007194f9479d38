"""A graph resumes at a held node whose input has a schema, which the resuming message does not fit."""

import datetime

import pytest
from google.adk.events import Event
from google.adk.workflow import START, BaseNode, Workflow
from pydantic import BaseModel

from hexgate.testing import call
from tests.adapters.parts import ALLOW_ALL
from tests.support.agents import caller, runner_for, scripted, turn


class Due(BaseModel):
    day: datetime.date


class Note(BaseModel):
    """ADK 2.13 cannot show an agent a date."""

    day: str


def held_node(kind, done):
    def pay(node_input: Due):
        done.append(node_input.day)
        return "paid"

    def wire(day: str):
        done.append(datetime.date.fromisoformat(day))

    class Pay(BaseNode):
        async def _run_impl(self, *, ctx, node_input):
            done.append(node_input["day"])
            yield Event(output="paid")

    return {
        "function": lambda: pay,
        "custom": lambda: Pay(name="pay", input_schema=Due),
        "graph": lambda: Workflow(name="inner", input_schema=Due, edges=[(START, pay)]),
        "agent": lambda: scripted("clerk", call("wire", day="2030-01-31"), tools=[wire], input_schema=Note),
    }[kind]()


@pytest.mark.parametrize("kind", ["function", "custom", "graph", "agent"])
async def test_the_approved_call_runs_with_its_own_input_and_the_graph_goes_on(kind, done):
    def quote():
        done.append("quoted")
        return {"day": "2030-01-31"}

    def report():
        done.append("reported")

    graph = Workflow(name="root", edges=[(START, quote, held_node(kind, done), report)])
    policy = ALLOW_ALL + "\ntools: {pay: {mode: approval_required}, wire: {mode: approval_required}}"
    runner = runner_for(graph, policy)
    await turn(runner)
    [request] = runner.control.requests()
    runner.control.approve(request.id, user="bo", roles=[])

    _ = [event async for event in runner.resume_async(request.id, hexgate_context=caller())]

    assert done == ["quoted", datetime.date(2030, 1, 31), "reported"]
