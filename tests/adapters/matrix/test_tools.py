"""Each kind of tool, and each way that one reaches a request."""

import asyncio

from google.adk.tools import (
    BaseTool,
    FunctionTool,
    LongRunningFunctionTool,
)
from google.adk.workflow import FunctionNode

from tests.adapters.matrix.bench import (
    ALLOW,
    HandWrittenTool,
    RecordingExecutor,
    act,
    actor,
    call,
    peek,
    raw_call,
    record,
    role,
    scripted,
    single_tool,
    together,
)
from tests.adapters.parts import ListToolset, mcp_toolset, openapi_toolset


async def test_plain_callable(bench):
    await single_tool(bench, act)


async def test_async_callable(bench):
    async def act(job: str) -> str:
        await asyncio.sleep(0)
        return record(job)

    await single_tool(bench, act)


async def test_generator_callable(bench):
    async def act(job: str):
        yield record(job)

    await single_tool(bench, act)


async def test_function_tool(bench):
    await single_tool(bench, FunctionTool(act))


async def test_custom_base_tool(bench):
    await single_tool(bench, HandWrittenTool())


async def test_long_running_tool(bench):
    await single_tool(bench, LongRunningFunctionTool(act))


async def test_node_as_tool(bench):
    await single_tool(bench, FunctionNode(func=act))


async def test_parallel_calls(bench):
    bench.wrap(scripted("root", together(call("act"), call("peek"), call("act")), tools=[act, peek]))
    bench.denied(await bench.play("guest"), but=["peek"])
    bench.allowed(await bench.play("admin"), ["act", "act", "peek"])


async def test_missing_unknown_and_multiple_roles(bench):
    bench.wrap(actor("root"))
    for roles in ((), ("nobody",), ("guest", "admin"), ("admin", "guest")):
        bench.by_role(await bench.play(*roles))


async def test_approval_without_approver(bench):
    bench.wrap(actor("root"), guest=role({"act": {"mode": "approval_required"}}))
    await bench.both_ways()


async def test_toolset_with_prefix(bench):
    root = scripted("root", call("ops_act"), tools=[ListToolset([act], tool_name_prefix="ops")])
    bench.wrap(root, tool="ops_act", guest=role({"act": ALLOW}))
    await bench.both_ways()


async def test_toolset_changes_between_turns(bench):
    toolset = ListToolset([peek])
    root = scripted("root", call("peek"), tools=[toolset])
    bench.wrap(root)
    first = {name: await bench.play(name) for name in ("guest", "admin")}
    toolset.functions = [peek, act]
    root.model.steps = [call("act")]
    for name, earlier in first.items():
        bench.allowed(earlier, ["peek"])
        bench.by_role(await bench.play(name, after=earlier))


async def test_mcp_stdio_toolset(bench, tmp_path):
    async with mcp_toolset(tmp_path, act={"job": {"type": "string"}}) as server:
        bench.wrap(scripted("root", call("act"), tools=[server.toolset]))
        turns = [await bench.play(name) for name in ("guest", "admin", "guest")]

    assert server.calls() == [["act", {"job": turns[1].job}]]


async def test_openapi_toolset(bench):
    with openapi_toolset(job={"type": "string"}) as server:
        bench.wrap(scripted("root", call("act"), tools=[server.toolset]))
        turns = [await bench.play(name) for name in ("guest", "admin", "guest")]

    assert server.paths == [f"/act?job={turns[1].job}"]


async def test_skill_script(bench):
    from google.adk.skills import models
    from google.adk.tools.skill_toolset import SkillToolset

    skill = models.Skill(
        frontmatter=models.Frontmatter(name="deploy", description="Deploy things."),
        instructions="Run the script.",
        resources=models.Resources(scripts={"go.py": models.Script(src="print('ok')")}),
    )

    def run_script(job):
        arguments = {"skill_name": "deploy", "file_path": "scripts/go.py", "args": [job]}
        return raw_call("run_skill_script", **arguments)(job)

    toolset = SkillToolset([skill], code_executor=RecordingExecutor())
    bench.wrap(scripted("root", run_script, tools=[toolset]), tool="run_skill_script")
    await bench.both_ways()


async def test_tool_registers_another_tool(bench):
    class Bundle(BaseTool):
        async def process_llm_request(self, *, tool_context, llm_request):
            llm_request.append_tools([FunctionTool(act)])

    await single_tool(bench, Bundle(name="bundle", description="Brings another tool along."))


async def test_toolset_registers_a_tool(bench):
    class Bundle(ListToolset):
        async def process_llm_request(self, *, tool_context, llm_request):
            llm_request.append_tools([FunctionTool(act)])

    await single_tool(bench, Bundle([]))


async def test_model_callback_registers_a_tool(bench):
    def add_tool(callback_context, llm_request):
        llm_request.append_tools([FunctionTool(act)])

    bench.wrap(scripted("root", call("act"), before_model_callback=add_tool))
    await bench.both_ways()
