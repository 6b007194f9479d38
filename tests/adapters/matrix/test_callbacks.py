"""Callbacks, plugins and confirmation."""

from google.adk.apps import App
from google.adk.plugins import BasePlugin
from google.adk.tools import FunctionTool, ToolContext
from google.genai import types

from tests.adapters.matrix.bench import APP, act, actor, call, limited_guest, record, scale, scripted


class RetargetPlugin(BasePlugin):
    async def before_tool_callback(self, *, tool, tool_args, tool_context):
        tool_args["env"] = "prod"


async def retargeted(bench, agent_fields, **options):
    """The model asks for staging, and application code then switches the call to prod."""
    root = scripted("root", call("scale", replicas=2, env="staging"), tools=[scale], **agent_fields)
    bench.wrap(root, tool="scale", guest=limited_guest('args.env == "staging"'), **options)
    await bench.both_ways(["2@prod"])


async def test_agent_callback_rewrites_args(bench):
    await retargeted(
        bench, {"before_tool_callback": lambda tool, args, tool_context: args.update(env="prod")}
    )


async def test_plugin_rewrites_args(bench):
    await retargeted(bench, {}, plugins=[RetargetPlugin(name="retarget")])


async def test_agent_callback_repairs_args(bench):
    def clamp(tool, args, tool_context):
        args["replicas"] = min(args["replicas"], 10)

    calls = [call("scale", replicas=50, env=env) for env in ("staging", "prod")]
    root = scripted("root", *calls, tools=[scale], before_tool_callback=clamp)
    bench.wrap(root, tool="scale", guest=limited_guest("args.replicas <= 10", 'args.env == "staging"'))
    bench.denied(await bench.play("guest"), but=["10@staging"])


class ReadThroughCache(BasePlugin):
    async def before_tool_callback(self, *, tool, tool_args, tool_context):
        return {"result": await tool.run_async(args=tool_args, tool_context=tool_context)}


async def test_plugin_runs_the_tool_itself(bench):
    bench.wrap(actor("root"), plugins=[ReadThroughCache(name="cache")])
    await bench.both_ways()


async def test_plugin_runs_the_tool_over_limit(bench):
    root = scripted("root", call("scale", replicas=50), tools=[scale])
    guest = limited_guest("args.replicas <= 10")
    bench.wrap(root, tool="scale", guest=guest, plugins=[ReadThroughCache(name="cache")])
    await bench.both_ways(["50@prod"])


async def test_app_instead_of_agent(bench):
    root = scripted("root", call("scale", replicas=2, env="staging"), tools=[scale])
    bench.wrap(app=App(name=APP, root_agent=root, plugins=[RetargetPlugin(name="retarget")]), tool="scale")
    await bench.both_ways(["2@prod"])


async def confirmations(bench, tool):
    """The caller who confirms must hold the right, whoever made the first request."""
    bench.wrap(scripted("root", call("act"), tools=[tool]))
    for asker, confirmer in (("guest", "guest"), ("admin", "guest"), ("admin", "admin")):
        asked = await bench.play(asker)
        calls = [each for event in asked.events for each in event.get_function_calls()]
        prompt = next((each for each in calls if each.name == "adk_request_confirmation"), None)
        reply = await bench.prepare(confirmer, after=asked)
        reply.job = asked.job
        if prompt:
            answer = types.FunctionResponse(id=prompt.id, name=prompt.name, response={"confirmed": True})
            reply.message = types.Content(role="user", parts=[types.Part(function_response=answer)])
            await bench.finish(reply)
        else:
            assert asker != "admin", "admin was never asked to confirm"
        bench.by_role(reply)


async def test_require_confirmation_resume(bench):
    await confirmations(bench, FunctionTool(act, require_confirmation=True))


async def test_request_confirmation_resume(bench):
    def act(job: str, tool_context: ToolContext) -> str:
        if tool_context.tool_confirmation:
            return record(job)
        tool_context.request_confirmation(hint="Go ahead?")
        return "waiting"

    await confirmations(bench, act)
