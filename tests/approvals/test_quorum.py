import asyncio
import json
import os
from pathlib import Path

import pytest

from hexgate import ApprovalError, Control, HexgateContext, Refuse
from tests.approvals.shop import HELD, Shop, approve, ask, race, refund, resume
from tests.support.agents import records

pytestmark = pytest.mark.usefixtures("each_store")


def held(terms):
    return f"tools: {{refund: {{mode: approval_required, {terms}}}}}"


TWO = held("approvers: [lead], quorum: 2")


@pytest.fixture
def shop():
    return Shop()


async def waiting(shop, policy=TWO, **options):
    runner = shop.runner(policy, **options)
    await ask(runner, refund())
    (request,) = runner.control.requests()
    return runner, request.id


async def test_a_quorum_takes_that_many_different_people(shop):
    runner, request = await waiting(shop)
    assert runner.control.approve(request, user="dana", roles=["lead"]).status == "pending"
    for user, roles in (("dana", ["lead"]), (" Dana\u200b", ["lead"]), ("ana", ["lead"]), ("eli", [])):
        with pytest.raises(ApprovalError):
            runner.control.approve(request, user=user, roles=roles)
    with pytest.raises(ApprovalError):
        await resume(runner, request)
    assert "2 people must approve" in (await ask(runner, refund()))[0]
    assert shop.done == []

    runner.control.approve(request, user="eli", roles=["lead"])
    await resume(runner, request)
    assert shop.done == [500]
    answers = [(each["approver"], each["status"]) for each in records(runner, "answer")]
    assert answers == [("dana", "pending"), ("eli", "approved")]


@pytest.mark.parametrize("approvers", [[], ["dana"], ["dana", "eli"]])
@pytest.mark.parametrize(("user", "roles"), [("ana", []), ("dana", ["lead"]), ("fay", ["lead"])])
async def test_one_denial_settles_withdraws_or_revokes(shop, approvers, user, roles):
    runner, request = await waiting(shop)
    for each in approvers:
        runner.control.approve(request, user=each, roles=["lead"])
    with pytest.raises(ApprovalError):
        runner.control.deny(request, user="gus")
    runner.control.deny(request, user=user, roles=roles, reason="Wrong order")

    with pytest.raises(ApprovalError):
        runner.control.approve(request, user="hal", roles=["lead"])
    with pytest.raises(ApprovalError):
        await resume(runner, request)
    assert "Wrong order" in (await ask(runner, refund()))[0]
    assert shop.done == []


def test_no_racing_approval_is_lost_or_counted_twice(shop):
    runner, request = asyncio.run(waiting(shop, held("quorum: 3")))

    def work(number):
        try:
            return Control().approve(request, user=f"person{number % 3}").status
        except ApprovalError:
            return None

    assert sorted(filter(None, race(6, work))) == ["approved", "pending", "pending"]
    assert len({each.user for each in runner.control.request(request).approvals}) == 3
    assert len(records(runner, "answer")) == 3


def test_of_revoking_and_spending_exactly_one_wins(shop):
    runner, request = asyncio.run(waiting(shop, HELD))
    approve(runner)

    def work(number):
        if number:
            asyncio.run(ask(shop.runner(), refund()))
            return len(shop.done)
        try:
            return Control().deny(request, user="dana", roles=["lead"]).status == "denied"
        except ApprovalError:
            return 0

    assert sum(race(3, work)) == 1


@pytest.mark.parametrize(
    ("before", "people", "after", "runs"),
    [
        ("", ["dana"], "quorum: 2", False),
        ("", ["dana"], "confirm: true", False),
        ("confirm: true", ["ana"], "", False),
        ("quorum: 2", ["eli", "dana"], "quorum: 2, approvers: [dana]", False),
        ("quorum: 2", ["dana", "eli"], "approvers: [dana]", True),
    ],
)
async def test_a_grant_serves_only_a_rule_that_its_approvals_satisfy(shop, before, people, after, runs):
    policy = Path("policy.yaml")
    policy.write_text(held(before))
    runner, request = await waiting(shop, policy)
    for each in people:
        runner.control.approve(request, user=each, roles=[each])
    policy.write_text(held(after))
    os.utime(policy, (1, 1))

    await resume(runner, request)
    await ask(runner, refund(), refund())
    assert shop.done == [500] * runs


async def test_a_handler_does_not_stand_for_a_quorum(shop):
    runner, request = await waiting(shop, approval_handler=lambda decision: True)
    assert shop.done == []
    assert runner.control.request(request).approvals == ()


async def test_a_handler_can_give_a_reason(shop):
    runner = shop.runner(approval_handler=lambda decision: Refuse("Offer 90 instead"))

    assert "Offer 90 instead" in (await ask(runner, refund()))[0]
    assert [each["reason"] for each in records(runner, "answer")] == ["Offer 90 instead"]
    assert shop.done == []


async def test_an_unusable_value_does_not_skip_a_tier_with_a_quorum(shop):
    tiers = "[{mode: approval_required, quorum: 2, constraints: [ctx.risk > 5]}, {mode: approval_required}]"
    runner = shop.runner(f"tools: {{refund: {tiers}}}")

    assert (await ask(runner, refund()))[0].startswith("[policy_denied]")
    assert runner.control.requests() == []


async def test_a_grant_from_before_there_were_quorums_is_spent(shop):
    runner, request = await waiting(shop, HELD)
    approve(runner)

    def as_it_was(tx):
        body = json.loads(tx.execute("SELECT body FROM hexgate_requests").fetchone()[0])
        for name in ("quorum", "confirm", "approvals", "held_values", "allowed_values", "call_mark"):
            del body[name]
        tx.execute("UPDATE hexgate_requests SET body = ?", (json.dumps(body),))

    runner.control.store.write(as_it_was)
    await resume(runner, request)
    assert shop.done == [500]


async def test_leaving_the_tenant_out_does_not_make_a_second_person():
    runner = Shop().runner("tools: {refund: {mode: approval_required, quorum: 2}}")
    await ask(runner, refund(), context=HexgateContext(user_id="ana", session_id="s1", tenant="acme"))
    (request,) = runner.control.requests()
    runner.control.approve(request.id, user="dana", tenant="acme")

    for user in ("ana", "dana"):
        with pytest.raises(ApprovalError):
            runner.control.approve(request.id, user=user)
