"""With everything allowed, a program does under HexgateRunner what it does under ADK's Runner."""

import json
import re

import pytest
from google.adk.agents import BaseAgent, LoopAgent, RunConfig, SequentialAgent
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App, ResumabilityConfig
from google.adk.artifacts import InMemoryArtifactService
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.events import Event, RequestInput
from google.adk.memory import InMemoryMemoryService
from google.adk.planners import PlanReActPlanner
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import (
    AgentTool,
    FunctionTool,
    LongRunningFunctionTool,
    ToolContext,
    exit_loop,
    google_search,
    load_artifacts,
)
from google.adk.workflow import START, JoinNode, RetryConfig, Workflow, node
from pydantic import BaseModel

from hexgate import parse_policy_set
from hexgate.adapters.google import HexgateRunner
from hexgate.adapters.google.enforce.adk_internals import NodeTool
from hexgate.testing import call, say
from tests.adapters.parts import ALLOW_ALL, ListToolset, answer, calls_in, transfer
from tests.support.agents import message, scripted

PROGRAMS = {}


def program(build):
    PROGRAMS[build.__name__] = build


class Verdict(BaseModel):
    score: int


def noting(log):
    def note(text: str, tool_context: ToolContext) -> dict:
        log.append(text)
        tool_context.state["notes"] = len(log)
        return {"noted": text}

    return note


@program
def stateful_tool(log):
    class Counter(FunctionTool):
        calls = 0

        async def run_async(self, *, args, tool_context):
            self.calls += 1
            log.append(tool.calls)
            return self.calls

    tool = Counter(noting(log))
    return scripted("root", [call("note", text="a"), call("note", text="b")], tools=[tool])


@program
def output_schema(log):
    steps = [call("note", text="a"), call("set_model_response", score=3)]
    return scripted("root", *steps, tools=[noting(log)], output_schema=Verdict, output_key="verdict")


@program
def planner(log):
    plan = [say("/*PLANNING*/ note it"), call("note", text="a")]
    return scripted("root", plan, "/*FINAL_ANSWER*/ done", tools=[noting(log)], planner=PlanReActPlanner())


@program
def missing_argument_and_handled_error(log):
    def fail(why: str):
        raise ValueError(why)

    def handle(tool, args, tool_context, error):
        return {"error": str(error)}

    return scripted("root", call("fail"), call("fail", why="no"), tools=[fail], on_tool_error_callback=handle)


@program
def confirmation(log):
    tool = FunctionTool(noting(log), require_confirmation=True)
    return scripted("root", call("note", text="a"), tools=[ListToolset([tool])])


@program
def confirmation_at_a_sub_agent(log):
    child = scripted(
        "child", call("note", text="a"), tools=[FunctionTool(noting(log), require_confirmation=True)]
    )
    return scripted("root", transfer("child"), sub_agents=[child])


@program
def long_running_tool(log):
    def start() -> None:
        log.append("started")

    return scripted("root", call("start"), "finished", tools=[LongRunningFunctionTool(start)])


@program
def memory_and_artifacts(log):
    async def save(tool_context: ToolContext) -> int:
        await tool_context.add_session_to_memory()
        return await tool_context.save_artifact("note", say("hello"))

    async def recall(tool_context: ToolContext) -> int:
        return len((await tool_context.search_memory("go")).memories)

    steps = [call("save"), call("recall"), call("load_artifacts", artifact_names=["note"])]
    return scripted("root", *steps, tools=[save, recall, load_artifacts])


@program
def code_executor(log):
    class Executor(BaseCodeExecutor):
        def execute_code(self, invocation_context, code_execution_input):
            log.append(code_execution_input.code)
            return CodeExecutionResult(stdout="2")

    return scripted("root", "```python\nprint(1 + 1)\n```", "two", code_executor=Executor())


@program
def lone_search(log):
    return scripted("root", "found", tools=[type(google_search)(bypass_multi_tools_limit=True)])


@program
def delegation(log):
    tool = scripted("tool", '{"score": 1}', output_schema=Verdict)
    once = scripted("once", call("note", text="b"), tools=[noting(log)], mode="single_turn")
    task = scripted("task", call("finish_task", result="ok"), mode="task", input_schema=Verdict)
    steps = [call("tool", request="a"), call("once", request="b"), call("task", score=1)]
    return scripted("root", *steps, tools=[AgentTool(tool)], sub_agents=[once, task])


@program
def loop_and_custom_agent(log):
    class Custom(BaseAgent):
        async def _run_async_impl(self, ctx):
            yield Event(author=self.name, message=f"{self.parent_agent.name} {ctx.session.state['last']}")

    body = scripted("body", "again", call("exit_loop"), tools=[exit_loop], output_key="last")
    loop = LoopAgent(name="loop", sub_agents=[body], max_iterations=5)
    return SequentialAgent(name="root", sub_agents=[loop, Custom(name="custom")])


@program
def generator_tool(log):
    async def count(to: int):
        yield Event(message="counting")
        yield to

    return scripted("root", call("count", to=2), tools=[count])


@program
def routing_and_retries(log):
    def choose(node_input: str):
        return Event(output={"score": "4"}, route="right", state={"seen": node_input})

    def left():
        log.append("left")

    @node(retry_config=RetryConfig(max_attempts=3, initial_delay=0, jitter=0))
    def right(node_input: Verdict, seen: str):
        log.append((node_input, seen))
        return 1 / (len(log) - 1)

    return Workflow(name="root", edges=[(START, choose), (choose, {"left": left, "right": right})])


@program
def fan_out_and_join(log):
    def one():
        return 1

    def two():
        return 2

    def values(node_input: dict):
        return sorted(node_input.values())

    @node(parallel_worker=True, max_parallel_workers=1)
    def double(node_input: int):
        return node_input * 2

    return Workflow(name="root", edges=[(START, (one, two), JoinNode(name="join"), values, double)])


@program
def a_graph_that_asks(log):
    def first():
        log.append("first")
        return "ok"

    def ask():
        yield RequestInput(interrupt_id="question", message="Go on?")

    def last(node_input):
        log.append(node_input)

    return Workflow(name="root", edges=[(START, first, ask, last)])


@program
def a_toolsets_graph_that_asks(log):
    def ask():
        yield RequestInput(interrupt_id="question", message="Go on?")

    def last(node_input):
        log.append(node_input)
        return "ok"

    flow = NodeTool(Workflow(name="flow", edges=[(START, ask, last)]))
    return scripted("root", call("flow"), tools=[ListToolset([flow])])


def comparable(value):
    text = json.dumps(
        value, default=lambda each: each.model_dump(mode="json", exclude_none=True, exclude={"timestamp"})
    )
    return json.loads(re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "ID", text))


async def observe(build, runner_class, resumable, run_config, **options):
    log = []
    root = build(log)
    runner = runner_class(
        app=App(name="app", root_agent=root, resumability_config=ResumabilityConfig(is_resumable=resumable)),
        session_service=InMemorySessionService(),
        artifact_service=InMemoryArtifactService(),
        memory_service=InMemoryMemoryService(),
        auto_create_session=True,
        **options,
    )
    ids = {"user_id": "ana", "session_id": "s1", "run_config": run_config}
    events = [event async for event in runner.run_async(new_message=message(), **ids)]
    waiting = {each for event in events for each in event.long_running_tool_ids or ()}
    asked = [each for each in calls_in(events) if each.id in waiting]
    reply = answer(asked[-1], confirmed=True) if asked else message("again")
    events += [event async for event in runner.run_async(new_message=reply, **ids)]
    for event in events:
        event.long_running_tool_ids = event.long_running_tool_ids and {"some"}
    requests = (
        [[each.contents, each.config] for each in root.model.requests] if hasattr(root, "model") else []
    )
    return comparable({"effects": log, "events": events, "requests": requests})


@pytest.mark.parametrize("mode", ["plain", "resumable", "streaming"])
@pytest.mark.parametrize("name", PROGRAMS)
async def test_effects_events_and_model_requests_are_the_same(name, mode):
    config = RunConfig(streaming_mode=StreamingMode.SSE if mode == "streaming" else StreamingMode.NONE)
    settings = {"resumable": mode == "resumable", "run_config": config}

    stock = await observe(PROGRAMS[name], Runner, **settings)
    governed = await observe(
        PROGRAMS[name], HexgateRunner, **settings, policy=parse_policy_set(ALLOW_ALL, "p.yaml")
    )

    assert governed == stock


async def test_a_resumed_run_replays_a_toolsets_call_that_was_cut_short(done):
    def act() -> str:
        done.append("act")
        return "ok"

    root = scripted("root", call("act"), tools=[ListToolset([act])])
    runner = HexgateRunner(
        app=App(name="app", root_agent=root, resumability_config=ResumabilityConfig(is_resumable=True)),
        session_service=InMemorySessionService(),
        auto_create_session=True,
        policy=parse_policy_set(ALLOW_ALL, "p.yaml"),
    )
    ids = {"user_id": "ana", "session_id": "s1"}
    events = runner.run_async(new_message=message(), **ids)
    asked = await anext(events)
    await events.aclose()
    assert done == []

    async for _ in runner.run_async(invocation_id=asked.invocation_id, **ids):
        pass

    assert done == ["act"]
