"""The key that Hexgate makes by itself, in `HEXGATE_HOME`."""

import io
import os
import shutil
from pathlib import Path

import pytest

from hexgate import Control, HexgateError
from hexgate.signing import SigningKey
from tests.approvals.shop import Shop, ask, race, refund

ALLOW = "default_policy: {mode: allow}"


@pytest.fixture
def host(postgres, monkeypatch):
    monkeypatch.setenv("HEXGATE_STORE", postgres.new_database())
    return lambda name: monkeypatch.setenv("HEXGATE_HOME", name)


def signers(control):
    return {record["chain"].partition("-")[0] for record in control.audit.records()}


def test_no_key_is_made_for_a_shared_store_that_has_one(host, cli):
    Control().ban(user="eve")
    key = Control().audit.public_key
    host("second")

    with pytest.raises(HexgateError, match=r"HEXGATE_SIGNING_KEY.*openssl genpkey"):
        Shop().runner(ALLOW)
    for command in (["ban", "--user", "bo"], ["audit", "key"]):
        done = cli(*command)
        assert (done.returncode, "HEXGATE_SIGNING_KEY" in done.stderr) == (2, True)
    for command in (["bans"], ["audit", "list"], ["audit", "verify", "--public-key", key]):
        assert cli(*command).returncode == 0
    assert [ban.name for ban in Control().bans()] == ["eve"]
    assert not Path("second").exists()


async def test_of_two_hosts_that_start_on_an_empty_store_only_the_first_signs(host):
    shop = Shop()
    first = shop.runner(ALLOW)
    host("second")
    second = shop.runner(ALLOW)

    await ask(first, refund(1))
    (refusal,) = await ask(second, refund(2))

    assert shop.done == [1]
    assert "HEXGATE_SIGNING_KEY" in refusal
    assert len(signers(first.control)) == 1
    # What the second host could not write is still waiting, and would be tried for the rest of the tests.
    second.control.store.deferred._reset()


def test_hosts_that_race_for_an_empty_store_leave_one_key_in_it(host):
    def work(number):
        os.environ["HEXGATE_HOME"] = f"host-{number}"
        try:
            return bool(Control().ban(user=f"user-{number}"))
        except HexgateError:
            return False

    assert sum(race(4, work)) == len(signers(Control())) == 1


def test_processes_of_one_host_share_the_first_key(host):
    assert all(race(4, lambda number: bool(Control().ban(user=f"user-{number}"))))
    assert len(signers(Control())) == 1


def test_home_keys_that_already_sign_the_store_go_on_and_can_be_rotated(host):
    keys = {name: SigningKey() for name in ("first", "second")}
    for name, key in keys.items():
        Path(name).mkdir()
        key.save(Path(name, "signing-key.pem"))
        Control(signing_key=key).ban(user=name)

    host("second")
    Control().ban(user="eve")
    new = Control().audit.rotate_key()
    Control().ban(user="bo")

    assert len(Control().bans()) == 4
    assert Control().audit.verify(public_keys=[new, *(key.did for key in keys.values())]).unsealed == 0


@pytest.mark.parametrize("new_runner", [False, True])
async def test_a_key_whose_file_is_deleted_stays_the_only_one(each_store, new_runner, cli):
    shop = Shop()
    runner = shop.runner(ALLOW)
    await ask(runner, refund(1))
    await runner.close()
    key = runner.control.audit.public_key
    shutil.rmtree(".hexgate")

    await ask(shop.runner(ALLOW) if new_runner else runner, refund(2))

    assert shop.done == [1, 2]
    assert cli("audit", "key").stdout.strip() == key
    assert Path(".hexgate/.gitignore").exists()


async def test_a_key_that_another_process_made_meanwhile_takes_over_and_the_log_stays_whole(cli):
    shop = Shop()
    runner = shop.runner(ALLOW)
    await ask(runner, refund(1))
    await runner.close()
    Path(".hexgate/signing-key.pem").unlink()
    key = cli("audit", "key").stdout.strip()

    await ask(runner, refund(2))

    assert runner.control.audit.public_key == key
    assert Control().audit.export(io.BytesIO()).unsealed == 0
