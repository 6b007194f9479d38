import asyncio
import multiprocessing
import os
import signal
import time
from pathlib import Path

import httpx
import pytest
from google.adk.apps import App
from google.adk.runners import InMemoryRunner

from hexgate import Control, HexgateContext, parse_policy_set
from hexgate.adapters.google import protect, resumer, start_resumer, wrap_google_agent
from tests.approvals.shop import Clock, Shop, approve, ask, refund
from tests.support.agents import caller, message, runner_for

POLICY = "roles: {support: {tools: {refund: {mode: approval_required}}}}"
hosts = pytest.mark.parametrize("host", ["runner", "protect", "wrap"])


async def held(host):
    shop, policy = Shop(), parse_policy_set(POLICY)
    agent = shop.agent("clerk", refund())
    if host == "runner":
        runner = runner_for(agent, POLICY)
    elif host == "protect":
        app = protect(App(name="app", root_agent=agent), roles=lambda _: ["support"], policy=policy)
        runner = InMemoryRunner(app=app)
    else:
        runner = InMemoryRunner(agent=wrap_google_agent(agent, policy=policy), app_name="app")
    runner.auto_create_session = True
    await send(runner)
    runner.agent.model.steps = []
    return shop, runner, Control().requests()[0].id


async def send(runner):
    async with caller("support"):
        return [
            each async for each in runner.run_async(user_id="ana", session_id="s1", new_message=message())
        ]


async def followed_up(runner, roles=("support",)):
    done = asyncio.Queue()
    async with start_resumer(runner, roles=lambda _: roles, on_done=done.put):
        return await asyncio.wait_for(done.get(), 20)


@hosts
async def test_an_approved_call_runs_by_itself(host, each_store):
    shop, runner, id = await held(host)
    Control().approve(id, user="dana")
    request = await followed_up(runner)
    assert (request.status, request.resume_error, shop.done) == ("spent", None, [500])


@hosts
async def test_a_requester_who_lost_the_role_is_refused_and_the_request_says_why(host):
    shop, runner, id = await held(host)
    Control().approve(id, user="dana")
    await followed_up(runner, roles=[])
    assert shop.done == [] and "[policy_denied]" in Control().request(id).resume_error


@hosts
@pytest.mark.parametrize("by_resumer", [True, False])
async def test_the_agent_hears_of_a_denial_once(host, by_resumer):
    _, runner, id = await held(host)
    Control().deny(id, user="dana", reason="Not this order")
    await (followed_up(runner) if by_resumer else send(runner))
    await send(runner)
    assert [str(each.contents).count("Not this order") for each in runner.agent.model.requests[-2:]] == [1, 1]


async def test_the_agent_hears_of_an_expiry(each_store, monkeypatch):
    _, runner, _ = await held("runner")
    Clock(monkeypatch).skip(3700)
    await followed_up(runner)
    assert "[approval_expired]" in str(runner.agent.model.requests[-1].contents)


async def test_a_call_that_was_held_over_a2a_is_resumed():
    pytest.importorskip("a2a.server")
    from google.adk.a2a.utils.agent_to_a2a import to_a2a

    shop = Shop()
    runner = runner_for(shop.agent("clerk", refund()), "tools: {refund: {mode: approval_required}}")
    app = to_a2a(runner.agent, runner=runner)
    sent = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "go"}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": sent}}
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client,
    ):
        await client.post("http://localhost/", json=body, headers={"A2A-Version": "1.0"})
    approve(runner)
    await followed_up(runner, roles=[])
    assert shop.done == [500]


def test_eight_workers_run_each_call_once_though_one_is_killed_inside_a_call(each_store, monkeypatch):
    monkeypatch.setattr(resumer, "CLAIM_SECONDS", 2.0)

    def pay(amount: float):
        with open("paid", "a") as file:
            file.write(f"{amount:.0f}\n")
        if amount == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return "paid"

    pay.__name__ = "refund"
    runner = Shop().runner(tools=[pay])
    for amount in range(8):
        asyncio.run(ask(runner, refund(amount), context=caller(session=f"s{amount}")))
    for request in runner.control.requests():
        approve(runner, request)

    async def work():
        async with start_resumer(runner, roles=lambda _: []):
            await asyncio.Event().wait()

    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=lambda: asyncio.run(work()), daemon=True) for _ in range(8)]
    for worker in workers:
        worker.start()
    try:
        for _ in range(300):
            spent = runner.control.requests("spent")
            if len(spent) == 8 and any(each.resume_error for each in spent if each.args["amount"] == 3):
                break
            time.sleep(0.1)
    finally:
        for worker in workers:
            worker.kill()
            worker.join()

    paid = Path("paid").read_text().split()
    assert len(paid) == len(set(paid)) and "3" in paid and len(spent) == 8
    assert "will not be made again" in next(each for each in spent if each.args["amount"] == 3).resume_error


async def test_each_tenants_request_resumes_in_its_own_session_and_a_refusal_is_shown(cli):
    shop = Shop()
    runner = shop.runner(POLICY)
    for tenant, amount in (("acme", 1), ("globex", 2), ("initech", 3)):
        context = HexgateContext(user_id="ana", session_id="s1", user_roles=["support"], tenant=tenant)
        await ask(runner, refund(amount), context=context)
    ids = {each.tenant: Control().approve(each.id, user="dana").id for each in Control().requests()}

    def roles(request):
        return [] if request.tenant == "initech" else ["support"]

    done = asyncio.Queue()
    async with start_resumer(runner, roles=roles, on_done=done.put):
        for _ in ids:
            await asyncio.wait_for(done.get(), 20)

    assert sorted(shop.done) == [1, 2]
    assert {each["tenant"] for each in runner.control.audit.records(kind="outcome")} == {"acme", "globex"}
    assert "[policy_denied]" in cli("approvals", "show", ids["initech"]).stdout
