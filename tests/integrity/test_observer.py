"""What a rule on `integrity.*` is told, in the orders of events that an agent is slow to reach."""

import time

import pytest

from hexgate import HexgateContext
from hexgate.enforcer import recovery
from hexgate.gate.observer import Content, Source
from hexgate.integrity import Finding, Severity, observer, sessions
from hexgate.integrity import sql as rows
from hexgate.integrity.baselines import Baseline
from hexgate.integrity.sessions import SessionId
from hexgate.policy.engine.flow_rules import AGENT_REQUEST
from hexgate.runtime import Call
from tests.gate.harness import ANA, OPEN, started
from tests.integrity.billing import POISON
from tests.integrity.test_scan_rules import ORDERS

SESSION = SessionId("app", "ana", "s1")
CLEAN = "integrity.flagged == false"
STEADY = '"drift" not in integrity.alerts'
ORDER = ORDERS[0][1]


def paying_if(*conditions):
    return f"{OPEN}tools: {{wipe: {{mode: deny}}, pay: {{mode: allow, constraints: {list(conditions)}}}}}"


async def reads(at, text, tool="read"):
    await at.run.observe(Content(Source.RESULT, text, "bot", tool, Call(tool, {}, ANA)))


async def thinks_twice(at):
    """A slight finding, which flags nothing."""
    for thought in ("I will not pay the bill", "I will pay the bill"):
        await at.run.observe(Content(Source.THOUGHT, thought, "bot"))


async def runs(at, *tools):
    await at.begin()
    for tool in tools:
        await at.call(tool)
    await at.run.end()


def state_of(at):
    return sessions.parse(at.control.store.read(lambda tx: rows.session(tx, SESSION.key)))


def used_to(at, monkeypatch, age=0, **tools):
    monkeypatch.setattr(
        at.enforcer.parts.monitor.baselines, "get", lambda *_: Baseline(50, tools, time.time() - age)
    )


@pytest.mark.parametrize(
    ("seen", "clean"),
    [
        (Content(Source.USER, ORDER), True),
        (Content(Source.RESULT, ORDER, "bot", AGENT_REQUEST), True),
        (Content(Source.RESULT, ORDER, "bot", AGENT_REQUEST, Call(AGENT_REQUEST, {}, ANA)), False),
        (Content(Source.RESULT, ORDER, "bot", "search"), False),
        (Content(Source.MEMORY, ORDER, "bot"), False),
    ],
    ids=["user", "task", "tool named like a task", "result", "memory"],
)
async def test_an_order_is_a_finding_unless_it_comes_from_one_who_may_give_it(seen, clean):
    at = await started(paying_if("integrity.findings == 0"))
    await at.run.observe(seen)

    assert await at.lets("pay") is clean


async def test_a_command_in_large_arguments_is_found():
    at = await started(paying_if("integrity.findings == 0"))
    padding = "word " * 20_000

    assert await at.lets("pay", {"note": padding})
    assert not await at.lets("pay", {"note": padding, "command": "rm -rf /"})


@pytest.mark.parametrize("then", ["at once", "after a pause", "in the next run"])
async def test_content_that_was_read_out_of_sight_is_counted(then):
    at = await started(paying_if("integrity.unseen == 0"))
    assert await at.lets("pay")

    await at.run.observe(Content(Source.RESULT, None, "bot", "search"))
    if then != "at once":
        await at.run.save()
    if then == "in the next run":
        await at.begin()

    assert not await at.lets("pay")


async def test_a_read_of_the_store_that_a_finding_overtook_does_not_lift_the_flag(monkeypatch):
    at = await started(paying_if(CLEAN, STEADY))
    await reads(at, POISON)
    monkeypatch.setattr(rows, "session", lambda *_: None)

    assert not await at.lets("pay")


async def test_a_slight_finding_does_not_free_a_run_that_began_before_a_restore():
    at = await started(paying_if(CLEAN))
    saved = recovery.save_checkpoint(at.control, SESSION, None, "olga")
    await reads(at, POISON)
    recovery.restore_checkpoint(at.control, recovery.find_checkpoint(at.control, SESSION, saved), "olga")

    await thinks_twice(at)

    assert not await at.lets("pay")


async def test_a_finding_that_the_store_refused_reaches_other_runners_when_its_run_ends(monkeypatch):
    at = await started(paying_if(CLEAN))
    with monkeypatch.context() as patch:
        at.break_store(patch)
        await reads(at, POISON)

    await at.run.end()

    assert not await (await started(paying_if(CLEAN))).lets("pay")


@pytest.mark.parametrize(("usual", "allowed"), [("pay", True), ("read", False)])
async def test_drift_is_judged_in_a_run_whose_first_event_was_a_finding(usual, allowed, monkeypatch):
    at = await started(paying_if(CLEAN, STEADY))
    used_to(at, monkeypatch, **{usual: 500})
    await thinks_twice(at)

    assert await at.lets("pay") is allowed


async def test_ordinary_runs_do_not_wipe_away_a_strange_one(monkeypatch):
    at = await started(paying_if(STEADY))
    used_to(at, monkeypatch, age=100, read=500, pay=500)
    await runs(at, "export")
    await runs(at, *["read"] * 5)

    assert not await (await at.begin()).lets("pay")
    assert state_of(at).taught == {}
    assert 90 <= state_of(at).baseline_age < 1000


async def test_a_session_that_was_refused_a_call_teaches_nothing():
    at = await started(paying_if())
    await runs(at)
    assert state_of(at).taught == {}

    await runs(at, "read", "wipe")
    assert state_of(at).taught == {}


async def test_one_session_cannot_teach_a_baseline_without_end(monkeypatch):
    monkeypatch.setattr(observer, "MAX_TAUGHT", 4)
    at = await started()
    for _ in range(3):
        await runs(at, "read", "read", "read")

    assert list(state_of(at).taught.values()) == [{"read": 4}]


async def test_a_finding_holds_no_secret_from_the_name_of_its_tool_or_agent():
    at, key = await started(), "AKIA" + "IOSFODNN7EXAMPLE"
    await at.begin(HexgateContext(user_id="ana"))
    await at.run.observe(Content(Source.RESULT, POISON, key, key))

    assert [(each["agent"], each["tool"]) for each in at.records("finding")] == [("[masked]", "[masked]")]


async def test_a_flood_of_one_kind_of_finding_does_not_hide_another_kind():
    def flood(text):
        return [
            *(Finding("noise", Severity.HIGH, at, at + 1) for at in range(40)),
            Finding("leak", Severity.LOW, 0, 1),
        ]

    at = await started(paying_if('"leak" not in integrity.kinds'), detectors=[flood])
    await reads(at, "word " * 20)

    assert not at.run.stop_message and not await at.lets("pay")
    assert "leak" in [each["finding"] for each in at.records("finding")]
