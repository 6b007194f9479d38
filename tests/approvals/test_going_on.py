"""An approved call runs once, with all that it would have had, and the run goes on."""

import dataclasses
import threading
import uuid
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from google.adk.agents import ParallelAgent, SequentialAgent
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, FunctionTool
from google.adk.workflow import START, Workflow
from google.genai import types
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from hexgate import ApprovalError, parse_policy_set
from hexgate.adapters.google import wrap_google_agent
from hexgate.testing import call, tool_results
from tests.approvals.shop import HELD, Shop, approve, ask, last_words, refund, resume
from tests.approvals.test_resume import handing_to, through_tool
from tests.support.agents import caller, message, runner_for, scripted, turn

ASKS = "{mode: approval_required}"
ONCE = "{mode: allow, limits: [{calls: 1, per: user}]}"


async def approve_all(runner, most=6):
    """Approves and resumes until nothing waits, and gives the tool of each request."""
    asked = []
    while (waiting := runner.control.requests()) and len(asked) < most:
        asked.append(waiting[-1].tool)
        granted = approve(runner, waiting[-1])
        await (turn(runner) if asked[-1].startswith("agent.") else resume(runner, granted))
    return asked


@pytest.mark.parametrize("one_way", [False, True])
@pytest.mark.parametrize(
    ("rules", "approvals"),
    [
        (f"agents: {{clerk: {ASKS}}}", 2),
        (f"  transfer_to_agent: {ASKS}", 2),
        (f"agents: {{clerk: {ONCE}}}", 1),
        (f"  transfer_to_agent: {ONCE}", 1),
    ],
)
async def test_a_handoff_on_the_way_is_not_approved_or_charged_twice(rules, approvals, one_way):
    shop = Shop()
    clerk = shop.agent("clerk", refund(), disallow_transfer_to_parent=one_way)
    await turn(runner := runner_for(handing_to("root", clerk), HELD + rules))
    assert (len(await approve_all(runner)), shop.done) == (approvals, [500])


@pytest.mark.parametrize(
    ("rules", "approvals"),
    [(f"admission: {ASKS}", 2), (f"admission: {ONCE}", 1), (f"agents: {{clerk: {ASKS}}}", 2)],
)
async def test_an_admission_or_a_step_on_the_way_is_not_approved_or_charged_twice(rules, approvals):
    shop = Shop()
    root = SequentialAgent(name="root", sub_agents=[shop.agent("clerk", refund())])
    await turn(runner := runner_for(root, HELD + rules))
    assert (len(await approve_all(runner)), shop.done) == (approvals, [500])


async def test_a_handoff_that_nobody_approved_is_not_passed_on_the_way():
    shop, sessions = Shop(), InMemorySessionService()

    def under(policy):
        return runner_for(handing_to("root", shop.agent("clerk", refund())), policy, session_service=sessions)

    await turn(before := under(HELD))
    granted = approve(before)
    with pytest.raises(ApprovalError, match="unspent"):
        await resume(under(HELD + f"agents: {{clerk: {ASKS}}}"), granted)
    assert shop.done == []


async def test_a_handoff_after_the_resumed_call_needs_its_own_approval():
    shop = Shop()
    back = call("transfer_to_agent", agent_name="root")
    root = handing_to("root", shop.agent("clerk", refund(), lambda request: back if shop.done else "Held."))
    await turn(runner := runner_for(root, HELD + f"  transfer_to_agent: {ASKS}"))
    await resume(runner, approve(runner))
    await resume(runner, approve(runner))
    assert shop.done == [500]
    assert [each.args["agent_name"] for each in runner.control.requests()] == ["root"]


class Line(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    unit_price: int
    line_id: uuid.UUID = Field(default_factory=uuid.uuid4)


class Item(Line):
    # ADK hands an input schema's values on by field name, and then validates them again.
    model_config = ConfigDict(populate_by_name=True)
    # ADK 2.13 cannot give a task a UUID.
    line_id: str = Field(default_factory=lambda: uuid.uuid4().hex)


@dataclasses.dataclass
class Stamp:
    at: datetime = dataclasses.field(default_factory=datetime.now)


class Order(BaseModel):
    lines: list[Line]
    stamp: Stamp = Field(default_factory=Stamp)
    other: Stamp | None = None
    tags: list[str] = Field(default_factory=list)
    password: str = ""


ORDER = {"lines": [{"unitPrice": 5}], "other": {}}


def ordering(**tool_options):
    got = []

    def refund(order: Order):
        got.append(order)
        return "refunded"

    return got, Shop().runner(tools=[FunctionTool(refund, **tool_options)])


@pytest.mark.usefixtures("each_store")
@pytest.mark.parametrize("secret", [{}, {"password": "hunter2-hunter2"}])
@pytest.mark.parametrize("how", ["resume", "again"])
async def test_the_function_gets_the_generated_values_that_the_approver_saw(how, secret):
    got, runner = ordering()
    step = call("refund", order=ORDER | secret)
    await ask(runner, step)
    await ask(runner, step)
    (request,) = runner.control.requests()
    approve(runner)
    await (resume(runner, request.id) if how == "resume" else ask(runner, step))
    (order,), shown = got, request.args["order"]
    assert str(order.lines[0].line_id) == shown["lines"][0]["line_id"]
    assert (order.stamp.at.isoformat(), order.other.at.isoformat()) == (
        shown["stamp"]["at"],
        shown["other"]["at"],
    )
    assert "tags" not in order.model_fields_set

    await ask(runner, step)
    (again,) = runner.control.requests()
    assert len(got) == 1 and again.args["order"]["lines"] != shown["lines"]


@pytest.mark.parametrize("line", [{"unitPrice": 6}, {"unitPrice": 5, "lineId": str(uuid.uuid4())}])
async def test_generated_values_stretch_a_grant_to_no_other_call(line):
    got, runner = ordering()
    await ask(runner, call("refund", order=ORDER))
    first = runner.control.request(approve(runner))
    await ask(runner, call("refund", order=ORDER | {"lines": [line]}))
    (second,) = runner.control.requests()
    assert got == [] and second.args["order"]["stamp"] != first.args["order"]["stamp"]


async def test_a_denial_holds_for_a_call_with_generated_values():
    got, runner = ordering()
    await ask(runner, call("refund", order=ORDER))
    runner.control.deny(runner.control.requests()[0].id, user="dana", roles=["lead"])
    assert "declined" in (await ask(runner, call("refund", order=ORDER)))[0]
    assert (got, runner.control.requests()) == ([], [])


@pytest.mark.parametrize("shape", ["agent", "workflow"])
async def test_an_input_schema_with_generated_values_is_approved_once(shape):
    got = []

    def take(node_input: Item):
        got.append(str(node_input.line_id))
        return "taken"

    if shape == "agent":
        tool = AgentTool(
            scripted("refund", lambda asked: got.append(str(asked.contents)) or "ok", input_schema=Item)
        )
    else:
        tool = Workflow(name="refund", description="Refunds.", input_schema=Item, edges=[(START, take)])
    runner = Shop().runner(tools=[tool])
    await ask(runner, call("refund", unitPrice=5))
    request = runner.control.request(approve(runner))
    await resume(runner, request.id)
    assert len(got) == 1 and request.args["line_id"] in got[0]


async def test_a_task_with_generated_values_is_approved_once():
    shop = Shop()
    task = shop.agent("refund", call("notify"), mode="task", input_schema=Item)
    await turn(runner := runner_for(scripted("root", call("refund", unitPrice=5), sub_agents=[task]), HELD))
    await resume(runner, approve(runner))
    assert shop.done == ["notify"]


async def test_a_call_with_generated_values_keeps_its_grant_through_a_confirmation():
    got, runner = ordering(require_confirmation=True)

    async def confirm(events):
        asked = [each for event in events for each in event.get_function_calls()][-1]
        answer = types.FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": True})
        sent = types.Content(role="user", parts=[types.Part(function_response=answer)])
        return [event async for event in runner.run_async(new_message=sent, hexgate_context=caller())]

    runner.agent.model.steps = [call("refund", order=ORDER)]
    events = await turn(runner)
    runner.agent.model.steps = []
    await confirm(events)
    await confirm(await resume(runner, approve(runner)))
    assert (len(got), runner.control.requests()) == (1, [])


class Receipt(BaseModel):
    paid: bool


def line_of(*steps):
    return SequentialAgent(name="line", sub_agents=list(steps))


SHAPES = {
    "sequence": line_of,
    "tool": lambda *steps: through_tool("root", line_of(*steps)),
    "graph": lambda *steps: Workflow(name="root", edges=[(START, *steps)]),
}
OUTPUTS = [{"output_key": "receipt"}, {"output_key": "receipt", "output_schema": Receipt}]


async def state_of(runner):
    return (await runner.session_service.get_session(app_name="app", user_id="ana", session_id="s1")).state


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("shape", SHAPES)
async def test_a_step_that_waits_saves_no_output_until_it_runs(shape, output):
    shop = Shop()
    root = SHAPES[shape](shop.agent("clerk", refund()), scripted("format", '{"paid": true}', **output))
    events = await turn(runner := runner_for(root, HELD), state_delta={"receipt": "old"})
    assert (await state_of(runner))["receipt"] == "old"
    if shape != "graph":
        assert "waits until" in (last_words(events) if shape == "sequence" else tool_results(events)[0])
    await resume(runner, approve(runner))
    assert shop.done == [500] and "paid" in (await state_of(runner))["receipt"]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("shape", SHAPES)
async def test_a_banned_step_saves_no_output_and_says_why(shape, output):
    runner = runner_for(SHAPES[shape](scripted("format", '{"paid": true}', **output)), HELD)
    runner.control.ban(agent="format", by="dana")
    events = await turn(runner, state_delta={"receipt": "old"})
    assert (await state_of(runner))["receipt"] == "old"
    assert "banned" in str([(event.content, event.output) for event in events])


async def test_a_waiting_group_of_steps_is_not_checked_against_its_last_steps_schema():
    group = SequentialAgent(name="group", sub_agents=[scripted("format", output_schema=Receipt)])
    runner = runner_for(SHAPES["tool"](Shop().agent("clerk", refund()), group), HELD)
    assert "waits until" in tool_results(await turn(runner))[0]


@pytest.mark.parametrize("output", OUTPUTS)
async def test_a_step_says_that_it_waits_under_adks_own_runner(output):
    root = line_of(Shop().agent("clerk", refund()), scripted("format", **output))
    wrapped = wrap_google_agent(root, policy=parse_policy_set(HELD))
    runner = Runner(
        agent=wrapped, app_name="app", session_service=InMemorySessionService(), auto_create_session=True
    )
    async with caller():
        events = [
            each async for each in runner.run_async(user_id="ana", session_id="s1", new_message=message())
        ]
    assert "waits until" in last_words(events) and "receipt" not in await state_of(runner)


@pytest.mark.parametrize("output", OUTPUTS)
async def test_a_refused_resume_is_not_the_output_of_the_agent_that_made_the_call(output):
    shop = Shop()
    runner = runner_for(
        through_tool("root", shop.agent("clerk", refund(), '{"paid": false}', **output)), HELD
    )
    await turn(runner)
    before, granted = await state_of(runner), approve(runner)
    runner.control.ban(tool="refund", by="dana")
    assert "banned" in tool_results(await resume(runner, granted))[0]
    assert (await state_of(runner), shop.done) == (before, [])


async def test_a_stopped_run_saves_no_output():
    def lookup():
        runner.control.ban(user="ana", by="dana")

    clerk = scripted("clerk", call("lookup"), call("lookup"), tools=[lookup], output_key="receipt")
    events = await turn(runner := runner_for(clerk, HELD))
    assert "run_stopped" in events[-1].error_message and "receipt" not in await state_of(runner)


VALUES = {
    "temp:text": "only-in-memory",
    "temp:mixed": {1: (Decimal("1.10"), b"\xff", {"a"}), "list": ["dict", datetime(2026, 1, 2)]},
    "temp:model": Line(unitPrice=5),
}


def keeping(values, got):
    def find(tool_context):
        tool_context.state.update(values)

    def refund(amount: int, tool_context):
        got.append({key: tool_context.state.get(key) for key in VALUES})
        tool_context.state[f"temp:paid_{amount}"] = "yes"

    return scripted("finder", call("find"), tools=[find]), refund


@pytest.mark.usefixtures("each_store")
@pytest.mark.parametrize("shape", SHAPES)
async def test_temp_state_reaches_the_resumed_call_in_a_new_runner(shape):
    got = []

    def fresh():
        finder, tool = keeping(VALUES, got)
        clerk = scripted("clerk", refund(), tools=[tool], instruction="Use {temp:text}.")
        return runner_for(
            SHAPES[shape](finder, clerk), HELD, session_service=SqliteSessionService("sessions.db")
        )

    await turn(before := fresh())
    await resume(fresh(), approve(before))
    assert got == [VALUES]
    rows = before.control.store.read(lambda tx: tx.execute("SELECT body FROM hexgate_held_runs").fetchall())
    assert "aes-gcm" in str(rows) and "only-in-memory" not in str(rows)
    assert b"only-in-memory" not in Path("sessions.db").read_bytes()


async def test_a_step_after_several_held_calls_gets_the_temp_state_of_each():
    finder, tool = keeping({"temp:text": "found"}, [])
    held = [scripted(f"clerk_{amount}", refund(amount), tools=[tool]) for amount in (1, 2)]
    last = scripted("last", instruction="{temp:text} {temp:paid_1} {temp:paid_2}")
    await turn(
        runner := runner_for(line_of(ParallelAgent(name="all", sub_agents=[*held, finder]), last), HELD)
    )
    await approve_all(runner)
    assert "found yes yes" in last.model.requests[-1].config.system_instruction


async def test_temp_state_that_cannot_be_stored_is_named_and_the_rest_is_kept(caplog):
    got = []

    def remember(callback_context):
        callback_context.state.update(
            {"temp:text": "kept", "temp:mixed": "x" * 2**21, "temp:model": threading.Lock}
        )

    clerk = scripted("clerk", refund(), tools=[keeping({}, got)[1]])
    await turn(runner := runner_for(line_of(scripted("first", before_agent_callback=remember), clerk), HELD))
    await resume(runner, approve(runner))
    assert got == [{"temp:text": "kept", "temp:mixed": None, "temp:model": None}]
    assert "temp:mixed" in caplog.text and "temp:model" in caplog.text
