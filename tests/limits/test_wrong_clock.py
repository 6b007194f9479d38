"""A wrong clock does harm only while it is wrong."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from hexgate import Control
from hexgate.limits.budgets import Tally, buckets, give_back
from hexgate.runtime.decision import Limit
from hexgate.store import open_store
from tests.approvals.shop import Clock, Shop, approve, ask, refund

pytestmark = pytest.mark.usefixtures("each_store")

DAY = 86_400
each_count = pytest.mark.parametrize(
    "policy",
    [
        "tools: {refund: {mode: allow, limits: [{calls: 3, per: user, window: 1h}]}}",
        "tools: {refund: {mode: allow, constraints: [user_usage.tool_calls_1h < 3]}}",
    ],
    ids=["limit", "usage"],
)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def allowed(policy, clock):
    """Moves the clock, tries some calls, and gives how many of them ran."""
    shop = Shop()
    runner = shop.runner(policy)

    async def after(seconds, tries=4):
        runner.control.store.deferred.flush()
        clock.skip(seconds)
        shop.done.clear()
        await ask(runner, *[refund()] * tries)
        return len(shop.done)

    return after


@each_count
async def test_a_budget_that_was_filled_in_the_future_is_free_after_one_window(allowed):
    assert await allowed(365 * DAY) == 3
    assert await allowed(-365 * DAY) == 0
    assert [await allowed(step) for step in (3599, 2, 1800, 1801)] == [0, 3, 0, 3]


@each_count
async def test_what_was_spent_before_the_clock_jumped_ahead_counts_again_once_it_is_right(allowed):
    assert [await allowed(0, 1), await allowed(DAY, 1)] == [1, 1]
    assert await allowed(1800 - DAY) == 1
    assert await allowed(1801) == 1


@each_count
async def test_a_clock_that_was_behind_has_freed_nothing_once_it_is_right(allowed):
    assert [await allowed(0, 2), await allowed(-DAY), await allowed(DAY + 60)] == [2, 1, 0]
    assert await allowed(3600) == 3


@each_count
async def test_two_hosts_whose_clocks_differ_share_one_window(allowed):
    for _ in range(2):
        assert [await allowed(step, 1) for step in (DAY, 10 - DAY, DAY + 10, 10 - DAY, DAY)] == [
            1,
            1,
            1,
            0,
            0,
        ]
        assert await allowed(7200 - DAY, 0) == 0


def test_a_charge_is_given_back_and_shown_rightly_after_a_step(clock):
    limit, store = Limit("rule", ("amount",), Decimal(100), "user", 60), open_store()
    own = buckets((limit,), "ana", "app", None, "run", "agent")

    def spend(amount):
        return store.write(lambda tx: Tally(tx, own, clock.now).spend([limit], {"amount": amount}))[0]

    def used():
        (shown,) = Control().budgets()
        assert shown.used == store.write(lambda tx: Tally(tx, own, clock.now).used[limit])
        return shown.used

    clock.skip(DAY)
    early = spend(30)
    clock.skip(-DAY)
    spend(5)
    store.write(lambda tx: give_back(tx, early))
    assert used() == 5
    clock.skip(61)
    spend(70)
    assert used() == 70
    assert (
        store.write(lambda tx: Tally(tx, own, clock.now).seconds_until_room(limit, Decimal(50), limit.max))
        == 60
    )


def test_a_ban_made_under_a_fast_clock_lifts_no_other(clock):
    control = Control()
    control.ban(user="eve", duration=timedelta(hours=1))
    clock.skip(DAY)
    control.ban(user="bo")
    clock.skip(-DAY)

    assert [ban.name for ban in control.bans()] == ["bo", "eve"]


async def test_a_grant_given_under_a_fast_clock_does_not_last_longer_for_it(clock):
    shop = Shop()
    runner = shop.runner()
    clock.skip(DAY)
    await ask(runner, refund())
    request = approve(runner)
    clock.skip(7200 - DAY)

    await ask(runner, refund())

    assert shop.done == []
    assert runner.control.request(request).status == "expired"
    approve(runner)
    await ask(runner, refund())
    assert shop.done == [500]


def test_a_record_from_the_future_does_not_hold_up_pruning(clock):
    control = Control()

    def write(n, days):
        at = clock.now + days * DAY
        control.store.write(lambda tx: control.keyring.writer.add(tx, "note", {"n": n}, at))

    clock.skip(100 * DAY)
    for n, days in enumerate((-99, 365, -98, -1, -97)):
        write(n, days)
    control.prune(datetime.fromtimestamp(clock.now - 90 * DAY, UTC))

    assert sorted(each["n"] for each in control.audit.records(kind="note")) == [3, 4]
    assert control.audit.verify(public_keys=control.audit.public_key).unsealed == 0
