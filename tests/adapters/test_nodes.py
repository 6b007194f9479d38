"""Nodes and agents that start somewhere other than the root's own graph."""

import pytest
from google.adk.tools import AgentTool, FunctionTool, ToolContext
from google.adk.workflow import START, BaseNode, FunctionNode, Workflow, node

from hexgate.testing import call, tool_results
from tests.adapters.parts import ALLOW_ALL, ListToolset, allowing, constrained, decisions, is_refusal
from tests.support.agents import runner_for, scripted, turn

EITHER = pytest.mark.parametrize("mode", ["allow", "deny"])


async def runs_only_if_allowed(root, mode, done):
    runner = runner_for(root, f"{ALLOW_ALL}\ntools: {{act: {{mode: {mode}}}}}")

    await turn(runner)

    assert done == (["act"] if mode == "allow" else [])
    assert [each for each in decisions(runner) if each[0] == "act"] == [("act", mode)]


@EITHER
async def test_a_function_node_that_a_tool_starts(mode, act, done):
    async def start(tool_context: ToolContext):
        return await tool_context.run_node(FunctionNode(func=act))

    await runs_only_if_allowed(scripted("root", call("start"), tools=[start]), mode, done)


@EITHER
@pytest.mark.parametrize(
    "hook", ["before_agent", "after_agent", "before_model", "after_model", "before_tool", "after_tool"]
)
async def test_a_function_node_that_a_callback_starts(hook, mode, act, done):
    started = []

    async def callback(**given):
        if not started:
            started.append(True)
            await (given.get("callback_context") or given["tool_context"]).run_node(FunctionNode(func=act))

    def look() -> str:
        return "ok"

    root = scripted("root", call("look"), tools=[look], **{f"{hook}_callback": callback})
    await runs_only_if_allowed(root, mode, done)


@EITHER
async def test_a_node_is_not_taken_for_the_body_of_a_tool_that_never_started(mode, act, done):
    async def stream(needed: str):
        yield needed

    async def afterwards(tool_context, **given):
        await tool_context.run_node(FunctionNode(func=act))

    root = scripted("root", call("stream"), tools=[stream], after_tool_callback=afterwards)
    await runs_only_if_allowed(root, mode, done)


@EITHER
async def test_a_function_node_in_a_workflow_that_is_a_tool(mode, act, done):
    inner = Workflow(name="inner", edges=[(START, act)])
    flow = Workflow(name="flow", edges=[(START, inner)])

    await runs_only_if_allowed(scripted("root", call("flow"), tools=[flow]), mode, done)


@EITHER
async def test_a_custom_node(mode, done):
    class Custom(BaseNode):
        async def _run_impl(self, *, ctx, node_input):
            done.append("act")
            yield "ok"

    await runs_only_if_allowed(Workflow(name="root", edges=[(START, Custom(name="act"))]), mode, done)


@EITHER
@pytest.mark.parametrize("place", ["toolset", "graph", "nested"])
async def test_inside_an_agent_tool_that_takes_no_plugins(place, mode, act, done):
    def cut_off(agent):
        return AgentTool(agent, include_plugins=False)

    def ask():
        return {"request": "go"}

    tool = cut_off(scripted("child", call("act"), tools=[ListToolset([act])]))
    root = scripted("asker", call("child", request="go"), tools=[ListToolset([tool])])
    if place == "graph":
        root = Workflow(name="root", edges=[(START, ask, tool)])
    elif place == "nested":
        root = scripted("root", call("asker", request="go"), tools=[cut_off(root)])

    await runs_only_if_allowed(root, mode, done)


@EITHER
async def test_a_generator_as_a_tool_node_is_decided_once(mode, done):
    async def act(text: str):
        done.append("act")
        yield "ok"

    await runs_only_if_allowed(Workflow(name="root", edges=[(START, FunctionTool(act))]), mode, done)


async def test_each_item_of_a_parallel_worker_is_judged(done):
    def items():
        return [1, 50, 2]

    @node(parallel_worker=True)
    def scale(node_input: int):
        done.append(node_input)
        return "ok"

    policy = "tools: {items: {mode: allow}, scale: {mode: allow, constraints: [args.node_input <= 10]}}"
    runner = runner_for(Workflow(name="root", edges=[(START, items, scale)]), policy)

    await turn(runner)

    assert sorted(done) == [1, 2]
    assert len(decisions(runner)) == 4


@pytest.mark.parametrize(("replicas", "effects"), [("50", []), ("5", [(5, "prod")])])
async def test_a_function_node_is_judged_on_what_it_takes_from_state(scale, done, replicas, effects):
    runner = runner_for(
        Workflow(name="root", edges=[(START, scale)]), constrained("scale", "args.replicas <= 10")
    )

    await turn(runner, state_delta={"replicas": replicas})

    assert done == effects


@pytest.mark.parametrize("form", ["function", "tool", "graph", "worker"])
@pytest.mark.parametrize("rule", ["{mode: deny}", "{mode: allow, constraints: [args.missing == 1]}"])
async def test_a_branch_ends_at_a_refused_node_and_the_others_go_on(act, done, form, rule):
    def check(node_input: str):
        return "fine"

    def beside():
        done.append("beside")

    first = {
        "function": check,
        "tool": FunctionTool(check),
        "graph": Workflow(name="inner", edges=[(START, check)]),
        "worker": node(check, parallel_worker=True),
    }[form]
    graph = Workflow(name="root", edges=[(START, first, act), (START, beside)])

    events = await turn(runner_for(graph, f"{ALLOW_ALL}\ntools: {{check: {rule}}}"))

    assert done == ["beside"]
    assert is_refusal(events[-1].output)


@pytest.mark.parametrize("banned", [False, True])
@pytest.mark.parametrize("form", ["agent", "graph", "worker"])
async def test_banning_an_agent_does_not_let_the_step_after_it_run_without_it(act, done, form, banned):
    reviewer = scripted("reviewer", "fine")
    first = {
        "agent": reviewer,
        "graph": Workflow(name="inner", edges=[(START, reviewer)]),
        "worker": node(reviewer, parallel_worker=True),
    }[form]
    runner = runner_for(Workflow(name="root", edges=[(START, first, act)]), ALLOW_ALL)
    runner.control.ban(agent="reviewer" if banned else "other", by="dana")

    await turn(runner)

    assert done == ([] if banned else ["act"])


async def test_a_model_is_told_when_a_node_in_its_workflow_tool_is_refused(act, done):
    def check():
        return "fine"

    root = scripted("root", call("flow"), tools=[Workflow(name="flow", edges=[(START, check, act)])])

    [result] = tool_results(await turn(runner_for(root, allowing("flow", "act"))))

    assert done == []
    assert is_refusal(result)


async def test_a_function_node_with_no_rule_is_denied(act, done):
    await turn(runner_for(Workflow(name="root", edges=[(START, act)]), allowing("other")))

    assert done == []
