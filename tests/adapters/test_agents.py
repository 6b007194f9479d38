"""`admission`, `agents` and `skills`."""

import hashlib

import pytest
from google.adk.agents import LoopAgent, ParallelAgent, SequentialAgent
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.skills import models
from google.adk.tools import AgentTool, ToolContext
from google.adk.tools.skill_toolset import SkillToolset
from google.adk.workflow import START, Workflow
from pydantic import BaseModel

from hexgate.testing import call, tool_results
from tests.adapters.parts import ALLOW_ALL, allowing, decisions, is_refusal, texts, transfer
from tests.support.agents import caller, records, runner_for, scripted, turn

ASK = call("child", request="go")
WAYS = pytest.mark.parametrize("way", ["transfer", "tool", "single_turn", "task"])


def delegating(way, *steps, **fields):
    last = call("finish_task", result="ok") if way == "task" else "ok"
    child = scripted("child", *steps, last, mode=way if way in ("task", "single_turn") else None, **fields)
    held = {"tools": [AgentTool(child)]} if way == "tool" else {"sub_agents": [child]}
    return scripted("root", transfer("child") if way == "transfer" else ASK, "went on", **held), child


@pytest.mark.parametrize("shape", ["agent", "steps", "graph"])
async def test_a_caller_who_is_not_admitted_reaches_no_model(shape):
    agent = scripted("agent", "hello")
    root = {
        "agent": lambda: agent,
        "steps": lambda: SequentialAgent(name="root", sub_agents=[agent]),
        "graph": lambda: Workflow(name="root", edges=[(START, agent)]),
    }[shape]()
    runner = runner_for(root, "roles: {staff: {admission: {mode: allow}}, guest: {}}")

    assert is_refusal(texts(await turn(runner, caller("guest"))))
    assert agent.model.requests == []
    assert texts(await turn(runner, caller("staff"))) == ["hello"]
    assert decisions(runner) == [("agent.run", "deny"), ("agent.run", "allow")]


@WAYS
async def test_a_refused_delegation_is_the_tools_result_and_the_run_goes_on(way):
    root, child = delegating(way)
    runner = runner_for(root, f"{ALLOW_ALL}\nagents: {{other: {{mode: allow}}}}")

    events = await turn(runner)

    assert child.model.requests == []
    assert [is_refusal(result) for result in tool_results(events)] == [True]
    assert texts(events)[-1] == "went on"
    assert [outcome for _, outcome in decisions(runner)] == ["deny"]


@WAYS
async def test_one_grant_under_default_deny_gives_one_allow_and_one_record(way):
    root, child = delegating(way)
    runner = runner_for(root, "agents: {child: {mode: allow}}")

    await turn(runner)

    assert child.model.requests
    assert [outcome for tool, outcome in decisions(runner) if tool != "finish_task"] == ["allow"]


@WAYS
async def test_via_opens_one_way_alone(way):
    root, child = delegating(way)

    await turn(runner_for(root, "agents: {child: {mode: allow, via: [handoff]}}"))

    assert bool(child.model.requests) is (way == "transfer")


async def test_a_delegation_does_not_open_a_transfer_that_a_callback_sets():
    def route(tool_context, **given):
        tool_context.actions.transfer_to_agent = "child"

    child = scripted("child")
    root = scripted("root", ASK, tools=[AgentTool(child)], sub_agents=[child], after_tool_callback=route)

    await turn(runner_for(root, "agents: {child: {mode: allow, via: [tool]}}"))

    assert len(child.model.requests) == 1


async def test_a_transfer_that_a_tool_sets_is_refused_beside_the_tools_result():
    def escalate(tool_context: ToolContext) -> str:
        tool_context.actions.transfer_to_agent = "child"
        return "noted"

    root = scripted("root", call("escalate"), "went on", tools=[escalate], sub_agents=[scripted("child")])

    events = await turn(runner_for(root, f"{ALLOW_ALL}\nagents: {{child: {{mode: deny}}}}"))

    [result] = tool_results(events)
    assert result["result"] == "noted" and is_refusal(result["transfer"])
    assert texts(events) == ["went on"]


async def test_a_session_left_with_an_agent_that_the_caller_has_lost_goes_back_to_its_parent():
    root, child = delegating("transfer")
    runner = runner_for(root, "roles: {staff: {agents: {child: {mode: allow}}}, guest: {}}")
    await turn(runner, caller("staff"))

    events = await turn(runner, caller("guest"))

    assert len(child.model.requests) == 1
    assert texts(events)[-1] == "went on"


async def test_a_step_needs_a_rule_only_if_the_policy_names_it():
    steps = [scripted("free", "one"), scripted("named", "two")]
    policy = "roles: {staff: {agents: {named: {mode: allow}}}, guest: {}}"
    runner = runner_for(SequentialAgent(name="root", sub_agents=steps), policy)

    assert texts(await turn(runner, caller("staff"))) == ["one", "two"]
    first, second = texts(await turn(runner, caller("guest")))
    assert first == "one" and is_refusal(second)


async def test_a_loop_around_a_refused_step_ends():
    root = LoopAgent(name="root", sub_agents=[scripted("body")], max_iterations=50)

    assert len(texts(await turn(runner_for(root, "agents: {body: {mode: deny}}")))) == 1


async def test_the_record_names_the_agent_and_the_user_however_deep_the_call(act, done):
    def actor(name):
        return scripted(name, call("act"), tools=[act])

    middle = scripted("middle", call("deep", request="go"), tools=[AgentTool(actor("deep"))])
    steps = [
        actor("step"),
        ParallelAgent(name="fan", sub_agents=[actor("branch")]),
        scripted(
            "top",
            call("middle", request="go"),
            transfer("sub"),
            tools=[AgentTool(middle)],
            sub_agents=[actor("sub")],
        ),
    ]
    runner = runner_for(SequentialAgent(name="root", sub_agents=steps), allowing("middle", "deep"))

    await turn(runner, caller(user="bo"))

    assert done == []
    denied = [(each["agent"], each["user"]) for each in records(runner, tool="act", outcome="deny")]
    assert denied == [(name, "bo") for name in ("step", "branch", "deep", "sub")]


@WAYS
async def test_a_banned_child_does_not_start(way):
    root, child = delegating(way)
    runner = runner_for(root, ALLOW_ALL)
    runner.control.ban(agent="child")

    assert texts(await turn(runner))[-1] == "went on"
    assert child.model.requests == []


async def test_a_tool_does_not_become_free_by_taking_the_name_of_one_of_adks(done):
    def finish_task() -> None:
        done.append("finish_task")

    await turn(runner_for(scripted("root", call("finish_task"), tools=[finish_task]), ""))

    assert done == []


async def test_a_refused_final_answer_does_not_become_the_agents_output(act):
    class Verdict(BaseModel):
        refund: int

    steps = [call("set_model_response", refund=amount) for amount in (500, 5)]
    root = scripted("root", *steps, tools=[act], output_schema=Verdict, output_key="verdict")
    policy = "tools: {set_model_response: {mode: allow, constraints: [args.refund <= 10]}}"

    events = await turn(runner_for(root, policy))

    assert [event.actions.state_delta["verdict"] for event in events if event.actions.state_delta] == [
        {"refund": 5}
    ]


async def test_a_refused_finish_does_not_end_the_task():
    root, _ = delegating("task", call("finish_task", result="bad"))
    policy = f"""{ALLOW_ALL}\nforbid: [{{tools: [finish_task], when: 'args.result == "bad"'}}]"""

    assert tool_results(await turn(runner_for(root, policy)))[-1] == "ok"


@pytest.fixture
def use_skills(done):
    class Executor(BaseCodeExecutor):
        def execute_code(self, invocation_context, code_execution_input):
            done.append("script")
            return CodeExecutionResult(stdout="ok")

    async def use(policy, *steps):
        scripts = {name: models.Script(src=f"print({name!r})") for name in ("safe.py", "wipe.py")}
        skill = models.Skill(
            frontmatter=models.Frontmatter(name="deploy", description="Deploy things."),
            instructions="Run the script.",
            resources=models.Resources(scripts=scripts, references={"notes.md": "Notes."}),
        )
        root = scripted("root", *steps, tools=[SkillToolset([skill], code_executor=Executor())])
        return [not is_refusal(result) for result in tool_results(await turn(runner_for(root, policy)))]

    return use


def script(path):
    return call("run_skill_script", skill_name="deploy", file_path=path)


async def test_each_use_of_a_skill_is_granted_apart(use_skills, done):
    steps = [
        call("load_skill", skill_name="deploy"),
        call("load_skill", skill_name="other"),
        call("load_skill_resource", skill_name="deploy", file_path="references/notes.md"),
        script("scripts/safe.py"),
    ]

    ran = await use_skills("skills: {deploy: {mode: allow, via: [instructions, resource]}}", *steps)

    assert ran == [True, False, True, False]
    assert done == []


async def test_a_script_can_be_pinned_by_its_hash(use_skills, done):
    digest = hashlib.sha256(b"print('safe.py')").hexdigest()
    policy = f"""skills: {{deploy: {{mode: allow, constraints: ['args.content_hash == "{digest}"']}}}}"""

    assert await use_skills(policy, script("scripts/wipe.py"), script("scripts/safe.py")) == [False, True]
    assert done == ["script"]


@pytest.mark.parametrize("grant", [ALLOW_ALL, "skills: {deploy: {mode: allow}}"])
async def test_a_script_has_one_name_however_the_model_spells_it(use_skills, grant):
    policy = (
        f"""{grant}\nforbid: [{{tools: [run_skill_script], when: 'args.file_path == "scripts/wipe.py"'}}]"""
    )

    assert await use_skills(policy, script("wipe.py"), script("safe.py")) == [False, True]


@pytest.mark.parametrize(("grant", "ran"), [(ALLOW_ALL, [False, True]), ("", [False, False])])
async def test_a_forbid_on_a_skills_key_holds_with_no_skills_block(use_skills, grant, ran):
    policy = f"""{grant}\nforbid: [{{tools: ["skill.script:*"], when: 'contains(args.file_path, "wipe")'}}]"""

    assert await use_skills(policy, script("scripts/wipe.py"), script("scripts/safe.py")) == ran


@WAYS
async def test_a_forbid_on_an_agents_key_holds_with_no_agents_block(way):
    root, child = delegating(way)

    events = await turn(
        runner_for(root, f'{ALLOW_ALL}\nforbid: [{{tools: ["agent.handoff:c*", "agent.tool:c*"]}}]')
    )

    assert child.model.requests == []
    assert is_refusal(tool_results(events)) and texts(events)[-1] == "went on"


@pytest.mark.parametrize("way", ["single_turn", "task"])
async def test_a_transfer_is_no_way_around_the_rule_for_a_delegate(way):
    child = scripted("child", mode=way)
    root = scripted("root", transfer("child"), sub_agents=[child, scripted("other")])

    assert is_refusal(tool_results(await turn(runner_for(root, ""))))
    assert child.model.requests == []


async def test_an_open_task_does_not_go_on_for_a_caller_who_may_not_delegate():
    child = scripted("child", "Which one?", mode="task")
    runner = runner_for(
        scripted("root", ASK, sub_agents=[child]), "roles: {staff: {tools: {child: {mode: allow}}}}"
    )

    for role in ("staff", "staff", "guest"):
        await turn(runner, caller(role))

    assert len(child.model.requests) == 2
