"""What a governed run leaves in the log."""

import logging
import os
import shutil
import signal
import subprocess
import sys
from logging.handlers import BufferingHandler
from pathlib import Path

import pytest

from hexgate import Control
from hexgate.audit import VerificationError
from hexgate.testing import call, tool_results
from tests.audit.logs import auditor, exported, python, sql, verify
from tests.support.agents import caller, records, runner_for, scripted, turn

CANARY = "zebra-canary"
POLICY = """\
version: 1
roles:
  operator:
    tools:
      act: {mode: allow, redact: [note]}
      wipe:
        mode: allow
        constraints: [args.password == "other"]
      pay: {mode: approval_required}
      fail: {mode: allow}
"""
OPERATOR = caller("operator")


def desk(*steps, **options):
    """A runner, and the list of the tools that ran."""
    ran = []

    def tool(name):
        def function(password: str = "", note: str = "") -> str:
            ran.append(name)
            if name == "fail":
                raise RuntimeError(f"could not log in with {password}")
            return password

        function.__name__ = name
        return function

    agent = scripted("ops", *steps, tools=list(map(tool, ("act", "wipe", "pay", "fail"))))
    return runner_for(agent, POLICY, **options), ran


async def test_an_allow_a_denial_an_approval_and_an_error_are_linked_sealed_and_hold_no_secret(each_store):
    steps = [call(name, password=CANARY) for name in ("wipe", "pay", "fail")]
    runner, ran = desk(call("act", note=CANARY), *steps, approval_handler=lambda decision: True)

    with pytest.raises(RuntimeError):
        await turn(runner, OPERATOR)

    decisions, control = records(runner), runner.control
    assert ran == ["act", "pay", "fail"]
    assert [each["outcome"] for each in decisions] == ["allow", "deny", "allow", "allow"]
    assert (
        decisions[0].items()
        >= {
            "user": "ana",
            "roles": ["operator"],
            "agent": "ops",
            "session": "s1",
            "tool": "act",
            "shadow": False,
            "rule": "policy.yaml:5",
            "policy": runner.policy.hash,
            "masked": ["password", "note"],
        }.items()
    )
    ends = [
        (control.audit.record(each["decision"])["tool"], each["status"])
        for each in records(runner, "outcome")
    ]
    assert ends == [("act", "ok"), ("pay", "ok"), ("fail", "error")]
    assert records(runner, "outcome")[-1]["error"] == "RuntimeError: could not log in with [masked]"
    assert records(runner, "answer")[0]["request"] == decisions[2]["request"]
    assert CANARY not in "".join(exported(control))
    assert all(
        CANARY.encode() not in each.read_bytes() for each in Path(os.environ["HEXGATE_HOME"]).iterdir()
    )
    assert auditor(control).verify(public_keys=control.audit.public_key).unsealed == 0
    sql(control, "UPDATE hexgate_records SET line = replace(line, '\"deny\"', '\"allow\"')")
    with pytest.raises(VerificationError, match=f"{decisions[1]['chain']}:{decisions[1]['seq']} was changed"):
        verify(control)


async def test_shadow_mode_runs_what_it_would_refuse_and_says_so(caplog):
    with caplog.at_level(logging.WARNING, "hexgate"):
        runner, ran = desk(call("wipe"), call("pay"), shadow=True)
    assert "NOT ENFORCED" in caplog.text

    await turn(runner, OPERATOR)

    assert ran == ["wipe", "pay"]
    assert [each["outcome"] for each in records(runner)] == ["deny", "approval_required"]
    assert [each["shadow"] for each in records(runner) + records(runner, "outcome")] == [True] * 4
    assert runner.control.requests() == []


async def denies_and_recovers(runner, ran, fault, mend, cause, detail=""):
    await turn(runner, OPERATOR)
    logged = BufferingHandler(10_000)
    logging.getLogger("hexgate").addHandler(logged)
    fault()
    try:
        # Room that the store already has may take a few more records.
        for _ in range(200):
            count, events = len(ran), await turn(runner, OPERATOR)
            if len(ran) == count:
                break
    finally:
        mend()
        logging.getLogger("hexgate").removeHandler(logged)

    [result] = tool_results(events)
    assert result.startswith("[policy_denied]")
    assert "could not be recorded" in result
    assert cause in result and runner.control.store.name not in result and "127.0.0.1" not in result
    assert any((detail or cause) in each.getMessage() for each in logged.buffer)
    await turn(runner, OPERATOR)
    assert len(ran) == count + 1 == len(records(runner))
    assert verify(runner.control).unsealed == 0


async def test_a_postgres_that_is_down_denies_and_one_that_restarted_is_used_at_once(postgres):
    runner, ran = desk(call("act"), store=postgres.new_database())

    await denies_and_recovers(
        runner, ran, postgres.stop, postgres.start, "connection to Postgres failed", "127.0.0.1"
    )
    postgres.stop("immediate")
    postgres.start()
    await turn(runner, OPERATOR)

    assert len(ran) == len(records(runner)) == 3
    verify(runner.control)


DISK = """
import asyncio, contextlib, os, subprocess
from hexgate.testing import call
from tests.audit.logs import verify
from tests.audit.test_runs import denies_and_recovers, desk

def mount(options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", "disk"], check=True)

def fill():
    with open("disk/filler", "wb", 0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(4096))

def freeze():
    # The kernel will not make a disk read-only under an open file.
    runner.control.store.close()
    mount("remount,ro")
    assert verify(runner.control).records >= 2

mount("size=16m")
runner, ran = desk(call("act"), store="disk/full.db")
asyncio.run(denies_and_recovers(runner, ran, fill, lambda: os.remove("disk/filler"), "disk is full"))
runner.control.store.close()
runner, ran = desk(call("act"), store="disk/frozen.db")
asyncio.run(denies_and_recovers(runner, ran, freeze, lambda: mount("remount,rw"), "read-only"))
"""


def test_a_full_disk_and_a_read_only_one_deny_and_then_recover():
    """A small tmpfs, in a mount namespace that only this test's process sees."""
    Path("disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*private, "mount", "-t", "tmpfs", "x", "disk"]).returncode
    ):
        pytest.skip("this system gives no private mount namespace")

    done = subprocess.run([*private, sys.executable, "-c", DISK], capture_output=True, text=True, timeout=180)

    assert done.returncode == 0, done.stderr[-3000:]


KILLED = """
import asyncio, os, signal
from hexgate.testing import call
from tests.audit.test_runs import OPERATOR, POLICY
from tests.support.agents import runner_for, scripted, turn

def act(n: int) -> str:
    if n == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return "done"

steps = [call("act", n=0), [call("act", n=n) for n in (1, 2)], call("act", n=3)]
asyncio.run(turn(runner_for(scripted("ops", *steps, tools=[act]), POLICY), OPERATOR))
"""


async def test_kill_9_loses_no_record_of_a_call_that_started(each_store):
    assert python(KILLED).wait(120) == -signal.SIGKILL

    runner, _ = desk(call("act"))
    assert sorted(each["args"]["n"] for each in records(runner)) == [0, 1, 2, 3]
    assert len(records(runner, "outcome")) == 3
    verify(runner.control)
    await turn(runner, OPERATOR)
    assert verify(runner.control).unsealed == 0


WRITER = """
import sys
from hexgate import Control
from tests.audit.logs import write

print(flush=True)
sys.stdin.read()
control = Control()
for n in range(60):
    write(control, 1, seal=n % 10 == 9, writer=sys.argv[1], n=n)
"""


def test_eight_processes_start_on_a_new_store_at_once_and_the_log_verifies(each_store):
    writers = [python(WRITER, n, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for n in range(8)]
    for each in writers:
        each.stdout.readline()
    for each in writers:
        each.stdin.close()

    assert [each.wait(120) for each in writers] == [0] * 8
    control = Control()
    for writer in range(8):
        assert [each["n"] for each in control.audit.records(writer=str(writer))] == list(range(60))
    assert auditor(control).verify(public_keys=control.audit.public_key).unsealed == 0
