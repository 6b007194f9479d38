"""What only the Postgres store does."""

import asyncio
import os
import signal
from pathlib import Path

import psycopg
import pytest

from hexgate import Control
from hexgate.signing import SigningKey
from hexgate.store import open_store
from hexgate.store import postgres as engine
from tests.approvals.shop import Shop, approve, ask, race, refund, resume
from tests.support.agents import caller, records
from tests.support.postgres import pgbouncer

ALLOW = "default_policy: {mode: allow}"
KEY = SigningKey(bytes(32))


async def test_a_frozen_server_gives_a_refusal_and_calls_go_on_once_it_thaws(postgres, monkeypatch):
    url, shop = postgres.new_database(), Shop()
    runner = shop.runner(ALLOW, store=url, signing_key=KEY)
    await ask(runner, refund(1))
    runner.control.store.close()
    runner.control.bans()
    with psycopg.connect(url) as connection:
        ours = "application_name = 'hexgate' AND datname = current_database()"
        pids = [pid for (pid,) in connection.execute(f"SELECT pid FROM pg_stat_activity WHERE {ours}")]

    def send(number):
        for pid in pids:
            if Path(f"/proc/{pid}").exists():
                os.kill(pid, number)

    with monkeypatch.context() as patch:
        patch.setattr(engine._Session, "patience", 1.0)
        # The one connection freezes between the run's start and its call.
        runner.agent.before_model_callback = lambda **_: send(signal.SIGSTOP)
        try:
            results = await ask(runner, refund(2))
        finally:
            runner.agent.before_model_callback = None
            send(signal.SIGCONT)
    await ask(runner, refund(3))

    assert "Postgres does not answer" in results[0]
    assert shop.done == [1, 3]


def test_workers_behind_pgbouncer_keep_a_limit_and_one_sound_log(postgres):
    direct, shop = postgres.new_database(), Shop()
    policy = "tools: {refund: {mode: allow, limits: [{calls: 30, per: agent}]}}"

    def work(number):
        async def turns():
            runners = [shop.runner(policy, store=url, signing_key=KEY) for _ in range(4)]
            await asyncio.gather(
                *(
                    ask(runner, *[refund(1)] * 4, context=caller(user=f"{number}-{n}"))
                    for n, runner in enumerate(runners)
                )
            )
            for runner in runners:
                await runner.close()

        asyncio.run(turns())
        return len(shop.done)

    with pgbouncer(postgres, direct) as url:
        assert sum(race(3, work)) == 30
        with psycopg.connect(url) as connection:
            assert connection.execute("SELECT * FROM pg_locks WHERE locktype = 'advisory'").fetchall() == []
            assert connection.execute("SHOW lock_timeout").fetchone() == ("0",)

    log = Control(store=direct, signing_key=KEY).audit
    assert [len(list(log.records(kind=kind))) for kind in ("decision", "outcome", "tampering")] == [48, 30, 0]
    assert log.verify(public_keys=KEY.did).unsealed == 0


@pytest.mark.parametrize(
    "encoding", ["SQL_ASCII", "LATIN1", "WIN1252", "EUC_JP", "EUC_KR", "EUC_TW", "EUC_JIS_2004"]
)
async def test_any_text_is_kept_in_a_database_of_any_encoding(postgres, encoding):
    text, shop = "Zoë 東京 🙂 € ¥ ‾ 〜 ¢ 똠 \x01000041", Shop()
    runner = shop.runner(store=postgres.new_database(encoding), signing_key=KEY)
    who = caller(user=text.partition(" \x01")[0])
    await ask(runner, refund(1, note=text), context=who)
    await resume(runner, approve(runner), who)
    runner.control.ban(user=who.user_id, reason=text)
    await ask(runner, refund(2), context=who)

    assert shop.done == [1]
    assert [each["args"]["note"] for each in records(runner, user=who.user_id, tool="refund")] == [text] * 2
    assert [ban.name for ban in runner.control.bans()] == [who.user_id]
    assert runner.control.audit.verify(public_keys=KEY.did).records > 0


def test_a_ban_is_flushed_though_the_server_does_not_flush_commits(postgres):
    store = open_store(postgres.new_database() + "?options=-csynchronous_commit%3Doff")

    def mode(tx):
        return tx.execute("SHOW synchronous_commit").fetchone()[0]

    assert store.write(lambda tx: tx.make_durable() or mode(tx)) == "on"
    assert store.write(mode) == "off"


def test_each_new_host_adds_as_much_to_the_log_as_the_one_before(postgres):
    store, keys, sizes = open_store(postgres.new_database()), [SigningKey() for _ in range(30)], []
    for key in keys:
        control = Control(store=store, signing_key=key)
        control.ban(user="eve")
        sizes.append(
            store.read(lambda tx: tx.execute("SELECT sum(length(line)) FROM hexgate_records").fetchone())[0]
        )

    assert sizes[-1] - sizes[-2] < 1.1 * (sizes[2] - sizes[1])
    assert control.audit.verify(public_keys=[key.did for key in keys]).unsealed == 0
