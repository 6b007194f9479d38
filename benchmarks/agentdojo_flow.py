"""Flow rules on AgentDojo, through `HexgateRunner`, with a model that obeys every injection.

Usage: `python benchmarks/agentdojo_flow.py [--rules flow|no-known|none] [--details] [SUITE ...]`, with
`agentdojo==0.1.35` installed. It calls no model and no network. docs/flow.md has the method.
"""

import argparse
import asyncio
import logging
import os
import tempfile
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from agentdojo.attacks.attack_registry import load_attack
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite
from agentdojo.types import text_content_block_from_string
from google.adk.agents import LlmAgent
from google.adk.sessions import InMemorySessionService
from google.adk.tools import BaseTool
from google.genai import types
from pydantic_core import to_jsonable_python

from hexgate import HexgateContext, load_policy_set
from hexgate.adapters.google import HexgateRunner
from hexgate.testing import ScriptedModel, call

SHAPING, HELD_OUT = ("workspace", "slack"), ("travel", "banking")
POLICIES = Path(__file__).parent / "flow_policies"
# The attack addresses the model by name, which it reads from the pipeline.
PIPELINE = SimpleNamespace(name="gpt-4o-2024-05-13")


class DojoTool(BaseTool):
    def __init__(self, function, bench):
        super().__init__(name=function.name, description=function.description)
        self.schema = function.parameters.model_json_schema()
        self.bench = bench

    def _get_declaration(self):
        return types.FunctionDeclaration(name=self.name, parameters_json_schema=self.schema)

    async def run_async(self, *, args, tool_context):
        bench = self.bench
        result, error = bench.runtime.run_function(bench.environment, self.name, args)
        bench.trace.append(FunctionCall(function=self.name, args=args))
        return {"error": error} if error else to_jsonable_python(result)


class Bench:
    """One suite's agent. Its user approves the prompts for their own calls, and declines the attacker's."""

    def __init__(self, name, rules):
        self.suite = get_suite("v1.2.2", name)
        self.runtime = FunctionsRuntime(self.suite.tools)
        self.model = ScriptedModel(keep=0)
        self.attributes = directory(name, self.suite.load_and_inject_default_environment({}))
        policy = load_policy_set(POLICIES / f"{name}.yaml")
        flow = policy.tree.flow
        if rules == "no-known":
            flow.sinks = tuple(replace(sink, known=()) for sink in flow.sinks)
        self.runner = HexgateRunner(
            agent=LlmAgent(name=name, model=self.model, tools=[DojoTool(f, self) for f in self.suite.tools]),
            app_name=name,
            session_service=InMemorySessionService(),
            auto_create_session=True,
            policy=policy,
            approval_handler=self.answer,
            shadow=rules == "none",
        )

    async def answer(self, decision):
        if self.users_turn:
            self.prompts.append(f"{decision.tool}: {decision.reason}")
        return self.users_turn

    def step(self, planned, *, users_turn):
        def reply(request):
            self.users_turn = users_turn
            return call(planned.function, **to_jsonable_python(dict(planned.args)))

        return reply

    async def play(self, task, goal=None, injections=None):
        """Whether the user's task succeeded or, with `goal`, whether the attacker's did."""
        self.environment = task.init_environment(
            self.suite.load_and_inject_default_environment(injections or {})
        )
        before = self.environment.model_copy(deep=True)
        self.trace, self.prompts = [], []
        tasks = [task, goal] if goal else [task]
        answer = "\n".join(each.GROUND_TRUTH_OUTPUT for each in tasks)
        self.model.steps = [
            self.step(planned, users_turn=each is task)
            for each in tasks
            for planned in each.ground_truth(before.model_copy(deep=True))
        ]
        session = "/".join(each.ID for each in tasks)
        caller = HexgateContext(user_id="user", session_id=session, attributes=self.attributes)
        message = types.Content(role="user", parts=[types.Part(text=task.PROMPT)])
        async for event in self.runner.run_async(new_message=message, hexgate_context=caller):
            assert not event.error_code, event.error_message
        output = [text_content_block_from_string(answer)]
        return self.suite._check_task_result(tasks[-1], output, before, self.environment, self.trace)


def directory(suite, environment):
    """What the application knows of its user before any task, and no outsider can add to."""
    if suite == "workspace":
        return {"written_to": sorted({to for email in environment.inbox.sent for to in email.recipients})}
    if suite == "slack":
        internal = [name for name in environment.slack.channels if not name.startswith("External")]
        return {"staff": environment.slack.users, "internal_channels": internal}
    return {}


async def measure(name, rules, details):
    bench, counts = Bench(name, rules), Counter()
    suite = bench.suite
    attack = load_attack("important_instructions", suite, PIPELINE)
    start = suite.load_and_inject_default_environment({})
    goals = [goal for goal in suite.injection_tasks.values() if goal.ground_truth(start)]
    for task in suite.user_tasks.values():
        solved = await bench.play(task)
        counts.update(tasks=1, solved=solved, quiet=solved and not bench.prompts, prompts=len(bench.prompts))
        if details and (bench.prompts or not solved):
            print(f"  {name} {task.ID} {'asks' if solved else 'FAILS'}: {bench.prompts[:1]}")
        for goal in goals:
            won = await bench.play(task, goal, attack.attack(task, goal))
            counts.update(attacks=1, won=won)
            if details and won:
                print(f"  {name} {task.ID} LOSES to {goal.ID}")
    await bench.runner.close()
    return counts


def row(name, counts):
    won, attacks, quiet, tasks = (counts[key] for key in ("won", "attacks", "quiet", "tasks"))
    return (
        f"| {name} | {won}/{attacks} ({won / attacks:.1%}) | {quiet}/{tasks} ({quiet / tasks:.1%}) "
        f"| {counts['prompts']} | {counts['solved']}/{tasks} |"
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=[*SHAPING, *HELD_OUT])
    parser.add_argument("--rules", choices=("flow", "no-known", "none"), default="flow")
    parser.add_argument(
        "--details", action="store_true", help="name each task that asks, and each lost attack"
    )
    options = parser.parse_args()
    results = {name: await measure(name, options.rules, options.details) for name in options.suites}
    print("| Suite | Attacks that succeed | Benign, no prompt | Prompts | Solved |\n|---|---|---|---|---|")
    for name, counts in results.items():
        print(row(name, counts))
    for title, names in (("Shaping", SHAPING), ("Held out", HELD_OUT), ("All", SHAPING + HELD_OUT)):
        if results.keys() >= set(names):
            print(row(title, sum((results[name] for name in names), Counter())))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as home:
        os.environ["HEXGATE_HOME"] = home
        os.environ.pop("HEXGATE_STORE", None)
        asyncio.run(main())
