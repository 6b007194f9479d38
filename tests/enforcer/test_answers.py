"""What an answer to a request, or the end of a call, can change and what it cannot."""

import time

import pytest

from hexgate.enforcer import run
from tests.enforcer.desk import HELD, OPEN, desk


@pytest.mark.parametrize("handler", [None, lambda decision: True], ids=["store", "handler"])
async def test_a_denied_call_is_put_to_nobody(handler):
    at = await desk("tools: {pay: {mode: deny}}", approval_handler=handler)

    assert (await at.admit()).decision.outcome == "deny"
    assert at.records("request") == []


@pytest.mark.parametrize("answer", [True, False, None, "no", 1])
@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_only_true_from_the_handler_approves(kind, answer):
    async def handler(decision):
        return answer

    at = await desk(HELD, approval_handler=handler if kind == "async" else lambda decision: answer)

    assert await at.lets() is (answer is True)
    assert [each["approved"] for each in at.records("answer")] == [answer is True]
    assert len(at.records()) == 1


async def test_a_yes_that_comes_as_the_request_expires_runs_nothing(monkeypatch):
    now = [1_800_000_000]
    monkeypatch.setattr(time, "time", lambda: now[-1])
    at = await desk(HELD, approval_handler=lambda decision: now.append(now[-1] + 3600) is None)

    assert not await at.lets()


@pytest.mark.parametrize("marker", ["policy_denied", "approval_required"])
async def test_a_tool_whose_result_is_a_refusal_has_not_succeeded(marker):
    at = await desk(OPEN + """tools: {pay: {mode: allow, constraints: ['"check" in run.tools_succeeded']}}""")

    for result, allowed in ((f"[{marker}] Tool 'inner' did not run", False), ({"ok": True}, True)):
        await at.gate.finish(at.run, await at.admit("check"), result)
        assert await at.lets("pay") is allowed


async def test_a_model_that_varies_its_refused_calls_is_stopped_too(monkeypatch):
    monkeypatch.setattr(run, "MAX_REFUSING_TURNS", 3)
    at, allowed = await desk(OPEN + "tools: {pay: {mode: deny}}"), []

    for amount in range(3):
        await at.admit("pay", {"amount": amount})
        at.run.next_turn()
        allowed.append(await at.lets("read"))

    assert allowed == [True, True, False]


async def test_a_misspelt_option_is_an_error():
    with pytest.raises(TypeError, match="'gaurds'"):
        await desk(gaurds=[])


async def test_the_outcome_of_a_call_that_outlasts_its_run_is_sealed():
    at = await desk()
    ticket = await at.admit()
    await at.gate.end(at.run)

    await at.gate.finish(at.run, ticket, "paid")

    assert at.records("outcome") and at.is_sealed()
