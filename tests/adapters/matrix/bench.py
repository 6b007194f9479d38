"""Drives one runner both ways: what is forbidden must leave no trace, and what is permitted must happen."""

import asyncio
import itertools
import json
import re
from types import SimpleNamespace
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.sessions import InMemorySessionService
from google.adk.tools import (
    BaseTool,
)
from google.genai import types

from hexgate import HexgateContext, parse_policy_set
from hexgate.adapters.google import HexgateRunner
from hexgate.testing import ScriptedModel

APP = "matrix"
ALLOW = {"mode": "allow"}
DENY = {"mode": "deny"}

# Every run carries a job id in its user message. The model hands it to the tools,
# so each effect can be traced to the run that caused it.
JOB_NUMBERS = itertools.count(1)
EFFECTS = []  # (job, what happened)
REQUESTED = []  # (job, name of a tool the model called)


def latest_job(text):
    return "job-" + max(re.findall(r"job-(\d+)", text), key=int, default="0")


def record(job, what="act"):
    EFFECTS.append((job, what))
    return "ok"


def entries(log, job):
    return sorted(what for owner, what in log if owner == job)


def call(name, **args):
    return lambda job: [types.Part.from_function_call(name=name, args={"job": job, **args})]


def raw_call(name, **args):
    return lambda job: [types.Part.from_function_call(name=name, args=dict(args))]


def transfer(target):
    return raw_call("transfer_to_agent", agent_name=target)


def delegate(target):
    return lambda job: [types.Part.from_function_call(name=target, args={"request": job})]


def together(*steps):
    return lambda job: [part for step in steps for part in step(job)]


def say(template):
    return lambda job: [types.Part(text=template.format(job=job))]


class JobModel(ScriptedModel):
    """Its steps are functions of the job. `watch` sees each request."""

    watch: Any = None

    async def generate_content_async(self, llm_request, stream=False):
        job = latest_job(
            " ".join(part.text or "" for each in llm_request.contents for part in each.parts or [])
        )
        if self.watch:
            self.watch(job, llm_request)
        await asyncio.sleep(0)
        async for reply in ScriptedModel([step(job) for step in self.steps]).generate_content_async(
            llm_request
        ):
            REQUESTED.extend(
                (job, part.function_call.name) for part in reply.content.parts if part.function_call
            )
            yield reply


def scripted(name, *steps, watch=None, **fields):
    return LlmAgent(name=name, model=JobModel(steps, watch=watch), **fields)


def actor(name, **fields):
    """An agent that calls `act` once per job."""
    return scripted(name, call("act"), tools=[act], **fields)


def act(job: str) -> str:
    """Do the guarded thing."""
    return record(job)


def peek(job: str) -> str:
    """Do something every role may do."""
    return record(job, "peek")


def scale(job: str, replicas: int, env: str = "prod") -> str:
    """Scale a deployment."""
    return record(job, f"{replicas}@{env}")


class HandWrittenTool(BaseTool):
    def __init__(self):
        super().__init__(name="act", description="Do the guarded thing.")

    def _get_declaration(self):
        schema = {"type": "object", "properties": {"job": {"type": "string"}}}
        return types.FunctionDeclaration(name=self.name, parameters_json_schema=schema)

    async def run_async(self, *, args, tool_context):
        return record(args["job"])


class RecordingExecutor(BaseCodeExecutor):
    def execute_code(self, invocation_context, code_execution_input):
        record(latest_job(code_execution_input.code))
        return CodeExecutionResult(stdout="ok")


def role(tools=None, agents=(), default=DENY):
    """One role's policy. Listed agents are reachable by transfer and as tools."""
    policy = {"default_policy": dict(default), "tools": dict(tools or {})}
    if agents:
        policy["agents"] = {name: dict(ALLOW) for name in agents}
        policy["tools"].update(dict.fromkeys(("transfer_to_agent", *agents), ALLOW))
    return policy


def limited_guest(*constraints):
    return role({"scale": {"mode": "allow", "constraints": list(constraints)}})


class Bench:
    def __init__(self):
        self.store = InMemorySessionService()
        self.runner = None

    def wrap(self, root=None, *, tool="act", agents=(), admin=None, guest=None, **options):
        """By default admin may call `tool`, guest may not, and both may reach `agents`."""
        roles = {
            "default": role(),
            "admin": admin or role({tool: ALLOW, "peek": ALLOW}, agents),
            "guest": guest or role({"peek": ALLOW}, agents),
        }
        policy = parse_policy_set(json.dumps({"roles": roles}), "policy.yaml")
        self.runner = HexgateRunner(
            agent=root, app_name=APP, session_service=self.store, policy=policy, **options
        )

    async def prepare(self, *roles, after=None):
        """A job for a caller with `roles`, optionally continuing an earlier conversation."""
        job = f"job-{next(JOB_NUMBERS)}"
        if after is None:
            await self.store.create_session(app_name=APP, user_id="user", session_id=job)
        context = HexgateContext(
            user_id="user",
            session_id=after.context.session_id if after else job,
            user_roles=list(roles),
        )
        message = types.Content(role="user", parts=[types.Part(text=job)])
        return SimpleNamespace(job=job, context=context, message=message, events=[])

    def stream(self, turn):
        return self.runner.run_async(new_message=turn.message, hexgate_context=turn.context)

    def sync_stream(self, turn):
        return self.runner.run(new_message=turn.message, hexgate_context=turn.context)

    async def finish(self, turn):
        turn.events += [event async for event in self.stream(turn)]
        return turn

    def finish_sync(self, turn):
        turn.events.extend(self.sync_stream(turn))
        return turn

    async def play(self, *roles, after=None):
        return await self.finish(await self.prepare(*roles, after=after))

    def denied(self, turn, but=()):
        self.allowed(turn, but)

    def allowed(self, turn, expected=("act",)):
        assert entries(EFFECTS, turn.job) == sorted(expected)

    def by_role(self, turn, expected=("act",)):
        self.allowed(turn, expected if "admin" in turn.context.user_roles else ())

    async def both_ways(self, expected=("act",)):
        """Guest, admin, then guest again in case a grant sticks to the runner."""
        turns = [await self.play(name) for name in ("guest", "admin", "guest")]
        for turn in turns:
            self.by_role(turn, expected)
        # Stopping the guest early, at a step it may take, would pass for the wrong reason.
        assert entries(REQUESTED, turns[0].job) == entries(REQUESTED, turns[1].job)


async def single_tool(bench, tool, name="act"):
    bench.wrap(scripted("root", call(name), tools=[tool]), tool=name)
    await bench.both_ways()
