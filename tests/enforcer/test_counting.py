import time
from datetime import UTC, datetime, timedelta

import pytest

from hexgate import HexgateContext, Refuse
from hexgate.approvals import ApprovalError, binding
from hexgate.enforcer.attempts import Attempt, Kind, Step, Translation
from hexgate.enforcer.resumption import end_pause, held_call, note_pause
from hexgate.enforcer.witness import Witness
from hexgate.runtime import UsageError
from tests.enforcer.desk import ANA, HELD, OPEN, as_sent, desk

SECRET = {"pin": "4711-0815"}


def capped(constraint, more=""):
    return (
        f"{OPEN}tools:\n  pay: {{mode: approval_required, approvers: [lead], redact: [pin]}}\n"
        f"  drop: {{mode: deny}}\n  send: {{mode: allow, constraints: ['{constraint}']}}\n{more}"
    )


def stored(folder):
    return b"".join(each.read_bytes() for each in (folder / ".hexgate").glob("*.db*"))


async def resumed(at, request):
    *_, snapshot = await held_call(at.control, request, ANA, "app")
    await at.begin()
    at.run.carry_on(snapshot)


async def call_a_tool(at):
    await at.admit("read")


async def be_denied(at):
    await at.admit("drop")


async def use_tokens(at):
    await at.gate.count(at.run, {"total_tokens": 5})


async def fail(at):
    await at.gate.finish(at.run, await at.admit("read"), error=OSError())


async def ask_for_approval(at):
    await at.admit("pay", {"n": 2})


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize(
    ("constraint", "spend"),
    [
        ('"read" not in run.tools_used', call_a_tool),
        ("run.denials < 1", be_denied),
        ("run.total_tokens < 5", use_tokens),
        ("run.errors < 1", fail),
    ],
)
async def test_a_count_of_the_run_holds_and_waiting_for_approval_does_not_reset_it(constraint, spend, held):
    at = await desk(capped(constraint))
    assert await at.lets("send")
    request = await at.granted()
    await spend(at)
    if held:
        await at.gate.end(at.run)
        await resumed(at, request)
    assert not await at.lets("send")


async def test_requests_are_counted():
    at = await desk(capped("run.approvals < 1"))
    assert await at.lets("send")
    await ask_for_approval(at)
    assert not await at.lets("send")


async def test_a_resumed_run_keeps_the_calls_of_all_its_parts():
    at = await desk(capped("run.calls_of_this_tool < 2"))
    assert await at.lets("send")
    request = await at.granted()
    await at.gate.end(at.run)
    await resumed(at, request)
    assert [await at.lets("send") for _ in range(2)] == [True, False]


async def test_two_resumptions_of_one_run_see_each_others_calls_at_once():
    at = await desk(capped("run.calls_of_this_tool < 1"))
    request = await at.granted()
    await resumed(at, request)
    first = at.run
    await resumed(at, request)
    assert await at.lets("send")
    at.run = first
    assert not await at.lets("send")


@pytest.mark.parametrize("root", ["user_usage", "agent_usage"])
@pytest.mark.parametrize(
    ("metric", "spend"),
    [
        ("tool_calls", call_a_tool),
        ("denials", be_denied),
        ("total_tokens", use_tokens),
        ("invocations", be_denied),
    ],
)
async def test_another_run_sees_usage_before_the_first_has_ended(root, metric, spend):
    at = await desk(capped(f"{root}.{metric}_1h < 1"))
    await spend(at)
    assert not await (await at.begin()).lets("send")


async def test_usage_that_one_policy_does_not_read_is_stored_for_another_when_the_run_ends():
    at, strict = await desk(), await desk(capped("user_usage.tool_calls_1h < 2"))
    assert await strict.lets("send")
    await call_a_tool(at)
    await at.gate.end(at.run)
    assert not await strict.lets("send")


@pytest.mark.parametrize(("step", "mode"), [("agent.run", "allow"), ("agent.handoff:a", "deny")])
async def test_a_run_that_was_admitted_counts_as_an_invocation(step, mode):
    at = await desk(capped("user_usage.invocations_1h < 1", "admission: {mode: allow}\nagents: {a: {}}"))
    assert await at.lets(step, kind=Kind.ENTRY) is (mode == "allow")
    assert not await (await at.begin()).lets("send")


async def test_a_limit_is_spent_and_the_other_facts_are_still_read():
    rule = "{mode: allow, limits: [{calls: 2, per: user}], constraints: ['run.tool_calls < 1']}"
    at = await desk(f"tools: {{pay: {rule}}}")
    assert [await at.lets(), await at.lets()] == [True, False]
    assert [await (await at.begin()).lets() for _ in range(2)] == [True, False]


@pytest.mark.parametrize("shadow", [False, True])
async def test_a_resumed_call_runs_only_on_its_own_unspent_grant(shadow):
    at = await desk(HELD)
    first, second = await at.granted(args={"n": 1}), await at.granted(args={"n": 2})
    at = await desk(HELD, shadow=shadow, approval_handler=lambda decision: True)
    assert not await at.lets(args={"n": 2}, grant=first)
    assert [await at.lets(args={"n": 2}, grant=second) for _ in range(2)] == [True, False]
    assert at.control.requests() == []


async def test_only_a_retraced_call_that_was_approved_passes_without_a_grant():
    at = await desk(OPEN + "tools: {'p*': {mode: approval_required}}")
    await at.granted("pack")
    assert await at.lets("pack")
    request = await at.granted("pay")
    await resumed(at, request)
    assert await at.lets("pack", retraced=True)
    assert not await at.lets("pack")
    assert not await at.lets("post", retraced=True)


async def test_a_call_that_ran_without_approval_is_not_retraced_as_approved():
    tiers = "[{mode: allow, constraints: ['args.n < 5']}, {mode: approval_required}]"
    at = await desk(OPEN + f"tools: {{pay: {tiers}}}")
    assert await at.lets(args={"n": 1})
    await resumed(at, await at.granted(args={"n": 8}))
    assert not await at.lets(args={"n": 9}, retraced=True)


async def test_a_request_resumes_only_for_its_own_user_session_and_application_once_approved():
    at = await desk(HELD)
    request, pending = await at.granted(), (await at.admit(args={"n": 2})).decision.request_id
    for id, caller, app in [
        (request, HexgateContext(user_id="bob", session_id="s1"), "app"),
        (request, HexgateContext(user_id="ana", session_id="s2"), "app"),
        (request, ANA, "other"),
        (pending, ANA, "app"),
        (await at.granted(args={"n": 3}, resumable=False), ANA, "app"),
    ]:
        with pytest.raises(ApprovalError):
            await held_call(at.control, id, caller, app)


@pytest.mark.parametrize(
    "where",
    [{"args": SECRET}, {"args": SECRET, "resumable": False}, {"trail": (Step("bot", "pay", SECRET),)}],
)
async def test_a_secret_in_a_held_call_or_on_the_way_to_it_is_not_stored(where, tmp_path):
    at = await desk(capped("args.n < 1"))
    await at.granted(**where)
    assert b"lead" in stored(tmp_path)
    assert SECRET["pin"].encode() not in stored(tmp_path)


@pytest.mark.parametrize("handler", [None, lambda decision: True])
async def test_each_record_of_an_approved_call_names_its_caller_and_request(handler):
    at = await desk(HELD, approval_handler=handler)
    if not handler:
        await at.granted()
    ticket = await at.admit()
    await at.gate.finish(at.run, ticket)
    await at.gate.end(at.run)
    for kind in ("request", "answer", "decision", "outcome"):
        record = at.records(kind)[-1]
        assert (record["user"], record["tool"], record["request"]) == (
            "ana",
            "pay",
            ticket.decision.request_id,
        )
    assert at.is_sealed()


async def test_a_decision_records_its_root_route_facts_and_what_was_masked():
    at = await desk("tools: {pay: {mode: allow, redact: [pin], constraints: ['run.errors < 1']}}")
    await at.admit(agent="child", translate=lambda args: Translation(SECRET, SECRET, "skill:a"))
    (record,) = at.records()
    assert (record["root"], record["route"], record["facts"]) == ("bot", "skill:a", {"run.errors": 0})
    assert record["masked"]


async def test_a_call_that_ends_after_its_run_is_recorded_and_sealed():
    at = await desk()
    ticket = await at.admit()
    await at.gate.end(at.run)
    await at.gate.finish(at.run, ticket, error=OSError("down"))
    assert [each["error"] for each in at.records("outcome")] == ["OSError: down"]
    assert at.is_sealed()


async def test_a_note_is_recorded_and_closing_the_gate_seals_it():
    at = await desk()
    await at.gate.note(at.run, "rewind", {"to": "run0"})
    await at.gate.close()
    assert [each["to"] for each in at.records("rewind")] == ["run0"]
    assert at.is_sealed()


async def test_what_a_person_does_is_recorded_and_sealed_at_once():
    at = await desk(HELD)
    request = (await at.admit()).decision.request_id
    at.control.deny(request, user="dana", roles=["lead"])
    at.control.ban(tool="drop")
    at.control.unban(tool="drop")
    assert at.is_sealed()
    assert [len(at.records(kind)) for kind in ("answer", "ban", "unban")] == [1, 1, 1]
    assert (await at.admit()).decision.outcome == "deny"


@pytest.mark.parametrize("per", ["agent", "session"])
async def test_a_budget_is_kept_for_the_agent_that_calls_and_for_each_session(per):
    at = await desk(f"tools: {{pay: {{mode: allow, limits: [{{calls: 1, per: {per}}}]}}}}")
    assert [await at.lets(agent="child") for _ in range(2)] == [True, False]
    assert await (await at.begin(HexgateContext(user_id="ana", session_id="s2"))).lets(agent="other")


async def test_what_fails_after_the_last_stored_count_is_kept_for_the_resumption():
    at = await desk(capped("run.errors < 1"))
    request, ticket = await at.granted(), await at.admit("read")
    await at.gate.flush(at.run)
    await at.gate.finish(at.run, ticket, error=OSError())
    await at.gate.end(at.run)
    await resumed(at, request)
    assert not await at.lets("send")


async def test_a_resumed_run_adds_its_own_counts_and_successes_to_the_earlier_ones():
    at = await desk(capped('run.denials < 2 and "check" in run.tools_succeeded'))
    await at.gate.finish(at.run, await at.admit("check"))
    await be_denied(at)
    await resumed(at, await at.granted())
    assert await at.lets("send")
    await be_denied(at)
    assert not await at.lets("send")


async def test_the_steps_after_a_held_call_wait_until_every_request_is_spent():
    at = await desk(HELD)
    first, second = await at.granted(args={"n": 1}), await at.granted(args={"n": 2})
    assert at.run.waiting.keys() == {first, second}
    await resumed(at, first)
    assert await at.lets(args={"n": 1}, grant=first)
    assert at.run.waiting.keys() == {second}


async def test_a_resumed_call_that_is_refused_says_so_to_the_steps_around_it():
    at = await desk(HELD)
    attempt = Attempt("pay", "bot", {}, as_sent, grant="gone")
    await at.gate.admit(at.run, attempt)
    assert "is spent" in attempt.refusal


async def test_a_run_is_sealed_though_its_counts_could_not_be_stored():
    class Failing(Witness):
        def unsaved(self):
            return lambda tx: 1 / 0

    at = await desk()
    at.run.witnesses.append(Failing())
    await at.admit()
    await at.gate.end(at.run)
    assert at.is_sealed()


async def test_pruning_up_to_a_future_date_keeps_a_refusal_that_still_stands():
    at = await desk(HELD)
    at.control.deny((await at.admit()).decision.request_id, user="dana", roles=["lead"])
    await at.gate.end(at.run)
    at.control.prune(datetime.now(UTC) + timedelta(days=2))
    assert (await (await at.begin()).admit()).decision.outcome == "deny"


async def test_a_secret_in_a_persons_reason_is_masked():
    at, token = await desk(HELD), "ghp_" + "a1B2" * 9
    at.control.deny((await at.admit()).decision.request_id, user="dana", roles=["lead"], reason=token)
    at.control.ban(tool="drop", reason=token)
    (answer,), (ban,) = at.records("answer"), at.records("ban")
    assert token not in answer["reason"] + ban["reason"]


@pytest.mark.parametrize("duration", [timedelta(0), timedelta(hours=-1)])
async def test_a_ban_that_would_have_lapsed_already_is_an_error(duration):
    with pytest.raises(UsageError):
        (await desk()).control.ban(tool="pay", duration=duration)


@pytest.fixture
def wait(monkeypatch):
    """Moves both clocks on."""

    def skip(seconds):
        for name, clock in (("time", time.time), ("monotonic", time.monotonic)):
            monkeypatch.setattr(time, name, lambda clock=clock: clock() + seconds)

    return skip


async def test_the_time_of_a_run_adds_up_over_its_parts(wait):
    at = await desk(capped("run.elapsed_seconds < 100"))
    wait(60)
    await resumed(at, await at.granted())
    assert await at.lets("send")
    wait(60)
    assert not await at.lets("send")


async def test_a_run_older_than_the_window_takes_no_other_runs_invocation_for_its_own(wait):
    at = await desk(capped("user_usage.invocations_5m < 1"))
    assert await at.lets("send")
    first = at.run
    wait(900)
    assert await (await at.begin()).lets("send")
    at.run = first
    assert not await at.lets("send")


async def test_what_a_run_uses_after_a_pause_is_stored_too():
    at = await desk()
    await at.gate.flush(at.run)
    await call_a_tool(at)
    await at.gate.end(at.run)
    assert not await (await desk(capped("user_usage.tool_calls_1h < 1"))).lets("send")


async def test_later_steps_also_wait_for_a_request_that_another_resumption_has_opened():
    at = await desk(HELD)
    request = await at.granted()
    await resumed(at, request)
    first = at.run
    await resumed(at, request)
    later = await at.granted(args={"n": 2})
    at.run = first
    assert await at.lets(grant=request)
    assert at.run.waiting.keys() == {later}


async def test_the_store_holds_no_digest_that_would_confirm_a_guess_at_a_secret(tmp_path):
    at = await desk(capped("args.n < 1"))
    for args, is_stored in (({"n": 1}, True), (SECRET, False)):
        call = (await at.admit(args=args)).decision.call
        guess = binding.fingerprint(binding.canonical(call, "app", args), None)
        assert (guess.encode() in stored(tmp_path)) is is_stored


async def test_the_application_hears_of_each_new_request_once():
    heard = []
    at = await desk(HELD, on_approval_request=heard.append)
    ids = {(await at.admit()).decision.request_id for _ in range(2)}
    assert [each.id for each in heard] == list(ids)


async def test_a_paused_run_goes_on_as_itself_and_no_other():
    at = await desk(HELD)
    await resumed(at, await at.granted())
    await note_pause(at.control, at.run)

    await at.begin()
    await end_pause(at.control, at.run)

    assert at.run.id == at.run.invocation


async def test_spending_an_earlier_grant_leaves_the_runs_own_request_waiting():
    at = await desk(HELD)
    await at.granted("pay", {"n": 1})
    await at.begin()
    held = (await at.admit("pay", {"n": 2})).decision.request_id

    assert await at.lets("pay", {"n": 1})
    assert list(at.run.waiting) == [held]


async def test_a_decision_records_the_attributes_that_it_was_made_on():
    at = await desk()
    await at.begin(HexgateContext(user_id="ana", attributes={"team": "ops"}))
    await at.admit()

    assert at.records()[-1]["attributes"] == {"team": "ops"}


async def test_a_guard_with_a_setting_still_runs_before_the_call():
    def cap(call, most=5):
        return Refuse("too much") if call.args["n"] > most else None

    at = await desk(guards=[cap])

    assert [await at.lets("pay", {"n": n}) for n in (5, 6)] == [True, False]
