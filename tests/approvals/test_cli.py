import json

from hexgate import Control
from tests.approvals.shop import Shop, ask, refund, resume


async def test_a_person_lists_reads_and_answers_requests(cli, each_store):
    shop = Shop()
    runner = shop.runner()
    await ask(runner, refund(1, note="\x1b[2J\u202e password=hunter22"), refund(2))
    second, first = (each["id"] for each in json.loads(cli("approvals", "list", "--json").stdout))

    shown = cli("approvals", "show", first).stdout
    assert "--unmask" in shown and "hunter22" not in shown
    assert all(line.isprintable() for line in (shown + cli("approvals", "list").stdout).split("\n"))
    assert "hunter22" in cli("approvals", "show", first, "--unmask").stdout

    refused = cli("approvals", "approve", first, "--as", "ana", "--role", "lead")
    assert (refused.returncode, "own request" in refused.stderr) == (1, True)
    assert cli("approvals", "approve", first, "--as", "dana", "--role", "lead").returncode == 0
    assert (
        cli("approvals", "deny", second, "--as", "dana", "--role", "lead", "--reason", "no way").returncode
        == 0
    )

    await resume(runner, first)
    assert "no way" in (await ask(runner, refund(2)))[0]
    assert shop.done == [1]


def test_with_no_store_the_commands_say_so_and_make_none(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("HEXGATE_HOME")
    for command in (["approvals", "list"], ["ban", "--user", "ana"]):
        done = cli(*command)
        assert (done.returncode, "there is no store" in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_a_ban_can_come_before_the_first_run_in_a_home_that_is_named(cli):
    done = cli("ban", "--user", "ana")

    assert (done.returncode, "no agent has made a call" in done.stderr) == (0, True)
    assert [(ban.kind, ban.name) for ban in Control().bans()] == [("user", "ana")]
