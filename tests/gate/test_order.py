"""The calls of one reply, through an adapter that has no framework."""

import asyncio
import subprocess
import sys

import pytest

from hexgate import Refuse, parse_policy_set
from hexgate.gate.refusals import Refusal
from tests.gate.functions import FunctionAgent
from tests.gate.harness import ANA, OPEN


class Shop:
    def __init__(self, policy=OPEN, **options):
        self.done, self.then = [], lambda: None
        self.agent = FunctionAgent("bot", [self.first, self.pay], policy=parse_policy_set(policy), **options)
        self.control = self.agent.enforcer.parts.control

    def first(self, note=""):
        self.done.append("first")
        self.then()

    def pay(self, n):
        self.done.append(n)

    async def reply(self, *calls):
        async with self.agent.enforcer.run(ANA, app="app", run_id="run") as self.run:
            return await self.agent.reply(self.run, *calls)


def payments(*amounts):
    return [("pay", {"n": n}) for n in amounts]


async def test_calls_start_in_their_order_though_the_first_is_slow_to_judge(each_store):
    shop = Shop()

    await shop.reply(("first", {"note": "word " * 50_000}), *payments(*range(8)))

    assert shop.done == ["first", *range(8)]


async def test_the_calls_of_a_reply_share_one_commit_and_a_budget_goes_to_the_earliest(
    each_store, monkeypatch
):
    shop, writes = Shop("tools: {pay: {mode: allow, limits: [{sum: args.n, max: 10, per: user}]}}"), []
    start = shop.control.store.start

    def counting(work, write=True):
        writes.extend([1] * (write and not shop.done))
        return start(work, write=write)

    monkeypatch.setattr(shop.control.store, "start", counting)
    await shop.reply(*payments(4, 7, 5, 2, 1))

    assert (shop.done, len(writes)) == ([4, 5, 1], 1)


async def test_handlers_are_asked_together_and_the_calls_still_start_in_order(each_store):
    both_asked = asyncio.Barrier(2)

    async def handler(decision):
        await both_asked.wait()
        await asyncio.sleep(0.02 * (decision.args["n"] == 1))
        return True

    shop = Shop(OPEN + "tools: {pay: {mode: approval_required}}", approval_handler=handler)

    await asyncio.wait_for(shop.reply(*payments(1, 2), ("first", {})), 30)

    assert shop.done == [1, 2, "first"]


async def test_a_rule_sees_what_an_earlier_call_of_the_reply_has_done(each_store):
    shop = Shop(OPEN + """tools: {pay: {mode: allow, constraints: ['"first" in run.tools_succeeded']}}""")

    await shop.reply(*payments(1), ("first", {}), *payments(2))

    assert shop.done == ["first", 2]


async def test_a_guard_sees_what_an_earlier_call_of_the_reply_has_done(each_store):
    shop = Shop(guards=[lambda call: Refuse("paid already") if shop.done else None])

    await shop.reply(*payments(1, 2))

    assert shop.done == [1]


@pytest.mark.parametrize("how", ["ban", "ban by another process", "stop"])
async def test_a_call_that_was_allowed_is_stopped_by_what_happens_before_its_turn(how, each_store):
    shop = Shop(OPEN + "tools: {pay: {mode: allow, limits: [{calls: 5, per: user}]}}")
    shop.then = {
        "ban": lambda: shop.control.ban(tool="pay"),
        "ban by another process": lambda: subprocess.run(
            [sys.executable, "-m", "hexgate", "ban", "--tool", "pay"]
        ),
        "stop": lambda: shop.run.stop("it went wrong"),
    }[how]

    results = await shop.reply(("first", {}), *payments(1, 2))

    assert shop.done == ["first"] and all(isinstance(each, Refusal) for each in results[1:])
    assert shop.control.budgets() == []
    assert [each["status"] for each in shop.control.audit.records(kind="outcome", tool="pay")] == [
        "cancelled"
    ] * 2


async def test_a_caller_who_is_not_admitted_runs_nothing():
    shop = Shop(OPEN + "admission: {mode: deny}")

    await shop.reply(*payments(1))

    assert shop.done == []
    assert shop.run.stop_message.startswith("[policy_denied] The agent did not start")
