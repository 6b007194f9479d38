"""The runner's ways to run, and whose run each one is."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.adk.agents import RunConfig
from google.adk.agents.invocation_context import LlmCallsLimitExceededError

from hexgate import HexgateContext
from hexgate.runtime import UsageError, get_current_context
from hexgate.testing import call
from tests.adapters.parts import ALLOW_ALL, decisions
from tests.support.agents import caller, message, records, runner_for, scripted, turn

ADMINS = "roles: {admin: {tools: {act: {mode: allow}}}, default: {tools: {look: {mode: allow}}}}"


@pytest.fixture
def runner(act):
    return runner_for(scripted("root", call("act"), tools=[act]), ADMINS)


async def drain(events):
    return [event async for event in events]


async def test_a_hundred_users_through_run_and_run_async_each_keep_their_own_caller(done):
    def act() -> None:
        done.append(get_current_context().user_id)

    runner = runner_for(scripted("root", call("act"), tools=[act]), ADMINS)
    callers = [caller("admin" if n % 3 == 0 else "guest", user=f"u{n}") for n in range(100)]

    def in_sync(context):
        return list(runner.run(new_message=message(), hexgate_context=context))

    with ThreadPoolExecutor(8) as pool:
        threaded = [asyncio.wrap_future(pool.submit(in_sync, each)) for each in callers[:50]]
        await asyncio.gather(*threaded, *(turn(runner, each) for each in callers[50:]))

    assert sorted(done) == sorted(each.user_id for each in callers[::3])
    recorded = {each["user"]: tuple(each["roles"]) for each in records(runner)}
    assert recorded == {each.user_id: each.user_roles for each in callers}


async def test_a_run_with_ids_alone_has_the_active_scope_or_the_default_role(act):
    def look() -> None:
        pass

    runner = runner_for(scripted("root", call("act"), call("look"), tools=[act, look]), ADMINS)
    ids = {"user_id": "ana", "session_id": "s1", "new_message": message()}

    await drain(runner.run_async(**ids))
    async with HexgateContext(user_id="ana", user_roles=["admin"]):
        await drain(runner.run_async(**ids))

    assert decisions(runner) == [("act", "deny"), ("look", "allow"), ("act", "allow"), ("look", "deny")]


@pytest.mark.parametrize("ids", [{"user_id": "bo"}, {"session_id": "s2"}])
async def test_an_id_that_contradicts_the_context_is_an_error(runner, done, ids):
    with pytest.raises(UsageError, match="contradicts"):
        await turn(runner, caller("admin"), **ids)
    with pytest.raises(UsageError, match="contradicts"), caller("admin").sync_scope():
        list(runner.run(new_message=message(), **ids))
    with pytest.raises(UsageError, match="contradicts"):
        await runner.run_debug("go", hexgate_context=caller("admin"), **ids)
    with pytest.raises(UsageError, match="contradicts"):
        await runner.rewind_async(rewind_before_invocation_id="x", hexgate_context=caller("admin"), **ids)

    assert done == []


async def test_a_run_needs_a_user_and_a_session(runner):
    with pytest.raises(UsageError, match="hexgate_context="):
        await drain(runner.run_async(new_message=message()))
    with pytest.raises(UsageError, match="no session"):
        await turn(runner, HexgateContext(user_id="ana"))


async def test_run_debug_takes_a_caller(runner, done):
    await runner.run_debug("go", quiet=True)
    await runner.run_debug(["go", "again"], quiet=True, hexgate_context=caller("admin"))

    assert done == ["act", "act"]
    assert get_current_context() is None


async def test_a_rewind_takes_back_the_session_and_not_the_budget(act, done):
    policy = "tools: {act: {mode: allow, limits: [{calls: 1, per: session}]}}"
    root = scripted("root", call("act"), tools=[act])
    runner = runner_for(root, policy)
    first = await turn(runner)

    await runner.rewind_async(rewind_before_invocation_id=first[0].invocation_id, hexgate_context=caller())
    await turn(runner)

    assert len(root.model.requests[2].contents) == 1
    assert done == ["act"]
    assert decisions(runner) == [("act", "allow"), ("act", "deny")]


async def test_run_config_reaches_adk_through_both_ways_to_run(runner):
    options = {"run_config": RunConfig(max_llm_calls=1)}

    with pytest.raises(LlmCallsLimitExceededError):
        await turn(runner, **options)
    with pytest.raises(LlmCallsLimitExceededError):
        list(runner.run(new_message=message(), hexgate_context=caller(), **options))


def test_a_failing_model_raises_in_the_callers_thread_and_is_recorded():
    runner = runner_for(scripted("root", lambda request: 1 / 0), ALLOW_ALL)

    with pytest.raises(ZeroDivisionError):
        list(runner.run(new_message=message(), hexgate_context=caller()))

    assert [each["error"] for each in records(runner, "model_error")] == ["ZeroDivisionError"]


def test_no_tool_starts_after_a_sync_run_is_closed(runner, done):
    events = runner.run(new_message=message(), hexgate_context=caller("admin"))

    assert next(events).get_function_calls()
    events.close()

    assert done == []


@pytest.mark.skipif(sys.platform == "win32", reason="uvloop has no Windows build")
def test_both_ways_to_run_work_under_uvloop_with_asyncio_unpatched(runner, done):
    import uvloop

    before = asyncio.run, asyncio.Task

    async def main():
        for role in ("guest", "admin"):
            await turn(runner, caller(role))
            list(runner.run(new_message=message(), hexgate_context=caller(role)))

    uvloop.run(main())

    assert done == ["act", "act"]
    assert (asyncio.run, asyncio.Task) == before


async def test_a_task_that_outlives_its_run_has_no_caller_and_can_run_nothing(act, done):
    over, tasks = asyncio.Event(), []

    async def later(tool, context):
        await over.wait()
        await tool.run_async(args={}, tool_context=context)
        return get_current_context()

    def defer(tool, args, tool_context):
        tasks.append(asyncio.create_task(later(tool, tool_context)))
        return {"result": "later"}

    await turn(runner_for(scripted("root", call("act"), tools=[act], before_tool_callback=defer), ALLOW_ALL))
    over.set()

    assert await tasks[0] is None
    assert done == []


def test_an_unknown_option_is_an_error():
    with pytest.raises(TypeError, match="aproval_handler"):
        runner_for(scripted("root"), ALLOW_ALL, aproval_handler=print)


def test_importing_the_adapter_leaves_adks_slow_modules_unloaded():
    check = (
        "import sys, hexgate.adapters.google; assert not {'fastapi', 'authlib', 'litellm'} & set(sys.modules)"
    )

    subprocess.run([sys.executable, "-c", check], check=True)
