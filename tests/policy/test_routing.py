"""The runner, `decide`, `explain`, `test`, `replay`, `diff` and `coverage()` give one answer for one call."""

import json
import random

import pytest
from google.adk.skills import models
from google.adk.tools import AgentTool
from google.adk.tools.skill_toolset import SkillToolset

from hexgate import PolicyEnforcer, parse_policy_set
from hexgate.analysis.calls import make_call
from hexgate.analysis.cases import parse_cases, run_cases
from hexgate.analysis.diff import diff_policies
from hexgate.analysis.explain import explain
from hexgate.analysis.replay import replay
from hexgate.policy.faults import Source
from hexgate.testing import call
from tests.support.agents import caller, records, runner_for, scripted, turn

ALLOW, DENY = {"mode": "allow"}, {"mode": "deny"}
# Each call, and what its name must be said to be where the name alone does not tell.
CALLS = [
    ("read", {}, None),
    ("finish_task", {}, None),
    ("helper", {"request": "go"}, "agent_tool"),
    ("load_skill", {"skill_name": "report"}, None),
    ("transfer_to_agent", {"agent_name": "billing"}, None),
]
NAMES = [name for name, _, _ in CALLS]
KEYS = ["agent.tool:helper", "agent.handoff:billing", "skill:report"]


def random_policy(seed):
    pick = random.Random(seed)

    def rules(names):
        modes = [ALLOW, ALLOW, DENY, {"mode": "approval_required"}]
        return {name: pick.choice(modes) for name in pick.sample(names, pick.randint(1, len(names)))}

    blocks = {
        "tools": rules([*NAMES, "*", "l*"]),
        "agents": rules(["helper", "billing", "other"]),
        "skills": rules(["report", "other"]),
        "forbid": [{"tools": pick.sample(NAMES + KEYS, 1)}],
        "default_policy": ALLOW,
    }
    chosen = {name: block for name, block in blocks.items() if pick.random() < 0.5}
    return parse_policy_set(json.dumps(chosen), "policy.yaml")


def runner_under(policy):
    def read(): ...

    def finish_task(): ...

    skill = models.Skill(
        frontmatter=models.Frontmatter(name="report", description="Reports."), instructions="Go."
    )
    tools = [read, finish_task, AgentTool(scripted("helper")), SkillToolset([skill])]
    steps = [call(name, **args) for name, args, _ in CALLS]
    return runner_for(scripted("root", *steps, tools=tools, sub_agents=[scripted("billing")]), policy)


async def answers(runner):
    """The outcome of each call, from the log. `steps` is the rest of what was decided."""
    await turn(runner, caller())
    found = {each["tool"]: each for each in records(runner, policy=runner.policy.hash)}
    return {name: found[name]["outcome"] for name in NAMES}, found.values()


@pytest.mark.parametrize("seed", range(40))
async def test_every_front_end_gives_the_runners_answer(seed):
    policy, earlier = (
        random_policy(seed),
        parse_policy_set("default_policy: {mode: allow}\n# earlier", "policy.yaml"),
    )
    runner = runner_under(policy)
    (expected, _), (before, recorded) = await answers(runner), await answers(runner_under(earlier))
    cases = [
        {"tool": name, "args": args, "expect": expected[name]} | ({"kind": kind} if kind else {})
        for name, args, kind in CALLS
    ]

    with caller().sync_scope():
        enforcer = PolicyEnforcer(policy, agent_name="root")
        assert {
            name: enforcer.decide(name, args, kind=kind).outcome for name, args, kind in CALLS
        } == expected
    for name, args, kind in CALLS:
        assert explain(policy, make_call(policy, name, args, kind=kind)).decision.outcome == expected[name]
    assert run_cases(policy, parse_cases(Source("t.yaml", json.dumps({"cases": cases})))).failures == []
    replayed = {change.tool: change.new for change in replay(policy, recorded, ["helper"]).changes}
    assert before | replayed == expected
    for part in runner.coverage():
        if part.kind in ("tool", "agent_tool") and part.name in NAMES[:3]:
            assert bool(part.roles) is (expected[part.name] != "deny")
    if expected != before:
        assert diff_policies(earlier, policy).narrowed


def test_adks_own_tool_with_a_common_name_is_asked_about_by_its_kind():
    enforcer = PolicyEnforcer(parse_policy_set("tools: {read: {mode: allow}}"))

    assert not enforcer.decide("finish_task", {})
    assert enforcer.decide("finish_task", {}, kind="control")
    assert not enforcer.decide("transfer_to_agent", {"agent_name": "billing"}, kind="tool")
