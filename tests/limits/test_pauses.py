"""A run's counts, where ADK pauses it or one step stands for others."""

import pytest
from google.adk.events import RequestInput
from google.adk.tools import AgentTool, FunctionTool
from google.adk.workflow import START, Workflow
from pydantic import BaseModel

from hexgate.testing import ScriptedModel, call, tool_results
from tests.adapters.parts import ALLOW_ALL, answer, calls_in, constrained
from tests.support.agents import caller, runner_for, scripted, turn


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int = 1):
        paid.append(amount)

    return pay


def validate():
    return "fine"


async def reply(runner, events, **response):
    asked = [each for each in calls_in(events) if each.name.startswith("adk_")][-1]
    events = runner.run_async(new_message=answer(asked, **response), hexgate_context=caller())
    return [event async for event in events]


async def test_a_confirmation_does_not_reset_a_cap_and_a_new_message_does(pay, paid, each_store):
    steps = [call("pay", amount=amount) for amount in (1, 2, 3)]
    root = scripted("root", *steps, tools=[FunctionTool(pay, require_confirmation=True)])
    runner = runner_for(root, constrained("pay", "run.tool_calls < 2"))

    events = await turn(runner)
    for _ in steps:
        events = await reply(runner, events, confirmed=True)
    await reply(runner, await turn(runner), confirmed=True)

    assert paid == [1, 2, 1]


async def test_a_step_that_succeeded_before_a_pause_still_counts(pay, paid):
    def ask():
        return RequestInput(message="Go on?")

    graph = Workflow(name="root", edges=[(START, validate, ask, pay)])
    runner = runner_for(graph, ALLOW_ALL + "\n" + constrained("pay", '"validate" in run.tools_succeeded'))

    await reply(runner, await turn(runner), result="yes")

    assert paid == [1]


@pytest.mark.parametrize("refused", [False, True])
async def test_a_workflow_that_ends_in_a_refusal_has_not_succeeded(pay, paid, refused):
    checks = Workflow(name="checks", edges=[(START, validate)])
    policy = ALLOW_ALL + "\n" + constrained("pay", '"checks" in run.tools_succeeded')
    root = scripted("root", call("checks"), call("pay"), tools=[checks, pay])

    await turn(runner_for(root, policy + "\nforbid: [{tools: [validate]}]" * refused))

    assert paid == ([] if refused else [1])


@pytest.mark.parametrize("as_tool", [False, True])
async def test_a_stopped_agent_with_an_output_schema_ends_with_the_reason(pay, as_tool):
    class Receipt(BaseModel):
        amount: int

    clerk = scripted("clerk", *[call("pay")] * 9, tools=[pay], output_schema=Receipt, output_key="receipt")
    root = scripted("root", call("clerk", request="Pay."), tools=[AgentTool(clerk)]) if as_tool else clerk

    events = await turn(runner_for(root, "tools: {clerk: {mode: allow}}"))

    assert events[-1].error_message.startswith("[run_stopped]")


@pytest.mark.parametrize(
    "cap", ["constraints: [run.calls_of_this_tool < 1]", "limits: [{calls: 1, per: run}]"]
)
async def test_a_confirmation_after_an_approval_does_not_reset_a_cap(pay, paid, cap, each_store):
    def ask():
        paid.append("confirmed")

    steps = [call("pay", amount=1), call("validate"), call("ask"), call("pay", amount=2)]
    root = scripted(
        "root", *steps[:2], "Waiting.", tools=[pay, validate, FunctionTool(ask, require_confirmation=True)]
    )
    rules = f"pay: {{mode: allow, {cap}}}, validate: {{mode: approval_required}}, ask: {{mode: allow}}"
    runner = runner_for(root, f"tools: {{{rules}}}")
    await turn(runner)
    [request] = runner.control.requests()
    runner.control.approve(request.id, user="bo")
    runner.agent.model = ScriptedModel(["skipped", *steps[2:]])

    events = [event async for event in runner.resume_async(request.id, hexgate_context=caller())]
    events = await reply(runner, events, confirmed=True)

    assert paid == [1, "confirmed"]
    assert tool_results(events)[-1].startswith("[policy_denied]")
