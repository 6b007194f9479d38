import pytest

from hexgate import Decision
from hexgate.testing import call, tool_results
from tests.support.agents import records, runner_for, scripted, turn

POLICY = "tools: {scale: {mode: approval_required, constraints: [args.replicas <= 50]}}"


def in_async(handler):
    async def wrapped(decision):
        return handler(decision)

    return wrapped


@pytest.fixture(params=[lambda handler: handler, in_async], ids=["sync", "async"])
def scale_with(request, scale):
    async def run(handler, replicas=20):
        root = scripted("root", call("scale", replicas=replicas), tools=[scale])
        runner = runner_for(root, POLICY, approval_handler=request.param(handler))
        [result] = tool_results(await turn(runner))
        assert len(records(runner)) == 1
        return result

    return run


async def test_true_runs_the_call_that_the_handler_was_shown(scale_with, done):
    shown = []

    assert await scale_with(lambda decision: shown.append(decision) or True) == "ok"

    [decision] = shown
    assert isinstance(decision, Decision) and decision.outcome == "approval_required"
    assert (decision.args, decision.caller.user_id) == ({"replicas": 20, "env": "prod"}, "ana")
    assert done == [(20, "prod")]


@pytest.mark.parametrize("answer", [False, None, 1, "no", [True]])
async def test_nothing_else_does(scale_with, done, answer):
    assert (await scale_with(lambda decision: answer)).startswith("[approval_required]")
    assert done == []


async def test_a_handler_that_raises_approves_nothing(scale_with, done):
    assert (await scale_with(lambda decision: 1 / 0)).startswith("[approval_required]")
    assert done == []


async def test_a_handler_cannot_change_the_call(scale_with, done):
    await scale_with(lambda decision: decision.args.update(replicas=500) or True)

    assert done == [(20, "prod")]


async def test_a_handler_is_not_asked_about_a_denied_call(scale_with, done):
    assert (await scale_with(done.append, replicas=51)).startswith("[policy_denied]")
    assert done == []
