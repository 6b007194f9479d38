"""The `model` rule, and what each request to a model is counted as."""

from decimal import Decimal
from importlib.metadata import version

import pytest
from google.adk.agents import LlmAgent, LoopAgent
from google.adk.apps.app import App, EventsCompactionConfig
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.models import LlmResponse
from google.adk.sessions import InMemorySessionService
from google.genai import types

from hexgate import parse_policy_set
from hexgate.adapters.google import HexgateRunner
from hexgate.adapters.google.enforce.models import tokens_of
from hexgate.limits import prices
from hexgate.limits.prices import Tokens
from hexgate.policy.engine.tree import Price
from hexgate.testing import ScriptedModel, call
from tests.support.agents import caller, records, runner_for, turn

OWN_PRICE = "\nprices: {own: {input: 100, output: 300}}"


def usage(given=500, made=500, **more):
    fields = {"prompt_token_count": given, "candidates_token_count": made, "total_token_count": given + made}
    return types.GenerateContentResponseUsageMetadata(**fields | more)


def talker(name="own", reported=True):
    """Each reply is 1,000 tokens, which cost 0.20 at `OWN_PRICE`."""
    content = types.Content(role="model", parts=[types.Part(text="More.")])
    reply = LlmResponse(content=content, usage_metadata=usage() if reported else None)
    return ScriptedModel([reply] * 20, model=name)


def looping(model, **fields):
    return LoopAgent(
        name="loop", max_iterations=10, sub_agents=[LlmAgent(name="writer", model=model, **fields)]
    )


@pytest.mark.parametrize(
    ("rule", "requests"),
    [
        ("constraints: [run.total_tokens < 2500]", 3),
        ("constraints: [run.cost_usd < 0.6]", 3),
        ("constraints: [user_usage.cost_usd_1h < 0.3]", 2),
        ("constraints: [agent_usage.cost_usd_24h < 0.3]", 2),
        ("limits: [{calls: 4, per: run}]", 4),
        ("constraints: ['args.model == \"other\"']", 0),
    ],
)
async def test_a_loop_with_no_tools_stops_at_its_cap(rule, requests):
    model = talker()
    runner = runner_for(looping(model), f"model: {{mode: allow, {rule}}}" + OWN_PRICE)

    events = await turn(runner)

    assert len(model.requests) == requests
    assert "a request to the model was refused" in str(events[-1].content)
    assert [each["outcome"] for each in records(runner, tool="model.request")] == ["allow"] * requests + [
        "deny"
    ]


async def test_a_users_cost_outlasts_the_run_and_is_their_own(each_store):
    model = talker()
    policy = "model: {mode: allow, constraints: [user_usage.cost_usd_24h < 0.3]}" + OWN_PRICE
    runner = runner_for(LlmAgent(name="writer", model=model), policy)
    for number, user in enumerate(["ana", "ana", "ana", "bo"]):
        await turn(runner, caller(user=user, session=f"s{number}"))
    assert [each["outcome"] for each in records(runner)] == ["allow", "allow", "deny", "allow"]


@pytest.mark.parametrize("fact", ["run.cost_usd", "user_usage.cost_usd_24h"])
async def test_a_model_with_no_price_is_refused_until_it_has_one(fact):
    model, policy = talker(), f"model: {{mode: allow, constraints: [{fact} < 100]}}"

    events = await turn(runner_for(looping(model), policy))
    assert not model.requests and "no price is known for the model 'own'" in str(events[-1].content)

    await turn(runner_for(looping(model), policy + OWN_PRICE))
    assert len(model.requests) == 10


async def test_a_reply_that_reports_no_usage_is_not_free():
    model = talker(reported=False)
    await turn(
        runner_for(looping(model), "model: {mode: allow, constraints: [run.cost_usd < 100]}" + OWN_PRICE)
    )
    assert len(model.requests) == 1


async def test_the_model_that_a_callback_switches_to_is_the_one_judged():
    def upgrade(callback_context, llm_request):
        llm_request.model = "large"

    model = talker()
    policy = "model: {mode: allow, constraints: ['args.model == \"own\"']}"
    await turn(runner_for(looping(model, before_model_callback=upgrade), policy))
    assert not model.requests


async def test_a_role_with_no_model_rule_is_refused_once_another_has_one():
    model = talker()
    runner = runner_for(
        LlmAgent(name="writer", model=model), "roles: {paid: {model: {mode: allow}}, guest: {}}"
    )
    await turn(runner, caller("guest"))
    assert not model.requests
    await turn(runner, caller("paid"))
    assert len(model.requests) == 1


@pytest.mark.parametrize(("rule", "asked"), [("true == true", 1), ('args.model != "own"', 0)])
async def test_an_advisor_is_judged_and_counted(rule, asked):
    consult = pytest.importorskip("google.adk.tools.model_consult", reason="this ADK does not have it")
    advisor = talker()
    model = ScriptedModel([call("model_consult", question="How?")])
    agent = LlmAgent(name="a", model=model, tools=[consult.ModelConsultTool(model=advisor)])
    policy = f"default_policy: {{mode: allow}}\nmodel: {{mode: allow, constraints: ['{rule}', run.total_tokens >= 0]}}"
    runner = runner_for(agent, policy)

    await turn(runner)

    assert len(advisor.requests) == asked
    assert records(runner)[-1]["facts"] == {"run.total_tokens": 1000 * asked}


async def test_a_summary_is_counted():
    summarizer = talker()
    config = EventsCompactionConfig(
        compaction_interval=100,
        overlap_size=0,
        token_threshold=1,
        event_retention_size=0,
        summarizer=LlmEventSummarizer(llm=summarizer),
    )
    app = App(name="app", root_agent=LlmAgent(name="a", model=talker()), events_compaction_config=config)
    policy = parse_policy_set("model: {mode: allow, constraints: [user_usage.total_tokens_1h >= 0]}")
    runner = HexgateRunner(
        app=app, session_service=InMemorySessionService(), auto_create_session=True, policy=policy
    )
    await turn(runner, text="words " * 2000)
    # The oldest ADK takes the last summary's summarizer from the app, where no run can reach it.
    summaries = len(summarizer.requests) - version("google-adk").startswith("2.13.")

    await turn(runner, caller(session="s2"))

    first = records(runner, session="s2")[0]
    assert summaries and first["facts"] == {"user_usage.total_tokens_1h": 1000 + 1000 * summaries}


@pytest.mark.parametrize(
    ("reported", "output"),
    [
        (usage(100, 1000, thoughts_token_count=900), 1000),
        (usage(100, 100, thoughts_token_count=900, total_token_count=1100), 1000),
        (usage(100, 100, thoughts_token_count=900, total_token_count=None), 1000),
    ],
    ids=["OpenAI", "Gemini", "no total"],
)
def test_thinking_is_counted_once(reported, output):
    assert tokens_of(reported) == (100, output, 1100, 0)


def test_a_price_comes_from_the_policy_and_else_from_litellms_table():
    million = Tokens(100_000, 100_000, 200_000)
    names = ("gpt-4o", "openai/gpt-4o", "somewhere/gpt-4o", "ollama/llama3", "made-up")
    assert [prices.cost(name, million, {}) for name in names] == [1_250_000_000] * 2 + [None] * 3
    own = {"gpt-4o": Price(Decimal(10), Decimal(20), Decimal(1))}
    assert prices.cost("gpt-4o", million._replace(cached=50_000), own) == 2_550_000_000


def test_a_long_prompt_costs_its_higher_price():
    short, long = (prices.cost("gemini-2.5-pro", Tokens(size, 0, size), {}) for size in (150_000, 300_000))
    assert long == 4 * short
