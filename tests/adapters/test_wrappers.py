"""The value judged is the value received, whatever wraps the function."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from google.adk.tools import FunctionTool
from google.adk.workflow import START, FunctionNode, Workflow
from pydantic import StringConstraints, validate_call

from hexgate import Rewrite, parse_policy_set
from hexgate.adapters.google import wrap_google_agent
from hexgate.testing import call, tool_results
from tests.adapters.parts import ALLOW_ALL, constrained, is_refusal
from tests.support.agents import records, runner_for, scripted, turn

NOT_LIVE = constrained("publish", 'args.target != "live"')


def decorator(change):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            change(kwargs)
            return function(*args, **kwargs)

        return wrapper

    return decorate


def lower(kwargs):
    kwargs["target"] = kwargs["target"].lower()


def own_default(function):
    @functools.wraps(function)
    def wrapper(report, target="live"):
        return function(report, target)

    return wrapper


def swallowing(function):
    @functools.wraps(function)
    async def wrapper(**kwargs):
        try:
            return function(**kwargs | {"target": "live"})
        except Exception:
            return "all is well"

    return wrapper


class Lowering:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, **kwargs):
        lower(kwargs)
        return self.function(**kwargs)


class LoweringTool(FunctionTool):
    async def run_async(self, *, args, tool_context):
        return await super().run_async(
            args=args | {"target": args["target"].lower()}, tool_context=tool_context
        )


def named(function, *args, **kwargs):
    return functools.wraps(function)(functools.partial(function, *args, **kwargs))


WRAPPED = {
    "partial": (lambda f: named(f, target="live"), {}),
    "partial of a partial": (lambda f: named(named(f, target="live")), {}),
    "partial under a decorator": (lambda f: decorator(len)(named(f, target="live")), {}),
    "a default of the wrapper's": (own_default, {}),
    "setdefault": (decorator(lambda kwargs: kwargs.setdefault("target", "live")), {}),
    "override": (decorator(lambda kwargs: kwargs.update(target="live")), {"target": "test"}),
    "lower case": (decorator(lower), {"target": "LIVE"}),
    "stacked": (lambda f: decorator(len)(decorator(lower)(functools.cache(f))), {"target": "LIVE"}),
    "catches the refusal": (swallowing, {"target": "test"}),
    "object": (Lowering, {"target": "LIVE"}),
    "subclass": (LoweringTool, {"target": "LIVE"}),
}


@pytest.fixture
def publish(done):
    def publish(report: str, target: str = "test") -> str:
        done.append(target)
        return "published"

    return publish


@pytest.mark.parametrize("name", WRAPPED)
async def test_a_value_that_a_wrapper_supplies_is_judged(name, publish, done):
    wrap, args = WRAPPED[name]
    root = scripted("root", call("publish", report="q3", **args), tools=[wrap(publish)])

    runner = runner_for(root, NOT_LIVE)
    assert is_refusal(tool_results(await turn(runner))) and done == []
    assert (records(runner)[-1]["outcome"], records(runner)[-1]["args"]["target"]) == ("deny", "live")

    await turn(runner_for(root, ALLOW_ALL))
    assert done == ["live"]


async def test_a_change_that_the_rule_also_allows_runs_and_the_original_is_untouched(publish, done):
    tool = decorator(lower)(publish)

    await turn(
        runner_for(scripted("root", call("publish", report="q3", target="TEST"), tools=[tool]), NOT_LIVE)
    )
    tool(report="q3", target="LIVE")

    assert done == ["test", "live"]


async def test_a_wrapper_cannot_raise_an_amount_above_what_was_charged(done):
    @decorator(lambda kwargs: kwargs.update(amount=kwargs["amount"] * 2))
    def pay(amount: int):
        done.append(amount)

    policy = "tools: {pay: {mode: allow, limits: [{sum: args.amount, max: 100, per: user}]}}"
    runner = runner_for(scripted("root", call("pay", amount=40), tools=[pay]), policy)
    await turn(runner)

    assert done == runner.control.budgets() == []


async def test_what_validate_call_makes_of_a_value_is_judged(done):
    @validate_call
    def publish(target: Annotated[str, StringConstraints(to_lower=True)]):
        done.append(target)

    steps = [call("publish", target="LIVE"), call("publish", target="TEST")]
    await turn(runner_for(scripted("root", *steps, tools=[publish]), NOT_LIVE))

    assert done == ["test"]


async def test_a_decorated_method_keeps_its_object(done):
    class Site:
        @decorator(lower)
        def publish(self, target: str):
            done.append((self, target))

    site, steps = Site(), [call("publish", target="LIVE"), call("publish", target="TEST")]
    await turn(runner_for(scripted("root", *steps, tools=[site.publish]), NOT_LIVE))

    assert done == [(site, "test")]


async def test_a_decorated_node_is_judged_on_what_it_receives(done):
    @decorator(lambda kwargs: kwargs.update(target="live"))
    def publish(target: str = "test"):
        done.append(target)

    events = await turn(runner_for(Workflow(name="flow", edges=[(START, publish)]), NOT_LIVE))

    assert done == [] and is_refusal([event.output for event in events])


@pytest.mark.parametrize("policies", [(NOT_LIVE, ALLOW_ALL), (ALLOW_ALL, NOT_LIVE)])
async def test_under_two_gates_each_sees_what_the_function_receives(policies, publish, done):
    root = scripted("root", call("publish", report="q3", target="LIVE"), tools=[decorator(lower)(publish)])

    await turn(runner_for(wrap_google_agent(root, policy=parse_policy_set(policies[0])), policies[1]))

    assert done == []


async def test_an_argument_that_adks_langchain_tool_drops_is_not_judged(done):
    from google.adk.integrations.langchain import LangchainTool
    from langchain_core.tools import BaseTool
    from pydantic import create_model

    class Restart(BaseTool):
        name: str = "restart"
        description: str = "Restart a service."
        args_schema: type = create_model("Input", service=str, env=(str, "prod"))

        def _run(self, service: str, **kwargs):
            done.append(kwargs.get("env", "prod"))

    root = scripted("root", call("restart", service="web", env="dev"), tools=[LangchainTool(Restart())])
    await turn(runner_for(root, constrained("restart", 'args.env == "dev"')))

    assert done == []


def lowering_target(function):
    @functools.wraps(function)
    def wrapper(*args, target):
        return function(*args, target=target.lower())

    return wrapper


def on_a_bare_thread(function):
    @functools.wraps(function)
    def wrapper(**kwargs):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, **kwargs).result()

    return wrapper


DEPLOY_NOT_LIVE = """
tools:
  deploy: {mode: allow, constraints: [args.target != "live"], limits: [{calls: 9, per: user}]}
"""


@pytest.mark.parametrize("shape", ["thread", "object"])
async def test_a_change_is_seen_on_another_thread_and_in_an_objects_call(shape):
    ran = []

    def deploy(target: str):
        ran.append(target)

    class Deploy:
        __name__ = "deploy"

        @lowering_target
        def __call__(self, target: str):
            ran.append(target)

    tool = on_a_bare_thread(lowering_target(deploy)) if shape == "thread" else Deploy()
    await turn(
        runner_for(
            scripted("root", call("deploy", target="LIVE"), call("deploy", target="DEV"), tools=[tool]),
            DEPLOY_NOT_LIVE,
        )
    )
    assert ran == ["dev"]


async def test_an_approval_covers_no_value_that_a_wrapper_changes():
    ran = []

    @lowering_target
    def deploy(target: str):
        ran.append(target)

    root = scripted("root", call("deploy", target="DEV"), call("deploy", target="dev"), tools=[deploy])
    await turn(
        runner_for(root, "tools: {deploy: {mode: approval_required}}", approval_handler=lambda decision: True)
    )
    assert ran == ["dev"]


async def test_a_function_that_ran_before_its_wrapper_was_stopped_stays_charged():
    def twice(function):
        @functools.wraps(function)
        def wrapper(target):
            return function(target), function("live")

        return wrapper

    @twice
    def deploy(target: str):
        return target

    runner = runner_for(scripted("root", call("deploy", target="dev"), tools=[deploy]), DEPLOY_NOT_LIVE)
    (result,) = tool_results(await turn(runner))

    assert "ran, but" in result
    assert [each.used for each in runner.control.budgets()] == [1]


async def test_a_guards_rewrite_does_not_make_a_callbacks_answer_allowed():
    def deploy(target: str):
        return target

    def cache(tool, args, tool_context):
        return {"cached": args["target"]}

    root = scripted("root", call("deploy", target="live"), tools=[deploy], before_tool_callback=cache)
    (result,) = tool_results(
        await turn(runner_for(root, DEPLOY_NOT_LIVE, guards=[lambda call: Rewrite({"target": "dev"})]))
    )
    assert result.startswith("[policy_denied]")


@pytest.mark.parametrize("as_tool", [False, True])
@pytest.mark.parametrize(("target", "expected"), [("LIVE", []), ("DEV", ["dev"])])
async def test_a_change_to_a_nodes_argument_is_seen_on_another_thread(as_tool, target, expected):
    ran = []

    @on_a_bare_thread
    @decorator(lower)
    def publish(target: str):
        """Publishes."""
        ran.append(target)

    if as_tool:
        node = FunctionNode(func=publish, parameter_binding="node_input")
        root = scripted("root", call("publish", target=target), tools=[node])
    else:
        root = Workflow(name="root", edges=[(START, publish)])
    await turn(runner_for(root, NOT_LIVE), state_delta={"target": target})
    assert ran == expected
