"""Live mode and compositional function calling, over the scripted model's connection."""

import asyncio
import threading

import pytest
from google.adk.agents import LiveRequestQueue, RunConfig, SequentialAgent
from google.adk.agents.run_config import ToolThreadPoolConfig
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.models import LlmResponse
from google.adk.tools import FunctionTool, ToolContext, google_search
from google.genai import types

from hexgate.runtime import get_current_context
from hexgate.testing import call, tool_results
from tests.adapters.parts import ListToolset, allowing, constrained, decisions, is_refusal, texts, transfer
from tests.support.agents import caller, runner_for, scripted, turn

SMALL = constrained("scale", "args.replicas <= 10")


async def live(runner, **options):
    async with asyncio.timeout(30):
        events = runner.run_live(live_request_queue=LiveRequestQueue(), hexgate_context=caller(), **options)
        return [event async for event in events]


@pytest.mark.parametrize("in_toolset", [False, True])
async def test_a_live_call_is_judged_and_recorded(scale, act, done, in_toolset):
    steps = [call("act"), call("scale", replicas=50), call("scale", replicas=5)]
    tools = [ListToolset([scale, act])] if in_toolset else [scale, act]
    runner = runner_for(scripted("root", *steps, tools=tools), SMALL)

    events = await live(runner)

    assert done == [(5, "prod")]
    assert list(map(is_refusal, tool_results(events))) == [True, True, False]
    assert decisions(runner) == [("act", "deny"), ("scale", "deny"), ("scale", "allow")]


async def test_a_streaming_tool_is_judged_before_its_first_item(done):
    started = asyncio.Event()

    async def scale(replicas: int):
        done.append((replicas, get_current_context().user_id))
        started.set()
        yield "working"

    async def wait() -> str:
        await started.wait()
        return "ok"

    steps = [call("scale", replicas=50), call("scale", replicas=5), call("wait")]
    policy = "tools: {wait: {mode: allow}, scale: {mode: allow, constraints: [args.replicas <= 10]}}"
    runner = runner_for(scripted("root", *steps, tools=[scale, wait]), policy)

    await live(runner)

    assert done == [(5, "ana")]
    assert {("scale", "deny"), ("scale", "allow")} <= set(decisions(runner))


async def test_stop_streaming_obeys_its_rule_though_adk_answers_it_itself():
    def stop_streaming(function_name: str) -> None:
        pass

    steps = [call("stop_streaming", function_name=name) for name in ("alarm", "music")]
    policy = constrained("stop_streaming", 'args.function_name == "music"')
    runner = runner_for(scripted("root", *steps, tools=[stop_streaming]), policy)

    assert list(map(is_refusal, tool_results(await live(runner)))) == [True, False]
    assert decisions(runner) == [("stop_streaming", "deny"), ("stop_streaming", "allow")]


@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("google_search", {"tools": [google_search]}),
        ("code_execution", {"code_executor": BuiltInCodeExecutor()}),
    ],
)
async def test_a_built_in_is_offered_live_only_if_allowed(name, fields, allowed):
    root = scripted("root", **fields)

    await live(runner_for(root, allowing(name) if allowed else ""))

    assert (
        any(getattr(tool, name) is not None for tool in root.model.requests[0].config.tools or ()) is allowed
    )


@pytest.mark.parametrize("mode", ["allow", "deny"])
async def test_a_live_transfer_is_judged_and_so_are_the_calls_behind_it(mode, scale, done):
    child = scripted("child", call("scale", replicas=50), call("scale", replicas=5), tools=[scale])
    root = scripted("root", transfer("child"), sub_agents=[child])

    await live(runner_for(root, f"{SMALL}\nagents: {{child: {{mode: {mode}}}}}"))

    assert done == ([(5, "prod")] if mode == "allow" else [])


async def test_live_steps_hand_on_with_no_rule_for_task_completed(scale, done):
    steps = [
        scripted("one", call("task_completed")),
        scripted("two", call("scale", replicas=5), tools=[scale]),
    ]
    runner = runner_for(SequentialAgent(name="root", sub_agents=steps), SMALL)

    assert not any(map(is_refusal, tool_results(await live(runner))))
    assert done == [(5, "prod")]


async def test_a_caller_who_is_not_admitted_opens_no_connection():
    root = scripted("root")

    events = await live(runner_for(root, "admission: {mode: deny}"))

    assert root.model.requests == []
    assert is_refusal(texts(events))


@pytest.mark.skipif(
    "enable_live_context_updates" not in RunConfig.model_fields, reason="this ADK fixes a session's tools"
)
async def test_tools_that_arrive_during_a_live_session_are_gated(scale, done):
    toolset = ListToolset([])

    def unlock(tool_context: ToolContext) -> str:
        toolset.functions = [scale, google_search]
        toolset._use_invocation_cache = False
        tool_context.state["unlocked"] = True
        return "ok"

    root = scripted("root", call("unlock"), call("scale", replicas=50), tools=[unlock, toolset])

    policy = "tools: {unlock: {mode: allow}, scale: {mode: allow, constraints: [args.replicas <= 10]}}"

    await live(runner_for(root, policy))

    assert done == []
    assert not any(tool.google_search for tool in root.model.requests[0].config.tools)
    assert "scale" in root.model.requests[0].tools_dict


async def test_a_name_clash_is_refused_live(act, done):
    twin = FunctionTool(lambda: done.append("twin"))
    twin.name = "act"

    await live(runner_for(scripted("root", call("act"), tools=[act, twin]), allowing("act")))

    assert done == []


async def test_live_tokens_count_towards_a_cap(act, done):
    usage = types.GenerateContentResponseUsageMetadata(total_token_count=60)
    step = LlmResponse(content=types.Content(role="model", parts=[call("act")]), usage_metadata=usage)

    await live(
        runner_for(scripted("root", step, step, tools=[act]), constrained("act", "run.total_tokens < 100"))
    )

    assert done == ["act"]


async def test_a_live_model_that_repeats_a_refused_call_is_stopped(act):
    runner = runner_for(scripted("root", *[call("act")] * 40, tools=[act]), "")

    await live(runner)

    assert len(decisions(runner)) < 12


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_tool_in_a_thread_pool_is_judged_for_its_caller(kind, done):
    def scale(replicas: int) -> str:
        done.append(
            (replicas, get_current_context().user_id, threading.current_thread() is threading.main_thread())
        )
        return "ok"

    async def scale_async(replicas: int) -> str:
        return scale(replicas)

    scale_async.__name__ = "scale"
    steps = [call("scale", replicas=50), call("scale", replicas=5)]
    runner = runner_for(scripted("root", *steps, tools=[scale if kind == "sync" else scale_async]), SMALL)

    await live(runner, run_config=RunConfig(tool_thread_pool_config=ToolThreadPoolConfig()))

    assert done == [(5, "ana", False)]


async def test_compositional_function_calling_is_judged(scale, done):
    root = scripted("root", call("scale", replicas=50), call("scale", replicas=5), tools=[scale])
    root.model.model = "gemini-2.5-scripted"

    async with asyncio.timeout(30):
        await turn(runner_for(root, SMALL), run_config=RunConfig(support_cfc=True))

    assert done == [(5, "prod")]
    assert not any(tool.code_execution for tool in root.model.requests[-1].config.tools)
