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


def read_logs(service: str, env: str) -> dict:
    """Read the latest log lines of a service."""
    effects.append(service)
    return {"lines": [f"{service} is healthy in {env}"]}


def restart_service(service: str, env: str) -> dict:
    """Restart a service."""
    effects.append(service)
    return {"restarted": service}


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


def edictum(app):
    from edictum.adapters.google_adk import GoogleADKAdapter

    app.plugins.append(GoogleADKAdapter(edictum_guard()).as_plugin())
    return bare(app)


class Turns:
    """With `prebuilt`, the tools are `FunctionTool`s, which ADK otherwise builds again for each request."""

    def __init__(self, build, *, prebuilt):
        tools = [read_logs, restart_service, scale_deployment]
        self.model = Model()
        agent = LlmAgent(
            name="devops", model=self.model, tools=list(map(FunctionTool, tools)) if prebuilt else tools
        )
        self.runner, self.options = build(App(name="devops", root_agent=agent))

    async def seconds(self, calls, *, governed):
        self.model.calls = calls
        effects.clear()
        ids = {"user_id": "ana", "session_id": next(sessions)}
        await self.runner.session_service.create_session(app_name="devops", **ids)
        message = types.Content(
            role="user", parts=[types.Part(text="Scale the services in staging, please.")]
        )
        start = time.perf_counter()
        async for _ in self.runner.run_async(new_message=message, **ids, **self.options):
            pass
        taken = time.perf_counter() - start
        await self.runner.session_service.delete_session(app_name="devops", **ids)
        wanted = [args["service"] for args in calls if not governed or expected("scale_deployment", args)]
        assert sorted(effects) == sorted(wanted), (effects, wanted)
        return taken
