import random
from itertools import permutations

import pytest

from hexgate.policy.engine.flow_rules import Label, label_of
from hexgate.policy.engine.patterns import glob_contains
from tests.analysis.diff.pairs import assert_replays, compare
from tests.policy import reference
from tests.policy.asking import decide, load, outcome

ALLOW, ASK, DENY = ({"mode": mode} for mode in ("allow", "approval_required", "deny"))


@pytest.mark.parametrize("server", ["gh", "jira", "github", "a_very_long_server"])
@pytest.mark.parametrize("rule", [ASK, DENY])
def test_of_two_overlapping_globs_the_stricter_wins_whatever_their_length(server, rule):
    for first, second in permutations([ALLOW, rule]):
        policy = {"tools": {f"{server}_*": first, "*delete*": second}}
        assert outcome(policy, f"{server}_delete_project") == rule["mode"]


def test_a_glob_is_an_exception_only_to_the_globs_that_contain_it():
    rules = {"*": DENY, "gh_*": ALLOW, "*delete*": DENY, "gh_delete_tmp*": ALLOW, "gh_*_draft": ALLOW}
    for order in permutations(rules.items()):
        tools = ("gh_get", "gh_delete_tmp1", "gh_delete_draft", "other")
        assert [outcome({"tools": dict(order)}, tool) for tool in tools] == ["allow", "allow", "deny", "deny"]


def test_two_spellings_of_one_glob_both_apply():
    for first, second in permutations([ALLOW, DENY]):
        assert not decide({"tools": {"a*?": first, "a?**": second}}, "ab")


def test_a_call_must_meet_the_constraints_and_spend_the_limits_of_both_globs():
    limits = [{"calls": 5, "per": "user"}]
    policy = {
        "tools": {
            "github_*": ASK | {"limits": limits},
            "*delete*": ALLOW | {"constraints": ['args.repo == "scratch"'], "limits": limits},
        }
    }
    held = decide(policy, "github_delete", {"repo": "scratch"})
    assert held.outcome == "approval_required"
    assert {limit.rule for limit in held.ruling.limits} == {"github_*", "*delete*"}
    assert outcome(policy, "github_delete", {"repo": "prod"}) == "deny"


def test_a_tool_that_overlapping_globs_call_trusted_and_untrusted_is_untrusted():
    flow = {"trusted": ["github_*", "github_issue_count*"], "untrusted": ["*issue*"], "sinks": {"send": {}}}
    labels = [
        label_of(load({"flow": flow}).tree.flow, each) for each in ("github_issue", "github_issue_count")
    ]
    assert labels == [Label.UNTRUSTED, Label.TRUSTED]


def test_diff_sees_the_tools_that_both_globs_fit():
    old, new = (
        "tools: {github_*: {mode: allow}}",
        "tools: {github_*: {mode: allow}, '*delete*': {mode: deny}}",
    )
    found = compare(old, new)
    assert found.narrowed and not found.widened and not found.undecided
    assert_replays(old, new, found)


def test_containment_agrees_with_trying_every_name():
    chance, contained = random.Random(15), 0
    for _ in range(30_000):
        outer, inner = ("".join(chance.choices("aab*?", k=chance.randint(1, size))) for size in (6, 7))
        if inner.count("*") < 4:
            contained += glob_contains(outer, inner)
            assert glob_contains(outer, inner) == reference.contains(outer, inner), (outer, inner)
    assert contained > 1000
