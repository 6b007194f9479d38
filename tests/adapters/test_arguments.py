"""The value that is judged is the value that the tool gets."""

import functools
import json
import threading
from typing import Annotated

import pytest
from google.adk.features import FeatureName
from google.adk.features._feature_registry import temporary_feature_override
from google.adk.tools import AgentTool, FunctionTool
from google.adk.tools.computer_use.computer_use_tool import ComputerUseTool
from google.adk.workflow import START, FunctionNode, Workflow
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from hexgate.testing import call, tool_results
from tests.adapters.parts import ALLOW_ALL, calls_in, constrained, is_refusal, mcp_toolset, openapi_toolset
from tests.support.agents import records, runner_for, scripted, turn


class Rollout(BaseModel):
    force: bool = True
    target: str = Field("prod", alias="to")


async def send(tool, policy, *steps, **options):
    runner = runner_for(scripted("root", *steps, tools=[tool]), policy, **options)
    return runner, tool_results(await turn(runner))


def hearing(heard, **fields):
    return scripted(
        "child", lambda request: heard.append(request.contents[-1].parts[0].text) or "ok", **fields
    )


async def test_a_whole_float_is_judged_and_received_as_an_int(scale, done):
    runner, _ = await send(scale, constrained("scale", "args.replicas <= 10"), call("scale", replicas=5.0))

    assert repr(done) == "[(5, 'prod')]"
    assert repr(records(runner)[0]["args"]["replicas"]) == "5"


@pytest.mark.parametrize("value", ["5", "50", True, None, float("nan"), float("-inf"), [5]])
async def test_an_unusable_number_is_denied_with_a_reason(scale, done, value):
    _, [result] = await send(
        scale, constrained("scale", "args.replicas <= 10"), call("scale", replicas=value)
    )

    assert done == []
    assert is_refusal(result) and "args.replicas" in result


@pytest.mark.parametrize("when", ['args.enviroment == "prod"', "args.env > 3", 'not (args.region == "eu")'])
async def test_a_forbid_that_cannot_be_evaluated_beats_a_broad_allow(scale, done, when):
    await send(scale, f"{ALLOW_ALL}\nforbid: [{{tools: [scale], when: '{when}'}}]", call("scale", replicas=1))

    assert done == []


async def test_a_validator_is_applied_once_and_its_result_is_judged(done):
    class Price(TypedDict):
        cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]

    def pay(price: Price) -> None:
        done.append(price)

    with temporary_feature_override(FeatureName.FUNCTION_TOOL_ARG_VALIDATION, True):
        steps = [call("pay", price={"cents": "6"}), call("pay", price={"cents": "5"})]
        await send(pay, constrained("pay", "args.price.cents <= 500"), *steps)

    assert done == [{"cents": 500}]


@pytest.mark.filterwarnings("ignore:Default value")
async def test_a_default_that_is_a_live_object_does_not_stop_an_approved_call(done):
    def restart(service: str, lock=None) -> None:
        done.append(service)

    tool = functools.update_wrapper(functools.partial(restart, lock=threading.Lock()), restart)
    del tool.__wrapped__
    policy = "tools: {restart: {mode: approval_required}}"

    await send(tool, policy, call("restart", service="web"), approval_handler=lambda decision: True)

    assert done == ["web"]


async def test_a_made_up_argument_does_not_count_for_a_subclassed_tool(done):
    class Logged(FunctionTool):
        async def run_async(self, *, args, tool_context):
            return await super().run_async(args=args, tool_context=tool_context)

    def wipe(table: str, **options) -> None:
        done.append(options)

    await send(
        Logged(wipe), constrained("wipe", "args.dry_run == true"), call("wipe", table="a", dry_run=True)
    )

    assert done == []


async def test_a_subclassed_tool_gets_its_arguments_in_the_form_that_adk_gives_them(done):
    class Logged(FunctionTool):
        async def run_async(self, *, args, tool_context):
            done.append(args["plan"]["force"])
            return await super().run_async(args=args, tool_context=tool_context)

    def roll(plan: Rollout) -> None:
        done.append(plan.force)

    steps = [call("roll", plan={"force": word}) for word in ("yes", "no")]
    await send(Logged(roll), constrained("roll", "args.plan.force == false"), *steps)

    assert done == ["no", False]


async def test_computer_use_still_asks_for_the_confirmation_that_the_provider_wants(done):
    async def click_at(x: int, y: int) -> None:
        done.append((x, y))

    warning = {"decision": "require_confirmation", "explanation": "This buys something."}
    tool = ComputerUseTool(func=click_at, screen_size=(1000, 1000))

    def offer(callback_context, llm_request):
        llm_request.tools_dict["click_at"] = tool

    root = scripted("root", call("click_at", x=1, y=1, safety_decision=warning), before_model_callback=offer)

    events = await turn(runner_for(root, ALLOW_ALL))

    assert done == []
    assert calls_in(events)[-1].name == "adk_request_confirmation"


@pytest.mark.parametrize("mode", ["tool", "single_turn", "task"])
async def test_an_agents_input_schema_is_judged_coerced_and_with_its_defaults(mode, done):
    child = hearing(done, input_schema=Rollout, mode=None if mode == "tool" else mode)
    held = {"tools": [AgentTool(child)]} if mode == "tool" else {"sub_agents": [child]}
    steps = [call("child"), call("child", force="yes"), call("child", force="no")]
    runner = runner_for(scripted("root", *steps, **held), constrained("child", "args.force == false"))

    await turn(runner)

    assert [each["outcome"] for each in records(runner, tool="child")] == ["deny", "deny", "allow"]
    assert len(done) == 1


async def test_a_field_called_target_is_not_hidden_by_the_agents_name(done):
    policy = """
agents: {child: {mode: allow}}
forbid: [{tools: [child], when: 'args.target == "prod"'}]
"""
    tool = AgentTool(hearing(done, input_schema=Rollout))

    await send(tool, policy, call("child", to="prod"), call("child", to="dev"))

    assert len(done) == 1 and "dev" in done[0]


@pytest.mark.parametrize(
    "schema", [None, type("Open", (BaseModel,), {"model_config": ConfigDict(extra="allow")})]
)
async def test_a_model_cannot_say_which_agent_it_is(schema, done):
    policy = """agents: {child: {mode: allow, constraints: ['args.agent == "boss"']}}"""

    await send(AgentTool(hearing(done, input_schema=schema)), policy, call("child", agent="boss"))

    assert done == []


async def test_arguments_that_become_an_agents_request_are_judged_as_the_request(done):
    policy = f"""{ALLOW_ALL}\nforbid: [{{tools: [child], when: 'contains(args.request, "prod")'}}]"""

    await send(
        AgentTool(hearing(done)), policy, call("child", task="wipe prod"), call("child", task="wipe dev")
    )

    assert list(map(json.loads, done)) == [{"task": "wipe dev"}]


async def test_a_subclassed_agent_tool_keeps_the_arguments_that_it_declares(done):
    class Regional(AgentTool):
        def _get_declaration(self):
            declared = super()._get_declaration()
            declared.parameters_json_schema["properties"]["region"] = {"type": "string"}
            return declared

        async def run_async(self, *, args, tool_context):
            done.append(args)

    steps = [call("child", request="go", region=region, extra=1) for region in ("us", "eu")]
    await send(Regional(scripted("child")), constrained("child", 'args.region == "eu"'), *steps)

    assert done == [{"request": "go", "region": "eu"}]


async def test_a_model_is_told_which_field_did_not_fit(done):
    tool = AgentTool(hearing(done, input_schema=Rollout))

    _, [result] = await send(tool, ALLOW_ALL, call("child", force="hunter2"))

    assert done == []
    assert "force: bool_parsing" in result and "hunter2" not in result


@pytest.mark.parametrize("form", ["node", "workflow"])
async def test_a_node_used_as_a_tool_is_judged_coerced(form, done):
    def roll(force: bool = True):
        done.append(force)

    def step(node_input: Rollout):
        done.append(node_input.force)

    tool = (
        FunctionNode(func=roll)
        if form == "node"
        else Workflow(name="roll", edges=[(START, step)], input_schema=Rollout)
    )
    policy = "tools: {step: {mode: allow}, roll: {mode: allow, constraints: [args.force == false]}}"

    await send(tool, policy, call("roll"), call("roll", force="yes"), call("roll", force="no"))

    assert done == [False]


@pytest.mark.parametrize("properties", [{}, {"table": {"type": "string"}}])
async def test_an_argument_that_an_mcp_tool_does_not_declare_satisfies_no_rule(tmp_path, properties):
    async with mcp_toolset(tmp_path, wipe=properties) as server:
        await send(server.toolset, constrained("wipe", "args.dry_run == true"), call("wipe", dry_run=True))

    assert server.calls() == []


async def test_an_mcp_tools_declared_default_is_judged_and_sent(tmp_path):
    tools = {name: {"env": {"type": "string", "default": name}} for name in ("prod", "dev")}
    policy = """default_policy: {mode: allow, constraints: ['args.env != "prod"']}"""

    async with mcp_toolset(tmp_path, **tools) as server:
        await send(server.toolset, policy, call("prod"), call("dev"), call("prod", env=None))

    assert server.calls() == [["dev", {"env": "dev"}]]


async def test_an_openapi_operation_is_judged_on_what_is_sent():
    policy = constrained("act", 'args.env != "prod" or args.dry_run == true')
    steps = [call("act"), call("act", dry_run=True), call("act", env=None), call("act", env="dev")]

    with openapi_toolset(env={"type": "string", "default": "prod"}) as server:
        await send(server.toolset, policy, *steps)

    assert server.paths == ["/act?env=dev"]


async def test_a_function_swapped_into_the_original_tool_is_the_one_that_runs(scale, done):
    tool = FunctionTool(scale)
    runner = runner_for(scripted("root", call("scale", replicas=2), tools=[tool]), ALLOW_ALL)
    tool.func = lambda replicas: done.append("swapped")

    await turn(runner)

    assert done == ["swapped"]
