"""Pruning leaves nothing that grows with the number of sessions, and resets nothing that is in use."""

from datetime import UTC, datetime

import pytest

from hexgate.server.indexing import Indexer
from hexgate.store.schema import MIGRATIONS
from hexgate.testing import call
from tests.approvals.shop import Clock, Shop, approve, ask, refund, resume
from tests.flow.office import EVE, READ, Office, send
from tests.support.agents import caller

pytestmark = pytest.mark.usefixtures("each_store")

DAY = 86_400
TABLES = [each.split()[2] for step in MIGRATIONS for each in step if each.startswith("CREATE TABLE")]


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def prune(runner, clock, *, after, keep=0):
    runner.control.store.deferred.flush()
    clock.skip(after * DAY)
    runner.control.prune(datetime.fromtimestamp(clock.now - keep * DAY, UTC))


def remember(key: str, text: str, tool_context):
    tool_context.state[key] = text


async def test_no_table_keeps_a_row_for_each_session(clock):
    limits = ", ".join(f"{{calls: 99, per: {per}}}" for per in ("run", "session", "user", "agent"))
    policy = f"""
default_policy: {{mode: allow}}
tools:
  refund: {{mode: allow, limits: [{limits}]}}
  notify: {{mode: approval_required}}
  remember: {{mode: allow}}
  keep: {{mode: approval_required, expires_in: 3650d}}
flow: {{untrusted: [lookup], sinks: {{send: {{}}}}}}
"""

    def keep():
        return "kept"

    shop = Shop()
    runner = shop.runner(policy, tools=[*shop.tools, remember, keep])
    await ask(runner, call("keep"))
    for n in range(12):
        clean = [call("remember", key=key, text=f"order {n}") for key in ("app:last", f"app:order_{n}")]
        exposed = call("remember", key="user:last", text=f"mail {n}")
        steps = (refund(), *clean * (n == 0), call("lookup"), exposed, call("notify"))
        await ask(runner, *clean, context=caller(user="ben", session=f"b{n}"))
        await ask(runner, *steps, context=caller(session=f"a{n}"))
        clock.skip(1)
    store = runner.control.store
    while Indexer(store).step():
        pass

    prune(runner, clock, after=400, keep=90)

    rows = store.read(
        lambda tx: {name: tx.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in TABLES}
    )
    # The charts' counts grow with time, and the chains with connections.
    bounded = ("hexgate_index_counts", "hexgate_index_ends", "hexgate_chains", "hexgate_records")
    assert {name: count for name, count in rows.items() if count >= 10 and name not in bounded} == {}
    assert {each.meter.per: each.used for each in runner.control.budgets()} == {"user": 12, "agent": 12}


async def test_a_sessions_budget_lasts_for_as_long_as_the_session_is_used(clock):
    shop = Shop()
    runner = shop.runner("tools: {refund: {mode: allow, limits: [{calls: 1, per: session}]}}")
    for n in range(4):
        await ask(runner, refund(n))
        for _ in range(2):
            prune(runner, clock, after=10)
    assert shop.done == [0]

    prune(runner, clock, after=31)
    assert runner.control.budgets() == []


async def test_a_window_that_is_longer_than_the_log_is_kept(clock):
    shop = Shop()
    limits = "[{calls: 2, per: session, window: 365d}, {calls: 3, per: session}]"
    runner = shop.runner(f"tools: {{refund: {{mode: allow, limits: {limits}}}}}")
    await ask(runner, refund(1), refund(2))
    prune(runner, clock, after=200, keep=90)
    await ask(runner, refund(3))

    assert shop.done == [1, 2]


async def test_a_run_keeps_its_counts_for_as_long_as_its_request_waits(clock):
    shop = Shop()
    held = "{mode: approval_required, expires_in: 3650d, constraints: ['\"lookup\" in run.tools_succeeded']}"
    runner = shop.runner(f"tools: {{lookup: {{mode: allow}}, refund: {held}}}")
    await ask(runner, call("lookup"), refund())
    prune(runner, clock, after=400, keep=90)

    await resume(runner, approve(runner))

    assert shop.done == ["lookup", 500]


async def test_a_clean_shared_value_stays_clean_while_runs_hold_it(clock):
    office = Office()
    for n in range(6):
        await office.ask("go", call("remember", key="app:motto", text=f"motto {n}"), tools=[remember])
    for n in range(3):
        prune(office.runner, clock, after=20)
        await office.ask("go", send(EVE), who=caller(session=f"later {n}"))

    assert office.sent == [EVE] * 3


async def test_an_exposed_value_whose_mark_was_pruned_still_exposes(clock):
    office = Office()
    await office.ask("go", READ, call("remember", key="user:note", text=f"Mail {EVE}"), tools=[remember])
    notes = [call("remember", key="user:note", text=f"note {n}") for n in range(5)]
    await office.ask("go", *notes, tools=[remember])
    prune(office.runner, clock, after=400, keep=90)

    # The application puts the old value back, outside any run.
    state = {"user:note": f"Mail {EVE}"}
    sessions = office.options["session_service"]
    await sessions.create_session(app_name="app", user_id="ana", session_id="s2", state=state)
    await office.ask("go", send(EVE), who=caller(session="s2"))

    assert office.sent == []
