"""What flow rules add to a call, early and late in one session.

Usage: `python -m benchmarks.flow_cost`. It drives the gate on SQLite without ADK, whose own cost grows with a session.
"""

import asyncio
import os
import statistics
import tempfile
import time

from benchmarks.gated import gated_call
from hexgate import HexgateContext, PolicyEnforcer, parse_policy_set

PLAIN = "default_policy: {mode: allow}\n"
FLOW = PLAIN + "flow: {untrusted: [read], trusted: [find], sinks: {send: {args: [to], links: [body]}}}"
CALLS, WINDOW = 10_200, 198


def step(number: int) -> tuple[str, dict, dict]:
    """Reads, lookups and sends take turns, and each round brings new values."""
    address = f"person{number // 3}@corp.example"
    return [
        (
            "read",
            {},
            {"from": f"sender{number}@mail.example", "body": f"Order {number} ships on Friday. " * 10},
        ),
        ("find", {"name": f"Name{number}"}, {"email": address}),
        ("send", {"to": address, "body": f"Order {number} is on its way."}, {"status": "sent"}),
    ][number % 3]


async def measure(policy: str, session: str) -> list[float]:
    gate = PolicyEnforcer.for_agent("agent", policy=parse_policy_set(policy))
    run = await gate.begin(HexgateContext(user_id="ana", session_id=session), app="app", run_id=session)
    times = []
    for number in range(CALLS):
        tool, args, result = step(number)
        started = time.thread_time()
        await gated_call(run, tool, args, result)
        times.append(time.thread_time() - started)
    await run.end()
    return times


async def main() -> None:
    starts = (10, 1000, 10_000)
    print("| CPU µs a call |", " | ".join(f"From call {start:,}" for start in starts), "|\n|---|---|---|---|")
    for name, policy in (("No `flow`", PLAIN), ("With `flow`", FLOW)):
        runs = [await measure(policy, f"{name} {attempt}") for attempt in range(3)]
        means = (min(statistics.fmean(each[start : start + WINDOW]) for each in runs) for start in starts)
        print(f"| {name} |", " | ".join(f"{mean * 1e6:.0f}" for mean in means), "|")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["HEXGATE_HOME"] = home
        os.environ.pop("HEXGATE_STORE", None)
        asyncio.run(main())
