"""Rules that are nearly right, and answers that are nearly the same."""

import gc
from pathlib import Path

import pytest

from hexgate import PolicyError, load_policy_set
from hexgate.policy.load import inheritance, loader
from hexgate.runtime import FREE
from tests.policy.asking import allowing, codes, decide, error, load, truth

ALLOW, DENY = {"mode": "allow"}, {"mode": "deny"}


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        *(
            (f"{name} != 1", "unknown-name")
            for name in ("args", "consts", "consts.l.a", "role.a", "user", "user.id.a")
        ),
        ('args.x not in ["a" "b"]', "syntax"),
        ("args.x != {1: 2}", "bad-literal"),
        (r'args.x != "\ud800"', "bad-literal"),
        ("every(host(args.x), . != 1)", "wrong-type"),
    ],
)
def test_an_expression_that_says_something_other_than_it_seems_to_is_refused(expression, code):
    assert codes(allowing(expression, consts={"l": [1]})) == [code]


def test_a_list_is_checked_as_hosts_though_another_test_used_it_first():
    policy = allowing(
        "count(args.x) not in consts.l", "host(args.x) not in consts.l", consts={"l": [0, "Evil.com"]}
    )
    assert codes(policy) == ["bad-pattern"]


def test_a_folder_to_stay_within_may_come_from_the_caller():
    found = [
        truth("within(args.x, ctx.home)", {"x": "/a/b"}, attributes={"home": each})
        for each in ("/a", "/c", 1)
    ]
    assert found == [True, False, None]


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ({"roles": {}}, "no-roles"),
        ({"agents": {"a": DENY | {"via": []}}}, "empty"),
        ({"tools": {"": DENY}}, "bad-name"),
        ({"flow": {"untrusted": [], "sinks": {"t": {"args": ["x"], "from": {"a,b": "x"}}}}}, "bad-name"),
        ({"tools": {"t": ALLOW | {"file_scope": {"arg": [f"a{n}" for n in range(33)]}}}}, "too-large"),
    ],
)
def test_a_block_that_could_not_do_what_it_says_is_refused(policy, code):
    assert codes(policy) == [code]


@pytest.mark.parametrize(
    "block",
    [
        {"tools": {"a": ALLOW, "b": ALLOW}},
        {"agents": {"a": ALLOW, "b": ALLOW}},
        {"consts": {"a": 1, "b": 1}},
        {"guards": {"a": {"enabled": True}, "b": {"enabled": True}}},
        {"constraints": ["args.a == 1", "args.b == 1"]},
    ],
    ids=lambda block: next(iter(block)),
)
def test_each_block_counts_towards_the_limit_on_inheritance(block, monkeypatch):
    monkeypatch.setattr(inheritance, "MAX_RESOLVED_ENTRIES", 3)
    roles = {"base": block, "a": {"inherits": ["base"]}}

    assert load({"roles": roles}).roles
    assert codes({"roles": roles | {"b": {"inherits": ["base"]}}}) == ["too-large"]


def test_shared_constraints_count_towards_the_limit_on_inheritance(monkeypatch):
    monkeypatch.setattr(inheritance, "MAX_RESOLVED_ENTRIES", 1)
    assert codes({"roles": {"a": {}, "b": {}}, "constraints": ["args.a == 1"]}) == ["too-large"]


def test_a_folder_is_refused_if_it_is_too_large_or_a_role_file_is_a_broken_link(monkeypatch):
    Path("a.yaml").write_text("tools: {}")
    Path("b.yaml").symlink_to("gone")
    with pytest.raises(PolicyError, match=r"b\.yaml: error\[unreadable\]"):
        load_policy_set(".")

    Path("gone").write_text("tools: {}")
    monkeypatch.setattr(loader, "MAX_BYTES", 17)
    with pytest.raises(PolicyError, match="too-large"):
        load_policy_set(".")


@pytest.mark.parametrize("running", [False, True])
def test_loading_leaves_the_collector_as_it_found_it(running):
    (gc.enable if running else gc.disable)()
    try:
        error("[")
        assert gc.isenabled() is running
    finally:
        gc.enable()


def test_a_step_that_needs_no_rule_is_refused_only_if_each_of_the_callers_roles_refuses_it():
    policy = {"roles": {"strict": {"tools": {"t": DENY}}, "silent": {}}}
    found = [
        decide(policy, roles=roles, route=FREE).allowed for roles in (["strict"], ["strict", "silent"], [])
    ]
    assert found == [False, True, True]


def test_a_call_is_not_possible_if_either_of_its_two_rules_denies():
    policy = load({"tools": {"t": DENY}, "agents": {"a": ALLOW}})
    assert [policy.plan((), tool, "agent.tool:a").possible for tool in ("t", "u")] == [False, True]


def test_a_rule_with_a_constraint_and_a_limit_holds_a_call_to_both():
    policy = allowing("args.x > 1")
    policy["tools"]["t"]["limits"] = [{"sum": "args.x", "max": 5, "per": "run"}]
    assert [decide(policy, args={"x": x}).allowed for x in (1, 5, 6)] == [False, True, False]
