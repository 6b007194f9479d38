"""One ADK turn under each runner: the model makes its calls in one reply, and then answers."""

import itertools
import time

from engines import POLICY, edictum_guard, expected, policy_file
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool
from google.genai import types

effects = []
sessions = map(str, itertools.count())


def other_tool(number):
    def tool(service: str, env: str, lines: int = 100) -> dict:
        return {"lines": [f"{service} is healthy in {env}"]}

    tool.__name__, tool.__doc__ = (
        f"read_logs_{number}",
        f"Read the latest lines of a service's log number {number}.",
    )
    return tool


def scale_deployment(service: str, replicas: int, env: str) -> dict:
    """Set how many replicas of a service run."""
    effects.append(service)
    return {"scaled": service, "replicas": replicas}


class Model(BaseLlm):
    model: str = "scripted"
    calls: list = []

    async def generate_content_async(self, llm_request, stream=False):
        answered = llm_request.contents[-1].parts[0].function_response
        calls = [types.Part.from_function_call(name="scale_deployment", args=args) for args in self.calls]
        usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=90, candidates_token_count=10)
        parts = [types.Part(text="The services are scaled.")] if answered else calls
        yield LlmResponse(content=types.Content(role="model", parts=parts), usage_metadata=usage)


def bare(app):
    return Runner(app=app, session_service=InMemorySessionService()), {}


def hexgate_adk(app):
    from hexgate import HexgateContext
    from hexgate.adapters.google import HexgateRunner

    runner = HexgateRunner(app=app, session_service=InMemorySessionService(), policy=policy_file(POLICY))
    return runner, {"hexgate_context": HexgateContext(user_id="ana", user_roles=["operator"])}


def bare_with_savings(app):
    """Bare ADK with the work that Hexgate saves it taken out, which leaves the gate's own cost to compare."""
    from hexgate.adapters.google.enforce.adk_internals import QuickDeclaration

    app.root_agent.tools = list(map(FunctionTool, app.root_agent.tools))
    for tool in app.root_agent.tools:
        tool._get_declaration = QuickDeclaration(FunctionTool(tool.func))
    return bare(app)


def edictum(app, **options):
    from edictum.adapters.google_adk import GoogleADKAdapter

    app.plugins.append(GoogleADKAdapter(edictum_guard(**options)).as_plugin())
    return bare(app)


def edictum_file(app):
    from edictum.audit import FileAuditSink

    return edictum(app, audit_sink=FileAuditSink("edictum.jsonl"))


class Turns:
    """An agent with this many tools, which are plain functions."""

    def __init__(self, build, tools):
        self.model = Model()
        functions = [scale_deployment, *map(other_tool, range(1, tools))]
        self.runner, self.options = build(
            App(name="devops", root_agent=LlmAgent(name="devops", model=self.model, tools=functions))
        )

    async def seconds(self, block, *, governed):
        """The process's CPU time for one turn of a block, with all that was put off until after the turns."""
        service, names = self.runner.session_service, [next(sessions) for _ in block]
        for name in names:
            await service.create_session(app_name="devops", user_id="ana", session_id=name)
        message = types.Content(
            role="user", parts=[types.Part(text="Scale the services in staging, please.")]
        )
        effects.clear()
        start = time.process_time()
        for name, self.model.calls in zip(names, block, strict=True):
            async for _ in self.runner.run_async(
                new_message=message, user_id="ana", session_id=name, **self.options
            ):
                pass
        if control := getattr(self.runner, "control", None):
            control.store.deferred.flush()
        taken = time.process_time() - start
        for name in names:
            await service.delete_session(app_name="devops", user_id="ana", session_id=name)
        wanted = [
            args["service"]
            for calls in block
            for args in calls
            if not governed or expected("scale_deployment", args)
        ]
        assert sorted(effects) == sorted(wanted), (effects, wanted)
        return taken / len(block)
