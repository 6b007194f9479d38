"""How fast `replay` and `learn` read a log, and how soon each command answers.

Run with `python benchmarks/authoring.py`. Times are CPU times, and the best of several.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hexgate import Control, load_policy_set, parse_policy_set
from hexgate.analysis.check import check
from hexgate.analysis.learn import learn
from hexgate.analysis.replay import replay

RECORDS = 100_000
POLICY = Path(__file__).parents[1] / "policies" / "devops_agent.yaml"
ROLES, ENVS = ("viewer", "operator", "admin"), ("dev", "staging", "prod", "dev", "dev")


def decision(number):
    tool = ("read_logs", "scale_deployment", "restart_service", "scale_deployment")[number % 4]
    args = {"service": f"service-{number % 7}", "env": ENVS[number % 5]}
    return {
        "user": f"user-{number % 300}",
        "session": f"session-{number // 40}",
        "run": f"run-{number // 4}",
        "agent": "devops_agent",
        "tool": tool,
        "shadow": False,
        "app": "devops",
        "roles": [ROLES[number % 3]],
        "attributes": {"team": "platform"},
        "args": args | {"replicas": number % 61} if tool == "scale_deployment" else args,
        "outcome": "allow",
        "reason": "role `operator` may call it",
        "role": ROLES[number % 3],
        "rule": "old.yaml:3",
        "policy": "0" * 64,
        "trace": None,
    }


def write_log(count):
    control = Control()
    writer = control.keyring.writer
    control.store.write(
        lambda tx: [writer.append(tx, "decision", decision(number)) for number in range(count)]
    )
    return control


def best(work, rounds=3, clock=time.process_time):
    times = []
    for _ in range(rounds):
        started = clock()
        work()
        times.append(clock() - started)
    return min(times)


def children_time():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def command_time(*words):
    def run():
        done = subprocess.run([sys.executable, "-m", "hexgate", *map(str, words)], capture_output=True)
        assert done.returncode < 2, done.stderr

    return best(run, 5, children_time)


def large_policy():
    tiers = "[{{mode: allow, constraints: [args.n <= {0}]}}, {{mode: approval_required, constraints: [args.n < 999]}}]"
    tools = ", ".join(f"tool_{number}: {tiers.format(number)}" for number in range(200))
    return parse_policy_set("roles:\n" + "".join(f"  role_{n}: {{tools: {{{tools}}}}}\n" for n in range(50)))


def main():
    policy = load_policy_set(POLICY)
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        os.environ.pop("HEXGATE_STORE", None)
        os.environ["HEXGATE_HOME"] = small
        write_log(10)
        explained = ("--role", "operator", "scale_deployment", "replicas=3", "env=dev")
        commands = [(name, POLICY) for name in ("check", "test", "matrix", "replay")]
        for words in (*commands, ("explain", POLICY, *explained), ("learn",), ("schema",)):
            print(f"hexgate {words[0]:8} {command_time(*words) * 1000:6.0f} ms")
        os.environ["HEXGATE_HOME"] = large
        log = write_log(RECORDS).audit
        for name, work in (("replay", lambda records: replay(policy, records)), ("learn", learn)):
            seconds = best(lambda work=work: work(log.records(kind="decision")))
            print(f"{name:6} from SQLite {RECORDS / seconds:9,.0f} records a second")
    large = large_policy()
    print(f"check of 50 roles by 200 tools, two tiers each: {best(lambda: check(large), 1):.1f} s")


if __name__ == "__main__":
    main()
