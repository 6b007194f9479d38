"""What only the SQLite store does."""

import subprocess
import sys
import threading

from hexgate.limits import ban_sql
from hexgate.store import open_store
from hexgate.store.sqlite import CHECKPOINT_EVERY


async def test_the_event_loop_never_waits_for_a_checkpoint(tmp_path):
    path = tmp_path / "hexgate.db"
    store, flushed_by = open_store(path), []

    def write(tx):
        ban_sql.put(tx, f"user {number}", None, "x" * 4000)
        return threading.current_thread()

    for number in range(3 * CHECKPOINT_EVERY + 1):
        size = path.stat().st_size if number else None
        thread = await store.submit(write)
        if size not in (None, path.stat().st_size):
            flushed_by.append(thread)

    assert len(flushed_by) == 3
    assert threading.current_thread() not in flushed_by
    assert len(store.read(lambda tx: ban_sql.in_force(tx, 0))) == number + 1


LATE_THREAD = """
import asyncio, threading
from hexgate.store import open_store
from hexgate.store.sqlite import CHECKPOINT_EVERY

async def write():
    threading.main_thread().join()
    store = open_store("hexgate.db")
    print(sum([await store.submit(lambda tx: 1) for _ in range(CHECKPOINT_EVERY + 2)]))

threading.Thread(target=asyncio.run, args=(write(),)).start()
"""


def test_a_thread_that_outlives_the_main_one_can_write_past_a_checkpoint():
    done = subprocess.run([sys.executable, "-c", LATE_THREAD], capture_output=True, text=True, timeout=60)

    assert (done.stdout.strip(), done.stderr) == (str(CHECKPOINT_EVERY + 2), "")
