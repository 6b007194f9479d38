"""How long each page of the console takes on a large log, and what indexing it costs a runner.

    python -m benchmarks.console [--records 1000000] [--postgres postgresql://...]

The log is copies of one real run's records, with users, tools and sessions varied. All of it is from the last few
minutes, so every chart covers all of it. The Postgres database must be a scratch one.
"""

import argparse
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
from google.adk.sessions import InMemorySessionService
from google.genai import types

from examples import devops_google as devops
from hexgate import HexgateContext
from hexgate.adapters.google import HexgateRunner
from hexgate.server.access import Access, new_holder

POLICY = devops.ROOT / "policies" / "devops_agent.yaml"
TARGET_MS = 100
ENVELOPE = ("v", "chain", "seq", "time", "kind", "prev", "hash")


def turn(runner, session):
    caller = HexgateContext(user_id="ana", session_id=session, user_roles=["operator"])
    message = types.Content(role="user", parts=[types.Part(text=devops.PROMPT)])
    started = time.perf_counter()
    list(runner.run(new_message=message, hexgate_context=caller))
    return (time.perf_counter() - started) * 1000


def copies(run):
    """Half of all sessions are ana's and a tenth are one long one, which are the hard cases for filters."""
    chance = random.Random(0)
    for number in itertools.count():
        user = "ana" if number % 2 == 0 else f"user{chance.randrange(5000)}"
        who = {"user": user, "session": "long" if number % 10 == 0 else f"session-{number}"}
        who["agent"], suffix = f"agent{number % 5}", f"_{chance.randrange(4)}" if number % 3 else ""
        for record in run:
            fields = {name: value for name, value in record.items() if name not in ENVELOPE}
            yield record["kind"], fields | who | {"tool": fields["tool"] + suffix}


def fill(control, amount):
    source = copies(
        [each for each in control.audit.records(session="real") if each["kind"] in ("decision", "outcome")]
    )
    writer, last = control.keyring.writer, None

    def write(size, tx):
        nonlocal last
        for kind, fields in itertools.islice(source, size):
            last = writer.append(tx, kind, fields | {"decision": last} if kind == "outcome" else fields)
        writer.seal(tx)

    for done in range(0, amount, 5000):
        control.store.write(partial(write, min(5000, amount - done)))


def paths(client):
    newest = client.get("/api/decisions?limit=1").json()["decisions"][0]
    oldest = client.get("/api/decisions?session=real").json()["decisions"][0]
    return [
        "/approvals",
        "/decisions",
        "/decisions?period=30d",
        f"/decisions?until={oldest['time']}",
        "/decisions?outcome=deny&tool=restart_service",
        "/decisions?user=ana",
        "/decisions?user=nobody",
        "/decisions?user=ana&tool=nothing",
        "/decisions?user=ana&agent=nothing",
        "/decisions?agent=agent1&outcome=approval_required",
        "/decisions?session=long",
        "/decisions?session=long&user=nobody",
        f"/decisions/{newest['id']}",
        "/sessions",
        "/sessions?findings=only",
        "/sessions/timeline?user=ana&session=long",
        "/sessions/timeline?user=ana&session=real",
        "/policy",
        "/controls",
        "/api/decisions",
    ]


def time_pages(client):
    print(f"{'page':<58}{'best ms':>10}{'median ms':>10}{'worst ms':>10}")
    medians = []
    for path in paths(client):
        times = [client.get(path).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(15)]
        medians.append(statistics.median(times))
        print(f"{path:<58}{min(times):>10.1f}{medians[-1]:>10.1f}{max(times):>10.1f}")
    return max(medians)


def time_turns(runner, label):
    times = [turn(runner, f"{label} {number}") for number in range(30)]
    best, median, worst = min(times), statistics.median(times), max(times)
    print(f"a turn of 5 calls, {label}: best {best:.1f} ms, median {median:.1f} ms, worst {worst:.1f} ms")


def measure(amount):
    runner = HexgateRunner(
        agent=devops.root_agent,
        app_name="devops",
        session_service=InMemorySessionService(),
        auto_create_session=True,
    )
    turn(runner, "real")
    fill(runner.control, amount)
    time_turns(runner, "with no server")
    token = Access(runner.control).create_key(new_holder("dana", roles=["admin"]), by="benchmark")
    command = [sys.executable, "-m", "hexgate", "serve", "--port", "0", "--no-link"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, started = server.stdout.readline().split()[-1], time.monotonic()
            client = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60)
            client.get("/healthz")
            time_turns(runner, "while the server indexes")
            while client.get("/api/decisions?limit=1").json()["behind"]:
                time.sleep(1)
            print(f"{amount:,} records indexed in {time.monotonic() - started:.0f} s")
            client.post("/controls/check")
            slowest = time_pages(client)
        finally:
            server.terminate()
    print(f"slowest median: {slowest:.1f} ms, with a check of the log begun; the target is {TARGET_MS} ms")
    return slowest < TARGET_MS


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--postgres", metavar="URL", default="")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            HEXGATE_HOME=str(Path(folder, "home")),
            HEXGATE_STORE=options.postgres,
            HEXGATE_LOCAL_POLICY=str(POLICY),
        )
        sys.exit(0 if measure(options.records) else 1)


if __name__ == "__main__":
    main()
