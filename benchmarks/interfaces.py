"""Each command and each HTTP route, at a usual size and at ten times it, as Markdown tables.

    python -m benchmarks.interfaces [--only TEXT]

Figures are milliseconds of CPU time, of the command or of the server, and the best of several. It needs Linux.
Left out are `identity adopt`, which asks a registry, and `identity revoke`. Neither reads a policy or the store.
"""

import argparse
import itertools
import resource
import shlex
import subprocess
import time
from functools import partial

from benchmarks.serving import HEXGATE, server, wait_for_index
from benchmarks.workload import AGENT, POLICY, Size, fill_store, project
from hexgate import Control
from hexgate.audit.lines import record_id

USUAL = Size()
SMALL_STORE = USUAL._replace(records=2000)
INDEXING = "Indexing and checking the log, on the first start"
CALL = {"tool": "pay", "args": '{"amount": 5, "to": []}'}

# `{n}` differs from one round to the next, for work that can be done only once.
ON_POLICIES = (
    "--help",
    "schema",
    "check",
    f"check --agent {AGENT}:root_agent",
    f"init {AGENT}:root_agent --output new{{n}}.yaml",
    "test",
    "explain --role role_0 pay amount=5",
    "matrix",
    f"diff {POLICY} edited.yaml",
    "serve",
    "GET /policy",
    "POST /policy",
    "GET /api/policy",
    f"GET /api/matrix?agent={AGENT}",
    f"POST /api/explain?agent={AGENT}",
)
ON_STORES = (
    "learn",
    "replay edited.yaml",
    "replay edited.yaml --since {late}",
    "audit list",
    "audit list --user nobody",
    "audit list --until {early}",
    "audit verify --public-key {key}",
    "audit export",
    "audit head",
    "audit key",
    "report",
    "approvals list",
    "approvals show req_0",
    "approvals approve req_1{n} --as dana",
    "approvals deny req_2{n} --as dana",
    "ban --tool unused{n}",
    "unban --tool unused{n}",
    "bans",
    "keys create eli{n}",
    "keys list",
    "keys revoke eli{n}",
    "keys public",
    "identity show",
    "identity attest {key} --tier 2 --key issuer.pem --new-key --folder trust",
    INDEXING,
    "GET /",
    "GET /healthz",
    "GET /static/console.css",
    "GET /login",
    "POST /login",
    "POST /logout",
    "GET /approvals",
    "GET /approvals/req_0",
    "POST /approvals/req_3{n}/approve",
    "GET /decisions",
    "GET /decisions?user=ana",
    "GET /decisions/{decision}",
    "GET /sessions",
    "GET /sessions/timeline?user=ana&session=long",
    "GET /controls",
    "POST /controls/ban",
    "POST /controls/lift?kind=user&name=left1{n}",
    "GET /api/approvals",
    "GET /api/approvals/req_0",
    "POST /api/approvals/req_4{n}/deny",
    "GET /api/decisions",
    "GET /api/decisions/{decision}",
    "GET /api/activity",
    "GET /api/timeline?user=ana&session=long",
    "GET /api/bans",
    "POST /api/bans",
    "DELETE /api/bans?kind=user&name=left2{n}",
    "GET /api/budgets",
    "GET /api/log",
    "POST /controls/check",
    "audit prune --before {early}",
    "audit rotate",
)
TABLES = {
    ON_POLICIES: {
        "Usual": SMALL_STORE,
        **{
            f"10x {name}": SMALL_STORE._replace(**{name: 10 * getattr(USUAL, name)})
            for name in ("roles", "tools")
        },
        "10x forbids and cases": SMALL_STORE._replace(forbids=10 * USUAL.forbids, cases=10 * USUAL.cases),
    },
    ON_STORES: {
        "Usual": USUAL,
        "10x": USUAL._replace(records=10 * USUAL.records, requests=10 * USUAL.requests, bans=10 * USUAL.bans),
    },
}


def children_time():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def best(work, clock, rounds):
    """Work that takes over a second is not repeated."""
    times = []
    while len(times) < rounds and sum(times) < 1:
        started = clock()
        work(len(times))
        times.append(clock() - started)
    return min(times)


def is_route(work):
    return work.startswith(("GET", "POST", "DELETE", INDEXING, "serve"))


def time_commands(commands, names):
    def run(words, number):
        command = [*HEXGATE, *shlex.split(words.format(n=number, **names))]
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        assert done.returncode < 2 and "Traceback" not in done.stderr, f"{words}: {done.stderr}"

    for words in commands:
        yield best(partial(run, words), children_time, 1 if "prune" in words else 2)


def time_routes(routes, names):
    def ask(route, number):
        method, path = route.format(n=number, **names).split()
        token = client.headers["authorization"].split()[1]
        fields = CALL if "explain" in path or "policy" in path else {"kind": "user", "name": f"new{number}"}
        body = {"json": fields} if path.startswith("/api/") else {"data": fields | {"token": token}}
        answer = client.request(method, path, **(body if method == "POST" else {}))
        assert not answer.is_error, f"{route}: {answer.text}"

    with server() as (client, clock):
        times = {"serve": clock()}
        wait_for_index(client)
        while client.get("/api/log").json()["status"] == "checking":
            time.sleep(0.25)
        times[INDEXING] = clock() - times["serve"]
        for route in routes:
            yield times.get(route) or best(partial(ask, route), clock, 7)


def measure(works, size):
    with project(size):
        early, late = fill_store(size)
        log = Control().audit
        newest = next(log.records(kind="decision", newest_first=True))
        names = {"early": early, "late": late, "key": log.public_key}
        names["decision"] = record_id(newest)
        for served, some in itertools.groupby(works, is_route):
            yield from (time_routes if served else time_commands)(some, names)


def label(work):
    shown = work.format(n="", early="EARLY", late="LATE", key="KEY", decision="ID")
    return work if work == INDEXING else f"`{shown}`"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", metavar="TEXT", action="append", help="only the rows that hold this text")
    only = parser.parse_args().only or [""]
    print("Usual:", ", ".join(f"{amount:,} {name}" for name, amount in USUAL._asdict().items()))
    for every, sizes in TABLES.items():
        if works := [work for work in every if any(text in work for text in only)]:
            columns = [list(measure(works, size)) for size in sizes.values()]
            print(f"\n| ms | {' | '.join(sizes)} |\n|---|{'---|' * len(sizes)}")
            for work, *times in zip(works, *columns, strict=True):
                cells = (f"{each * 1000:,.{int(each < 0.01)}f}" for each in times)
                print(f"| {label(work)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
