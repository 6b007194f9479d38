import pytest
from google.adk.models import LlmResponse
from google.adk.tools import AgentTool
from google.genai import types

from hexgate.testing import call, say
from tests.approvals.shop import Clock, Shop, ask, last_words, refund
from tests.support.agents import caller, records, runner_for, scripted, turn

pytestmark = pytest.mark.usefixtures("each_store")


@pytest.fixture
def shop():
    return Shop()


def costing(part, given=100, made=10):
    usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=given, candidates_token_count=made)
    return LlmResponse(content=types.Content(role="model", parts=[part]), usage_metadata=usage)


def needing(*constraints):
    return f"tools: {{lookup: {{mode: allow}}, refund: {{mode: allow, constraints: {list(constraints)}}}}}"


def reading(root, facts):
    return needing(*(f"{root}.{name} >= 0" for name in facts))


def last_facts(runner):
    return {path.partition(".")[2]: value for path, value in records(runner)[-1]["facts"].items()}


async def test_the_facts_of_a_run_are_what_it_has_done(shop):
    def crash():
        raise ValueError

    expected = {"tool_calls": 2, "calls_of_this_tool": 0, "denials": 1, "approvals": 1, "errors": 1}
    expected |= {"llm_calls": 5, "input_tokens": 500, "output_tokens": 50, "total_tokens": 550}
    policy = reading("run", expected).replace(
        "{", "{crash: {mode: allow}, notify: {mode: approval_required}, ", 1
    )
    steps = [
        costing(each) for each in (call("lookup"), call("crash"), call("nothing"), call("notify"), refund())
    ]
    agent = shop.agent(
        "clerk", *steps, tools=[*shop.tools, crash], on_tool_error_callback=lambda **_: {"failed": 1}
    )
    await turn(runner := runner_for(agent, policy))
    assert last_facts(runner) == expected


async def test_a_cap_on_calls_holds_among_parallel_calls_and_starts_afresh_each_run(shop):
    runner = shop.runner(needing("run.tool_calls < 3"))
    for _ in range(2):
        await ask(runner, [refund()] * 10)
    assert len(shop.done) == 6


async def test_a_tool_that_needs_another_to_succeed_is_held_back_until_it_has(shop):
    runner = shop.runner(needing('"lookup" in run.tools_succeeded'))
    await ask(runner, refund(1), call("lookup", order="missing"), refund(2), call("lookup"), refund(3))
    assert shop.done == ["lookup", "lookup", 3]


async def test_tokens_spent_inside_an_agent_tool_count(shop):
    inner = AgentTool(scripted("lookup", costing(say("found"), given=5000)))
    runner = shop.runner(needing("run.total_tokens < 1000"), tools=[shop.refund, inner])
    await ask(runner, costing(refund(1)), costing(call("lookup", request="x")), costing(refund(2)))
    assert shop.done == [1]


USED = {
    "invocations": 1,
    "tool_calls": 1,
    "denials": 1,
    "llm_calls": 4,
    "input_tokens": 400,
    "total_tokens": 440,
}


@pytest.mark.parametrize(
    "other_policy", [needing(), needing("user_usage.denials_5m < 9")], ids=["unread", "read"]
)
async def test_a_users_usage_covers_agents_whatever_their_policies_read(shop, other_policy):
    steps = [costing(each) for each in (call("lookup"), call("notify"), say("Done."))]
    other = shop.runner(other_policy, name="other")
    await ask(other, *steps)
    await ask(other, *steps, context=caller(user="bo"))
    runner = shop.runner(reading("user_usage", [f"{metric}_1h" for metric in USED]))
    await ask(runner, costing(refund()))
    assert last_facts(runner) == {f"{metric}_1h": count for metric, count in USED.items()}


async def test_an_agents_usage_covers_its_users_and_rolls(shop, monkeypatch):
    clock = Clock(monkeypatch)
    policy = needing("agent_usage.tool_calls_5m < 2", "agent_usage.tool_calls_1h < 3")
    runner = shop.runner(policy)
    for user in ("ana", "bo", "cy"):
        await ask(runner, refund(1), context=caller(user=user))
    await ask(shop.runner(policy, name="other"), refund(2))
    clock.skip(301)
    await ask(runner, refund(3), refund(3))
    assert shop.done == [1, 1, 2, 3]


async def test_refused_runs_do_not_use_up_a_cap_on_invocations(shop, monkeypatch):
    clock = Clock(monkeypatch)
    runner = shop.runner(
        needing() + "\nadmission: {mode: allow, constraints: [user_usage.invocations_5m < 2]}"
    )
    for amount in range(7):
        await ask(runner, refund(amount))
        clock.skip(61)
    assert shop.done == [0, 1, 5, 6]


@pytest.mark.parametrize("tool", ["notify", "invented"])
async def test_a_model_that_repeats_a_refused_call_is_stopped(shop, tool):
    runner = runner_for(shop.agent("clerk", *[call(tool)] * 100), needing())
    events = await turn(runner)
    assert len(records(runner, outcome="deny")) == 8
    assert events[-1].error_code == "HEXGATE_RUN_STOPPED"
    assert last_words(events).startswith("[run_stopped]") and tool in last_words(events)
    assert await ask(runner, refund()) == ["refunded"]


async def test_a_model_that_varies_its_refused_calls_is_stopped_too(shop):
    runner = runner_for(shop.agent("clerk", *map(refund, range(100))), needing("args.amount < 0"))
    assert (await turn(runner))[-1].error_code == "HEXGATE_RUN_STOPPED"
    assert len(records(runner, outcome="deny")) == 50
