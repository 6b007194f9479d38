import time
from datetime import UTC, datetime, timedelta

import pytest

from hexgate import HexgateContext, Refuse
from hexgate.approvals import ApprovalError, binding
from hexgate.gate.action import Form
from hexgate.gate.observer import Observer
from hexgate.runtime import UsageError
from hexgate.runtime.call import Kind, Subject
from tests.gate.harness import ANA, HELD, OPEN, control_tool, started

SECRET = {"pin": "4711-0815"}


def capped(constraint, more=""):
    return (
        f"{OPEN}tools:\n  pay: {{mode: approval_required, approvers: [lead], redact: [pin]}}\n"
        f"  drop: {{mode: deny}}\n  send: {{mode: allow, constraints: ['{constraint}']}}\n{more}"
    )


def stored(folder):
    return b"".join(each.read_bytes() for each in (folder / ".hexgate").glob("*.db*"))


async def call_a_tool(at):
    await at.call("read")


async def be_denied(at):
    await at.call("drop")


async def use_tokens(at):
    await at.run.count({"total_tokens": 5})


async def fail(at):
    with pytest.raises(OSError):
        await at.call("read", gives=OSError())


async def ask_for_approval(at):
    await at.call("pay", {"n": 2})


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
    at = await started(capped(constraint))
    assert await at.lets("send")
    request = await at.granted()
    await spend(at)
    if held:
        await at.run.end()
        await at.resume(request)
    assert not await at.lets("send")


async def test_requests_are_counted():
    at = await started(capped("run.approvals < 1"))
    assert await at.lets("send")
    await ask_for_approval(at)
    assert not await at.lets("send")


async def test_a_resumed_run_keeps_the_calls_of_all_its_parts():
    at = await started(capped("run.calls_of_this_tool < 2"))
    assert await at.lets("send")
    request = await at.granted()
    await at.run.end()
    await at.resume(request)
    assert [await at.lets("send") for _ in range(2)] == [True, False]


async def test_two_resumptions_of_one_run_see_each_others_calls_at_once():
    at = await started(capped("run.calls_of_this_tool < 1"))
    request = await at.granted()
    await at.resume(request)
    first = at.run
    await at.resume(request)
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
    at = await started(capped(f"{root}.{metric}_1h < 1"))
    await spend(at)
    assert not await (await at.begin()).lets("send")


async def test_usage_that_one_policy_does_not_read_is_stored_for_another_when_the_run_ends():
    at, strict = await started(), await started(capped("user_usage.tool_calls_1h < 2"))
    assert await strict.lets("send")
    await call_a_tool(at)
    await at.run.end()
    assert not await strict.lets("send")


@pytest.mark.parametrize(
    ("step", "mode"), [(Subject(Kind.ADMISSION), "allow"), (Subject(Kind.AGENT, "", "a", "handoff"), "deny")]
)
async def test_a_run_that_was_admitted_counts_as_an_invocation(step, mode):
    at = await started(capped("user_usage.invocations_1h < 1", "admission: {mode: allow}\nagents: {a: {}}"))
    assert await at.lets(step, form=Form.OPAQUE_START) is (mode == "allow")
    assert not await (await at.begin()).lets("send")


async def test_a_limit_is_spent_and_the_other_facts_are_still_read():
    rule = "{mode: allow, limits: [{calls: 2, per: user}], constraints: ['run.tool_calls < 1']}"
    at = await started(f"tools: {{pay: {rule}}}")
    assert [await at.lets(), await at.lets()] == [True, False]
    assert [await (await at.begin()).lets() for _ in range(2)] == [True, False]


@pytest.mark.parametrize("shadow", [False, True])
async def test_a_resumed_call_runs_once_and_with_the_arguments_that_were_approved(shadow):
    at = await started(HELD)
    request = await at.granted(args={"n": 1})
    at = await started(HELD, shadow=shadow, approval_handler=lambda decision: True)
    runs = [(await at.resume(request)).run for _ in range(2)]

    for at.run in runs:
        await at.call(args={"n": 99})

    assert at.ran == [("pay", {"n": 1})]
    assert "is spent" in runs[1].resume.refusal


async def test_an_approved_call_on_the_way_to_a_held_one_passes_once_more_and_is_not_charged():
    pack = "pack: {mode: approval_required, limits: [{calls: 1, per: user}]}"
    at = await started(OPEN + f"tools: {{pay: {{mode: approval_required}}, {pack}}}")
    await at.granted("pack", {"n": 1})
    await at.resume(await at.held_inside("pack", is_graph=True))

    assert [await at.lets("pack", is_graph=True) for _ in range(2)] == [True, False]
    assert at.ran == [("pack", {"n": 1})] * 2


async def test_a_call_that_ran_without_approval_does_not_pass_as_approved_on_the_way_back():
    at = await started(HELD)
    request = await at.held_inside("pack", is_graph=True)
    at = await started(OPEN + "tools: {'p*': {mode: approval_required}}")

    assert not await (await at.resume(request)).lets("pack", is_graph=True)


async def test_a_function_on_the_way_to_a_held_call_is_not_run_again():
    at = await started(HELD)

    assert not await (await at.resume(await at.held_inside("pack"))).lets("pack")


@pytest.mark.parametrize(
    "other", [{"caller": HexgateContext(user_id="bob", session_id="s1")}, {"app": "other"}]
)
async def test_an_adapter_cannot_hand_a_resumption_to_another_caller_or_application(other):
    at = await started(HELD)
    resume = await at.enforcer.parts.gate.find_resume(await at.granted(), ANA, "app")

    with pytest.raises(ApprovalError):
        await at.begin(resume=resume, **other)


async def test_a_request_resumes_only_for_its_own_user_session_and_application_once_approved():
    at = await started(HELD)
    request, pending = await at.granted(), (await at.call(args={"n": 2})).decision.request_id
    for id, caller, app in [
        (request, HexgateContext(user_id="bob", session_id="s1"), "app"),
        (request, HexgateContext(user_id="ana", session_id="s2"), "app"),
        (request, ANA, "other"),
        (pending, ANA, "app"),
        (await at.granted(args={"n": 3}, resumable=False), ANA, "app"),
    ]:
        with pytest.raises(ApprovalError):
            await at.enforcer.parts.gate.find_resume(id, caller, app)


@pytest.mark.parametrize("where", ["resumable", "not resumable", "on the way"])
async def test_a_secret_in_a_held_call_or_on_the_way_to_it_is_not_stored(where, tmp_path):
    async def pay():
        await at.granted()

    at = await started(capped("args.n < 1"))
    if where == "on the way":
        await at.call("pack", SECRET, gives=pay)
    else:
        await at.granted(args=SECRET, resumable=where == "resumable")
    assert b"lead" in stored(tmp_path)
    assert SECRET["pin"].encode() not in stored(tmp_path)


@pytest.mark.parametrize("handler", [None, lambda decision: True])
async def test_each_record_of_an_approved_call_names_its_caller_and_request(handler):
    at = await started(HELD, approval_handler=handler)
    if not handler:
        await at.granted()
    await at.call()
    await at.run.end()
    for kind in ("request", "answer", "decision", "outcome"):
        record = at.records(kind)[-1]
        assert (record["user"], record["tool"], record["request"]) == (
            "ana",
            "pay",
            at.records("request")[0]["request"],
        )
    assert at.is_sealed()


async def test_a_decision_records_its_root_route_facts_and_what_was_masked():
    at = await started("tools: {pay: {mode: allow, redact: [pin], constraints: ['run.errors < 1']}}")
    await at.call(control_tool(), SECRET, agent="child")
    (record,) = at.records()
    assert (record["root"], record["route"], record["facts"]) == ("bot", "", {"run.errors": 0})
    assert record["masked"]


async def outlast_the_run(at):
    async def tool():
        await at.run.end()
        at.records()
        raise OSError("down")

    with pytest.raises(OSError):
        await at.call("read", gives=tool)


async def test_a_call_that_ends_after_its_run_is_recorded_and_sealed():
    at = await started()
    await outlast_the_run(at)
    assert [each["error"] for each in at.records("outcome")] == ["OSError: down"]
    assert at.is_sealed()


async def test_a_note_is_recorded_and_closing_the_gate_seals_it():
    at = await started()
    at.run.note("rewind", {"to": "run0"})
    await at.enforcer.parts.close()
    assert [each["to"] for each in at.records("rewind")] == ["run0"]
    assert at.is_sealed()


async def test_what_a_person_does_is_recorded_and_sealed_at_once():
    at = await started(HELD)
    request = (await at.call()).decision.request_id
    at.control.deny(request, user="dana", roles=["lead"])
    at.control.ban(tool="drop")
    at.control.unban(tool="drop")
    assert at.is_sealed()
    assert [len(at.records(kind)) for kind in ("answer", "ban", "unban")] == [1, 1, 1]
    assert (await at.call()).decision.outcome == "deny"


@pytest.mark.parametrize("per", ["agent", "session"])
async def test_a_budget_is_kept_for_the_agent_that_calls_and_for_each_session(per):
    at = await started(f"tools: {{pay: {{mode: allow, limits: [{{calls: 1, per: {per}}}]}}}}")
    assert [await at.lets(agent="child") for _ in range(2)] == [True, False]
    assert await (await at.begin(HexgateContext(user_id="ana", session_id="s2"))).lets(agent="other")


async def test_what_fails_after_the_last_stored_count_is_kept_for_the_resumption():
    at = await started(capped("run.errors < 1"))
    request = await at.granted()
    await outlast_the_run(at)
    await at.resume(request)
    assert not await at.lets("send")


async def test_a_resumed_run_adds_its_own_counts_and_successes_to_the_earlier_ones():
    at = await started(capped('run.denials < 2 and "check" in run.tools_succeeded'))
    await at.call("check")
    await be_denied(at)
    await at.resume(await at.granted())
    assert await at.lets("send")
    await be_denied(at)
    assert not await at.lets("send")


async def test_the_steps_after_a_held_call_wait_until_every_request_is_spent():
    at = await started(HELD)
    first, second = await at.granted(args={"n": 1}), await at.granted(args={"n": 2})
    assert at.run.waiting.keys() == {first, second}
    await at.resume(first)
    assert await at.lets(args={"n": 1})
    assert at.run.waiting.keys() == {second}


async def test_a_run_is_sealed_though_its_counts_could_not_be_stored():
    class Failing(Observer):
        async def closing(self):
            return lambda tx: 1 / 0

    at = await started(observers=[Failing()])
    await at.call()
    await at.run.end()
    assert at.is_sealed()


async def test_pruning_up_to_a_future_date_keeps_a_refusal_that_still_stands():
    at = await started(HELD)
    at.control.deny((await at.call()).decision.request_id, user="dana", roles=["lead"])
    await at.run.end()
    at.control.prune(datetime.now(UTC) + timedelta(days=2))
    assert (await (await at.begin()).call()).decision.outcome == "deny"


async def test_a_secret_in_a_persons_reason_is_masked():
    at, token = await started(HELD), "ghp_" + "a1B2" * 9
    at.control.deny((await at.call()).decision.request_id, user="dana", roles=["lead"], reason=token)
    at.control.ban(tool="drop", reason=token)
    (answer,), (ban,) = at.records("answer"), at.records("ban")
    assert token not in answer["reason"] + ban["reason"]


@pytest.mark.parametrize("duration", [timedelta(0), timedelta(hours=-1)])
async def test_a_ban_that_would_have_lapsed_already_is_an_error(duration):
    with pytest.raises(UsageError):
        (await started()).control.ban(tool="pay", duration=duration)


@pytest.fixture
def wait(monkeypatch):
    """Moves both clocks on."""

    def skip(seconds):
        for name, clock in (("time", time.time), ("monotonic", time.monotonic)):
            monkeypatch.setattr(time, name, lambda clock=clock: clock() + seconds)

    return skip


async def test_the_time_of_a_run_adds_up_over_its_parts(wait):
    at = await started(capped("run.elapsed_seconds < 100"))
    wait(60)
    await at.resume(await at.granted())
    assert await at.lets("send")
    wait(60)
    assert not await at.lets("send")


async def test_a_run_older_than_the_window_takes_no_other_runs_invocation_for_its_own(wait):
    at = await started(capped("user_usage.invocations_5m < 1"))
    assert await at.lets("send")
    first = at.run
    wait(900)
    assert await (await at.begin()).lets("send")
    at.run = first
    assert not await at.lets("send")


async def test_what_a_run_uses_after_a_pause_is_stored_too():
    at = await started()
    await at.run.save()
    await call_a_tool(at)
    await at.run.end()
    assert not await (await started(capped("user_usage.tool_calls_1h < 1"))).lets("send")


async def test_later_steps_also_wait_for_a_request_that_another_resumption_has_opened():
    at = await started(HELD)
    request = await at.granted()
    await at.resume(request)
    first = at.run
    await at.resume(request)
    at.run.resume.abandon()
    later = await at.granted(args={"n": 2})
    at.run = first
    assert await at.lets()
    assert at.run.waiting.keys() == {later}


async def test_the_store_holds_no_digest_that_would_confirm_a_guess_at_a_secret(tmp_path):
    at = await started(capped("args.n < 1"))
    for args, is_stored in (({"n": 1}, True), (SECRET, False)):
        call = (await at.call(args=args)).decision.call
        guess = binding.fingerprint(binding.canonical(call, "app", args), None)
        assert (guess.encode() in stored(tmp_path)) is is_stored


async def test_the_application_hears_of_each_new_request_once():
    heard = []
    at = await started(HELD, on_approval_request=heard.append)
    ids = {(await at.call()).decision.request_id for _ in range(2)}
    assert [each.id for each in heard] == list(ids)


async def test_a_paused_run_goes_on_as_itself_and_no_other():
    at = await started(HELD)
    await at.resume(await at.granted())
    await at.run.pause()

    assert (await at.begin(run_id="run2", continues=True)).run.info.id == "run1"
    assert (await at.begin(run_id="other", continues=True)).run.info.id == "other"


async def test_spending_an_earlier_grant_leaves_the_runs_own_request_waiting():
    at = await started(HELD)
    await at.granted("pay", {"n": 1})
    await at.begin()
    held = (await at.call("pay", {"n": 2})).decision.request_id

    assert await at.lets("pay", {"n": 1})
    assert list(at.run.waiting) == [held]


async def test_a_decision_records_the_attributes_that_it_was_made_on():
    at = await started()
    await at.begin(HexgateContext(user_id="ana", attributes={"team": "ops"}))
    await at.call()

    assert at.records()[-1]["attributes"] == {"team": "ops"}


async def test_a_guard_with_a_setting_still_runs_before_the_call():
    def cap(call, most=5):
        return Refuse("too much") if call.args["n"] > most else None

    at = await started(guards=[cap])

    assert [await at.lets("pay", {"n": n}) for n in (5, 6)] == [True, False]
