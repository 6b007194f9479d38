import json

from click.testing import CliRunner

from hexgate.cli import main
from tests.integrity.billing import POISON, Billing
from tests.support.agents import caller, turn


def report(*arguments):
    return CliRunner().invoke(main, ["report", *arguments])


async def two_sessions():
    runner = Billing(POISON).runner()
    await turn(runner, caller(session="calm"), "pay")
    await turn(runner, caller(user="bo\x1b[2J", session="odd"), "read pay")
    return runner


async def test_the_list_shows_each_session_and_exits_1_on_an_alert(each_store):
    await two_sessions()

    shown = report()

    assert shown.exit_code == 1
    assert [line.split()[0] for line in shown.output.splitlines()[1:3]] == ["odd", "calm"]
    assert "Sessions: 2, of which 1 flagged" in shown.output
    assert "Chain: intact" in shown.output
    assert "\x1b" not in shown.output
    assert report("--user", "ana").exit_code == 0
    assert "calm" not in report("--flagged").output


async def test_one_session_is_shown_with_its_evidence_findings_and_agents(each_store):
    await two_sessions()

    text = report("--session", "odd").output
    (session,) = json.loads(report("--session", "odd", "--json").output)["sessions"]

    assert all(
        part in text for part in ("alert (findings)", "prompt_injection", "held 1", "LlmAgent", "unknown")
    )
    assert (session["findings"][0]["tool"], session["scores"]["behavioural"]["value"]) == ("read", None)


async def test_a_changed_log_is_reported_as_broken():
    runner = await two_sessions()
    runner.control.store.write(
        lambda tx: tx.execute("UPDATE hexgate_records SET line = replace(line, 'odd', 'old')")
    )

    shown = report("--session", "calm")

    assert shown.exit_code == 1
    assert "Chain: broken (record" in shown.output


async def test_a_missing_store_or_session_is_an_error():
    assert report().exit_code == 2
    await two_sessions()

    shown = report("--session", "nope")

    assert shown.exit_code == 2
    assert "there is no session 'nope'" in shown.output
