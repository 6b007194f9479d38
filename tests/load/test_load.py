import asyncio
import gc
from contextlib import aclosing

from hexgate import HexgateContext
from hexgate.runtime import get_current_context
from hexgate.testing import call
from tests.support.agents import caller, message, records, runner_for, scripted, turn

POLICY = """
roles:
  admin: {tools: {scale: {mode: allow}}}
  operator: {tools: {scale: {mode: allow, constraints: [args.replicas <= 10]}}}
  viewer: {}
"""
ALLOWED = {"admin": [5, 50], "operator": [5], "viewer": []}


def governed(effects):
    async def scale(replicas: int) -> str:
        await asyncio.sleep(0)
        effects.append((get_current_context().user_id, replicas))
        return "ok"

    agent = scripted("ops", [call("scale", replicas=5), call("scale", replicas=50)], tools=[scale])
    agent.model.keep = 0
    return runner_for(agent, POLICY)


async def test_a_thousand_runs_at_once_get_no_wrong_decision_and_lose_no_record(each_store):
    effects = []
    runner = governed(effects)
    roles = {f"user{number}": list(ALLOWED)[number % 3] for number in range(1000)}

    await asyncio.gather(*(turn(runner, caller(role, user=user)) for user, role in roles.items()))

    wanted = sorted((user, replicas) for user, role in roles.items() for replicas in ALLOWED[role])
    decisions = records(runner)
    assert sorted(effects) == wanted
    assert len(decisions) == 2000
    assert (
        sorted((each["user"], each["args"]["replicas"]) for each in decisions if each["outcome"] == "allow")
        == wanted
    )
    assert len({each["decision"] for each in records(runner, "outcome")}) == len(wanted)
    assert runner.control.audit.verify(public_keys=runner.control.audit.public_key).unsealed == 0


async def test_a_thousand_aborted_runs_leave_no_caller_behind():
    runner = governed([])

    for number in range(1000):
        events = runner.run_async(
            new_message=message(), hexgate_context=caller("admin", user=f"gone{number}")
        )
        async with aclosing(events):
            for _ in range(1 + number % 2):
                await anext(events)
    del events
    # The last runs are held until what they counted is written.
    runner.control.store.deferred.flush()
    await asyncio.sleep(0)
    gc.collect()

    assert [
        each for each in gc.get_objects() if type(each) is HexgateContext and each.user_id.startswith("gone")
    ] == []
