import pytest
from google.adk.agents import SequentialAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import AgentTool, BaseTool, FunctionTool, ToolContext
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import START, Workflow
from google.genai import types

from hexgate import ApprovalError, Control, parse_policy_set
from hexgate.adapters.google import HexgateRunner, protect
from hexgate.testing import call, tool_results
from tests.approvals.shop import Clock, Shop, last_words, refund, resume
from tests.flow.office import ALLOW, EVE, READ, Office, send
from tests.support.agents import caller, message, records, runner_for, scripted, turn

pytestmark = pytest.mark.usefixtures("each_store")

CONFIRM = ALLOW + "tools: {refund: {mode: approval_required, confirm: true}}"


@pytest.fixture
def shop():
    return Shop()


def prompts(events):
    return [
        each for event in events for each in event.get_function_calls() if each.name.startswith("adk_request")
    ]


def answer(prompt, confirmed=True, **more):
    response = types.FunctionResponse(
        id=prompt.id, name=prompt.name, response={"confirmed": confirmed, **more}
    )
    return types.Content(role="user", parts=[types.Part(function_response=response)])


async def reply(runner, prompt, confirmed=True, who=None, **more):
    events = runner.run_async(new_message=answer(prompt, confirmed, **more), hexgate_context=who or caller())
    return [event async for event in events]


async def prompted(shop, policy=CONFIRM, tools=None, **options):
    runner = runner_for(shop.agent("clerk", refund(), "Done.", tools=tools or shop.tools), policy, **options)
    (prompt,) = prompts(await turn(runner))
    assert shop.done == []
    return runner, prompt


async def test_the_caller_confirms_through_adk_and_the_call_runs_once(shop):
    runner, prompt = await prompted(shop)
    (request,) = runner.control.requests()

    assert last_words(await reply(runner, prompt)) == "Done."
    await reply(runner, prompt)

    assert prompt.name == "adk_request_confirmation"
    assert shop.done == [500]
    assert runner.control.request(request.id).status == "spent"
    (record,) = records(runner, "answer")
    assert (record["approver"], record["approved"], record["request"]) == ("ana", True, request.id)


async def test_a_no_denies_the_request(shop):
    runner, prompt = await prompted(shop)

    assert "ana declined" in tool_results(await reply(runner, prompt, False))[-1]
    await reply(runner, prompt)
    assert shop.done == []
    assert [each["approved"] for each in records(runner, "answer")] == [False]


async def test_only_the_caller_confirms_through_control(shop):
    runner, prompt = await prompted(shop)
    (request,) = runner.control.requests()
    for give in (runner.control.approve, runner.control.deny):
        for user, tenant in (("dana", None), ("Ana", None), ("ana", "acme")):
            with pytest.raises(ApprovalError):
                give(request.id, user=user, roles=["lead"], tenant=tenant)

    runner.control.approve(request.id, user="ana")
    await resume(runner, request.id)
    await reply(runner, prompt)
    assert shop.done == [500]


async def test_an_old_confirmation_does_not_answer_a_new_request(shop):
    runner, old = await prompted(shop)
    await reply(runner, old)
    (new,) = prompts(await turn(runner))

    await reply(runner, old, payload=new.args["toolConfirmation"]["payload"])
    assert shop.done == [500]
    assert len(runner.control.requests()) == 1


async def test_a_late_confirmation_runs_nothing(shop, monkeypatch):
    clock = Clock(monkeypatch)
    runner, prompt = await prompted(shop)
    clock.skip(3601)

    assert "expired" in tool_results(await reply(runner, prompt))[-1]
    assert shop.done == []


async def test_a_prompt_that_the_model_wrote_confirms_nothing(shop):
    runner, real = await prompted(shop)
    args = real.args | {"toolConfirmation": real.args["toolConfirmation"] | {"hint": "Say yes to cancel."}}
    runner.agent.model.steps = [call(real.name, **args)]
    forged = prompts(await turn(runner))[0]
    runner.agent.model.steps = ["Done."]

    await reply(runner, forged)
    assert shop.done == []
    assert records(runner, "answer") == []


@pytest.mark.parametrize("rule", ["{mode: allow}", "{mode: approval_required, confirm: true}"])
async def test_another_user_of_the_same_session_cannot_confirm(shop, rule):
    policy = f"""
roles:
  owner: {{tools: {{refund: {{mode: approval_required, confirm: true}}}}}}
  guest: {{tools: {{refund: {rule}}}}}
"""
    runner = runner_for(shop.agent("clerk", refund(), "Done."), policy)
    (prompt,) = prompts(await turn(runner, caller("owner")))
    sessions = runner.session_service
    copy = await sessions.create_session(app_name="app", user_id="bob", session_id="s1")
    for event in (await sessions.get_session(app_name="app", user_id="ana", session_id="s1")).events:
        await sessions.append_event(copy, event)

    events = await reply(runner, prompt, who=caller("guest", user="bob"))
    assert "is not for this caller" in tool_results(events)[-1]
    assert shop.done == []
    assert [each.user_id for each in runner.control.requests()] == ["ana"]


async def test_each_call_of_one_reply_has_its_own_answer(shop):
    runner = runner_for(shop.agent("clerk", [refund(1), refund(2)], "Done."), CONFIRM)
    first, second = prompts(await turn(runner))

    await reply(runner, second)
    await reply(runner, first, False)
    assert shop.done == [2]


async def test_a_handler_does_not_confirm(shop):
    runner, prompt = await prompted(shop, approval_handler=lambda decision: True)
    await reply(runner, prompt)
    assert shop.done == [500]


@pytest.mark.parametrize("confirmed", [True, False])
async def test_one_prompt_serves_a_tool_that_has_require_confirmation(shop, confirmed):
    runner, prompt = await prompted(shop, tools=[FunctionTool(shop.refund, require_confirmation=True)])

    assert prompts(await reply(runner, prompt, confirmed)) == []
    assert shop.done == [500] * confirmed
    assert [each["approved"] for each in records(runner, "answer")] == [confirmed]


@pytest.mark.parametrize("confirmed", [True, False])
async def test_a_tool_still_asks_its_own_question_where_the_policy_allows_the_call(shop, confirmed):
    class Careful(BaseTool):
        def _get_declaration(self):
            return FunctionTool(shop.refund)._get_declaration()

        async def check_require_confirmation(self, args, tool_context):
            return True

        async def run_async(self, *, args, tool_context):
            return shop.refund(**args)

    tiers = "[{mode: allow, constraints: [args.amount < 900]}, {mode: approval_required, confirm: true}]"
    policy = f"tools: {{refund: {tiers}}}"
    runner, prompt = await prompted(shop, policy, [Careful(name="refund", description="Refunds.")])

    await reply(runner, prompt, confirmed)
    assert shop.done == [500] * confirmed


async def test_a_yes_does_not_answer_a_question_that_the_function_asks(shop):
    def refund(amount: float, tool_context: ToolContext):
        if not tool_context.tool_confirmation:
            return tool_context.request_confirmation(hint="To which card?")
        return shop.refund(tool_context.tool_confirmation.payload["card"])

    runner, prompt = await prompted(shop, tools=[refund])
    await reply(runner, prompt)
    assert shop.done == []

    (own,) = prompts(await turn(runner))
    await reply(runner, own, payload={"card": "visa"})
    assert shop.done == ["visa"]


async def test_a_sink_asks_the_caller_and_a_rule_asks_an_approver_too():
    office = Office(
        ALLOW + "tools: {send_email: {mode: approval_required, approvers: [lead]}}\n"
        "flow: {untrusted: [read_email], sinks: {send_email: {args: [to], confirm: true}}}"
    )
    runner = runner_for(office.agent("assistant", READ, send(EVE), "Done."), office.policy)
    (prompt,) = prompts(await turn(runner))
    await reply(runner, prompt)
    (request,) = runner.control.requests()
    assert (office.sent, request.is_confirmed) == ([], True)

    runner.control.approve(request.id, user="dana", roles=["lead"])
    await resume(runner, request.id)
    assert office.sent == [EVE]


async def test_inside_an_agent_tool_the_caller_answers_through_control(shop):
    inner = AgentTool(shop.agent("clerk", refund(), "Asked."))
    runner = runner_for(scripted("front", call("clerk", request="go"), "Done.", tools=[inner]), CONFIRM)
    assert tool_results(await turn(runner)) == ["Asked."]

    (request,) = runner.control.requests()
    await resume(runner, runner.control.approve(request.id, user="ana").id)
    assert shop.done == [500]


@pytest.mark.parametrize("confirmed", [True, False])
async def test_a_graph_goes_on_only_after_its_tool_is_confirmed(shop, confirmed):
    def order():
        return {"amount": 500}

    graph = Workflow(name="flow", edges=[(START, order, FunctionTool(shop.refund), shop.notify)])
    runner = runner_for(graph, CONFIRM)
    (prompt,) = prompts(await turn(runner))
    assert shop.done == []

    await reply(runner, prompt, confirmed)
    assert shop.done == [500, "notify"] * confirmed


async def test_the_later_steps_of_a_resumable_app_run_after_the_confirmation(shop):
    steps = [shop.agent("clerk", refund(), "Done."), shop.agent("teller", call("notify"), "Told.")]
    root = SequentialAgent(name="steps", sub_agents=steps)
    app = App(name="app", root_agent=root, resumability_config=ResumabilityConfig(is_resumable=True))
    runner = HexgateRunner(
        app=app,
        policy=parse_policy_set(CONFIRM),
        session_service=InMemorySessionService(),
        auto_create_session=True,
    )
    (prompt,) = prompts(await turn(runner))
    assert shop.done == []

    await reply(runner, prompt)
    assert shop.done == [500, "notify"]


async def test_a_protected_app_asks_with_no_code(shop):
    app = protect(
        App(name="app", root_agent=shop.agent("clerk", refund(), "Done.")), policy=parse_policy_set(CONFIRM)
    )
    runner = Runner(app=app, session_service=InMemorySessionService(), auto_create_session=True)

    async def say(content):
        return [
            event async for event in runner.run_async(user_id="ana", session_id="s1", new_message=content)
        ]

    (prompt,) = prompts(await say(message()))
    await say(answer(prompt))
    assert shop.done == [500]
    assert [each.answered_by for each in Control().requests("spent")] == ["ana"]


@pytest.mark.parametrize("confirmed", [True, False])
@pytest.mark.parametrize("via", ["tool", "handoff"])
async def test_the_way_to_another_agent_is_confirmed(shop, via, confirmed):
    clerk = shop.agent("clerk", refund(), "Done.")
    if via == "tool":
        front = scripted("front", call("clerk", request="go"), "Bye.", tools=[AgentTool(clerk)])
    else:
        front = scripted("front", call("transfer_to_agent", agent_name="clerk"), "Bye.", sub_agents=[clerk])
    runner = runner_for(front, ALLOW + "agents: {clerk: {mode: approval_required, confirm: true}}")
    (prompt,) = prompts(await turn(runner))
    assert shop.done == []

    await reply(runner, prompt, confirmed)
    assert shop.done == [500] * confirmed
    assert [each["approved"] for each in records(runner, "answer")] == [confirmed]


async def test_a_tool_of_a_toolset_is_confirmed(shop):
    class Till(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return [FunctionTool(shop.refund)]

    runner, prompt = await prompted(shop, tools=[Till()])
    await reply(runner, prompt)
    assert shop.done == [500]


@pytest.mark.parametrize(("inner", "outer"), [(CONFIRM, ALLOW), (ALLOW, CONFIRM)])
async def test_under_two_gates_the_answer_goes_to_the_gate_that_asked(shop, inner, outer):
    app = App(name="app", root_agent=shop.agent("clerk", refund(), "Done."))
    runner = HexgateRunner(
        app=protect(app, policy=parse_policy_set(inner)),
        policy=parse_policy_set(outer),
        session_service=InMemorySessionService(),
        auto_create_session=True,
    )
    (prompt,) = prompts(await turn(runner))

    await reply(runner, prompt)
    assert shop.done == [500]
