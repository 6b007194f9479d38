"""`wrap_google_agent` and `protect`, under runners that are not Hexgate's."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import time

import httpx
import pytest
from google.adk.agents import SequentialAgent
from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool
from google.adk.workflow import START, Workflow

from hexgate import parse_policy_set
from hexgate.adapters.google import protect, wrap_google_agent
from hexgate.enforcer.control import Control
from hexgate.runtime import UsageError, get_current_context
from hexgate.testing import call
from tests.adapters.parts import ALLOW_ALL, ListToolset, constrained, is_refusal, texts, transfer
from tests.support.agents import caller, message, runner_for, scripted, turn

ADMINS = "roles: {admin: {default_policy: {mode: allow}}, default: {tools: {child: {mode: allow}}}}"
SHAPES = pytest.mark.parametrize("shape", ["agent", "toolset", "transfer", "delegate", "steps", "graph"])


def policy(text=ADMINS):
    return parse_policy_set(text, "policy.yaml")


def build(shape, act):
    child = scripted("child", call("act"), tools=[ListToolset([act]) if shape != "agent" else act])
    if shape == "transfer":
        return scripted("root", transfer("child"), sub_agents=[child])
    if shape == "delegate":
        return scripted("root", call("child", request="go"), tools=[AgentTool(child)])
    if shape == "graph":
        return Workflow(name="root", edges=[(START, act)])
    return SequentialAgent(name="root", sub_agents=[child]) if shape == "steps" else child


def hosted(root, **options):
    return InMemoryRunner(app=protect(App(name="app", root_agent=root), policy=policy(), **options))


async def ask(runner, user="ana"):
    return await runner.run_debug("go", user_id=user, session_id="s1", quiet=True)


def outcomes():
    return [each["outcome"] for each in Control().audit.records(kind="decision", tool="act")]


@SHAPES
async def test_a_wrapped_agent_obeys_the_active_caller_under_a_stock_runner(shape, act, done):
    runner = InMemoryRunner(wrap_google_agent(build(shape, act), policy=policy()))

    await ask(runner)
    for role in ("admin", "guest"):
        async with caller(role):
            await ask(runner)

    assert done == ["act"]
    assert outcomes() == ["deny", "allow", "deny"]


@pytest.mark.parametrize("place", ["tool", "sub_agent", "step"])
async def test_a_wrapped_agent_is_governed_inside_one_that_is_not(place, act, done):
    child = wrap_google_agent(build("toolset", act), policy=policy())
    if place == "tool":
        root = scripted("root", call("child", request="go"), tools=[AgentTool(child)])
    elif place == "step":
        root = SequentialAgent(name="root", sub_agents=[child])
    else:
        root = scripted("root", transfer("child"), sub_agents=[child])
    runner = InMemoryRunner(root)

    for role in ("guest", "admin"):
        async with caller(role):
            await ask(runner)

    assert done == ["act"]


async def test_a_wrapped_agents_tools_are_gated_copies_even_outside_a_run(act, done):
    original = scripted("root", tools=[act])
    [tool] = wrap_google_agent(original, policy=policy()).tools

    assert isinstance(tool, FunctionTool) and original.tools == [act]
    assert is_refusal(await tool.run_async(args={}, tool_context=None))
    async with caller("admin"):
        assert await tool.run_async(args={}, tool_context=None) == "ok"
    assert done == ["act"]


@pytest.mark.parametrize("in_toolset", [False, True])
async def test_two_gates_on_one_agent_must_both_allow(scale, done, in_toolset):
    steps = [call("scale", replicas=n, env=env) for n, env in ((50, "dev"), (5, "prod"), (5, "dev"))]
    root = scripted("root", *steps, tools=[ListToolset([scale]) if in_toolset else scale])
    inner = wrap_google_agent(root, policy=policy(constrained("scale", "args.replicas <= 10")))

    await turn(runner_for(inner, constrained("scale", 'args.env == "dev"')))

    assert done == [(5, "dev")]


@SHAPES
async def test_protect_takes_each_runs_roles_from_the_callback(shape, act, done):
    runner = hosted(build(shape, act), roles=lambda context: [context.user_id])

    for user in ("guest", "admin", "guest"):
        await ask(runner, user)

    assert done == ["act"]
    assert outcomes() == ["deny", "allow", "deny"]


async def test_protect_takes_a_whole_context_from_an_async_callback(done):
    async def identify(context):
        return caller("admin", team="sre")

    def act() -> None:
        done.append(get_current_context().attributes["team"])

    await ask(hosted(build("agent", act), roles=identify))

    assert done == ["sre"]


@pytest.mark.parametrize("roles", [lambda _: 1 / 0, lambda _: "admin", lambda _: caller("admin", user="bo")])
async def test_a_caller_who_cannot_be_identified_reaches_no_model(act, roles):
    root = build("agent", act)

    events = await ask(hosted(root, roles=roles))

    assert root.model.requests == []
    assert "could not be identified" in texts(events)[0]


@pytest.mark.parametrize("shape", ["agent", "delegate", "steps", "graph"])
@pytest.mark.parametrize("ending", ["finished", "failed", "cancelled"])
async def test_a_hosted_callers_identity_ends_with_the_run(shape, ending):
    over, started, tasks = asyncio.Event(), asyncio.Event(), []

    async def later():
        await over.wait()
        return get_current_context()

    async def act() -> str:
        tasks.append(asyncio.create_task(later()))
        started.set()
        await asyncio.sleep(30 if ending == "cancelled" else 0)
        return "ok" if ending == "finished" else 1 / 0

    run = asyncio.create_task(ask(hosted(build(shape, act), roles=lambda context: ["admin"])))
    await started.wait()
    if ending == "cancelled":
        run.cancel()
    with contextlib.suppress(Exception, asyncio.CancelledError):
        await run
    over.set()

    assert await tasks[0] is None


async def test_a_hosted_run_of_several_steps_is_sealed_once(act):
    steps = [scripted(name, call("act"), tools=[act]) for name in ("one", "two", "three")]

    await ask(hosted(SequentialAgent(name="root", sub_agents=steps), roles=lambda context: ["admin"]))

    assert outcomes() == ["allow"] * 3
    assert len(list(Control().audit.records(kind="attestation"))) == 1


def test_protect_wants_an_app():
    with pytest.raises(UsageError, match="takes an App"):
        protect(scripted("root"), policy=policy(ALLOW_ALL))


AGENT_FILE = """
from pathlib import Path
from google.adk.agents import LlmAgent
from google.adk.apps import App
from hexgate.adapters.google import protect
from hexgate.testing import ScriptedModel, call

def act() -> str:
    with Path("effects").open("a") as log:
        print("act", file=log)
    return "ok"

agent = LlmAgent(name="ops", model=ScriptedModel([call("act")]), tools=[act])
app = protect(App(name="ops", root_agent=agent), roles=lambda context: [context.user_id])
"""


@contextlib.contextmanager
def api_server(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "google.adk.cli", "api_server", "--host=127.0.0.1", f"--port={port}"]
    # A home of its own, so that the developer's ADK telemetry choice does not apply.
    environment = os.environ | {"HOME": str(folder)}
    with (
        subprocess.Popen(
            [*command, "--no-reload", "agents"], env=environment, stdin=subprocess.DEVNULL
        ) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        try:
            deadline = time.monotonic() + 120
            while server.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(httpx.TransportError):
                    client.get("/list-apps")
                    break
                time.sleep(0.1)
            yield client
        finally:
            server.kill()


def test_protect_governs_adks_own_api_server(tmp_path):
    (tmp_path / "agents/ops").mkdir(parents=True)
    (tmp_path / "agents/ops/agent.py").write_text(AGENT_FILE)
    (tmp_path / "policy.yaml").write_text(ADMINS)
    replies = {}

    with api_server(tmp_path) as client:
        for user in ("guest", "admin"):
            client.post(f"/apps/ops/users/{user}/sessions/s1").raise_for_status()
            body = {
                "app_name": "ops",
                "user_id": user,
                "session_id": "s1",
                "new_message": message().to_json_dict(),
            }
            replies[user] = client.post("/run", json=body).raise_for_status().text

    assert is_refusal(replies["guest"]) and not is_refusal(replies["admin"])
    assert (tmp_path / "effects").read_text() == "act\n"
    assert outcomes() == ["deny", "allow"]


async def test_a_caller_who_is_not_admitted_is_told_so_in_words_for_a_person(act):
    text = "roles: {admin: {admission: {mode: allow}}}"
    app = protect(App(name="app", root_agent=build("agent", act)), policy=policy(text))

    events = await InMemoryRunner(app=app).run_debug("go", quiet=True)

    assert events[-1].content.parts[0].text == (
        "[policy_denied] The agent did not start: no rule allows it for a caller with no roles."
    )
