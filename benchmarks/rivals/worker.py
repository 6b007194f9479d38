"""Measures one contender in its own environment, a round at a time, so that rounds can be interleaved."""

import asyncio
import contextlib
import json
import logging
import random
import sys
import time

import engines

DECISIONS = 2000
BLOCKS, TURNS = 3, 20
# Calls in the reply, and tools of the agent.
SHAPES = ((1, 1), (10, 1), (3, 20))
pick = random.Random(7)


def arguments(number, envs, most):
    return {"service": f"service-{number}", "replicas": pick.randint(1, most), "env": pick.choice(envs)}


def decision_rounds(name):
    """Microseconds for one decision on the rule with two constraints. About half are refusals."""
    with contextlib.ExitStack() as scopes:
        decide, allowed = getattr(engines, name)(scopes)
        calls = [arguments(number, [*engines.SAFE, "prod"], 13) for number in range(DECISIONS)]
        for tool in ("read_logs", "restart_service", "scale_deployment"):
            assert all(allowed(decide(tool, args)) == engines.expected(tool, args) for args in calls), tool
        while True:
            start = time.perf_counter()
            for args in calls:
                decide("scale_deployment", args)
            yield {"decision": [(time.perf_counter() - start) / DECISIONS * 1e6]}


def turn_rounds(name):
    """Milliseconds of CPU for a turn under the contender, from blocks that alternate with bare ADK's."""
    import turns

    async def measure():
        times = {}
        for (calls, tools), sides in runners.items():
            for _ in range(BLOCKS):
                block = [
                    [arguments(number, engines.SAFE, 10) for number in range(calls)] for _ in range(TURNS)
                ]
                for side in pick.sample(list(sides), len(sides)):
                    taken = await sides[side].seconds(block, governed=side == "with")
                    times.setdefault(f"{calls}/{tools} {side}", []).append(taken * 1000)
        return times

    builds = {"bare": turns.bare, "with": getattr(turns, name)}
    if name == "hexgate_adk":
        builds["saving"] = turns.bare_with_savings
    runners = {
        shape: {side: turns.Turns(build, shape[1]) for side, build in builds.items()} for shape in SHAPES
    }
    with asyncio.Runner() as loop:
        mixed = [arguments(number, [*engines.SAFE, "prod"], 13) for number in range(30)]
        loop.run(runners[SHAPES[0]]["with"].seconds([mixed], governed=True))
        while True:
            yield loop.run(measure())


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    replies, sys.stdout = sys.stdout, sys.stderr
    rounds = {"decision": decision_rounds, "turn": turn_rounds}[sys.argv[1]](sys.argv[2])
    for _ in sys.stdin:
        print(json.dumps(next(rounds)), file=replies, flush=True)
    rounds.close()
