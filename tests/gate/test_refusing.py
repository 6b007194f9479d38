import pytest

from hexgate.gate.action import Form, as_sent
from hexgate.gate.guards import Refuse, Rewrite
from hexgate.gate.observer import Content, Observer, Source
from hexgate.runtime import UsageError
from tests.gate.harness import HELD, OPEN, Harness, control_tool, started

CLOSED = "tools: {other: {mode: allow}}\n"
USAGE = OPEN + "constraints: ['user_usage.total_tokens_1h < 10']\n"


def readable_unless_marked(args):
    if "unreadable" in args:
        raise ValueError
    return as_sent(args)


class Broken(Observer):
    async def observe(self, content):
        if content.source is Source.MEMORY:
            raise OSError


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize("subject", [{"user": "ana"}, {"agent": "bot"}, {"agent": "team"}, {"tool": "pay"}])
async def test_a_ban_binds_in_shadow_mode_too_and_stops_the_run_of_its_user_or_root(subject, shadow):
    at = await started(shadow=shadow)
    at.control.ban(**subject)
    assert not await at.lets(agent="child", within=("team",))
    assert bool(at.run.stop_message) is (subject in ({"user": "ana"}, {"agent": "bot"}))


async def test_a_step_that_needs_no_rule_obeys_bans_and_the_end_of_its_run():
    at, how = await started(CLOSED), {"tool": control_tool(), "form": Form.OPAQUE_START}
    assert await at.lets(**how)
    at.control.ban(agent="child")
    assert not await at.lets(agent="child", **how)
    await at.run.end()
    assert not await at.lets(**how)


@pytest.mark.parametrize("kind", Form)
async def test_every_kind_of_step_obeys_the_policy(kind):
    assert not await (await started(CLOSED)).lets(form=kind)


async def test_a_call_that_needs_no_rule_is_still_recorded():
    at = await started(CLOSED)
    assert await at.lets(control_tool())
    assert [each["tool"] for each in at.records()] == ["pay"]


@pytest.mark.parametrize("kind", Form)
@pytest.mark.parametrize("last_look", ["none", "no bans", "a ban"])
async def test_with_the_store_down_only_a_model_starts_and_only_if_nobody_was_banned(
    kind, last_look, monkeypatch
):
    at = await started()
    if last_look != "none":
        await at.lets(control_tool(), form=Form.START)
    if last_look == "a ban":
        at.control.ban(user="someone else")
        await at.call("read")
    at.break_store(monkeypatch)

    assert await at.lets(control_tool(), form=kind) is (kind is Form.START and last_look == "no bans")


async def test_an_obstacle_refuses_a_call_that_the_policy_allows():
    assert not await (await started()).lets(obstacle="it cannot be watched")


async def test_a_run_that_starts_under_an_outdated_policy_runs_nothing(monkeypatch):
    async def outdated():
        return "its policy is too old"

    at = Harness()
    monkeypatch.setattr(at.enforcer.source, "refresh", outdated)
    assert not await (await at.begin()).lets()


async def test_a_run_whose_reading_could_not_be_tracked_runs_nothing_more():
    at = await started(observers=[Broken()])
    await lose_track(at)
    assert not await at.lets()


async def test_a_run_whose_usage_could_not_be_stored_runs_nothing_more(monkeypatch):
    at = await started(USAGE)
    with monkeypatch.context() as patch:
        at.break_store(patch)
        await at.run.count({"total_tokens": 1})
    assert not await at.lets()


@pytest.mark.parametrize("guards", [[], [lambda call: Rewrite({})], [lambda call: None]])
async def test_arguments_that_cannot_be_read_are_refused_whatever_a_guard_says(guards):
    at = await started(guards=guards)
    assert not await at.lets(args={"unreadable": 1}, translate=readable_unless_marked)


async def test_a_rewrite_that_cannot_be_read_is_refused():
    at = await started(guards=[lambda call: Rewrite({"unreadable": 1})])
    assert not await at.lets(translate=readable_unless_marked)


@pytest.mark.parametrize("guard", [lambda call: call.args.update(n=9), lambda call: Rewrite({"n": 9})])
async def test_the_policy_judges_what_a_guard_changed(guard):
    at = await started(OPEN + "constraints: ['args.n < 5']", guards=[guard])
    assert not await at.lets(args={"n": 1})


async def test_switching_one_guard_off_leaves_the_others_on():
    def idle(call):
        return None

    def before(call):
        return Refuse("no") if call.tool == "pay" else None

    def after(call, result):
        return Refuse("no")

    switches = "guards: {idle: {enabled: false}, before: {enabled: true}}"
    at = await started(OPEN + switches, guards=[idle, before, after])
    assert not await at.lets()
    assert "withheld" in (await at.call("read", gives="secret")).text
    await at.run.end()
    assert "refused it: no" in at.records("outcome")[0]["withheld"]


@pytest.mark.parametrize("options", [{"shadow": "false"}, {"approval_handler": True}])
def test_an_option_of_the_wrong_type_is_an_error(options):
    with pytest.raises(UsageError):
        Harness(**options)


async def end(at):
    await at.run.end()


async def lose_track(at):
    await at.run.observe(Content(Source.MEMORY, "text"))


@pytest.mark.parametrize("halt", [end, lose_track])
async def test_approval_that_comes_after_its_run_has_ended_or_stopped_runs_nothing(halt):
    async def handler(decision):
        await halt(at)
        return True

    at = await started(HELD, [Broken()], approval_handler=handler)
    assert not await at.lets()


@pytest.mark.parametrize("halt", [end, lose_track])
async def test_a_call_whose_run_ends_or_stops_while_its_facts_are_gathered_does_not_run(halt):
    class Slow(Observer):
        supplies = "slow"

        async def gather(self, action, call, plan):
            await halt(at)

    at = await started(observers=[Slow(), Broken()])
    assert not await at.lets()


@pytest.mark.parametrize("recorded", [True, False])
async def test_refused_calls_count_towards_stopping_the_model(recorded, monkeypatch):
    at = await started(CLOSED)
    if not recorded:
        at.break_store(monkeypatch)
    for _ in range(8):
        assert not at.run.stop_message
        await at.call()
        at.run.next_turn()
    assert "8 times" in at.run.stop_message


async def test_a_tool_that_the_provider_runs_cannot_spend_a_grant_or_open_a_request():
    at = await started(HELD)
    await at.granted()
    assert not await at.lets(form=Form.OFFER)
    assert not await at.lets(args={"n": 1}, form=Form.OFFER)
    assert at.control.requests() == []


async def test_a_guard_after_the_tool_that_is_switched_off_does_not_run_and_the_rest_do():
    def idle(call, result):
        return Refuse("no")

    at = await started(
        OPEN + "guards: {idle: {enabled: false}}", guards=[idle, lambda call, result: Rewrite("x")]
    )
    assert await at.call(gives="secret") == "x"
