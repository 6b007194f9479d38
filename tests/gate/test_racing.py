import asyncio
import multiprocessing

from hexgate import HexgateContext
from tests.approvals.shop import race
from tests.gate.harness import OPEN, started


def test_processes_racing_a_cap_on_usage_run_exactly_that_many_calls(each_store):
    async def work():
        ran = 0
        at = await started(OPEN + "constraints: ['user_usage.tool_calls_1h < 1']")
        for user in range(25):
            await at.begin(HexgateContext(user_id=f"user{user}"))
            together.wait(60)
            ran += await at.lets()
        return ran

    together = multiprocessing.get_context("fork").Barrier(3)
    assert sum(race(3, lambda number: asyncio.run(work()))) == 25
