import re
from pathlib import Path

import pytest

from hexgate import PolicyError, parse_policy_set
from hexgate.policy.engine.facts import FACTS, USAGE_METRICS
from hexgate.policy.load import file_format, rule_format
from tests.policy.asking import decide, load

PAGE = (Path(__file__).parents[2] / "docs" / "policy.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE)


def test_every_policy_on_the_page_loads_with_no_warning():
    assert len(blocks("yaml")) >= 5
    assert [warning for text in blocks("yaml") for warning in load(text).warnings] == []


def test_the_program_on_the_page_runs_on_the_first_policy():
    Path("policy.yaml").write_text(blocks("yaml")[0])
    (program,) = blocks("python")
    exec(program, {})


@pytest.mark.parametrize(
    ("tool", "allowed", "denied"),
    [
        ("refund", {"amount": 5}, {"amount": "500"}),
        ("fetch", {"url": "https://api.example.com/"}, {"url": "https://api.example.com@evil.test/"}),
        ("send_email", {"to": ["a@example.com"]}, {"to": ["a@evil.test,b@example.com"]}),
        (
            "copy_file",
            {"source": "docs/a", "target": "docs/b"},
            {"source": "docs/a", "target": "docs/.git/b"},
        ),
    ],
)
def test_the_examples_do_what_they_appear_to(tool, allowed, denied):
    (policy,) = (text for text in blocks("yaml") if f" {tool}:" in text)
    assert decide(policy, tool, allowed)
    assert not decide(policy, tool, denied)


def test_the_error_on_the_page_is_the_real_one():
    with pytest.raises(PolicyError) as caught:
        parse_policy_set("tools:\n  read_logs: {mode: alow}", "policy.yaml")
    assert f"{caught.value}\n" in blocks("text")


def test_the_page_names_every_key_of_a_role_or_rule_and_every_fact():
    rule = rule_format.TOOL_RULE.schema()["anyOf"][0]["properties"]
    names = [*file_format.ROLE.fields, *rule, *FACTS["run"], *USAGE_METRICS]
    assert [name for name in names if f"`{name}`" not in PAGE] == []
