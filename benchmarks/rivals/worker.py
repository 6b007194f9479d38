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
TURNS = 40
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
    """Milliseconds for turns under the contender, each beside the same turn under bare ADK."""
    import turns

    async def measure(pairs):
        times = {}
        for shape, (bare, governed) in pairs.items():
            for count in (1, 10):
                for _ in range(TURNS):
                    calls = [arguments(number, engines.SAFE, 10) for number in range(count)]
                    for side, runner in pick.sample([("bare", bare), ("with", governed)], 2):
                        taken = await runner.seconds(calls, governed=side == "with")
                        times.setdefault(f"{shape} {count} {side}", []).append(taken * 1000)
        return times

    pairs = {
        shape: [
            turns.Turns(build, prebuilt=shape == "prebuilt") for build in (turns.bare, getattr(turns, name))
        ]
        for shape in ("functions", "prebuilt")
    }
    with asyncio.Runner() as loop:
        mixed = [arguments(number, [*engines.SAFE, "prod"], 13) for number in range(30)]
        loop.run(pairs["functions"][1].seconds(mixed, governed=True))
        while True:
            yield loop.run(measure(pairs))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    replies, sys.stdout = sys.stdout, sys.stderr
    rounds = {"decision": decision_rounds, "turn": turn_rounds}[sys.argv[1]](sys.argv[2])
    for _ in sys.stdin:
        print(json.dumps(next(rounds)), file=replies, flush=True)
