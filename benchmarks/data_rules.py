"""What each kind of rule on data adds to a call, at a usual size and at ten times it.

Usage: `python -m benchmarks.data_rules`. It drives the gate on SQLite without ADK, and counts CPU time.
"""

import asyncio
import json
import os
import statistics
import tempfile
import time
from datetime import UTC, datetime

from benchmarks.gated import gated_call
from hexgate import HexgateContext, PolicyEnforcer, parse_policy_set
from hexgate.gate import model_use
from hexgate.limits.prices import Tokens

BLOCKS, CALLS = 7, 100


def cases(size):
    """Each case's rule, arguments and result. `size` is 1 for the usual size."""
    items = [{"sku": f"s{n}", "price": 9.99, "count": 2} for n in range(10 * size)]
    people = [
        {"name": f"Person {n}", "ssn": "0", "cards": [{"number": "1", "brand": "visa"}]}
        for n in range(10 * size)
    ]
    query = "SELECT id FROM orders WHERE " + " OR ".join(f"total > {n}" for n in range(8 * size))
    record = {"paid_at": datetime.now(UTC), "total": 10**9, "items": items}
    hide = {"hide": ["result.ssn", "result.cards.number"]}
    rules = {
        "no rule on data": ({"constraints": ["args.amount > 0"]}, {}, None),
        "async lookup and age": ({"constraints": ["age(lookup.fast.paid_at) < 30d"]}, {}, None),
        "plain lookup and age": ({"constraints": ["age(lookup.threaded.paid_at) < 30d"]}, {}, None),
        "budget for each value": (
            {"limits": [{"sum": "args.amount", "max": "lookup.fast.total", "per": "args.id"}]},
            {},
            None,
        ),
        "sum of products": (
            {"constraints": ["sum(args.items, .price * .count) < 5000"]},
            {"items": items},
            None,
        ),
        "command": (
            {"constraints": ['command(args.line, "git add")']},
            {"line": "git add" + " src/a.py" * 5 * size},
            None,
        ),
        "sql_reads": ({"constraints": ['sql_reads(args.q, ["orders"], "postgres")']}, {"q": query}, None),
        "the same result, not hidden": ({}, {}, people),
        "hide": (hide, {}, people),
        "hide in JSON text": (hide, {}, {"content": [{"type": "text", "text": json.dumps(people)}]}),
    }
    return record, rules


async def microseconds(policy, record, step):
    async def fast(id):
        return record

    def threaded(id):
        return record

    lookups = {"lookups": {"fast": "fast(args.id)", "threaded": "threaded(args.id)"}}
    loaded = parse_policy_set(json.dumps(policy | lookups))
    enforcer = PolicyEnforcer.for_agent("bench", policy=loaded, lookups=[fast, threaded])
    blocks = []
    for block in range(BLOCKS):
        async with enforcer.run(
            HexgateContext(user_id="ana", session_id=f"s{block}"), app="bench", run_id=f"r{block}"
        ) as run:
            began = time.process_time()
            for number in range(CALLS):
                await step(run, block * CALLS + number)
            blocks.append((time.process_time() - began) / CALLS * 1e6)
    await enforcer.parts.close()
    return statistics.median(blocks)


async def model_request(run, number):
    if reason := await model_use.request(run, "bench", "gpt-4o"):
        raise SystemExit(reason)
    await model_use.reply(run, "gpt-4o", Tokens(10, 10, 20))


async def main():
    figures = {}
    for size in (1, 10):
        record, rules = cases(size)
        for name, (rule, args, result) in rules.items():

            def step(run, number, args=args, result=result):
                return gated_call(run, "act", {"id": number, "amount": 1} | args, result)

            policy = {"tools": {"act": {"mode": "allow"} | rule}}
            figures.setdefault(name, []).append(await microseconds(policy, record, step))
    policy = {"model": {"mode": "allow", "constraints": ["run.cost_usd < 9", "user_usage.cost_usd_24h < 99"]}}
    figures["a model request, with costs"] = [await microseconds(policy, None, model_request)]
    for name, each in figures.items():
        print(f"| {name} | " + " | ".join(f"{value:,.0f}" for value in each) + " |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["HEXGATE_HOME"]:
        asyncio.run(main())
