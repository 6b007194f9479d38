"""Times what two limits add to a call on SQLite: `python -m benchmarks.limits`.

A call is decided and recorded by the gate, as in a run, without ADK. Figures are CPU time: the median
difference between neighbouring batches with and without limits. Exits with 1 if a target is missed.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time

from benchmarks.gated import gated_call
from hexgate import HexgateContext, PolicyEnforcer, parse_policy_set
from hexgate.gate.run import Run

TARGET_MICROSECONDS = 60
IN_WINDOW = (0, 10_000, 100_000)
BATCH, ROUNDS = 200, 25
PLAIN = "tools:\n  free: {mode: allow}\n"
LIMITED = """  limited:
    mode: allow
    limits:
      - {calls: 1000000, per: user, window: 1h}
      - {sum: args.amount, max: 100000000, per: user, window: 24h}
"""


async def start(policy: str) -> Run:
    gate = PolicyEnforcer.for_agent("refunds", policy=parse_policy_set(policy, "policy.yaml"))
    return await gate.begin(HexgateContext(user_id="ana", session_id="s1"), app="app", run_id="run")


async def microseconds(run: Run, tool: str, calls: int = BATCH) -> float:
    started = time.process_time()
    for _ in range(calls):
        await gated_call(run, tool, {"amount": 19.99})
    return (time.process_time() - started) / calls * 1e6


async def main() -> bool:
    plain, mixed = await start(PLAIN), await start(PLAIN + LIMITED)
    met, made = True, 0
    print(f"{'in window':>10} {'no limits':>10} {'beside them':>12} {'two limits':>11}   (µs a call)")
    for size in IN_WINDOW:
        await microseconds(mixed, "limited", max(1, size - made))
        made = size + ROUNDS * BATCH
        cases = ((plain, "free"), (mixed, "free"), (mixed, "limited"))
        rounds = [[await microseconds(*case) for case in cases] for _ in range(ROUNDS)]
        base = statistics.median(each[0] for each in rounds)
        beside, limited = (statistics.median(each[n] - each[0] for each in rounds) for n in (1, 2))
        print(f"{size:>10,} {base:>10.1f} {beside:>+12.1f} {limited:>+11.1f}")
        met = met and limited <= TARGET_MICROSECONDS and beside <= base / 10
    return met


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HEXGATE_HOME=home, HEXGATE_STORE="")
        sys.exit(0 if asyncio.run(main()) else 1)
