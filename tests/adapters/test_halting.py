"""A branch stays ended, whatever happens to the graph afterwards."""

import pytest
from google.adk.apps import App, ResumabilityConfig
from google.adk.events import RequestInput
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import FunctionTool
from google.adk.workflow import START, JoinNode, Node, Workflow, node
from pydantic import BaseModel

from hexgate.testing import call
from tests.adapters.parts import ALLOW_ALL, answer, calls_in, is_refusal
from tests.support.agents import caller, runner_for, scripted, turn

FORMS = ["function", "tool", "graph", "worker", "custom worker", "agent"]


class Verdict(BaseModel):
    fine: bool


class Check(Node):
    async def run_node_impl(self, *, ctx, node_input):
        yield "fine"


def check(node_input: str):
    return "fine"


def ask():
    return RequestInput(message="Go on?")


def checking(form):
    return {
        "function": check,
        "tool": FunctionTool(check),
        "graph": Workflow(name="inner", edges=[(START, check)]),
        "worker": node(check, parallel_worker=True),
        "custom worker": Check(name="check", parallel_worker=True),
        "agent": scripted("checker", "fine"),
    }[form]


def policy(mode, **more):
    tools = ", ".join(f"{name}: {{mode: {each}}}" for name, each in {"check": mode, **more}.items())
    return f"{ALLOW_ALL}\ntools: {{{tools}}}\nagents: {{checker: {{mode: {mode}}}}}"


async def pause_and_go_on(graph, text, *, resumable=False):
    app = App(name="app", root_agent=graph, resumability_config=ResumabilityConfig(is_resumable=resumable))
    sessions = SqliteSessionService("sessions.db")
    first, second = (runner_for(None, text, app=app, session_service=sessions) for _ in range(2))
    asked = next(each for each in calls_in(await turn(first)) if each.name == "adk_request_input")
    events = second.run_async(new_message=answer(asked, result="yes"), hexgate_context=caller())
    return [event async for event in events]


@pytest.mark.parametrize("resumable", [False, True])
@pytest.mark.parametrize("mode", ["allow", "deny"])
@pytest.mark.parametrize("form", FORMS)
async def test_a_refusal_that_adk_replays_still_ends_its_branch(act, done, form, mode, resumable):
    def answered():
        done.append("answered")

    graph = Workflow(name="root", edges=[(START, checking(form), act), (START, ask, answered)])

    events = await pause_and_go_on(graph, policy(mode), resumable=resumable)

    assert sorted(done) == (["act", "answered"] if mode == "allow" else ["answered"])
    assert any(is_refusal(event.output) for event in events) is (mode == "deny")


async def test_a_replayed_agent_whose_call_is_held_still_waits(act, done):
    payer = scripted("payer", call("check", node_input="x"), "It is waiting.", tools=[check])
    graph = Workflow(name="root", edges=[(START, payer, act), (START, ask)])

    await pause_and_go_on(graph, policy("approval_required"))

    assert done == []


@pytest.mark.parametrize(("amounts", "effects"), [([1, 5], ["act"]), ([50, 5], [])])
async def test_a_worker_that_paused_remembers_the_item_that_was_refused(act, done, amounts, effects):
    def items():
        return amounts

    def pay(node_input: int):
        return ask() if node_input == 5 else "paid"

    graph = Workflow(name="root", edges=[(START, items, node(pay, parallel_worker=True), act)])
    rule = "{mode: allow, constraints: [args.node_input <= 10]}"

    await pause_and_go_on(graph, f"{ALLOW_ALL}\ntools: {{pay: {rule}}}")

    assert done == effects


@pytest.mark.parametrize("mode", ["allow", "deny"])
@pytest.mark.parametrize("form", FORMS)
async def test_an_approval_in_one_branch_does_not_open_a_join_that_another_was_refused(act, done, form, mode):
    def pay():
        done.append("pay")
        return "paid"

    join = JoinNode(name="join")
    graph = Workflow(name="root", edges=[(START, checking(form), join), (START, pay, join), (join, act)])
    runner = runner_for(graph, policy(mode, pay="approval_required"))
    await turn(runner)
    [request] = runner.control.requests()
    runner.control.approve(request.id, user="dana")

    async for _ in runner.resume_async(request.id, hexgate_context=caller()):
        pass

    assert done == (["pay", "act"] if mode == "allow" else ["pay"])


@pytest.mark.parametrize("typed", ["agent", "graph"])
async def test_a_refusal_need_not_fit_an_output_schema(typed):
    graph = {
        "agent": Workflow(name="root", edges=[(START, scripted("checker", output_schema=Verdict))]),
        "graph": Workflow(name="root", edges=[(START, check)], output_schema=Verdict),
    }[typed]

    events = await turn(runner_for(graph, policy("deny")))

    assert is_refusal(events[-1].output)


async def test_a_refused_last_node_does_not_clash_with_another_branchs_output():
    def reply():
        return "Hello."

    events = await turn(runner_for(Workflow(name="root", edges=[(START, (check, reply))]), policy("deny")))

    assert "Hello." in [event.output for event in events]
