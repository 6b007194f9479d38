"""Random agents and policies through ADK's runner, with pauses, cancellations and a store that fails."""

import asyncio
import itertools
import os
import sqlite3
from collections import Counter
from contextlib import contextmanager

import psycopg
import pytest

from hexgate.store import postgres, sqlite
from tests.simulation.world import World

# A longer search: SIMULATION_SEEDS=20 make test ARGS=tests/simulation
TIMES = int(os.environ.get("SIMULATION_SEEDS", "1"))


def assert_log_verifies(world):
    audit = world.control.audit
    assert audit.verify(public_keys=audit.public_key).unsealed == 0


@contextmanager
def telling(*case):
    try:
        yield
    except BaseException as error:
        error.add_note(f"case {case}")
        raise


async def test_the_invariants_hold_and_each_kind_of_ending_is_reached(each_store):
    statuses = Counter()
    for seed in range(40 * TIMES):
        world = World(seed)
        with telling(seed, world.shape, world.rules):
            await world.play(world.gated())
            world.check()
        statuses.update(
            each["status"] for each in world.control.audit.records(kind="outcome", user=world.user)
        )

    assert statuses.keys() == {"ok", "error", "paused"}
    assert_log_verifies(world)


async def test_with_everything_allowed_the_effects_are_those_of_bare_adk(each_store):
    for seed in range(30 * TIMES):
        bare, gated = World(seed, allow_all=True), World(seed, allow_all=True)
        with telling(seed, bare.shape):
            await bare.play(bare.bare())
            await gated.play(gated.gated())
            arrange = sorted if bare.shape == "parallel" else list
            assert arrange(gated.effects) == arrange(bare.effects)
            gated.check()


async def test_the_invariants_hold_wherever_a_run_is_cancelled(each_store):
    cancelled = 0
    for seed in range(60 * TIMES):
        world = World(seed)
        task = asyncio.create_task(world.play(world.gated()))
        for _ in range(steps := world.random.randrange(90)):
            await asyncio.sleep(0.0002 * (each_store == "postgres"))
        cancelled += task.cancel()
        await asyncio.wait([task])
        with telling(seed, steps, world.shape, world.rules):
            await settled(world)

    assert cancelled > 20
    assert_log_verifies(world)


async def settled(world):
    """A commit that was under way when its run was cancelled ends on another thread."""
    for _ in range(100):
        try:
            return world.check()
        except AssertionError:
            await asyncio.sleep(0.02)
    return world.check()


@contextmanager
def failing(monkeypatch, engine, number):
    """Makes one statement or commit fail. On Postgres, a commit can also succeed and lose its answer."""
    count, failed = itertools.count(), []

    def fail_in_turn():
        if next(count) == number:
            failed.append(number)
            raise (
                sqlite3.OperationalError("disk I/O error")
                if engine == "sqlite"
                else psycopg.OperationalError("lost")
            )

    def patch(owner, name, *, also_after=False):
        real = getattr(owner, name)

        def method(self, *arguments):
            fail_in_turn()
            result = real(self, *arguments)
            if also_after:
                fail_in_turn()
            return result

        context.setattr(owner, name, method)

    with monkeypatch.context() as context:
        if engine == "sqlite":
            patch(sqlite._Connection, "execute")
            patch(sqlite._Connection, "commit")
        else:
            patch(postgres._Connection, "execute")
            patch(postgres._Session, "commit", also_after=True)
        yield failed


@pytest.mark.parametrize("seed", [3, 14, *range(100, 100 + 2 * (TIMES - 1))])
async def test_the_invariants_hold_whichever_statement_fails(seed, each_store, monkeypatch):
    for number in itertools.count():
        world = World(seed)
        world.gated().control.bans()
        with failing(monkeypatch, each_store, number) as failed:
            await world.play(world.runner)
            world.control.store.deferred.flush()
        with telling(seed, number, world.shape, world.rules):
            await settled(world)
        if not failed:
            break

    # The usual seeds were chosen to run tools. One from a longer search may have every call refused.
    assert seed >= 100 or (number > 20 and world.effects)
    assert_log_verifies(world)
