import asyncio
from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hexgate.limits.budgets import Tally, buckets
from hexgate.runtime.decision import Limit
from hexgate.store import open_store
from hexgate.testing import call
from tests.approvals.shop import Clock, Shop, ask, race, refund
from tests.support.agents import caller

pytestmark = pytest.mark.usefixtures("each_store")


def limited(*limits, mode="allow"):
    return f"tools: {{refund: {{mode: {mode}, limits: [{', '.join(limits)}]}}}}"


THREE = "{calls: 3, per: user, window: 1h}"
HUNDRED = "{sum: args.amount, max: 100, per: user, window: 24h}"


@pytest.fixture
def shop():
    return Shop()


@pytest.mark.parametrize(
    "policy",
    [
        limited("{calls: 7, per: user, window: 1h}"),
        limited("{calls: 20, per: agent}", "{sum: args.amount, max: 0.7, per: user}"),
        "tools: {refund: {mode: allow, constraints: [user_usage.tool_calls_1h < 7]}}",
    ],
    ids=["calls", "sum", "usage"],
)
def test_eight_processes_racing_a_cap_run_exactly_that_many_calls(shop, policy):
    runner = shop.runner(policy)

    def work(number):
        asyncio.run(ask(runner, [refund(0.1)] * 3, context=caller(session=f"s{number}")))
        return len(shop.done)

    assert sum(race(8, work)) == 7
    asyncio.run(ask(shop.runner(policy), refund(0.1)))
    assert shop.done == []


async def test_declined_waiting_and_refused_calls_cost_nothing(shop):
    held = limited(THREE, mode="approval_required")
    await ask(shop.runner(held, approval_handler=lambda _: False), [refund()] * 5)
    await ask(shop.runner(held), [refund(amount) for amount in range(5)])
    runner = shop.runner(limited(THREE, HUNDRED))
    await ask(runner, [refund(101)] * 5)
    assert runner.control.budgets() == []
    await ask(runner, [refund(1)] * 20)
    assert shop.done == [1, 1, 1]


@pytest.mark.parametrize(
    ("per", "elsewhere"),
    [
        ("run", ["run", "session", "user", "agent"]),
        ("session", ["session", "user"]),
        ("user", ["user"]),
        ("agent", ["agent"]),
    ],
)
async def test_a_budget_belongs_to_its_scope(shop, per, elsewhere):
    policy = limited(f"{{calls: 1, per: {per}}}")
    runner = shop.runner(policy)
    assert (await ask(runner, refund(), refund())).count("refunded") == 1
    results = {
        "run": await ask(runner, refund()),
        "session": await ask(runner, refund(), context=caller(session="s2")),
        "user": await ask(runner, refund(), context=caller(user="bo")),
        "agent": await ask(shop.runner(policy, name="other"), refund()),
    }
    assert [name for name, result in results.items() if result == ["refunded"]] == elsewhere


async def test_sums_of_money_are_exact(shop):
    runner = shop.runner(limited("{sum: args.amount, max: 0.3, per: user}"))
    await ask(runner, refund(0.1), refund(0.2), refund(1e-300))
    assert shop.done == [0.1, 0.2]
    assert runner.control.budgets()[0].used == Decimal("0.3")


@pytest.mark.parametrize("amount", [-50, "-50", "5", None, True, [1], float("nan"), float("-inf"), 10**400])
async def test_an_unusable_amount_is_refused_and_frees_nothing(shop, amount):
    def refund(amount):
        shop.done.append(amount)

    runner = shop.runner(limited(HUNDRED), tools=[refund])
    await ask(runner, *(call("refund", amount=each) for each in (90, amount, 11, 10)))
    assert shop.done == [90, 10]


async def test_the_window_rolls_and_the_refusal_says_when(shop, monkeypatch):
    clock = Clock(monkeypatch)
    runner = shop.runner(limited(HUNDRED))
    for amount in (30, 30, 30):
        await ask(runner, refund(amount))
        clock.skip(3600)
    soon, later, never = await ask(runner, refund(40), refund(41), refund(101))
    assert "of which 10 is left" in soon and "Try again in 21 hours" in soon
    assert "Try again in 22 hours" in later
    assert "Waiting will not help" in never
    clock.skip(21 * 3600 - 1)
    assert "Try again in 1 second," in (await ask(runner, refund(40)))[0]
    clock.skip(1.001)
    await ask(runner, refund(41), refund(40))
    assert shop.done == [30, 30, 30, 40]


async def test_with_two_full_limits_the_refusal_gives_the_longer_wait(shop):
    runner = shop.runner(limited("{calls: 1, per: user, window: 1m}", HUNDRED))
    assert "Try again in 24 hours" in (await ask(runner, refund(100), refund(1)))[1]


async def test_two_windows_on_one_count_each_hold(shop, monkeypatch):
    clock = Clock(monkeypatch)
    runner = shop.runner(limited("{calls: 2, per: user, window: 1m}", THREE))
    await ask(runner, [refund(1)] * 5)
    clock.skip(61)
    await ask(runner, [refund(2)] * 5)
    assert shop.done == [1, 1, 2]
    assert [(each.meter.window, each.used) for each in runner.control.budgets()] == [(3600, 3), (60, 1)]


async def test_editing_a_limit_keeps_what_was_spent(shop):
    await ask(shop.runner(limited(THREE)), [refund(1)] * 3)
    await ask(shop.runner(limited(HUNDRED, "{calls: 4, per: user, window: 2h}")), [refund(2)] * 3)
    assert shop.done == [1, 1, 1, 2]


async def test_more_roles_or_tiers_do_not_multiply_a_budget(shop):
    tier = f"{{mode: allow, constraints: [args.amount < 10], limits: [{HUNDRED}]}}"
    rule = f"{{tools: {{refund: [{tier}, {{mode: allow, limits: [{HUNDRED}]}}]}}}}"
    runner = shop.runner(f"roles: {{a: {rule}, b: {rule}}}")
    for roles in (["a"], ["b"], ["a", "b"], ["b", "a"]):
        await ask(runner, refund(45), refund(5), context=caller(*roles))
    assert sum(shop.done) == 100


async def test_a_caller_with_two_roles_is_told_when_to_try_again(shop):
    small = "{tools: {refund: {mode: allow, constraints: [args.amount < 5]}}}"
    runner = shop.runner(f"roles: {{small: {small}, large: {{{limited(HUNDRED)}}}}}")
    assert "Try again in" in (await ask(runner, refund(100), refund(9), context=caller("small", "large")))[1]


async def test_a_shadow_run_spends_what_it_allows_and_frees_nothing(shop):
    await ask(shop.runner(limited(HUNDRED), shadow=True), refund(90), refund(-90))
    await ask(shop.runner(limited(HUNDRED)), refund(11), refund(10))
    assert shop.done == [90, -90, 10]


async def test_a_duplicate_refund_runs_once_under_a_limit_of_one(shop):
    await ask(shop.runner(limited("{calls: 1, per: run}")), [refund(), refund()], refund())
    assert shop.done == [500]


async def test_a_clock_that_steps_back_frees_nothing(shop, monkeypatch):
    clock = Clock(monkeypatch)
    runner = shop.runner(limited(THREE))
    await ask(runner, [refund()] * 2)
    clock.skip(-7200)
    await ask(runner, [refund()] * 2)
    assert len(shop.done) == 3


async def test_pruning_keeps_what_is_still_in_a_window(shop, monkeypatch):
    clock = Clock(monkeypatch)
    runner = shop.runner(limited(THREE, HUNDRED, "{calls: 2, per: agent}"))
    await ask(runner, refund(60))
    clock.skip(7200)
    runner.control.prune(datetime.fromtimestamp(clock.now, UTC))
    await ask(runner, refund(41), refund(1), refund(2))
    assert shop.done == [60, 1]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 60)), max_size=12))
def test_sums_and_waits_agree_with_a_plain_list(steps):
    limit = Limit("rule", ("amount",), Decimal(100), "user", 60)
    own = buckets((limit,), str(uuid4()), "app", None, "run", "agent")
    spent, now = [], 1000

    def used(at):
        return sum(amount for when, amount in spent if when > at - 60)

    def step(tx):
        tally = Tally(tx, own, now)
        assert tally.used[limit] == used(now)
        if used(now) + amount <= 100:
            tally.spend([limit], {"amount": amount})
            spent.append((now, amount))
        else:
            wait = next(wait for wait in range(61) if used(now + wait) + amount <= 100)
            assert tally.seconds_until_room(limit, Decimal(amount), limit.max) == wait

    store = open_store()
    for pause, amount in steps:  # noqa: B007
        now += pause
        store.write(step)
