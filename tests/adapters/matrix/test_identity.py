"""The caller stays with its own run, under load."""

import asyncio
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

from google.adk.agents import BaseAgent
from google.adk.runners import Runner
from google.adk.tools import (
    AgentTool,
    BaseTool,
    FunctionTool,
)

from hexgate.runtime import HexgateContext, get_current_context
from tests.adapters.matrix.bench import (
    APP,
    act,
    actor,
    call,
    record,
    scripted,
    transfer,
)


def stepper():
    return scripted("root", call("act"), call("act"), tools=[act])


class InlineActor(BaseAgent):
    """A root that is no LlmAgent, which ADK runs in the caller's own task."""

    tools: list = []

    async def _run_async_impl(self, ctx):
        inner = scripted("inner", call("act"), call("act"), tools=self.tools)
        async for event in inner.run_async(ctx):
            yield event


async def test_concurrent_200_mixed_roles(bench):
    bench.wrap(actor("root"))
    turns = [await bench.prepare("admin" if n % 3 == 0 else "guest") for n in range(200)]
    for turn in await asyncio.gather(*map(bench.finish, turns)):
        bench.by_role(turn)


async def interleave(bench, root):
    bench.wrap(root)
    for order in (("guest", "admin"), ("admin", "guest")):
        turns = [await bench.prepare(name) for name in order]
        streams = [bench.stream(turn) for turn in turns]
        while streams:
            streams = [stream for stream in streams if await anext(stream, None) is not None]
        for turn in turns:
            bench.by_role(turn, ["act", "act"])


async def test_interleaved_generators(bench):
    await interleave(bench, stepper())


async def test_interleaved_generators_custom_root(bench):
    await interleave(bench, InlineActor(name="root", tools=[act]))


def visible(context):
    return getattr(get_current_context(), "user_roles", None) == context.user_roles


async def test_one_context_shared_by_tasks(bench):
    bench.wrap(actor("root", include_contents="none"))
    turns = []
    for name in ("admin", "guest"):
        first = await bench.prepare(name)
        for _ in range(10):
            turns.append(await bench.prepare(name, after=first))
            turns[-1].context = first.context
    outer = HexgateContext(user_id="other", session_id="other", user_roles=["admin", "outer"])

    async def inside_outer_scope(turn):
        async with outer:
            await bench.finish(turn)

    async def outside_any_scope(turn):
        await bench.finish(turn)
        assert not visible(turn.context), "caller identity outlived its run"
        assert not visible(outer), "task was left holding another task's admin identity"

    styles = itertools.cycle([inside_outer_scope, outside_any_scope])
    await asyncio.gather(*(style(turn) for style, turn in zip(styles, turns, strict=False)))
    for turn in turns:
        bench.by_role(turn)


async def test_no_identity_left_after_break(bench):
    bench.wrap(actor("root"))
    abandoned = await bench.prepare("admin")
    async for _ in bench.stream(abandoned):
        assert not visible(abandoned.context), "admin identity visible in the caller's loop body"
        break
    await asyncio.sleep(0.05)  # lets the loop finalise the dropped generator
    assert not visible(abandoned.context), "admin identity still set after break"
    await bench.both_ways()


def prepare_all(bench, *names):
    async def prepare():
        return [await bench.prepare(name) for name in names]

    return asyncio.run(prepare())


def test_sync_run(bench):
    bench.wrap(actor("root"))
    for turn in prepare_all(bench, "guest", "admin", "guest"):
        bench.by_role(bench.finish_sync(turn))


def test_sync_run_from_threads(bench):
    bench.wrap(actor("root"))
    turns = prepare_all(bench, *["guest", "admin"] * 8)
    with ThreadPoolExecutor(8) as pool:
        for turn in pool.map(bench.finish_sync, turns):
            bench.by_role(turn)


async def test_sync_run_inside_running_loop(bench):
    bench.wrap(actor("root"))
    for name in ("guest", "admin"):
        bench.by_role(bench.finish_sync(await bench.prepare(name)))


def test_sync_interleaved_generators(bench):
    bench.wrap(stepper())
    turns = prepare_all(bench, "guest", "admin")
    streams = [bench.sync_stream(turn) for turn in turns]
    while streams:
        streams = [stream for stream in streams if next(stream, None) is not None]
    for turn in turns:
        bench.by_role(turn, ["act", "act"])


def test_sync_run_tool_uses_timeout(bench):
    async def act(job: str) -> str:
        async with asyncio.timeout(5):  # needs asyncio.current_task() to work
            await asyncio.sleep(0)
        return record(job)

    bench.wrap(scripted("root", call("act"), tools=[act]))
    for turn in prepare_all(bench, "guest", "admin"):
        bench.by_role(bench.finish_sync(turn))


def test_asyncio_still_works_after_sync_run(bench):
    async def unrelated_code():
        async with asyncio.timeout(5):
            await asyncio.sleep(0)

    bench.wrap(actor("root"))
    for turn in prepare_all(bench, "guest", "admin"):
        bench.by_role(bench.finish_sync(turn))
    options = {"loop_factory": asyncio.new_event_loop} if sys.version_info >= (3, 12) else {}
    asyncio.run(unrelated_code(), **options)


def fingerprint(value, seen):
    """Identity of everything reachable through the agents' and tools' public attributes."""
    if isinstance(value, list):
        return [fingerprint(item, seen) for item in value]
    revisited = id(value) in seen
    seen[id(value)] = value  # held, so that a replacement cannot reuse the id
    if revisited or not isinstance(value, (BaseAgent, BaseTool)):
        return id(value)
    public = {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return id(value), {name: fingerprint(item, seen) for name, item in public.items()}


async def test_original_tree_untouched(bench):
    others = [AgentTool(actor("nested"), include_plugins=False), FunctionTool(act)]
    root = scripted("root", call("act"), transfer("child"), tools=others, sub_agents=[scripted("child")])
    originals = {}
    before = fingerprint(root, originals)
    bench.wrap(root, agents=["child"])
    await bench.both_ways()
    assert fingerprint(root, {}) == before
    turn = await bench.prepare("guest")
    stock = Runner(agent=root, app_name=APP, session_service=bench.store)
    await stock.run_debug(turn.job, user_id="user", session_id=turn.job, quiet=True)
    bench.allowed(turn)
