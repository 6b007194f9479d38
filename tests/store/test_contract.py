import asyncio
import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hexgate import HexgateError
from hexgate.runtime import UsageError
from hexgate.runtime.threads import result_of
from hexgate.store import Store, StoreError, contract, open_store, schema
from hexgate.store.deferred import SOON_SECONDS


@pytest.fixture
def store(each_store):
    store = open_store()
    store.write(lambda tx: tx.execute("CREATE TABLE counter (n BIGINT)"))
    store.write(lambda tx: tx.execute("INSERT INTO counter VALUES (?)", (0,)))
    yield store
    store.close()


def value(tx):
    return tx.execute("SELECT n FROM counter").fetchone()[0]


def increment(tx):
    tx.lock("counter")
    tx.execute("UPDATE counter SET n = ?", (value(tx) + 1,))


def test_work_that_raises_changes_nothing_and_ends_the_epoch(store):
    def fails(tx):
        increment(tx)
        raise KeyError

    epoch = store.write(lambda tx: tx.commit_epoch)
    assert store.write(lambda tx: tx.commit_epoch) is epoch
    with pytest.raises(KeyError):
        store.write(fails)

    assert store.read(value) == 0
    assert store.write(lambda tx: tx.commit_epoch) is not epoch


def test_an_error_of_the_engine_is_a_store_error_and_the_store_goes_on(store):
    with pytest.raises(StoreError, match="nowhere"):
        store.read(lambda tx: tx.execute("SELECT 1 FROM nowhere"))

    assert store.read(value) == 0


def test_threads_and_loops_lose_no_update_and_never_share_a_lane(store):
    busy = set()

    def work(tx):
        assert tx.lane not in busy
        busy.add(tx.lane)
        increment(tx)
        busy.remove(tx.lane)

    async def several():
        await asyncio.gather(*(store.submit(work) for _ in range(20)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: asyncio.run(several()) if n % 2 else store.write(work), range(16)))

    assert store.read(value) == 8 * 20 + 8


def test_forked_children_and_their_parent_all_go_on_writing(store):
    asyncio.run(store.submit(increment))
    children = []
    for _ in range(3):
        if (child := os.fork()) == 0:
            status = 1
            try:
                for _ in range(20):
                    asyncio.run(store.submit(increment))
                store.close()
                status = 0
            finally:
                os._exit(status)
        children.append(child)
        store.write(increment)

    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
    store.write(increment)
    assert store.read(value) == 65


async def test_a_locked_store_does_not_hold_up_the_loop(store, each_store):
    locked, release = threading.Event(), threading.Event()

    def hold(tx):
        tx.lock("counter")
        locked.set()
        assert release.wait(4), "the loop was stuck, so it never released the lock"

    # A link gives a second connection to the same file, as another process would have.
    Path("link").symlink_to(os.environ["HEXGATE_HOME"])
    other = open_store("link/hexgate.db") if each_store == "sqlite" else store
    holder = asyncio.create_task(asyncio.to_thread(other.write, hold))
    await asyncio.to_thread(locked.wait)
    waiter = asyncio.create_task(store.submit(increment))
    await asyncio.sleep(0.1)

    assert not waiter.done()
    release.set()
    await asyncio.gather(holder, waiter)
    assert store.read(value) == 1


async def test_a_lock_that_is_never_released_is_an_error_that_says_so(monkeypatch):
    monkeypatch.setattr(contract, "WAIT_SECONDS", 0.1)
    store = open_store("own.db")
    store.read(lambda tx: None)
    other = sqlite3.connect("own.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")

    with pytest.raises(StoreError, match="kept it locked"):
        await store.submit(lambda tx: None)
    other.close()


def test_a_later_migration_applies_once_and_whole_or_not_at_all(store, monkeypatch):
    released, step = schema.MIGRATIONS, "UPDATE counter SET n = n + 1"

    monkeypatch.setattr(schema, "MIGRATIONS", [*released, [step, "SELECT 1 FROM nowhere"]])
    store.close()
    with pytest.raises(StoreError):
        store.read(value)
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, [step]])
    for _ in range(2):
        store.close()
        assert store.read(value) == 1


def test_a_store_from_a_newer_version_is_refused(store):
    store.write(lambda tx: tx.execute("UPDATE hexgate_version SET version = 99"))
    store.close()

    with pytest.raises(StoreError, match=r"format 99, from a newer Hexgate.*upgrade"):
        store.read(value)


def test_a_file_that_is_no_database_is_named_and_left_alone():
    Path("notes.db").write_text("my notes\n" * 100)

    with pytest.raises(StoreError, match=r"notes\.db is not usable: file is not a database"):
        open_store("notes.db").read(value)
    assert Path("notes.db").read_text() == "my notes\n" * 100


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ana:hunter2@127.0.0.1:{port}/missing",
        "postgresql://ana@127.0.0.1:{port}/missing?password=hunter2",
        "postgresql://ana:x@hunter2@127.0.0.1:{port}/missing",
        "postgresql://ana:x/hunter2@127.0.0.1:{port}/missing",
        "postgresql://ana:hunter2%zz@127.0.0.1:{port}/missing",
        "mysql://ana:hunter2@127.0.0.1:{port}/missing",
    ],
)
def test_no_error_repeats_a_password(postgres, url):
    with pytest.raises(HexgateError) as caught:
        open_store(url.format(port=postgres.port)).read(value)

    assert "hunter2" not in str(caught.value)


async def test_a_deferred_write_happens_once_whatever_comes_next(store):
    def fails(tx):
        raise KeyError

    store.deferred.add(increment)
    assert await store.submit(value) == 1
    store.deferred.add(increment)
    with pytest.raises(KeyError):
        await store.submit(fails)
    await asyncio.sleep(2 * SOON_SECONDS)
    assert store.read(value) == 2
    store.deferred.add(increment)
    store.close()
    assert store.read(value) == 3


async def test_a_deferred_write_waits_out_a_lock_off_the_loop():
    store, done = open_store("own.db"), threading.Event()
    store.read(lambda tx: None)
    other = sqlite3.connect("own.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")

    store.deferred.add(lambda tx: done.set())
    await asyncio.sleep(0.05)
    assert not done.is_set()
    other.close()

    assert await asyncio.to_thread(done.wait, 30)


async def test_a_queue_that_keeps_moving_is_not_given_up_on(each_store, monkeypatch):
    store = open_store()
    store.read(lambda tx: None)
    monkeypatch.setattr("hexgate.store.contract.WAIT_SECONDS", 0.3)

    done = await asyncio.gather(
        *(result_of(Store.start(store, lambda tx: time.sleep(0.02))) for _ in range(100))
    )

    assert done == [None] * 100


@pytest.mark.parametrize(
    "text", ["postgres:/app:hunter2@db", "app:hunter2@db/shop", "Host=db;Password=hunter2"]
)
def test_a_mistyped_connection_string_is_not_taken_for_a_path_or_repeated(text):
    with pytest.raises(UsageError) as caught:
        open_store(text)
    assert "hunter2" not in str(caught.value)
