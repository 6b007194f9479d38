"""What the audit log costs.

    python benchmarks/audit.py [--records 1000000] [--postgres postgresql://...]

The Postgres database must be a scratch one, as the benchmark writes to its log.
"""

import argparse
import asyncio
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from hexgate import Control
from hexgate.audit import verify_export
from hexgate.audit.masking import Masker
from hexgate.audit.secrets import mask_text
from hexgate.limits import bans
from hexgate.signing import SigningKey

ARGS = {"service": "checkout", "replicas": 3, "env": "staging"}
ABOUT = {
    "user": "ana",
    "session": "s1",
    "run": "e-14d8938a-9b0d-46d7-b584-d941bb532846",
    "agent": "devops_agent",
    "tool": "scale_deployment",
    "shadow": False,
}
RULING = {
    "app": "devops",
    "roles": ("operator",),
    "attributes": {},
    "outcome": "allow",
    "reason": "role `operator` may call it",
    "role": "operator",
    "rule": "policies/devops_agent.yaml:12",
    "policy": "3c9b4776" * 8,
    "trace": None,
}
FRESH = multiprocessing.get_context("spawn")


async def record_call(control):
    """The two records of a call, as the gate makes them. The second waits for the next commit."""
    store, writer = control.store, control.keyring.writer
    decision = {**ABOUT, **RULING, "args": Masker().arguments(ARGS)}
    record = await store.submit(lambda tx: writer.append(tx, "decision", decision))
    outcome = {**ABOUT, "decision": record, "ms": 0.395, "status": "ok"}
    store.deferred.add(lambda tx: writer.append(tx, "outcome", outcome))


async def lone_call(control):
    """Nothing follows it soon enough, so its outcome needs a commit of its own."""
    await record_call(control)
    await control.store.submit(lambda tx: None)


async def ten_calls_and_a_seal(control):
    for _ in range(10):
        await record_call(control)
    await control.store.submit(control.keyring.writer.seal)


async def bare_commit(control):
    """A yardstick for the machine: one row of a record's size, with no hashing, masking or chain."""
    await control.store.submit(lambda tx: tx.execute("INSERT INTO yardstick VALUES (?)", ("x" * 600,)))


async def check_bans(control):
    await control.store.submit(lambda tx: bans.stopping(tx, 0, "ana", ["devops_agent"], ()), write=False)


def microseconds(step, control, count):
    """CPU time and elapsed time for one step, each the best of five batches."""

    async def batch():
        cpu, wall = time.process_time(), time.perf_counter()
        for _ in range(count):
            await step(control)
        return time.process_time() - cpu, time.perf_counter() - wall

    cpu, wall = (
        min(times) / count * 1e6 for times in zip(*(asyncio.run(batch()) for _ in range(5)), strict=True)
    )
    return f"{cpu:.1f} µs of CPU, {wall:.1f} µs elapsed"


def fill(control, count):
    writer, fields = control.keyring.writer, {**ABOUT, **RULING, "args": ARGS}
    for _ in range(count // 1000):
        control.store.write(lambda tx: [writer.append(tx, "decision", fields) for _ in range(1000)])


def verified(store, key, file):
    control, started = Control(store=store, signing_key=key), time.process_time()
    keys = control.audit.public_key
    result = verify_export(file, public_keys=keys) if file else control.audit.verify(public_keys=keys)
    rate = result.records / (time.process_time() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{result.records:,} records, {rate:,.0f} a second of CPU, peak memory {peak:.0f} MiB"


def on_sqlite(folder, key, size):
    store, file = folder / f"{size}.db", folder / f"{size}.jsonl"
    control = Control(store=store, signing_key=key)
    fill(control, size)
    print(f"SQLite, from {size:,} records")
    control.store.write(lambda tx: tx.execute("CREATE TABLE yardstick (line TEXT)"))
    print("  a bare commit, for scale:", microseconds(bare_commit, control, 3000))
    # Each batch is long enough to pay its share of the checkpoints.
    print("  record one of many parallel calls:", microseconds(record_call, control, 3000))
    print("  record a lone call:", microseconds(lone_call, control, 3000))
    print("  ten calls and a seal:", microseconds(ten_calls_and_a_seal, control, 300))
    print("  ban check at the start of a run:", microseconds(check_bans, control, 1000))
    with file.open("wb") as opened:
        control.audit.export(opened)
    for name, source in (("store", None), ("export", file)):
        with ProcessPoolExecutor(1, FRESH) as pool:
            print(f"  verify the {name}:", pool.submit(verified, store, key, source).result())


def calls_a_second(url, key, barrier, seconds=3):
    async def write():
        control, calls = Control(store=url, signing_key=key), 0
        await record_call(control)
        barrier.wait()
        started = time.perf_counter()
        while (spent := time.perf_counter() - started) < seconds:
            await ten_calls_and_a_seal(control)
            calls += 10
        return calls / spent

    return asyncio.run(write())


def on_postgres(url, key):
    for writers in (1, 2, 8):
        with FRESH.Manager() as manager, ProcessPoolExecutor(writers, FRESH) as pool:
            barrier = manager.Barrier(writers)
            rates = [pool.submit(calls_a_second, url, key, barrier) for _ in range(writers)]
            print(f"Postgres, {writers} writing: {sum(each.result() for each in rates):,.0f} calls a second")


def masking():
    line = '{"id": 10234, "time": "2027-01-02T14:58:33Z", "text": "The checkout service was restarted."}\n'
    text, started = line * 100_000 + "password=hunter2", time.process_time()
    assert "hunter2" not in mask_text(text)
    print(f"Masking text: {len(text) / 1e6 / (time.process_time() - started):.0f} MB a second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--postgres", metavar="URL")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        key = Path(name, "key.pem")
        SigningKey().save(key)
        for size in sorted({1000, options.records}):
            on_sqlite(Path(name), key, size)
        if options.postgres:
            on_postgres(options.postgres, key)
    masking()


if __name__ == "__main__":
    main()
