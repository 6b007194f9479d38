import json
from datetime import timedelta

import pytest
from google.adk.agents import SequentialAgent
from google.adk.tools import AgentTool

from hexgate import Control, HexgateError
from hexgate.testing import call
from tests.approvals.shop import Clock, Shop, ask, last_words, race, refund
from tests.support.agents import caller, records, runner_for, scripted, turn

pytestmark = pytest.mark.usefixtures("each_store")

OPEN = "default_policy: {mode: allow}"


@pytest.fixture
def shop():
    return Shop()


@pytest.mark.parametrize(("kind", "name"), [("user", "ana"), ("agent", "clerk"), ("tool", "refund")])
async def test_a_ban_from_another_process_stops_the_next_call_and_the_session_stays_usable(shop, kind, name):
    def second(request):
        race(1, lambda _: Control().ban(**{kind: name}, reason="incident 7"))
        return refund(2)

    runner = runner_for(shop.agent("clerk", refund(1), second), OPEN)
    events = await turn(runner)

    assert shop.done == [1]
    assert "incident 7" in records(runner, outcome="deny")[0]["reason"]
    assert (events[-1].error_code == "HEXGATE_RUN_STOPPED") == (kind != "tool")
    assert runner.control.unban(**{kind: name})
    await ask(runner, refund(3))
    assert shop.done == [1, 3]
    assert [records(runner, each)[0][kind] for each in ("ban", "unban")] == [name, name]


async def test_a_banned_user_never_reaches_the_model_even_in_shadow_mode(shop):
    runner = shop.runner(OPEN, shadow=True)
    runner.control.ban(user="ana")
    assert "banned" in last_words(await turn(runner))
    assert runner.agent.model.requests == []
    assert await ask(runner, refund(), context=caller(user="bo")) == ["refunded"]


@pytest.mark.parametrize(
    "around",
    [
        lambda child: scripted("root", call("transfer_to_agent", agent_name="child"), sub_agents=[child]),
        lambda child: scripted("root", call("child", request="x"), tools=[AgentTool(child)]),
        lambda child: SequentialAgent(name="root", sub_agents=[child]),
    ],
    ids=["transfer", "tool", "step"],
)
async def test_a_banned_child_does_not_start(shop, around):
    child = shop.agent("child", refund())
    runner = runner_for(around(child), OPEN)
    runner.control.ban(agent="child")
    await turn(runner)
    assert (child.model.requests, shop.done) == ([], [])


async def test_a_ban_lapses(shop, monkeypatch):
    clock = Clock(monkeypatch)
    runner = shop.runner(OPEN)
    runner.control.ban(tool="refund", duration=timedelta(hours=1))
    await ask(runner, refund(1))
    clock.skip(3601)
    await ask(runner, refund(2))
    assert (shop.done, runner.control.bans()) == ([2], [])


async def test_a_ban_placed_while_a_handler_decides_wins(shop):
    runner = shop.runner(
        "default_policy: {mode: approval_required}",
        approval_handler=lambda _: bool(Control().ban(user="ana")),
    )
    await ask(runner, refund())
    assert shop.done == []


@pytest.mark.parametrize("user", ["a\0b", "o'Brien; --", "\udcff", "José\n"])
def test_any_user_name_can_be_banned_and_the_log_still_verifies(user):
    control = Control()
    control.ban(user=user)
    assert [ban.name for ban in control.bans()] == [user]
    assert control.unban(user=user)
    control.audit.verify(public_keys=control.audit.public_key)


@pytest.mark.parametrize(
    "given",
    [{}, {"user": ""}, {"user": "a", "tool": "b"}, {"tool": "delete_*"}, {"user": "a", "duration": 60}],
)
def test_a_ban_that_would_not_do_what_it_says_is_an_error(given):
    with pytest.raises(HexgateError):
        Control().ban(**given)


async def test_the_command_line_bans_lists_and_lifts(shop, cli):
    runner = shop.runner(OPEN)
    await ask(runner, refund(1))
    assert (
        cli("ban", "--user", "ana", "--reason", "leak \x1b[2J", "--for", "1h", "--as", "dana").returncode == 0
    )
    await ask(runner, refund(2))
    (ban,) = json.loads(cli("bans", "--json").stdout)
    assert (ban["name"], ban["by"], round(ban["until"] - ban["since"])) == ("ana", "dana", 3600)
    assert "leak \\x1b[2J" in cli("bans").stdout
    assert [cli("unban", "--user", "ana").returncode for _ in range(2)] == [0, 1]
    await ask(runner, refund(3))
    assert shop.done == [1, 3]


async def test_banning_a_tool_that_was_never_called_says_so(cli):
    await ask(Shop().runner("default_policy: {mode: allow}"), refund(1))

    assert "no recent call is to `refnd`" in cli("ban", "--tool", "refnd").stderr
    assert cli("ban", "--tool", "refund").stderr == ""


@pytest.mark.parametrize(("kind", "wrong", "right"), [("user", "ana\r", "ana"), ("agent", "Clerk", "clerk")])
async def test_banning_a_user_or_an_agent_that_made_no_call_says_so(cli, kind, wrong, right):
    await turn(runner_for(scripted("clerk", call("refund")), ""))

    assert f"no recent call is by the {kind} `{wrong[:3]}" in cli("ban", f"--{kind}", wrong).stderr
    assert cli("ban", f"--{kind}", right).stderr == ""


@pytest.mark.parametrize("each_store", ["postgres"], indirect=True)
async def test_a_banned_user_reaches_no_model_while_the_store_is_down(postgres):
    agent = scripted("clerk", "Hello.")
    runner = runner_for(agent, OPEN)
    Control().ban(user="ana")

    postgres.stop()
    try:
        events = await turn(runner)
    finally:
        postgres.start()

    assert last_words(events).startswith("[policy_denied] The agent did not start")
    assert not agent.model.requests
    assert last_words(await turn(runner, caller(user="bo"))) == "Hello."
