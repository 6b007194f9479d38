"""ADK's own plugins and toolsets, and the threads that it shares."""

import asyncio
import functools
import importlib
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from google.adk.apps import App
from google.adk.artifacts import InMemoryArtifactService
from google.adk.code_executors import BaseCodeExecutor, UnsafeLocalCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.environment import LocalEnvironment
from google.adk.models import LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.skills import models
from google.adk.tools.computer_use.base_computer import BaseComputer, ComputerEnvironment, ComputerState
from google.adk.tools.computer_use.computer_use_toolset import ComputerUseToolset
from google.adk.tools.environment import EnvironmentToolset
from google.adk.tools.google_search_tool import GoogleSearchTool
from google.adk.tools.skill_toolset import SkillToolset
from google.genai import types

from hexgate.testing import call, tool_results
from tests.adapters.parts import ALLOW_ALL, allowing, is_refusal, texts
from tests.support.agents import caller, runner_for, scripted, turn

FLOW = "\nflow: {untrusted: [read], sinks: {send: {}}}"
PLUGINS = {
    "ContextFilterPlugin": {"num_invocations_to_keep": 1},
    "DebugLoggingPlugin": {},
    "ForceEscalationPlugin": {},
    "GlobalInstructionPlugin": {"global_instruction": "Be brief."},
    "LoggingPlugin": {},
    "ModelConsultObservabilityPlugin": {},
    "multimodal_tool_results_plugin.MultimodalToolResultsPlugin": {},
    "ReflectAndRetryModelPlugin": {},
    "ReflectAndRetryToolPlugin": {},
    "SaveFilesAsArtifactsPlugin": {},
    "ToolCallIntegrityPlugin": {"secret_key": b"k" * 32},
}


def plugin(name):
    module, _, cls = f"google.adk.plugins.{name}".rpartition(".")
    found = getattr(importlib.import_module(module), cls, None) or pytest.skip("this ADK does not have it")
    return found(*PLUGINS[name].values()) if cls == "ToolCallIntegrityPlugin" else found(**PLUGINS[name])


async def ending(events):
    try:
        events = await events
    except Exception as error:
        return type(error)
    return tool_results(events), texts(events)


@pytest.mark.parametrize("name", PLUGINS)
async def test_each_plugin_of_adks_does_what_it_does_under_bare_adk(name, scale, done):
    def flaky():
        raise OSError("down")

    def app():
        malformed = LlmResponse(error_code="MALFORMED_FUNCTION_CALL", finish_reason="MALFORMED_FUNCTION_CALL")
        steps = [[call("Execute", command="echo hi", description="made up"), call("scale", replicas=2)]]
        steps += {
            "ReflectAndRetryModelPlugin": [malformed],
            "ReflectAndRetryToolPlugin": [call("flaky")],
        }.get(name, [])
        shell = EnvironmentToolset(environment=LocalEnvironment(working_dir=Path.cwd()))
        return App(
            name="app",
            root_agent=scripted("root", *steps, tools=[shell, scale, flaky]),
            plugins=[plugin(name)],
        )

    bare = await ending(InMemoryRunner(app=app()).run_debug("go", quiet=True))
    policy = allowing("Execute", "scale", "flaky")
    gated = await ending(
        turn(runner_for(None, policy, app=app(), artifact_service=InMemoryArtifactService()))
    )

    assert gated == bare and isinstance(bare, tuple)
    assert done == [(2, "prod")] * 2


AUTO_TRACED = """
import asyncio
from google.adk.plugins.auto_tracing_plugin import AutoTracingPlugin
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from hexgate.testing import call, tool_results
from tests.support.agents import runner_for, scripted, turn

def act():
    return "ok"

provider, spans = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(spans))
plugins = [AutoTracingPlugin(tracer=provider.get_tracer("auto"))]
runner = runner_for(scripted("root", call("act"), tools=[act]), "tools: {act: {mode: allow}}", plugins=plugins)
assert [tool_results(asyncio.run(turn(runner))) for _ in range(2)] == [["ok"]] * 2
names = {span.name for span in spans.get_finished_spans()}
assert not [name for name in names if "SigningKey" in name or "Masker" in name], names
"""


def test_adks_auto_tracing_does_not_reach_the_key_or_the_unmasked_arguments():
    subprocess.run([sys.executable, "-c", AUTO_TRACED], check=True)


async def test_the_callbacks_of_a_call_see_what_the_calls_before_it_have_done(scale, done, each_store):
    steps = [[call("scale", replicas=n) for n in (1, 2, 3)]]
    hooks = {
        f"{when}_tool_callback": lambda when=when, **_: done.append(when) for when in ("before", "after")
    }
    root = scripted("root", *steps, tools=[scale], **hooks)
    await InMemoryRunner(root).run_debug("go", quiet=True)
    bare = done.copy()

    await turn(runner_for(root, ALLOW_ALL))

    assert done == bare * 2


async def test_a_task_and_a_function_in_one_reply_run_in_adks_order(act, scale, done):
    def root():
        writer = scripted("writer", call("act"), call("finish_task", result="ok"), mode="task", tools=[act])
        return scripted(
            "root",
            [call("writer", request="Go."), call("scale", replicas=1)],
            tools=[scale],
            sub_agents=[writer],
        )

    await InMemoryRunner(root()).run_debug("go", quiet=True)
    bare = done.copy()
    await turn(runner_for(root(), ALLOW_ALL))

    assert done == bare * 2 and "act" in bare


async def test_a_skills_script_on_the_agents_executor_needs_only_the_skills_rule():
    scripts = models.Resources(scripts={"make.py": models.Script(src="print('ran')")})
    skill = models.Skill(
        frontmatter=models.Frontmatter(name="report", description="R."), instructions="Go.", resources=scripts
    )
    steps = [
        call("run_skill_script", skill_name="report", file_path="scripts/make.py"),
        "```python\nprint(2)\n```",
    ]
    root = scripted("root", *steps, tools=[SkillToolset([skill])], code_executor=UnsafeLocalCodeExecutor())

    events = await turn(
        runner_for(root, "skills: {report: {mode: allow}}", artifact_service=InMemoryArtifactService())
    )

    assert tool_results(events)[0]["stdout"].strip() == "ran"
    assert is_refusal(events[2:])


@pytest.mark.parametrize(
    ("policy", "ran"),
    [
        ("forbid: [{tools: [click_at]}]", ["key_combination"]),
        ("tools: {click_at: {mode: deny}, key_combination: {mode: approval_required}}", []),
        ("tools: {click_at: {mode: allow, constraints: [args.x > 5]}}", ["key_combination"]),
        ("tools: {click: {mode: allow}, click_at: {mode: deny}}", ["click_at", "key_combination"]),
    ],
)
async def test_a_rule_on_a_computers_action_binds_it_under_its_other_name(policy, ran, done):
    def method(name):
        @functools.wraps(getattr(BaseComputer, name), updated=())
        async def act(self, *args, **kwargs):
            fixed = {"screen_size": (1000, 1000), "environment": ComputerEnvironment.ENVIRONMENT_BROWSER}
            return fixed.get(name) or done.append(name) or ComputerState(screenshot=b"x", url="u")

        return act

    computer = type(
        "Computer", (BaseComputer,), {name: method(name) for name in BaseComputer.__abstractmethods__}
    )()
    toolset = ComputerUseToolset(computer=computer)
    if "click" not in [tool.name for tool in await toolset.get_tools()]:
        pytest.skip("this ADK has one name for each action")

    await turn(
        runner_for(
            scripted("root", call("click", x=1, y=1), call("press_key", key="a"), tools=[toolset]),
            f"{ALLOW_ALL}\n{policy}",
        )
    )

    assert done == ran


async def test_coverage_names_the_search_that_adk_swaps_in(act):
    root = scripted(
        "root",
        call("google_search_agent", request="news"),
        tools=[GoogleSearchTool(bypass_multi_tools_limit=True), act],
    )
    names = [part.name for part in runner_for(root, "tools: {}").coverage() if part.name != "root"]

    assert names == ["google_search_agent", "google_search", "act"]
    assert not is_refusal(tool_results(await turn(runner_for(root, allowing(*names)))))


@pytest.mark.parametrize(
    ("allowed", "forced", "left"),
    [
        ("act", ["act", "scale"], ("ANY", ["act"])),
        ("act", ["scale"], ("NONE", None)),
        ("other", ["act"], None),
    ],
)
async def test_a_hidden_tool_is_not_named_in_the_requests_tool_config(allowed, forced, left, act, scale):
    choice = types.ToolConfig(function_calling_config={"mode": "ANY", "allowed_function_names": forced})
    root = scripted(
        "root", tools=[act, scale], generate_content_config=types.GenerateContentConfig(tool_config=choice)
    )

    await turn(runner_for(root, allowing(allowed), hide_forbidden_tools=True))

    calling = root.model.requests[0].config.tool_config.function_calling_config
    assert (calling and (calling.mode, calling.allowed_function_names)) == left
    assert choice.function_calling_config.allowed_function_names == forced


async def test_a_callback_that_edits_a_declaration_changes_only_its_own_request(scale):
    def edit(llm_request, **_):
        declaration = llm_request.config.tools[0].function_declarations[0]
        declaration.description += "!"
        declaration.parameters_json_schema["required"].append("env")

    root = scripted("root", call("scale", replicas=1), tools=[scale], before_model_callback=edit)
    await turn(runner_for(root, ALLOW_ALL))

    first, second = (each.config.tools for each in root.model.requests)
    assert first == second


async def test_code_runs_though_asyncios_default_pool_has_one_thread():
    class Sandbox(BaseCodeExecutor):
        def execute_code(self, invocation_context, code_execution_input):
            return CodeExecutionResult(stdout="42")

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    runner = runner_for(
        scripted("root", "```python\nprint(42)\n```", code_executor=Sandbox()),
        ALLOW_ALL,
        artifact_service=InMemoryArtifactService(),
    )

    runs = await asyncio.wait_for(
        asyncio.gather(*(turn(runner, caller(session=f"s{n}")) for n in range(6))), 60
    )

    assert all("42" in str(events[1].content) for events in runs)


async def test_no_step_of_a_run_waits_on_asyncios_default_pool(each_store):
    def read():
        return "a long page " * 5000

    loop, released = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, released.wait)
    root = scripted("root", call("read"), tools=[read])
    runner = runner_for(
        root, "tools: {read: {mode: approval_required}}", approval_handler=lambda decision: True
    )
    try:
        async with asyncio.timeout(60):
            assert tool_results(await turn(runner)) == [read()]
            await runner.restore(await runner.checkpoint(caller()), caller())
            await runner.close()
    finally:
        released.set()
        await busy


@dataclass
class Row:
    id: int
    cached: str = field(init=False, repr=False, compare=False)


@pytest.mark.parametrize(
    ("value", "user"), [(Row(1), "ana"), ("ok", "jos\udce9")], ids=["unset field", "surrogate"]
)
async def test_an_odd_value_that_bare_adk_takes_does_not_stop_the_run(value, user, each_store):
    def tool():
        return value

    policy = "tools: {tool: {mode: allow, limits: [{calls: 5, per: user}]}}" + FLOW
    runner = runner_for(scripted("root", call("tool"), tools=[tool]), policy)

    events = await turn(runner, caller(user=user))

    assert texts(events) == ["Done."] and not is_refusal(tool_results(events))
    assert len(list(runner.control.audit.records(kind="attestation"))) == 1


async def test_when_the_disk_fills_a_flow_run_stops_and_keeps_the_result_of_its_tool():
    def pay(tool_context):
        tool_context.state.update({"receipt": "R-1001", "app:last": "R-1001"})
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        return "paid"

    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    runner = runner_for(scripted("root", call("pay"), tools=[pay]), ALLOW_ALL + FLOW)
    try:
        events = await turn(runner)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)

    session = await runner.session_service.get_session(app_name="app", user_id="ana", session_id="s1")
    assert tool_results(session.events) == ["paid"] and texts(events)[-1].startswith("[run_stopped]")
    assert session.state == {"receipt": "R-1001"}
