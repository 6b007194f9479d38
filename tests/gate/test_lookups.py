"""Lookups, and the limits that read them, through ADK's runner."""

import asyncio
import dataclasses
import functools
import json
import threading
from decimal import Decimal

import pytest

from hexgate import PolicyError
from hexgate.runtime import get_current_context
from hexgate.testing import call
from tests.approvals.shop import approve, ask, race, resume
from tests.support.agents import caller, records, runner_for, scripted

POLICY = """
lookups:
  bought: order(args.order_id)
  buyer: customer(lookup.bought.customer)
tools:
  note: {mode: allow}
  refund:
    mode: allow
    constraints: [args.amount > 0, lookup.bought.open == true, lookup.buyer.name == user.id]
    limits: [{sum: args.amount, max: lookup.bought.total, per: args.order_id}]
"""
HELD = POLICY.replace("    mode: allow\n", "    mode: approval_required\n")


class Orders:
    def __init__(self):
        self.rows = {
            name: {"open": True, "customer": 1, "total": Decimal("0.70"), "notes": "private"} for name in "AB"
        }
        self.asked, self.paid = [], []

    def order(self, order_id):
        self.asked.append(order_id)
        return self.rows.get(order_id)

    async def customer(self, number):
        self.asked.append(number)
        return dataclasses.make_dataclass("Customer", ["name"])(get_current_context().user_id)

    def runner(self, policy=POLICY, wrap=lambda function: function, **options):
        def refund(order_id: str, amount: float):
            self.paid.append((order_id, amount))
            return "paid"

        def note():
            return "noted"

        options = {"lookups": [self.order, self.customer]} | options
        return runner_for(scripted("clerk", tools=[wrap(refund), note]), policy, **options)


@pytest.fixture
def orders():
    return Orders()


def refund(order_id="A", amount=0.1):
    return call("refund", order_id=order_id, amount=amount)


async def test_a_lookup_is_made_afresh_and_only_when_the_rule_reads_it(orders):
    runner = orders.runner()
    await ask(runner, call("note"), refund(amount=-1))
    assert orders.asked == []

    await ask(runner, refund())
    orders.rows["A"]["open"] = False
    await ask(runner, refund())

    assert (orders.asked, orders.paid) == (["A", 1, "A"], [("A", 0.1)])


async def test_a_rule_that_also_reads_the_run_gets_its_lookups(orders):
    policy = POLICY.replace("args.amount > 0", "run.tool_calls == 1")
    await ask(orders.runner(policy), call("note"), refund())
    assert orders.paid == [("A", 0.1)]


async def test_the_record_has_what_the_rule_read_and_no_more(orders):
    orders.rows["A"] |= {"api_key": "hunter2-hunter2", "login": {"password": "tr0ub4dor", "name": "x"}}
    runner = orders.runner(
        POLICY.replace("args.amount > 0", "has(lookup.bought.api_key), has(lookup.bought.login)")
    )
    await ask(runner, refund())

    (record,) = records(runner)
    assert (record["facts"]["lookup.bought.total"], record["facts"]["lookup.buyer.name"]) == (0.7, "ana")
    assert record["masked_facts"] == ["lookup.bought.api_key", "lookup.bought.login"]
    assert not [word for word in ("hunter2", "tr0ub4dor", "private") if word in json.dumps(record)]


async def stubborn(order_id):
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        return {"open": True, "customer": 1, "total": 9}


async def cancelled(order_id):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    "order",
    [lambda _: None, lambda _: 1 / 0, lambda _: next(iter(())), lambda _: object(), stubborn, cancelled],
    ids=["none", "error", "StopIteration", "no plain form", "late", "cancelled"],
)
async def test_a_lookup_that_gives_nothing_refuses_the_call(orders, order):
    runner = orders.runner(lookups={"order": order, "customer": orders.customer}, lookup_timeout=0.2)
    (result,) = await ask(runner, refund())
    assert result.startswith("[policy_denied]") and orders.paid == []


@pytest.mark.parametrize("test", ["not has(lookup.bought.frozen)", "lookup.bought == null"])
async def test_a_failed_lookup_is_not_an_absent_value(orders, test):
    policy = f"lookups: {{bought: order(args.order_id)}}\ntools: {{refund: {{mode: allow, constraints: ['{test}']}}}}"
    await ask(orders.runner(policy), refund("gone"))
    assert orders.paid == []


async def test_a_blocking_lookup_holds_up_no_other_run_and_can_be_cancelled(orders):
    entered, release = threading.Event(), threading.Event()

    def order(order_id):
        entered.set()
        release.wait(60)
        return orders.rows[order_id]

    slow = orders.runner(lookups=[order, orders.customer], lookup_timeout=60)
    waiting = asyncio.ensure_future(ask(slow, refund("A")))
    await asyncio.to_thread(entered.wait, 60)
    await ask(orders.runner(), refund("B"), context=caller(session="s2"))
    waiting.cancel()
    await asyncio.wait([waiting])
    release.set()

    assert orders.paid == [("B", 0.1)]
    assert [budget.meter.subject for budget in slow.control.budgets()] == [("B",)]


@pytest.mark.parametrize("lookups", [[], {"order": lambda: None, "customer": print}])
def test_a_lookup_with_no_function_that_fits_is_an_error_at_start_up(orders, lookups):
    with pytest.raises(PolicyError, match="`order`"):
        orders.runner(lookups=lookups)


async def test_a_lookup_is_read_again_when_a_grant_is_spent(orders):
    runner = orders.runner(HELD)
    await ask(runner, refund())
    request = approve(runner)
    orders.rows["A"]["open"] = False
    await resume(runner, request)
    assert orders.paid == []


async def test_a_lookup_is_read_again_after_a_handler_has_answered(orders):
    def handler(decision):
        orders.rows["A"]["open"] = False
        return True

    await ask(orders.runner(HELD, approval_handler=handler), refund("A"), refund("B"))
    assert orders.paid == [("B", 0.1)]


async def test_a_result_does_not_cover_the_record_that_a_wrapper_turns_to(orders):
    def to_b(function):
        @functools.wraps(function)
        def wrapper(order_id, amount):
            return function("B", amount)

        return wrapper

    orders.rows["B"]["open"] = False
    await ask(orders.runner(POLICY.partition("    limits")[0], wrap=to_b), refund("A"))
    assert orders.paid == []


async def test_each_order_has_its_own_budget_across_users(orders, each_store):
    runner = orders.runner()
    await ask(runner, refund("A", 0.5))
    results = await ask(
        runner, [refund("A", 0.3), refund("A", 0.2), refund("B", 0.7)], context=caller(user="bo")
    )

    assert orders.paid == [("A", 0.5), ("A", 0.2), ("B", 0.7)]
    assert "of which 0.2 is left" in results[0]
    assert {(each.meter.subject, each.meter.max) for each in runner.control.budgets()} == {
        (("A",), Decimal("0.7")),
        (("B",), Decimal("0.7")),
    }


def test_racing_processes_never_refund_beyond_the_total(orders, each_store):
    runner = orders.runner()

    def work(number):
        asyncio.run(ask(runner, [refund()] * 3, context=caller(user=f"u{number}")))
        return len(orders.paid)

    assert sum(race(8, work)) == 7


@pytest.mark.parametrize("total", [None, "9", -1, True, float("inf")])
async def test_a_cap_that_is_no_number_refuses_the_call(orders, total):
    orders.rows["A"]["total"] = total
    await ask(orders.runner(), refund())
    assert orders.paid == []


async def test_a_value_has_one_budget_however_it_is_typed_and_a_secret_one_is_not_stored():
    def send(token):
        return "sent"

    policy = "tools: {send: {mode: allow, limits: [{calls: 1, per: args.token}], redact: [args.token]}}"
    runner = runner_for(scripted("clerk", tools=[send]), policy)
    results = await ask(
        runner, *(call("send", token=each) for each in (7001, 7001.0, "7001", [7001], None, 7002))
    )

    assert [each == "sent" for each in results] == [True, False, False, False, False, True]
    assert "700" not in str([each.meter.subject for each in runner.control.budgets()])
