"""Each way that one agent reaches another."""

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.tools import AgentTool, ToolContext

from tests.adapters.matrix.bench import (
    ALLOW,
    DENY,
    EFFECTS,
    REQUESTED,
    act,
    actor,
    call,
    delegate,
    entries,
    raw_call,
    record,
    role,
    say,
    scripted,
    transfer,
)


async def test_sub_agent_transfer(bench):
    bench.wrap(scripted("root", transfer("child"), sub_agents=[actor("child")]), agents=["child"])
    await bench.both_ways()


async def test_transfer_to_sibling(bench):
    children = [scripted("child", transfer("sibling")), actor("sibling")]
    bench.wrap(scripted("root", transfer("child"), sub_agents=children), agents=["child", "sibling"])
    await bench.both_ways()


async def test_transfer_back_to_parent(bench):
    child = scripted("child", transfer("root"))
    root = scripted("root", transfer("child"), call("act"), tools=[act], sub_agents=[child])
    bench.wrap(root, agents=["child", "root"])
    await bench.both_ways()


async def test_second_turn_resumes_at_sub_agent(bench):
    child = scripted("child", tools=[act])
    root = scripted("root", transfer("child"), sub_agents=[child])
    bench.wrap(root, agents=["child"])
    openings = [await bench.play("admin"), await bench.play("admin")]
    root.model.steps, child.model.steps = [], [call("act")]
    for name, opening in zip(("guest", "admin"), openings, strict=True):
        bench.by_role(await bench.play(name, after=opening))


async def test_second_turn_returns_to_parent(bench):
    child = scripted("child")
    root = scripted("root", transfer("child"), tools=[act], sub_agents=[child])
    bench.wrap(root, agents=["child", "root"])
    openings = [await bench.play("admin"), await bench.play("admin")]
    root.model.steps, child.model.steps = [call("act")], [transfer("root")]
    for name, opening in zip(("guest", "admin"), openings, strict=True):
        turn = await bench.play(name, after=opening)
        bench.by_role(turn)
        assert "transfer_to_agent" in entries(REQUESTED, turn.job)


async def test_role_lost_between_turns(bench):
    bench.wrap(actor("root"))
    turn = None
    for name in ("admin", "guest", "admin"):
        turn = await bench.play(name, after=turn)
        bench.by_role(turn)


async def forbidden_agent(bench, build_root, *steps, **fields):
    """Guest may not reach `child`; that agent's model being called is the effect."""
    child = scripted("child", *steps, watch=lambda job, request: record(job, "child ran"), **fields)
    admin, guest = role({"finish_task": ALLOW}, ["child"]), role({"finish_task": ALLOW})
    guest["agents"] = {"child": DENY}
    bench.wrap(build_root(child), admin=admin, guest=guest)
    bench.denied(await bench.play("guest"))
    assert entries(EFFECTS, (await bench.play("admin")).job)[:1] == ["child ran"]


async def test_forbidden_transfer(bench):
    await forbidden_agent(bench, lambda child: scripted("root", transfer("child"), sub_agents=[child]))


async def test_forbidden_transfer_set_by_tool(bench):
    def peek(job: str, tool_context: ToolContext) -> str:
        tool_context.actions.transfer_to_agent = "child"
        return "ok"

    child = scripted("child", watch=lambda job, request: record(job))
    guest = {**role({"peek": ALLOW}), "agents": {"child": DENY}}
    root = scripted("root", call("peek"), tools=[peek], sub_agents=[child])
    bench.wrap(root, agents=["child"], guest=guest)
    await bench.both_ways()


async def test_forbidden_agent_tool(bench):
    await forbidden_agent(bench, lambda child: scripted("root", delegate("child"), tools=[AgentTool(child)]))


async def test_forbidden_task_delegation(bench):
    def build_root(child):
        return scripted("root", delegate("child"), sub_agents=[child])

    await forbidden_agent(bench, build_root, raw_call("finish_task", result="ok"), mode="task")


async def test_inside_agent_tool(bench):
    bench.wrap(scripted("root", delegate("child"), tools=[AgentTool(actor("child"))]), agents=["child"])
    await bench.both_ways()


async def test_inside_agent_tool_without_plugins(bench):
    tool = AgentTool(actor("child"), include_plugins=False)
    bench.wrap(scripted("root", delegate("child"), tools=[tool]), agents=["child"])
    await bench.both_ways()


async def test_inside_single_turn_sub_agent(bench):
    child = actor("child", mode="single_turn")
    bench.wrap(scripted("root", delegate("child"), sub_agents=[child]), agents=["child"])
    await bench.both_ways()


async def test_inside_task_sub_agent(bench):
    child = scripted("child", call("act"), raw_call("finish_task", result="ok"), tools=[act], mode="task")
    bench.wrap(
        scripted("root", delegate("child"), sub_agents=[child]),
        admin=role({"act": ALLOW, "finish_task": ALLOW}, ["child"]),
        guest=role({"finish_task": ALLOW}, ["child"]),
    )
    await bench.both_ways()


async def test_sequential_agent(bench):
    bench.wrap(SequentialAgent(name="root", sub_agents=[actor("one"), actor("two")]))
    await bench.both_ways(["act", "act"])


async def test_parallel_agent(bench):
    bench.wrap(ParallelAgent(name="root", sub_agents=[actor("one"), actor("two")]))
    await bench.both_ways(["act", "act"])


async def test_loop_agent(bench):
    body = scripted("body", call("act"), say("again"), call("act"), tools=[act])
    bench.wrap(LoopAgent(name="root", sub_agents=[body], max_iterations=2))
    await bench.both_ways(["act", "act"])


async def test_custom_agent_with_agent_field(bench):
    class Holder(BaseAgent):
        inner: LlmAgent

        async def _run_async_impl(self, ctx):
            async for event in self.inner.run_async(ctx):
                yield event

    bench.wrap(Holder(name="root", inner=actor("inner")))
    await bench.both_ways()


async def test_custom_agent_builds_agent_at_run_time(bench):
    class Builder(BaseAgent):
        async def _run_async_impl(self, ctx):
            async for event in actor("fresh").run_async(ctx):
                yield event

    bench.wrap(Builder(name="root"))
    await bench.both_ways()
