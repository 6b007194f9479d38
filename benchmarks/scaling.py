"""Each dimension at its usual size and at ten times it: `python -m benchmarks.scaling`.

A turn is timed under HexgateRunner and under bare ADK in alternation, and the difference of the medians
is shown. Then memory is followed over 100,000 calls and 1,000 aborted runs.
"""

import asyncio
import gc
import itertools
import logging
import os
import resource
import tempfile
import time
import uuid
from contextlib import aclosing
from statistics import median

from google.adk.agents import LlmAgent, SequentialAgent
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool
from google.genai import types

from hexgate import HexgateContext, parse_policy_set
from hexgate.adapters.google import HexgateRunner
from hexgate.testing import ScriptedModel, call

USUAL = {
    "rules": 1000,
    "roles per caller": 3,
    "tools": 20,
    "agent depth": 2,
    "argument bytes": 10_000,
    "result bytes": 10_000,
    "result rows": 50,
    "earlier messages": 20,
    "calls": 10,
}
SMALL = dict.fromkeys(USUAL, 1) | {
    "argument bytes": 20,
    "result bytes": 20,
    "result rows": 0,
    "earlier messages": 0,
}
PROSE = "The invoice for March was paid on the 14th, and the shipment left the depot in Lyon two days later. "
sessions = map(str, itertools.count())


def prose(size):
    return (PROSE * (size // len(PROSE) + 1))[:size]


def rows(count):
    """What an API gives: ids, addresses and accents."""
    return [
        {
            "id": str(uuid.UUID(int=7**45 + n)),
            "mail": f"user{n}@example.com",
            "total": n / 2,
            "note": "Livré à Orléans",
        }
        for n in range(count)
    ]


def content(role, text):
    return types.Content(role=role, parts=[types.Part(text=text)])


class Program:
    def __init__(self, size, governed):
        self.size, result = size, rows(size["result rows"]) or prose(size["result bytes"])

        def tool(number):
            def function(note: str):
                return result

            function.__name__, function.__doc__ = f"tool_{number}", f"Files a note in ledger {number}."
            return FunctionTool(function)

        model = ScriptedModel([[call("tool_0", note=prose(size["argument bytes"]))] * size["calls"]], keep=0)
        agent = LlmAgent(name="worker", model=model, tools=list(map(tool, range(size["tools"]))))
        for level in range(1, size["agent depth"]):
            agent = SequentialAgent(name=f"level_{level}", sub_agents=[agent])
        roles = [f"role_{number}" for number in range(size["roles per caller"])]
        rule = "{mode: allow, constraints: ['count(args.note) > 0']}"
        rules = ", ".join(f"tool_{number}: {rule}" for number in range(size["rules"]))
        others = "".join(
            f"  {role}: {{tools: {{tool_0: {{mode: allow, constraints: [ctx.on == 1]}}}}}}\n"
            for role in roles[:-1]
        )
        options = {"agent": agent, "app_name": "bench", "session_service": InMemorySessionService()}
        policy = parse_policy_set(f"roles:\n{others}  {roles[-1]}: {{tools: {{{rules}}}}}")
        self.runner = HexgateRunner(policy=policy, **options) if governed else Runner(**options)
        self.caller = {"hexgate_context": HexgateContext(user_id="ana", user_roles=roles)} if governed else {}

    async def turn(self, *, abort=False):
        service, ids = self.runner.session_service, {"user_id": "ana", "session_id": next(sessions)}
        session = await service.create_session(app_name="bench", **ids)
        for _ in range(self.size["earlier messages"]):
            await service.append_event(session, Event(author="user", content=content("user", PROSE)))
        start = time.perf_counter()
        async with aclosing(
            self.runner.run_async(new_message=content("user", "File it."), **ids, **self.caller)
        ) as events:
            async for event in events:
                if abort:
                    break
                assert (
                    "[policy_denied]"
                    not in str([each.response for each in event.get_function_responses()][:1])[:40]
                )
        taken = time.perf_counter() - start
        await service.delete_session(app_name="bench", **ids)
        return taken * 1000


async def added(size):
    bare, governed = Program(size, False), Program(size, True)
    pairs = [(await bare.turn(), await governed.turn()) for _ in range(110)][10:]
    base = median(first for first, _ in pairs)
    return f"{median(second for _, second in pairs) - base:.2f} ms on {base:.1f}"


def peak_megabytes():
    gc.collect()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


async def memory(label, program, turns, **options):
    peaks = []
    for _ in range(5):
        for _ in range(turns // 5):
            await program.turn(**options)
        peaks.append(f"{peak_megabytes():.0f}")
    print(f"Peak MiB after each fifth of {label}: {', '.join(peaks)}")


async def main():
    await memory("1,000 aborted runs", Program(SMALL, True), 1000, abort=True)
    await memory("100,000 calls", Program(SMALL | {"calls": 50}, True), 2000)
    print(
        "\n| Dimension | Usual | Added to the turn | Ten times | Added to the turn |\n|---|---|---|---|---|"
    )
    for name, usual in USUAL.items():
        cells = [f"{size:,} | {await added(SMALL | {name: size})}" for size in (usual, usual * 10)]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as home:
        os.environ["HEXGATE_HOME"] = home
        asyncio.run(main())
