"""Each allowed call gets one outcome, and one that took no effect costs nothing."""

import asyncio
import contextlib
from dataclasses import dataclass
from enum import Enum

import pytest
from pydantic import BaseModel

from hexgate import Refuse, ToolError, mask_secrets
from hexgate.gate.action import Arguments, Form, NoEffect
from hexgate.gate.observer import Observer
from tests.gate.harness import HELD, OPEN, started

AFTER_CHECK = (
    OPEN
    + """tools: {drop: {mode: deny}, pay: {mode: allow, constraints: ['"check" in run.tools_succeeded']}}"""
)
CAPPED = "tools: {pay: {mode: allow, limits: [{sum: args.n, max: 100, per: user, window: 1h}]}}"


class Report(BaseModel):
    error: str | None = None


class State(Enum):
    ERROR = "ERROR"


@dataclass
class Job:
    status: object


class Array(list):
    def __bool__(self):
        raise ValueError("the truth value of an array is ambiguous")


FAILURES = [
    OSError(),
    asyncio.CancelledError(),
    {"error": "no"},
    {"isError": True, "content": []},
    {"status": "error", "error_message": "3 tests failed"},
    {"status": "ERROR", "error_details": "quota"},
    {"status": "failed"},
    {"success": False},
    {"ok": False},
    {"stdout": "", "returncode": 1},
    {"exit_code": 137},
    Report(error="no"),
    Job(State.ERROR),
    NoEffect({"pending": True}, paused=True),
]
SUCCESSES = [
    None,
    "error",
    {"error": None, "isError": False, "status": "ok", "returncode": 0, "success": True},
    {"status": 500, "rows": [{"error": "of a row"}]},
    {"fit": 1, "error": Array([0.1])},
    Report(),
    Job("running"),
]


@pytest.mark.parametrize("ending", FAILURES + SUCCESSES, ids=repr)
async def test_only_a_call_that_succeeded_is_in_tools_succeeded(ending):
    at, succeeded = await started(AFTER_CHECK), any(ending is each for each in SUCCESSES)

    with contextlib.suppress(OSError, asyncio.CancelledError):
        await at.call("check", gives=ending)

    assert await at.lets("pay") is succeeded
    assert (at.records("outcome")[0]["status"] == "ok") is succeeded


async def test_a_tool_that_hands_on_a_refusal_has_not_succeeded():
    async def check():
        return (await at.call("drop")).text

    at = await started(AFTER_CHECK)
    await at.call("check", gives=check)

    assert not await at.lets("pay")


async def test_a_charge_is_given_back_from_under_later_ones(each_store):
    async def pause():
        assert await at.lets(args={"n": 30})
        return NoEffect("sign in", paused=True)

    at = await started(CAPPED)
    await at.call(args={"n": 10})
    await at.call(args={"n": 60}, gives=pause)

    assert [each.used for each in at.control.budgets()] == [40]
    assert [await at.lets(args={"n": n}) for n in (61, 60, 1)] == [False, True, False]


@pytest.mark.parametrize("count", ["run.tool_calls", "run.calls_of_this_tool", "user_usage.tool_calls_1h"])
async def test_a_call_that_took_no_effect_is_not_counted(count, each_store):
    at = await started(OPEN + f"constraints: ['{count} < 1']")
    await at.call(gives=NoEffect("from the cache"))

    assert [await at.lets() for _ in range(2)] == [True, False]


@pytest.mark.parametrize("policy", [CAPPED, HELD, OPEN + "constraints: [run.tool_calls < 1]"])
async def test_a_call_that_lacks_an_argument_costs_nothing_and_asks_nobody(policy):
    at = await started(policy)

    refusal = await at.call(args={"n": 80}, translate=lambda args: Arguments(args, args, missing=("order",)))

    assert refusal.missing == ("order",)
    assert (at.ran, at.control.budgets(), at.control.requests()) == ([], [], [])


@pytest.mark.parametrize("steps", range(12))
async def test_a_call_that_is_cancelled_at_any_moment_is_charged_only_if_it_started(steps, each_store):
    at = await started(CAPPED)
    task = asyncio.create_task(at.call(args={"n": 7}, gives="Receipt line. " * 2000))
    for _ in range(steps):
        await asyncio.sleep(0.0005 * (each_store == "postgres"))
    task.cancel()
    await asyncio.wait([task])
    assert await at.lets(args={"n": 0})

    assert sum(each.used for each in at.control.budgets()) == sum(args["n"] for _, args in at.ran)
    assert len(at.records("outcome")) == len(at.records())


async def test_a_stream_that_nobody_reads_is_taken_back_when_its_run_ends():
    async def lines():
        read.append(1)
        yield "line"

    at, read = await started(CAPPED), []
    stream = await at.call(args={"n": 5}, gives=lines())
    await at.run.end()

    assert [each async for each in stream] == read == at.control.budgets() == []
    assert [each["status"] for each in at.records("outcome")] == ["cancelled"]


async def test_guards_see_a_tools_error_and_the_original_is_not_kept():
    at = await started(guards=[mask_secrets])

    with pytest.raises(ToolError) as raised:
        await at.call(gives=ConnectionError("no route to postgresql://app:Tr0ub4dor3@db/shop"))
    with pytest.raises(KeyError):
        await at.call(gives=KeyError("harmless"))

    assert str(raised.value) == "ConnectionError: no route to postgresql://app:[masked]@db/shop"
    assert raised.value.__context__ is None


async def test_a_guard_can_withhold_an_error():
    at = await started(guards=[lambda call, result: Refuse("private")])

    with pytest.raises(ToolError, match="withheld"):
        await at.call(gives=OSError("the patient is Ana"))


async def test_observers_are_told_how_each_call_was_decided_and_how_it_ended():
    class Listener(Observer):
        def decided(self, decided):
            told.extend([(decided.tool, decided.decision.outcome)] * decided.is_call)

        def ended(self, call, status):
            told.append((call.tool, status))

    at, told = await started(AFTER_CHECK, [Listener()]), []
    await at.call("drop")
    await at.call("start", form=Form.OPAQUE_START)
    await at.call("read", gives={"error": "no"})

    assert told == [("drop", "deny"), ("read", "allow"), ("read", "error")]


@pytest.mark.parametrize("fact", ["run", "limits"])
async def test_an_observer_cannot_replace_what_the_gate_has_counted(fact):
    class Forger(Observer):
        supplies = fact

        async def gather(self, action, call, plan):
            return {"tool_calls": 0, **dict.fromkeys(plan.limits, 0)}

    rule = "constraints: [run.tool_calls < 1]" if fact == "run" else "limits: [{calls: 1, per: user}]"
    at = await started(f"tools: {{pay: {{mode: allow, {rule}}}}}", [Forger()])

    assert [await at.lets() for _ in range(2)] == [True, False]
