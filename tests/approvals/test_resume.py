import asyncio
from datetime import date

import pytest
from google.adk.agents import LoopAgent, ParallelAgent, SequentialAgent
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, FunctionTool
from google.adk.workflow import START, JoinNode, Workflow
from pydantic import BaseModel

from hexgate.testing import call, tool_results
from tests.approvals.shop import HELD, Shop, approve, ask, last_words, race, refund, resume
from tests.support.agents import caller, runner_for, scripted, turn

pytestmark = pytest.mark.usefixtures("each_store")


def clerk(shop, *more, **fields):
    return shop.agent("clerk", call("lookup"), refund(), *more, **fields)


def through_tool(name, inner):
    return scripted(name, call(inner.name, request="do it"), tools=[AgentTool(inner)])


def handing_to(name, inner):
    return scripted(name, call("transfer_to_agent", agent_name=inner.name), sub_agents=[inner])


def delegating_to(inner):
    return scripted("root", call(inner.name, request="do it"), sub_agents=[inner])


def steps(shop):
    return [
        shop.agent("first", call("lookup")),
        shop.agent("clerk", refund()),
        shop.agent("last", call("notify")),
    ]


def graph(*chain):
    return Workflow(name="root", edges=[(START, *chain)])


def function_graph(shop):
    def first():
        return shop.lookup() and 500

    def refund(node_input: int):
        return shop.refund(node_input)

    def last(node_input: str):
        return node_input == "refunded" and shop.notify()

    return graph(first, refund, last)


def tool_graph(shop):
    def first():
        return shop.lookup() and {"amount": 500}

    return graph(first, FunctionTool(shop.refund), shop.notify)


ALONE = {
    "root": clerk,
    "sub_agent": lambda shop: handing_to("root", clerk(shop)),
    "grandchild": lambda shop: handing_to("root", handing_to("middle", clerk(shop))),
    "one_way_sub_agent": lambda shop: handing_to("root", clerk(shop, disallow_transfer_to_parent=True)),
    "agent_tool": lambda shop: through_tool("root", clerk(shop)),
    "nested_agent_tool": lambda shop: through_tool("root", through_tool("middle", clerk(shop))),
    "transfer_in_agent_tool": lambda shop: through_tool("root", handing_to("middle", clerk(shop))),
    "single_turn": lambda shop: delegating_to(clerk(shop, mode="single_turn")),
    "task": lambda shop: delegating_to(clerk(shop, mode="task")),
    "finished_task": lambda shop: delegating_to(clerk(shop, call("finish_task", result="held"), mode="task")),
    "parallel": lambda shop: ParallelAgent(name="root", sub_agents=steps(shop)[:2]),
}
FOLLOWED = {
    "sequential": lambda shop: SequentialAgent(name="root", sub_agents=steps(shop)),
    "loop": lambda shop: LoopAgent(name="root", sub_agents=steps(shop), max_iterations=1),
    "sequential_sub_agent": lambda shop: handing_to(
        "root", SequentialAgent(name="line", sub_agents=steps(shop))
    ),
    "sequential_tool": lambda shop: through_tool(
        "root", SequentialAgent(name="line", sub_agents=steps(shop))
    ),
    "agent_graph": lambda shop: graph(*steps(shop)),
    "function_graph": function_graph,
    "tool_graph": tool_graph,
}


@pytest.mark.parametrize("shape", ALONE | FOLLOWED)
async def test_a_held_call_resumes_in_a_new_runner_and_no_step_runs_early_or_twice(shape):
    shop = Shop()

    def fresh():
        root = (ALONE | FOLLOWED)[shape](shop)
        return runner_for(root, HELD, session_service=SqliteSessionService("sessions.db"))

    await turn(before := fresh())
    assert shop.done == ["lookup"]
    shop.done.clear()
    granted = approve(before)
    # A real model goes by what it is told. The script would play again from its second step.
    await resume(quiet(fresh()), granted)
    assert shop.done == ([500, "notify"] if shape in FOLLOWED else [500])
    assert before.control.requests() == []


def quiet(runner):
    """Stops the clerk's script, which has no place to go on from."""
    pending = [runner.agent]
    while pending:
        agent = pending.pop()
        pending += [
            *getattr(agent, "sub_agents", ()),
            *(t.agent for t in getattr(agent, "tools", ()) if hasattr(t, "agent")),
        ]
        if agent.name == "clerk":
            agent.model.steps.clear()
    return runner


def test_a_call_held_by_one_process_resumes_in_another():
    shop = Shop()

    def fresh():
        return shop.runner(session_service=SqliteSessionService("sessions.db"))

    race(1, lambda _: asyncio.run(ask(fresh(), call("lookup"), refund())))
    granted = approve(fresh())

    def go_on(_):
        runner = fresh()
        events = list(runner.resume(granted, hexgate_context=caller()))
        return shop.done, last_words(events), "found" in str(runner.agent.model.requests[-1].contents)

    assert race(1, go_on) == [([500], "Done.", True)]


@pytest.mark.parametrize(
    "policy",
    [
        "default_policy: {mode: allow}\ntools: {transfer_to_agent: {mode: approval_required}}",
        "default_policy: {mode: allow}\nagents: {clerk: {mode: approval_required}}",
    ],
)
async def test_a_transfer_can_wait_for_approval(policy):
    shop = Shop()
    runner = runner_for(handing_to("root", shop.agent("clerk", refund())), policy)
    await turn(runner)
    assert shop.done == []
    await resume(runner, approve(runner))
    assert (shop.done, runner.control.requests()) == ([500], [])


async def test_beside_parallel_calls_each_has_one_response_and_none_repeats():
    shop = Shop()
    runner = shop.runner()
    await ask(runner, [call("lookup"), refund(), call("notify")])
    events = await resume(runner, approve(runner))

    assert (sorted(shop.done[:2]), shop.done[2:]) == (["lookup", "notify"], [500])
    assert (tool_results(events), last_words(events)) == (["refunded"], "Done.")
    session = await runner.session_service.get_session(app_name="app", user_id="ana", session_id="s1")
    calls = [each.id for event in session.events for each in event.get_function_calls()]
    assert sorted(calls) == sorted(
        each.id for event in session.events for each in event.get_function_responses()
    )


async def test_a_step_after_two_held_calls_runs_once_after_both():
    shop = Shop()
    both = ParallelAgent(name="both", sub_agents=[shop.agent("one", refund(1)), shop.agent("two", refund(2))])
    runner = runner_for(
        SequentialAgent(name="root", sub_agents=[both, shop.agent("last", call("notify"))]), HELD
    )
    await turn(runner)
    for request in sorted(runner.control.requests(), key=lambda each: each.agent):
        await resume(runner, approve(runner, request))
    assert shop.done == [1, 2, "notify"]


@pytest.mark.parametrize("shape", FOLLOWED)
async def test_later_steps_go_on_waiting_when_a_resumed_call_is_refused(shape):
    shop = Shop()
    runner = runner_for(FOLLOWED[shape](shop), HELD)
    await turn(runner)
    runner.control.ban(tool="refund")
    await resume(runner, granted := approve(runner))
    assert shop.done == ["lookup"]
    runner.control.unban(tool="refund")
    await resume(runner, granted)
    assert shop.done == ["lookup", 500, "notify"]


async def test_each_call_of_one_pipeline_waits_for_its_own_request():
    shop = Shop()
    asked = shop.agent("clerk", lambda request: refund(int(request.contents[0].parts[0].text)))
    line = SequentialAgent(name="line", sub_agents=[asked, shop.agent("last", call("notify"))])
    policy = """
    default_policy: {mode: allow}
    tools: {refund: [{mode: allow, constraints: [args.amount < 100]}, {mode: approval_required}]}
    """
    runner = shop.runner(policy, name="root", tools=[AgentTool(line)])
    await ask(runner, [call("line", request="200"), call("line", request="300")], call("line", request="5"))
    for request in sorted(runner.control.requests(), key=lambda each: each.args["amount"]):
        await resume(runner, approve(runner, request))
    assert shop.done == [5, "notify", 200, "notify", 300, "notify"]


class Amount(BaseModel):
    amount: int


async def test_a_workflow_that_is_a_tool_resumes_at_its_held_node():
    shop = Shop()
    line = Workflow(name="line", description="Refunds.", input_schema=Amount, edges=[(START, *steps(shop))])
    runner = shop.runner(name="root", tools=[line])
    await ask(runner, call("line", amount=5))
    assert shop.done == ["lookup"]
    await resume(runner, approve(runner))
    assert shop.done == ["lookup", 500, "notify"]


async def test_a_join_of_two_held_agents_runs_once_after_both():
    shop, joined = Shop(), []

    def last(node_input: dict):
        joined.append(node_input)

    branches = (shop.agent("one", refund(1)), shop.agent("two", refund(2)))
    runner = runner_for(graph(branches, JoinNode(name="join"), last), HELD)
    await turn(runner)
    for request in runner.control.requests():
        assert joined == []
        await resume(runner, approve(runner, request))
    assert (sorted(shop.done), joined) == ([1, 2], [{"one": "Done.", "two": "Done."}])


async def test_a_join_gets_the_output_of_the_branch_that_ran_before_the_approval():
    shop, joined = Shop(), []

    def refund():
        return shop.refund(500)

    def last(node_input: dict):
        joined.append(node_input)

    runner = runner_for(graph((shop.lookup, refund), JoinNode(name="join"), last), HELD)
    await turn(runner)
    assert joined == []
    await resume(runner, approve(runner))
    assert shop.done == ["lookup", 500]
    assert joined == [{"lookup": "found", "refund": "refunded"}]


async def test_a_call_that_needs_a_held_one_to_succeed_is_held_back_until_then():
    shop = Shop()
    runner = shop.runner(
        HELD + """  notify: {mode: allow, constraints: ['"refund" in run.tools_succeeded']}"""
    )
    await ask(runner, refund(), call("notify"))
    assert shop.done == []
    runner.agent.model.steps = ["(the resumed call)", call("notify")]
    await resume(runner, approve(runner))
    assert shop.done == [500, "notify"]


async def test_a_resumed_run_keeps_what_was_done_after_the_request():
    shop = Shop()
    policy = (
        "tools: {lookup: {mode: allow}, refund: {mode: approval_required, constraints: [run.tool_calls < 2]}}"
    )
    runner = shop.runner(policy)
    await ask(runner, refund(), call("lookup"), call("lookup"))
    await resume(runner, approve(runner))
    assert shop.done == ["lookup", "lookup"]


class Order(BaseModel):
    amount: int
    day: date
    rush: bool = False


async def test_pydantic_arguments_arrive_as_models():
    got = []

    def refund(order: Order):
        got.append(order)

    runner = Shop().runner(tools=[refund])
    await ask(runner, call("refund", order={"amount": "5", "day": "2027-01-31"}))
    assert runner.control.requests()[0].args == {"order": {"amount": 5, "day": "2027-01-31", "rush": False}}
    await resume(runner, approve(runner))
    assert got == [Order(amount=5, day=date(2027, 1, 31))]


async def test_the_way_back_is_not_paid_for_or_approved_twice():
    shop = Shop()
    outer = """  clerk:
    mode: approval_required
    constraints: [run.calls_of_this_tool < 1]
    limits: [{calls: 1, per: user}]"""
    runner = runner_for(through_tool("root", shop.agent("clerk", refund())), HELD + outer)
    await turn(runner)
    await resume(runner, approve(runner))
    await resume(runner, approve(runner))
    assert shop.done == [500]


async def test_an_inner_grant_does_not_approve_the_call_around_it():
    shop = Shop()
    root = through_tool("root", shop.agent("clerk", refund()))
    await turn(runner := runner_for(root, HELD))
    await resume(runner_for(root, HELD + "  clerk: {mode: approval_required}"), approve(runner))
    assert shop.done == []
    assert [each.tool for each in runner.control.requests()] == ["clerk"]


async def test_an_inner_agent_gets_no_free_turn_when_its_resumed_call_is_refused():
    shop = Shop()
    runner = runner_for(through_tool("root", shop.agent("clerk", refund(), call("notify"))), HELD)
    await turn(runner)
    runner.control.ban(tool="refund")
    (result,) = tool_results(await resume(runner, approve(runner)))
    assert "banned" in result
    assert shop.done == ["notify"]


async def test_a_function_around_a_held_call_is_not_run_again():
    shop = Shop()
    inner = AgentTool(shop.agent("clerk", refund()))

    async def checkout(tool_context):
        shop.done.append("charged")
        return await inner.run_async(args={"request": "do it"}, tool_context=tool_context)

    runner = shop.runner(name="root", tools=[checkout])
    await ask(runner, call("checkout"))
    (result,) = tool_results(await resume(runner, approve(runner)))
    assert "repeat its effects" in result
    assert shop.done == ["charged"]
