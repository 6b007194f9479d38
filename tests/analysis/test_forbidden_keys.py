"""A `forbid` on an agent's or a skill's key holds while that block is off, in the tools as in a run."""

import pytest

from hexgate import parse_policy_set
from hexgate.analysis.calls import make_call
from hexgate.analysis.diff import diff_policies

OPEN = "default_policy: {mode: allow}\n"
CASES = [
    ("skill.script:*", "run_skill_script", {"skill_name": "deploy"}),
    ("skill:deploy", "load_skill", {"skill_name": "deploy"}),
    ("agent.handoff:billing", "transfer_to_agent", {"agent_name": "billing"}),
    ("agent.tool:billing", "billing", {}),
]


def forbidding(key):
    return parse_policy_set(f'{OPEN}forbid: [{{tools: ["{key}"]}}]')


@pytest.mark.parametrize(("key", "tool", "args"), CASES)
def test_a_question_about_the_carrier_meets_the_forbid(key, tool, args):
    policies = (forbidding(key), parse_policy_set(OPEN))
    assert [each.evaluate(make_call(each, tool, args)).allowed for each in policies] == [False, True]


@pytest.mark.parametrize("key", [case[0] for case in CASES])
@pytest.mark.parametrize("added", ["", "skills: {deploy: {mode: allow}}\nagents: {billing: {mode: allow}}"])
def test_dropping_the_forbid_is_a_widening(key, added):
    assert diff_policies(forbidding(key), parse_policy_set(OPEN + added)).widened
