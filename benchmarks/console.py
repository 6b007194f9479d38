"""How long each page of the console takes on a large log, and what indexing it costs a runner.

    python -m benchmarks.console [--records 1000000] [--postgres postgresql://...]

Times are elapsed times. All of the log is from the last few minutes, so every chart covers all of it.
The Postgres database must be a scratch one.
"""

import argparse
import statistics
import sys
import time

from google.adk.sessions import InMemorySessionService
from google.genai import types

from benchmarks.serving import server, wait_for_index
from benchmarks.workload import Size, fill_store, project
from examples import devops_google as devops
from hexgate import HexgateContext
from hexgate.adapters.google import HexgateRunner

TARGET_MS = 100
PATHS = (
    "/approvals",
    "/decisions",
    "/decisions?period=30d",
    "/decisions?until={early}",
    "/decisions?outcome=deny&tool=get_thing_0",
    "/decisions?user=ana",
    "/decisions?user=nobody",
    "/decisions?user=ana&tool=nothing",
    "/decisions?user=ana&agent=nothing",
    "/decisions?agent=agent1&outcome=approval_required",
    "/decisions?session=long",
    "/decisions?session=long&user=nobody",
    "/decisions/{newest}",
    "/sessions",
    "/sessions?findings=only",
    "/sessions/timeline?user=ana&session=long",
    "/sessions/timeline?user=ana&session=session-2",
    "/policy",
    "/controls",
    "/api/decisions",
)


def report(label, times):
    median = statistics.median(times)
    print(f"{label:<58}{min(times):>10.1f}{median:>10.1f}{max(times):>10.1f}", flush=True)
    return median


def time_page(client, path):
    return [client.get(path).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(15)]


def time_turns(runner, label):
    times, message = [], types.Content(role="user", parts=[types.Part(text=devops.PROMPT)])
    for number in range(31):
        caller = HexgateContext(user_id="ana", session_id=f"{label} {number}", user_roles=["operator"])
        started = time.perf_counter()
        list(runner.run(new_message=message, hexgate_context=caller))
        times.append((time.perf_counter() - started) * 1000)
    report(f"a turn of 5 calls, {label}", times[1:])


def measure(size):
    early = fill_store(size)[0].replace("+00:00", "Z")
    runner = HexgateRunner(
        agent=devops.root_agent,
        app_name="devops",
        session_service=InMemorySessionService(),
        auto_create_session=True,
        policy=devops.ROOT / "policies" / "devops_agent.yaml",
    )
    print(f"{'ms':<58}{'best':>10}{'median':>10}{'worst':>10}")
    time_turns(runner, "with no server")
    with server() as (client, clock):
        started = time.monotonic()
        newest = client.get("/api/decisions?limit=1").json()["decisions"][0]["id"]
        report("/decisions, while the server indexes", time_page(client, "/decisions"))
        time_turns(runner, "while the server indexes")
        wait_for_index(client)
        took = f"{time.monotonic() - started:.0f} s, with {clock():.0f} s of the server's CPU"
        client.post("/controls/check")
        slowest = max(
            report(path, time_page(client, path.format(early=early, newest=newest))) for path in PATHS
        )
    print(f"{size.records:,} records indexed in {took}")
    print(f"slowest median: {slowest:.1f} ms, with a check of the log begun; the target is {TARGET_MS} ms")
    return slowest < TARGET_MS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--postgres", metavar="URL", default="")
    options = parser.parse_args()
    size = Size(records=options.records)
    with project(size, options.postgres):
        sys.exit(0 if measure(size) else 1)


if __name__ == "__main__":
    main()
