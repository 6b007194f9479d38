from functools import partial
from typing import Annotated

import pytest
from google.adk.agents import LlmAgent
from google.adk.tools import AgentTool
from pydantic import AfterValidator, BaseModel, Field

from hexgate import Call, HexgateError, PolicyError, Refuse, Rewrite, mask_secrets
from hexgate.testing import ScriptedModel, call
from tests.approvals.shop import HELD, Shop, approve, ask, refund, resume
from tests.support.agents import caller, records

SMALL = "tools: {refund: {mode: allow, constraints: [args.amount <= 100]}}"
KEY = "sk-" + "canary01" * 3


@pytest.fixture
def shop(each_store):
    return Shop()


def never(call):
    return Refuse("not on Sundays")


async def never_later(call):
    return never(call)


def broken(call):
    raise ValueError(KEY)


@pytest.mark.parametrize(
    "guard", [never, never_later, broken, lambda call: False, lambda call: True, lambda call: Rewrite("text")]
)
async def test_a_guard_that_refuses_raises_or_answers_oddly_stops_the_call(shop, guard, caplog):
    runner = shop.runner(SMALL, guards=[guard])
    (result,) = await ask(runner, refund(5))
    assert result.startswith("[policy_denied]") and "did not run" in result
    assert (shop.done, len(records(runner, outcome="deny"))) == ([], 1)
    assert KEY not in result + caplog.text


def double(call):
    return Rewrite({**call.args, "amount": call.args["amount"] * 2})


def double_in_place(call):
    call.args["amount"] *= 2


@pytest.mark.parametrize("guard", [double, double_in_place])
async def test_the_policy_judges_what_the_guards_made_of_the_arguments(shop, guard):
    await ask(shop.runner(SMALL, guards=[guard, guard]), refund(25), refund(26))
    assert shop.done == [100]


class Plan(BaseModel):
    env: str = Field("prod", alias="Env")
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)] = 0
    note: str = ""


def sign(call):
    return Rewrite({**call.args, "note": call.args["note"] + "!"})


async def test_a_rewrite_leaves_the_other_arguments_as_they_were():
    done = []

    def deploy(plan: Plan, note: str):
        done.append((plan.env, plan.cents, note))

    runner = Shop().runner("default_policy: {mode: allow}", tools=[deploy], guards=[sign, sign])
    await ask(runner, call("deploy", plan={"Env": "dev", "cents": 5}, note="go"))

    assert done == [("dev", 500, "go!!")]


async def test_a_rewrite_may_change_only_a_type():
    done = []

    def store(value):
        done.append(repr(value))

    guards = [lambda call: Rewrite({"value": [5]})]
    runner = Shop().runner("default_policy: {mode: allow}", tools=[store], guards=guards)
    await ask(runner, call("store", value=[5.0]))

    assert done == ["[5]"]


async def test_a_rewrite_that_would_lose_an_aliased_field_is_refused():
    model = ScriptedModel(["Planned."])
    planner = AgentTool(LlmAgent(name="planner", model=model, input_schema=Plan))
    runner = Shop().runner("default_policy: {mode: allow}", tools=[planner], guards=[sign])

    (result,) = await ask(runner, call("planner", Env="dev", note="go"))

    assert "would also change `env`" in result
    assert not model.requests


async def test_an_approver_sees_the_rewritten_call_and_it_is_not_rewritten_twice(shop):
    runner = shop.runner(HELD, guards=[double])
    await ask(runner, refund(5))
    assert runner.control.requests()[0].args["amount"] == 10
    await resume(runner, approve(runner))
    assert shop.done == [10]


async def test_a_guard_cannot_change_a_call_after_its_approval(shop):
    amounts = iter([5, 5000])
    runner = shop.runner(HELD, guards=[lambda call: Rewrite({"amount": next(amounts)})])
    await ask(runner, refund())
    await resume(runner, approve(runner))
    assert shop.done == []


async def test_guards_after_a_tool_rewrite_its_result_in_order(shop):
    async def exclaim(call, result=None):
        return Rewrite(result + "!")

    runner = shop.runner(SMALL, guards=[lambda call, result: Rewrite(result.upper()), exclaim])
    assert await ask(runner, refund(5)) == ["REFUNDED!"]


@pytest.mark.parametrize("guard", [lambda call, result: Refuse("too private"), lambda call, result: 1 / 0])
async def test_a_withheld_result_tells_the_model_that_the_tool_ran(shop, guard):
    runner = shop.runner(SMALL, guards=[guard])
    (result,) = await ask(runner, refund(5))
    assert "ran, but its result is withheld" in result and "refunded" not in result
    assert shop.done == [5]
    assert records(runner, "outcome")[0]["withheld"]


@pytest.mark.parametrize(("enabled", "done"), [("true", []), ("false", [5])])
async def test_the_policy_switches_a_guard_by_name(shop, enabled, done):
    policy = f"{SMALL}\nguards: {{never: {{enabled: {enabled}}}}}"
    await ask(shop.runner(policy, guards=[partial(never)]), refund(5))
    assert shop.done == done


def test_a_policy_that_names_a_missing_guard_is_refused():
    with pytest.raises(PolicyError, match="nevr"):
        Shop().runner(SMALL + "\nguards: {nevr: {enabled: true}}", guards=[never])


@pytest.mark.parametrize(
    "guards", [never, ["never"], [lambda: None], [lambda *given: None], [lambda a, b, c: None]]
)
def test_what_is_not_a_list_of_guards_is_an_error(guards):
    with pytest.raises(HexgateError):
        Shop().runner(SMALL, guards=guards)


async def test_a_secret_in_a_result_never_reaches_the_model(shop):
    def lookup():
        return {"rows": [{"password": "hunter22", "note": f"use {KEY} here", "size": 2**70}]}

    runner = shop.runner(HELD, tools=[lookup], guards=[mask_secrets])
    assert await ask(runner, call("lookup")) == [
        {"rows": [{"password": "[masked]", "note": "use [masked] here", "size": 2**70}]}
    ]
    assert KEY not in str(runner.agent.model.requests[-1].contents)


@pytest.mark.parametrize(
    "result",
    ["text", None, {"image": b"\x89PNG", "id": 2**70, "mean": float("nan")}, [object()], "word " * 9000],
)
def test_a_result_with_no_secret_is_left_alone(result):
    assert mask_secrets(Call("lookup", {"password": "hunter22"}, caller()), result) is None


@pytest.mark.parametrize(
    "result", [KEY.encode(), {KEY: 1}, [ValueError(KEY)], ("it is hunter22",), 4111111111111111]
)
def test_a_secret_is_masked_wherever_it_is(result):
    masked = repr(mask_secrets(Call("lookup", {"password": "hunter22"}, caller()), result).value)
    assert "[masked]" in masked and KEY not in masked and "hunter22" not in masked


async def test_hidden_tools_are_not_offered_and_are_refused_if_called(shop):
    policy = (
        "roles: {clerk: {tools: {refund: {mode: approval_required}, lookup: {mode: allow}}}, default: {}}"
    )

    async def offered(context, **options):
        runner = shop.runner(policy, **options)
        (result,) = await ask(runner, call("notify"), context=context)
        assert result.startswith("[policy_denied]") and records(runner)[-1]["tool"] == "notify"
        tools = runner.agent.model.requests[0].config.tools or ()
        return [each.name for tool in tools for each in tool.function_declarations]

    assert await offered(caller("clerk"), hide_forbidden_tools=True) == ["refund", "lookup"]
    assert await offered(caller(), hide_forbidden_tools=True) == []
    assert await offered(caller()) == ["refund", "lookup", "notify"]
    assert shop.done == []
