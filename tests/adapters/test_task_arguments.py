"""A task agent reads the call as the model made it, so that is what is judged."""

import json

import pytest
from pydantic import BaseModel, Field

from hexgate import Rewrite
from hexgate.testing import call
from tests.adapters.parts import ALLOW_ALL, constrained
from tests.support.agents import caller, runner_for, scripted, turn


class Rollout(BaseModel):
    env: str = Field("dev", alias="Env")


def delegating(heard, args, schema=None):
    def hear(request):
        heard.append(json.loads(request.contents[0].parts[0].text))
        return call("finish_task", result="ok")

    child = scripted("child", hear, mode="task", input_schema=schema)
    return scripted("root", call("child", **args), sub_agents=[child])


@pytest.mark.parametrize(
    ("args", "runs"),
    [
        ({"Env": "prod"}, False),
        ({"env": "prod"}, False),
        ({"Env": "dev", "env": "prod"}, False),
        ({"Env": "dev", "target": "prod"}, False),
        ({"Env": "test"}, True),
        ({"Env": "test", "note": "soon"}, True),
    ],
)
async def test_an_aliased_field_is_not_judged_as_its_default(args, runs, done):
    await turn(runner_for(delegating(done, args, Rollout), constrained("child", 'args.env != "prod"')))

    assert done == ([args] if runs else [])


@pytest.mark.parametrize(("where", "runs"), [("prod", False), ("dev", True)])
async def test_what_is_sent_beside_the_request_is_judged_as_part_of_it(where, runs, done):
    args = {"request": "wipe", "where": where}

    await turn(runner_for(delegating(done, args), constrained("child", 'not contains(args.request, "prod")')))

    assert done == ([args] if runs else [])


@pytest.mark.parametrize(("request_", "runs"), [("wipe prod", False), ("wipe dev", True)])
async def test_a_rewrite_that_the_agent_would_not_see_refuses_the_call(request_, runs, done):
    def to_dev(call):
        if call.tool == "child":
            return Rewrite({**call.args, "request": call.args["request"].replace("prod", "dev")})
        return None

    await turn(runner_for(delegating(done, {"request": request_}), ALLOW_ALL, guards=[to_dev]))

    assert done == ([{"request": request_}] if runs else [])


async def test_an_approved_task_is_resumed_as_it_was_made(done):
    runner = runner_for(
        delegating(done, {"Env": "prod"}, Rollout), "tools: {child: {mode: approval_required}}"
    )
    await turn(runner)
    [request] = runner.control.requests()
    runner.control.approve(request.id, user="bo", roles=[])

    _ = [event async for event in runner.resume_async(request.id, hexgate_context=caller())]

    assert request.args == {"env": "prod"}
    assert done == [{"Env": "prod"}]
