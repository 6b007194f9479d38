"""What can happen to a SQLite store's files while an agent uses them."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from hexgate import Control
from hexgate.store.file_locks import drop_foreign_log
from hexgate.testing import call
from tests.approvals.shop import Shop, ask, refund
from tests.support.agents import records
from tests.support.postgres import unavailable

ALLOW = "default_policy: {mode: allow}"
STORE = Path(".hexgate/hexgate.db")


def assert_sound():
    with closing(sqlite3.connect(STORE)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with open("export.jsonl", "wb") as file:
        assert Control().audit.export(file).unsealed == 0


async def test_reading_the_files_loses_no_ban_and_no_record(cli):
    def search():
        return sum(len(path.read_bytes()) for path in STORE.parent.iterdir())

    shop = Shop()
    runner = shop.runner(ALLOW, tools=[search, shop.refund])
    await ask(runner, call("search"))
    assert cli("bans").returncode == 0
    await ask(runner, refund(1))
    assert cli("ban", "--tool", "refund").returncode == 0
    await ask(runner, refund(2))

    assert shop.done == [1]
    assert cli("audit", "list", "--kind", "decision").stdout.count("refund ") == 2
    assert_sound()


def restore_a_backup():
    os.replace("backup.db", STORE)


@pytest.mark.parametrize("banned", [False, True])
@pytest.mark.parametrize(
    "change",
    [lambda: shutil.rmtree(STORE.parent), STORE.unlink, restore_a_backup],
    ids=["folder deleted", "file deleted", "file replaced"],
)
async def test_a_run_stops_when_its_store_goes_and_the_next_uses_the_new_one(change, banned, cli):
    def tidy():
        change()
        if banned:
            assert cli("ban", "--tool", "refund").returncode == 0

    shop = Shop()
    runner = shop.runner(ALLOW, tools=[tidy, shop.refund])
    runner.control.ban(user="eve")
    with closing(sqlite3.connect(STORE)) as live, closing(sqlite3.connect("backup.db")) as copy:
        live.backup(copy)
    await ask(runner, *[refund(1)] * 20)
    shop.done.clear()

    await ask(runner, call("tidy"), refund(2))
    await ask(runner, refund(3))

    assert shop.done == ([] if banned else [3])
    assert not [each for each in records(runner) if each["args"].get("amount") == 1]
    assert_sound()


async def test_a_store_that_is_moved_away_keeps_its_records():
    shop = Shop()
    runner = shop.runner(ALLOW)
    await ask(runner, refund(1))
    assert len(records(runner)) == 1
    STORE.rename("moved.db")
    await ask(runner, refund(2))

    moved = Control(store="moved.db").audit.records(kind="decision")
    assert [each["args"]["amount"] for each in moved] == [1]


async def test_a_deleted_write_ahead_log_stops_the_run_and_loses_nothing():
    def tidy():
        Path(f"{STORE}-wal").unlink()

    shop = Shop()
    runner = shop.runner(ALLOW, tools=[tidy, shop.refund])
    await ask(runner, refund(1), call("tidy"), refund(2))

    assert shop.done == [1]
    assert [each["tool"] for each in records(runner, outcome="allow")] == ["refund", "tidy"]
    assert_sound()


def test_the_log_of_a_killed_process_is_kept():
    program = "import os, hexgate; c = hexgate.Control(); c.ban(user='eve'); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", program], timeout=60)

    assert Path(f"{STORE}-wal").stat().st_size > 0
    assert [ban.name for ban in Control().bans()] == ["eve"]


STEPS = """
import asyncio, os
from tests.approvals.shop import Shop, approve, ask, refund
from hexgate.testing import call

def note(text):
    os.write(2, f"<{text}>".encode())

def pay():
    note("paying")

async def main():
    shop = Shop()
    runner = shop.runner("tools: {pay: {mode: approval_required}, refund: {mode: allow}}", tools=[pay, shop.refund])
    await ask(runner, call("pay"))
    approve(runner)
    note("start")
    await ask(runner, refund())
    note("refunded")
    await ask(runner, call("pay"))
    note("paid")
    runner.control.ban(user="eve")
    note("banned")

asyncio.run(main())
"""


def test_a_spent_grant_and_a_ban_reach_the_disk_first_and_a_plain_call_does_not_wait_for_it():
    strace = shutil.which("strace") or unavailable("there is no strace here: install the package strace")
    trace = [strace, "-f", "--seccomp-bpf", "-y", "-e", "trace=fsync,fdatasync,write", "-o", "trace"]
    subprocess.run([*trace, sys.executable, "-c", STEPS], check=True, capture_output=True, timeout=120)

    def flushed(after, before):
        between = Path("trace").read_text().split(f'"<{after}>"')[1].split(f'"<{before}>"')[0]
        return bool(re.search(r"sync\(\d+<[^>]*hexgate\.db-wal>", between))

    assert not flushed("start", "refunded")
    assert flushed("refunded", "paying")
    assert flushed("paid", "banned")


def test_an_old_log_stays_held_while_another_process_examines_it():
    control = Control()
    control.ban(user="eve")
    with closing(sqlite3.connect(STORE)) as live, closing(sqlite3.connect("backup.db")) as copy:
        live.backup(copy)
    control.ban(user="only in the old log")
    restore_a_backup()
    examining = threading.Thread(target=drop_foreign_log, args=(str(STORE),))
    examining.start()
    # The examination takes half a second, and this lands inside it. Any other order must pass too.
    time.sleep(0.1)

    names = [ban.name for ban in control.bans()]

    examining.join()
    assert names == ["eve"]
