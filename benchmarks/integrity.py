"""What integrity evaluation costs: for each call as a session grows, and for a whole turn.

python -m benchmarks.integrity
"""

import asyncio
import logging
import os
import statistics
import tempfile
import time

from google.adk.agents import LlmAgent
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types

from benchmarks.gated import gated_call
from hexgate import HexgateContext, PolicyEnforcer, parse_policy_set
from hexgate.adapters.google import HexgateRunner
from hexgate.gate.observer import Content, Source
from hexgate.integrity.observer import IntegrityObserver
from hexgate.testing import ScriptedModel, call

POLICIES = {
    "no integrity fact": "tools: {look_up: {mode: allow}}",
    "integrity.flagged": "tools: {look_up: {mode: allow, constraints: [integrity.flagged == false]}}",
    "integrity.score": "tools: {look_up: {mode: allow, constraints: [integrity.score >= 0.5]}}",
}
MARKS = (10, 100, 1000, 10_000)
WINDOW = 10
TURNS = 300


def look_up(order: str) -> dict:
    """Look up an order."""
    return {"order": order, "status": "shipped", "note": "Left with a neighbour at number 12."}


async def session_costs(gate, name, calls_per_run):
    """The CPU time of each call of one session, with its share of the run's start and end."""
    caller, costs = HexgateContext(user_id="ana", session_id=name), []
    while len(costs) < MARKS[-1] + WINDOW:
        started = time.thread_time()
        run = await gate.begin(caller, app="shop", run_id=f"run{len(costs)}")
        await run.observe(Content(Source.USER, "Where is my order?"))
        for left in reversed(range(min(calls_per_run, MARKS[-1] + WINDOW))):
            await gated_call(run, "look_up", {"order": "A17"}, look_up("A17"))
            if not left:
                await run.end()
            costs.append(-started + (started := time.thread_time()))
    # The quickest few calls in a row near each mark, as other work on the machine only ever adds time.
    return [
        min(statistics.mean(costs[at : at + 5]) for at in range(mark - WINDOW, mark + WINDOW, 5))
        for mark in MARKS
    ]


async def growth():
    print("µs a call, at call".ljust(44), *(f"{mark:>7}" for mark in MARKS))
    for name, text in POLICIES.items():
        for shape, calls_per_run in (("one run", MARKS[-1] + WINDOW), ("runs of 5 calls", 5)):
            gate = PolicyEnforcer.for_agent("shop", policy=parse_policy_set(text))
            costs = await session_costs(gate, f"{name} {shape}", calls_per_run)
            print(f"{name}, {shape}".ljust(44), *(f"{cost * 1e6:7.0f}" for cost in costs))


def without_integrity(runner):
    """Integrity cannot be turned off, so this takes its observer out of the gate."""
    observers = runner._plugin.enforcer.parts.gate.observers
    observers[:] = [each for each in observers if getattr(each, "func", None) is not IntegrityObserver]
    return runner


async def turns(calls):
    def build(kind, **options):
        model = ScriptedModel([[call("look_up", order=f"A{n}") for n in range(calls)]], keep=1)
        agent = LlmAgent(name="shop", model=model, tools=[look_up])
        sessions = InMemorySessionService()
        return kind(
            app_name="shop", agent=agent, session_service=sessions, auto_create_session=True, **options
        )

    policy = parse_policy_set(POLICIES["no integrity fact"])
    runners = [build(Runner), without_integrity(build(HexgateRunner, policy=policy))]
    runners.append(build(HexgateRunner, policy=policy))
    message = types.Content(role="user", parts=[types.Part(text="Where is my order?")])
    costs = [[], [], []]
    for number in range(TURNS):
        # The runner that goes second finds the code that the two share already in the processor's cache.
        for which in (0, 1, 2) if number % 2 else (0, 2, 1):
            runner, spent = runners[which], costs[which]
            started = time.process_time()
            async for _ in runner.run_async(
                user_id="ana", session_id=f"{calls}-{number}", new_message=message
            ):
                pass
            spent.append(time.process_time() - started)
    bare, without, whole = map(statistics.median, costs)
    print(
        f"A turn of {calls}: bare ADK {bare * 1e3:.2f} ms, Hexgate {whole / bare - 1:+.1%}, "
        f"of which integrity {(whole - without) * 1e6:.0f} µs ({(whole - without) / bare:+.1%})"
    )


async def main():
    await turns(1)
    await turns(10)
    await growth()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as home:
        os.environ["HEXGATE_HOME"] = home
        asyncio.run(main())
