import asyncio

import pytest

from hexgate.enforcer.attempts import Kind, Translation
from hexgate.enforcer.guards import Refuse, Rewrite
from hexgate.enforcer.witness import Seen, Source, Witness
from hexgate.runtime import FREE, UsageError
from tests.enforcer.desk import HELD, OPEN, Desk, as_sent, desk

CLOSED = "tools: {other: {mode: allow}}\n"
USAGE = OPEN + "constraints: ['user_usage.total_tokens_1h < 10']\n"


def free(args):
    return Translation({}, {}, FREE)


def readable_unless_marked(args):
    if "unreadable" in args:
        raise ValueError
    return as_sent(args)


class Broken(Witness):
    async def observe(self, seen):
        raise OSError


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize("subject", [{"user": "ana"}, {"agent": "bot"}, {"agent": "team"}, {"tool": "pay"}])
async def test_a_ban_binds_in_shadow_mode_too_and_stops_the_run_of_its_user_or_root(subject, shadow):
    at = await desk(shadow=shadow)
    at.control.ban(**subject)
    assert not await at.lets(agent="child", within=("team",))
    assert bool(at.run.stopped) is (subject in ({"user": "ana"}, {"agent": "bot"}))


@pytest.mark.parametrize("how", [{"settled": True}, {"kind": Kind.ENTRY, "translate": free}])
async def test_a_step_that_needs_no_rule_obeys_bans_and_the_end_of_its_run(how):
    at = await desk(CLOSED)
    assert await at.lets(**how)
    at.control.ban(agent="child")
    assert not await at.lets(agent="child", **how)
    await at.gate.end(at.run)
    assert not await at.lets(**how)


@pytest.mark.parametrize("kind", Kind)
async def test_every_kind_of_step_obeys_the_policy(kind):
    assert not await (await desk(CLOSED)).lets(kind=kind)


async def test_a_call_that_needs_no_rule_is_still_recorded():
    at = await desk(CLOSED)
    assert await at.lets(translate=free)
    assert [each["tool"] for each in at.records()] == ["pay"]


@pytest.mark.parametrize("kind", Kind)
@pytest.mark.parametrize("last_look", ["none", "no bans", "a ban"])
async def test_with_the_store_down_only_a_model_starts_and_only_if_nobody_was_banned(
    kind, last_look, monkeypatch
):
    at = await desk()
    if last_look != "none":
        await at.lets(kind=Kind.PASSAGE, translate=free)
    if last_look == "a ban":
        at.gate.control.ban(user="someone else")
        await at.admit("read")
    at.break_store(monkeypatch)

    assert await at.lets(kind=kind, translate=free) is (kind is Kind.PASSAGE and last_look == "no bans")


async def test_an_obstacle_refuses_a_call_that_the_policy_allows():
    assert not await (await desk()).lets(obstacle="it cannot be watched")


async def test_a_run_that_starts_under_an_outdated_policy_runs_nothing(monkeypatch):
    async def outdated():
        return "its policy is too old"

    at = Desk()
    monkeypatch.setattr(at.gate.source, "refresh", outdated)
    assert not await (await at.begin()).lets()


async def test_a_run_whose_reading_could_not_be_tracked_runs_nothing_more():
    at = await desk()
    await lose_track(at)
    assert not await at.lets()


async def test_a_run_whose_usage_could_not_be_stored_runs_nothing_more(monkeypatch):
    at = await desk(USAGE)
    with monkeypatch.context() as patch:
        at.break_store(patch)
        await at.gate.count(at.run, {"total_tokens": 1})
    assert not await at.lets()


@pytest.mark.parametrize("guards", [[], [lambda call: Rewrite({})], [lambda call: None]])
async def test_arguments_that_cannot_be_read_are_refused_whatever_a_guard_says(guards):
    at = await desk(guards=guards)
    assert not await at.lets(args={"unreadable": 1}, translate=readable_unless_marked)


async def test_a_rewrite_that_cannot_be_read_is_refused():
    at = await desk(guards=[lambda call: Rewrite({"unreadable": 1})])
    assert not await at.lets(translate=readable_unless_marked)


@pytest.mark.parametrize("guard", [lambda call: call.args.update(n=9), lambda call: Rewrite({"n": 9})])
async def test_the_policy_judges_what_a_guard_changed(guard):
    at = await desk(OPEN + "constraints: ['args.n < 5']", guards=[guard])
    assert not await at.lets(args={"n": 1})


async def test_switching_one_guard_off_leaves_the_others_on():
    def idle(call):
        return None

    def before(call):
        return Refuse("no") if call.tool == "pay" else None

    def after(call, result):
        return Refuse("no")

    switches = "guards: {idle: {enabled: false}, before: {enabled: true}}"
    at = await desk(OPEN + switches, guards=[idle, before, after])
    assert not await at.lets()
    ticket = await at.admit("read")
    assert "withheld" in await at.gate.review(at.run, ticket, "secret")
    await at.gate.finish(at.run, ticket)
    await at.gate.end(at.run)
    assert "refused it: no" in at.records("outcome")[0]["withheld"]


@pytest.mark.parametrize("options", [{"shadow": "false"}, {"approval_handler": True}])
def test_an_option_of_the_wrong_type_is_an_error(options):
    with pytest.raises(UsageError):
        Desk(**options)


async def end(at):
    await at.gate.end(at.run)


async def lose_track(at):
    at.run.witnesses.append(Broken())
    await at.gate.observe(at.run, Seen(Source.RESULT, "text"))
    at.run.witnesses.pop()


@pytest.mark.parametrize("halt", [end, lose_track])
async def test_approval_that_comes_after_its_run_has_ended_or_stopped_runs_nothing(halt):
    async def handler(decision):
        await halt(at)
        return True

    at = await desk(HELD, approval_handler=handler)
    assert not await at.lets()


@pytest.mark.parametrize("halt", [end, lose_track])
async def test_a_call_whose_run_ends_or_stops_while_its_facts_are_gathered_does_not_run(halt):
    class Slow(Witness):
        async def gather(self, call, plan):
            await halt(at)

    at = await desk()
    at.run.witnesses.append(Slow())
    assert not await at.lets()


@pytest.mark.parametrize(
    "ending",
    [
        {"error": OSError()},
        {"error": asyncio.CancelledError()},
        {"result": {"error": "no"}},
        {"result": {"isError": True}},
    ],
    ids=repr,
)
async def test_a_call_that_failed_or_was_cancelled_does_not_count_as_a_success(ending):
    at = await desk(OPEN + """tools: {pay: {mode: allow, constraints: ['"check" in run.tools_succeeded']}}""")
    await at.gate.finish(at.run, await at.admit("check"), **ending)
    assert not await at.lets()
    await at.gate.finish(at.run, await at.admit("check"), "fine")
    assert await at.lets()
    await at.gate.end(at.run)
    assert [each["status"] == "ok" for each in at.records("outcome")] == [False, True]


@pytest.mark.parametrize("recorded", [True, False])
async def test_refused_calls_count_towards_stopping_the_model(recorded, monkeypatch):
    at = await desk(CLOSED)
    if not recorded:
        at.break_store(monkeypatch)
    for _ in range(8):
        assert not at.run.stopped
        await at.admit()
        at.run.next_turn()
    assert "8 times" in at.run.stopped


async def test_a_tool_that_the_provider_runs_cannot_spend_a_grant_or_open_a_request():
    at = await desk(HELD)
    await at.granted()
    assert not await at.lets(kind=Kind.OFFER)
    assert not await at.lets(args={"n": 1}, kind=Kind.OFFER)
    assert at.control.requests() == []


async def test_a_guard_after_the_tool_that_is_switched_off_does_not_run_and_the_rest_do():
    def idle(call, result):
        return Refuse("no")

    at = await desk(
        OPEN + "guards: {idle: {enabled: false}}", guards=[idle, lambda call, result: Rewrite("x")]
    )
    assert await at.gate.review(at.run, await at.admit(), "secret") == "x"
