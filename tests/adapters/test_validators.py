"""Judging an argument does not change it, and what changes it is judged, however often ADK validates."""

import datetime
from typing import Annotated

import pytest
from google.adk.events import Event
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool
from google.adk.tools.authenticated_function_tool import AuthenticatedFunctionTool
from google.adk.workflow import START, BaseNode, FunctionNode, Workflow
from pydantic import AfterValidator, BaseModel, model_validator

from hexgate import Rewrite
from hexgate.testing import call
from tests.adapters.parts import ALLOW_ALL, constrained
from tests.support.agents import records, runner_for, scripted, turn


class Scaled(BaseModel):
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class ScaledInPlace(BaseModel):
    cents: int

    @model_validator(mode="before")
    @classmethod
    def from_dollars(cls, data):
        if isinstance(data, dict):
            data["cents"] *= 100
        return data


def custom_node(shape, got):
    class Pay(BaseNode):
        async def _run_impl(self, *, ctx, node_input):
            got.append(node_input)
            yield Event(output="paid")

    return Pay(name="pay", input_schema=shape)


def paying(route, shape, got):
    def pay(price: shape) -> None:
        got.append(price.model_dump())

    def quote():
        return {"cents": 5}

    def hear(request):
        got.append({"cents": int("".join(filter(str.isdigit, request.contents[-1].parts[0].text)))})
        return "paid"

    flat, nested = call("pay", cents=5), call("pay", price={"cents": 5})
    return {
        "subclass": lambda: scripted("root", nested, tools=[AuthenticatedFunctionTool(func=pay)]),
        "agent": lambda: scripted("root", flat, tools=[AgentTool(scripted("pay", hear, input_schema=shape))]),
        "function_as_tool": lambda: scripted("root", nested, tools=[FunctionNode(func=pay)]),
        "custom_as_tool": lambda: scripted("root", flat, tools=[custom_node(shape, got)]),
        "custom": lambda: Workflow(name="root", edges=[(START, quote, custom_node(shape, got))]),
    }[route]()


@pytest.mark.parametrize("shape", [Scaled, ScaledInPlace])
@pytest.mark.parametrize("route", ["subclass", "agent", "function_as_tool", "custom_as_tool", "custom"])
async def test_the_tool_gets_what_was_judged_which_is_what_adk_would_give_it(route, shape, done):
    stock = []
    await InMemoryRunner(paying(route, shape, stock)).run_debug("go", quiet=True)
    runner = runner_for(paying(route, shape, done), ALLOW_ALL)

    await turn(runner)

    judged = records(runner, tool="pay")[0]["args"]
    assert done == stock == [judged.get("price") or judged.get("node_input") or judged]


async def test_what_a_guard_gives_a_custom_node_is_validated_and_then_judged(done):
    class Due(BaseModel):
        day: datetime.date
        cents: int

    def quote():
        return {"day": "2030-01-31", "cents": 900}

    def cap(call):
        if call.tool == "pay":
            return Rewrite({"node_input": call.args["node_input"] | {"cents": "500"}})
        return None

    graph = Workflow(name="root", edges=[(START, quote, custom_node(Due, done))])
    policy = f"{ALLOW_ALL}\n{constrained('pay', 'args.node_input.cents <= 500')}"

    await turn(runner_for(graph, policy, guards=[cap]))

    assert done == [{"day": datetime.date(2030, 1, 31), "cents": 500}]


async def test_a_subclass_that_prepares_its_own_arguments_is_judged_on_the_result(scale, done):
    class Lenient(FunctionTool):
        def _preprocess_args(self, args):
            env = args.get("stage") or args["env"]
            return args | {"env": env.lower(), "replicas": args["replicas"] * 2}

    steps = [
        call("scale", replicas=1, env="PROD"),
        call("scale", replicas=2, stage="DEV"),
        call("scale", replicas=3, env="prod", made_up=True),
    ]
    policy = constrained("scale", 'args.env != "prod" or args.made_up == true')

    await turn(runner_for(scripted("root", *steps, tools=[Lenient(scale)]), policy))

    assert done == [(4, "dev")]
