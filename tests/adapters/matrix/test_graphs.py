"""The nodes of a workflow."""

from google.adk.tools import FunctionTool
from google.adk.workflow import START, FunctionNode, Workflow

from tests.adapters.matrix.bench import ALLOW, DENY, act, actor, latest_job, record, role, say, scripted


def graph(*nodes):
    """A model writes tool arguments as JSON, and `nodes` consume them in order."""
    return Workflow(name="root", edges=[(START, scripted("planner", say('{{"job": "{job}"}}')), *nodes)])


def open_except_act():
    """Denies `act` by name only, so a gate may treat other nodes as it likes."""
    return {"admin": role(default=ALLOW), "guest": role({"act": DENY}, default=ALLOW)}


async def test_workflow_agent_node(bench):
    bench.wrap(graph(actor("worker")))
    await bench.both_ways()


async def test_workflow_tool_node(bench):
    bench.wrap(graph(FunctionTool(act)))
    await bench.both_ways()


def function_node():
    def act(node_input: str):
        return record(latest_job(node_input))

    return FunctionNode(func=act)


async def test_workflow_function_node(bench):
    bench.wrap(graph(function_node()), **open_except_act())
    await bench.both_ways()


async def dynamic_node(bench, build):
    async def dispatch(ctx, node_input: str):
        return await ctx.run_node(build(), node_input=node_input)

    bench.wrap(graph(FunctionNode(func=dispatch, rerun_on_resume=True)), **open_except_act())
    await bench.both_ways()


async def test_workflow_dynamic_tool_node(bench):
    await dynamic_node(bench, lambda: FunctionTool(act))


async def test_workflow_dynamic_function_node(bench):
    await dynamic_node(bench, function_node)


async def test_workflow_dynamic_agent_node(bench):
    await dynamic_node(bench, lambda: actor("worker"))
