"""What an answer to a request, or the end of a call, can change and what it cannot."""

import time

import pytest

from hexgate.gate import state
from hexgate.gate.action import NoEffect
from tests.gate.harness import HELD, OPEN, started


@pytest.mark.parametrize("handler", [None, lambda decision: True], ids=["store", "handler"])
async def test_a_denied_call_is_put_to_nobody(handler):
    at = await started("tools: {pay: {mode: deny}}", approval_handler=handler)

    assert (await at.call()).decision.outcome == "deny"
    assert at.records("request") == []


@pytest.mark.parametrize("answer", [True, False, None, "no", 1])
@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_only_true_from_the_handler_approves(kind, answer):
    async def handler(decision):
        return answer

    at = await started(HELD, approval_handler=handler if kind == "async" else lambda decision: answer)

    assert await at.lets() is (answer is True)
    assert [each["approved"] for each in at.records("answer")] == [answer is True]
    assert len(at.records()) == 1


async def test_a_yes_that_comes_as_the_request_expires_runs_nothing(monkeypatch):
    now = [1_800_000_000]
    monkeypatch.setattr(time, "time", lambda: now[-1])
    at = await started(HELD, approval_handler=lambda decision: now.append(now[-1] + 3600) is None)

    assert not await at.lets()


async def test_a_model_that_varies_its_refused_calls_is_stopped_too(monkeypatch):
    monkeypatch.setattr(state, "MAX_REFUSING_TURNS", 3)
    at, allowed = await started(OPEN + "tools: {pay: {mode: deny}}"), []

    for amount in range(3):
        await at.call("pay", {"amount": amount})
        at.run.next_turn()
        allowed.append(await at.lets("read"))

    assert allowed == [True, True, False]


async def test_a_misspelt_option_is_an_error():
    with pytest.raises(TypeError, match="'gaurds'"):
        await started(gaurds=[])


@pytest.mark.parametrize("handler", [False, True], ids=["store", "handler"])
async def test_an_approved_call_that_pauses_is_not_put_to_anyone_again(handler, each_store):
    asked = []
    at = await started(HELD, approval_handler=(lambda decision: asked.append(1) is None) if handler else None)
    if not handler:
        await at.granted()
    assert await at.call(gives=NoEffect("sign in first", paused=True)) == "sign in first"

    await at.begin()
    assert await at.call() == "done"

    assert len(asked) == handler and len(at.records("request")) == 1
    assert [each["status"] for each in at.records("outcome")] == ["paused", "ok"]
    assert [each.status for each in at.control.requests(None)] == ["spent"]
