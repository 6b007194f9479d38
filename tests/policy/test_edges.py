"""Cases at the edge of each comparison and rule, where one dropped condition would let a call through."""

from collections import OrderedDict
from pathlib import Path

import pytest

from hexgate import PolicyError, load_policy_set
from hexgate.policy.engine import routing
from hexgate.policy.engine.flow_rules import FINDINGS, FLOW, Label, label_of
from hexgate.runtime.call import FREE, Kind, Subject
from tests.policy.asking import allowing, codes, decide, load, outcome, truth

NAN = float("nan")
ALLOW, ASK, DENY = {"mode": "allow"}, {"mode": "approval_required"}, {"mode": "deny"}
OPEN = {"default_policy": ALLOW}


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([1], [1, 2], False),
        ([1, 2], [1, 3], False),
        ([1, 2], [1, 2], True),
        ({"k": 1}, {"k": 1, "admin": True}, False),
        ({"k": 1}, {"k": 2}, False),
        ({"k": 1, "j": 1}, {"k": 1, "j": 2}, False),
        ({"k": 1}, {"k": True}, None),
        (OrderedDict(k=1), {"k": 1}, True),
    ],
)
def test_lists_and_mappings_are_equal_only_in_every_part(a, b, expected):
    assert truth("args.a == args.b", {"a": a, "b": b}) is expected


@pytest.mark.parametrize(("a", "b"), [(False, True), ([1], [2]), (True, 2), (0, True), (1, float("inf"))])
def test_only_two_numbers_or_two_strings_have_an_order(a, b):
    assert truth("args.a < args.b", {"a": a, "b": b}) is None


@pytest.mark.parametrize("args", [{"b": []}, {"a": NAN, "b": []}, {"a": "x", "b": "y"}, {"a": "x", "b": {}}])
def test_membership_needs_a_usable_value_and_a_list(args):
    assert truth("args.a in args.b", args) is None


@pytest.mark.parametrize(
    ("items", "args", "expected"),
    [
        ([None], {"a": 1}, False),
        ([None], {}, None),
        ([], {}, None),
        (["x"], {"a": 1}, None),
        ([[1]], {"a": [1]}, True),
        ([[1]], {"a": [True]}, None),
    ],
)
def test_a_value_is_compared_only_with_written_items_of_its_type(items, args, expected):
    assert truth("args.a in consts.items", args, consts={"items": items}) is expected


@pytest.mark.parametrize(
    ("expression", "args", "expected"),
    [
        ("count(args.a) < 9", {"a": b"ab"}, None),
        ("count(args.a) < 9", {"a": {1, 2}}, None),
        ("10 < args.a", {"a": 5}, False),
        ("null == args.a", {"a": 5}, False),
        ("args.a == null", {"a": 5}, False),
        ("args.a == null", {"a": None}, True),
        ("every(args.a, . != 1)", {"a": ""}, None),
        ("every(args.a, . != 1)", {"a": {}}, None),
        ("startswith(args.a, args.b)", {"a": "x", "b": ("x",)}, None),
        ('contains(args.a, "x")', {"a": ["x"]}, None),
        ('within(args.a, "C:/data")', {"a": "data/x"}, None),
        ('within(args.a, "/data")', {"a": "C:/data/x"}, False),
        ('host(args.a) != "evil.test"', {"a": "http://evil.test../"}, None),
        ('host(args.a) != "evil.test"', {"a": "http://.evil.test/"}, None),
    ],
)
def test_an_operand_is_read_as_written_or_not_at_all(expression, args, expected):
    assert truth(expression, args) is expected


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        ("any(tool, . == 1)", "wrong-type"),
        ('host(run.errors) == "a.test"', "wrong-type"),
        ("count(run.errors) > 1", "wrong-type"),
        ('contains(user.roles, "a")', "wrong-type"),
        ('contains(count(args.a), "1")', "wrong-type"),
        ('within(args.p, "~/a")', "bad-pattern"),
    ],
)
def test_a_test_that_could_never_be_decided_does_not_load(expression, code):
    assert codes(allowing(expression)) == [code]


def test_a_list_is_checked_as_hosts_though_another_rule_used_it_first():
    policy = allowing("args.a in consts.bad", "host(args.u) not in consts.bad", consts={"bad": ["Evil.test"]})
    assert codes(policy) == ["bad-pattern"]


def test_usage_that_is_required_and_was_not_gathered_denies():
    required = {"usage": {"on_unavailable": "deny"}}
    assert decide(allowing("user_usage.tool_calls_1h < 5"))
    assert not decide(allowing("user_usage.tool_calls_1h < 5", **required))
    assert decide(allowing("run.tool_calls < 5", **required))


def test_a_pattern_that_climbs_does_not_load_and_an_absolute_one_admits_no_relative_path():
    def scoped(pattern):
        return {"tools": {"t": ALLOW | {"file_scope": {"arg": "p", "allowed_paths": [pattern]}}}}

    assert codes(scoped("docs/../*")) == ["bad-pattern"]
    assert decide(scoped("/srv/*"), args={"p": "/srv/a"})
    assert not decide(scoped("/srv/*"), args={"p": "srv/a"})
    assert not decide(scoped("C:/*"), args={"p": "./C:/a"})


def test_a_glob_fits_in_its_middle_too_and_a_question_mark_makes_one():
    assert decide({"tools": {"get_*_by_*": ALLOW}}, "get_a_by_b")
    assert not decide({"tools": {"get_*_by_*": ALLOW}}, "get_and_delete")
    assert not decide(OPEN | {"tools": {"drop_?": DENY}}, "drop_a")


def test_of_two_equally_specific_globs_the_one_that_can_allow_loses():
    sometimes = [DENY | {"constraints": ["args.n > 1"]}, ALLOW]
    assert outcome({"tools": {"a_*": sometimes, "*_b": ASK}}, "a_b", {"n": 0}) == "approval_required"


def test_an_overlong_name_is_denied_whatever_the_policy():
    policy = OPEN | {"agents": {"*": ALLOW}}
    assert decide(policy, "t" * 256)
    assert not decide(policy, "t" * 257)
    assert decide(policy, route="agent.tool:a")
    assert not decide(policy, route="agent.tool:" + "a" * 257)


def test_the_first_role_that_needs_approval_names_the_approvers():
    roles = {"a": {"tools": {"t": ASK | {"approvers": ["cfo"]}}}, "b": {"tools": {"t": ASK}}}
    assert decide({"roles": roles}, roles=["a", "b"]).ruling.approvers == ("cfo",)


@pytest.mark.parametrize("order", [1, -1])
def test_a_call_under_two_rules_takes_the_stricter_part_of_each(order):
    def ruling(*rules):
        agent, tool = rules[::order]
        return decide({"agents": {"t": agent}, "tools": {"t": tool}}, route="agent.tool:t").ruling

    assert ruling(ASK | {"expires_in": "5m"}, ASK | {"expires_in": "2h"}).expires_in == 300
    assert ruling(ASK | {"approvers": ["cfo"]}, ASK).approvers == ("cfo",)
    assert ruling(ALLOW, DENY).outcome == "deny"


@pytest.mark.parametrize("route", ["agent.tool:a", "skill:a", "skill.script:a"])
def test_where_its_block_is_absent_a_call_needs_the_tools_own_rule(route):
    assert not decide({"tools": {"other": ALLOW}}, route=route)
    assert decide({"tools": {"t": ALLOW}}, route=route)


def test_a_transfer_is_free_only_where_there_is_no_agents_block():
    assert decide({"tools": {"other": ALLOW}}, route="agent.handoff:a")
    assert not decide({"agents": {"b": ALLOW}}, route="agent.handoff:a")


def test_a_tool_rule_alone_does_not_grant_an_agent_that_the_block_leaves_out():
    assert not decide({"agents": {"b": ALLOW}, "tools": {"t": ALLOW}}, route="agent.tool:t")


def test_a_flow_rule_binds_a_step_that_needs_no_rule():
    policy = {"flow": {"untrusted": ["read"], "sinks": {"t": {"args": ["to"], "otherwise": "deny"}}}}
    found = {FLOW: {FINDINGS: [{"sink": 0, "reason": "it came from a mail"}]}}
    assert decide(policy, route=FREE)
    assert not decide(policy, route=FREE, facts=found)
    assert load(policy).plan((), "t", FREE).facts == {"flow.findings"}


@pytest.mark.parametrize(
    "policy",
    [
        allowing("run.errors < 1"),
        allowing() | {"constraints": ["run.errors < 1"]},
        OPEN | {"forbid": [{"tools": ["t"], "when": "run.errors > 0"}]},
        {"tools": {"t": [DENY | {"constraints": ["run.errors > 0"]}, ALLOW]}},
    ],
)
def test_a_fact_is_gathered_wherever_it_is_read(policy):
    loaded = load(policy)
    assert loaded.plan((), "t").facts == loaded.facts == {"run.errors"}
    assert loaded.plan((), "t").possible


def test_a_plan_is_possible_whenever_some_call_could_run_as_nothing_is_gathered_otherwise():
    sometimes = {"tools": ["t"], "when": "args.n > 1"}
    assert load({"forbid": [sometimes]}).plan((), "t", FREE).possible
    assert not load(OPEN | {"forbid": [sometimes, {"tools": ["t"]}]}).plan((), "t").possible
    assert not load({"tools": {"t": DENY}}).plan((), "t").possible


def test_what_the_default_masks_is_masked_for_every_tool():
    assert load({"default_policy": ALLOW | {"redact": ["pin"]}}).plan((), "t").redact == {"pin"}


def test_an_inherited_rule_reads_the_constants_of_the_role_that_inherits_it():
    roles = {
        "lead": allowing("args.n <= consts.most", consts={"most": 100}),
        "junior": {"inherits": ["lead"], "consts": {"most": 1}},
        "deputy": {"inherits": ["lead"]},
    }
    allowed = {role for role in roles if decide({"roles": roles}, args={"n": 50}, roles=[role])}
    assert allowed == {"lead", "deputy"}


@pytest.mark.parametrize("parents", [["strict"], ["strict", "empty"], ["empty", "strict"]])
@pytest.mark.parametrize(
    ("restriction", "call"),
    [
        ({"constraints": ["args.n < 1"]}, {"args": {"n": 5}}),
        ({"agents": {"a": DENY}}, {"route": "agent.tool:a"}),
        ({"skills": {"a": DENY}}, {"route": "skill:a"}),
        ({"usage": {"on_unavailable": "deny"}}, {}),
    ],
    ids=lambda each: next(iter(each), ""),
)
def test_a_role_inherits_each_kind_of_restriction(parents, restriction, call):
    def allowed(inherited):
        mixins = {"strict": inherited | {"is_mixin": True}, "empty": {"is_mixin": True}}
        rule = allowing("user_usage.denials_1h < 9")
        return decide({"roles": mixins | {"r": rule | {"inherits": parents}}}, roles=["r"], **call).allowed

    assert allowed({})
    assert not allowed(restriction)


@pytest.mark.parametrize("parents", [["strict"], ["strict", "empty"]])
def test_a_role_inherits_admission(parents):
    mixins = {"strict": {"is_mixin": True, "admission": DENY}, "empty": {"is_mixin": True}}
    assert load({"roles": mixins | {"r": {"inherits": parents}}}).tree.gates == {"agent.run"}


def test_a_later_parent_switches_a_guard_back_on():
    mixins = {name: {"is_mixin": True, "guards": {"g": {"enabled": name == "b"}}} for name in "ab"}
    assert load({"roles": mixins | {"r": {"inherits": ["a", "b"]}}}).tree.guards["g"][0] is True


def test_a_later_parent_takes_away_a_default():
    roles = {
        "a": OPEN,
        "b": {"default_policy": DENY},
        "c": {"inherits": ["a"]},
        "d": {"inherits": ["a", "b"]},
    }
    assert {role for role in roles if decide({"roles": roles}, roles=[role])} == {"a", "c"}


def test_an_agent_is_granted_only_in_the_ways_that_its_rule_names():
    policy = {"agents": {"a": ALLOW | {"via": ["tool"]}}}
    assert decide(policy, route="agent.tool:a")
    assert not decide(policy, route="agent.handoff:a")


def test_a_skills_block_governs_scripts_though_it_names_only_instructions():
    assert not decide(OPEN | {"skills": {"a": ALLOW | {"via": ["instructions"]}}}, route="skill.script:a")


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ({"agents": {"a": DENY, "a ": ALLOW}}, "bad-name"),
        ({"agents": {" ": DENY}}, "bad-name"),
        ({"flow": {"untrusted": ["read"], "sinks": {"send, post": {}}}}, "bad-name"),
        ({"flow": {"sinks": {"send": {"links": ["body"]}, "post": {"keep_out": ["vault"]}}}}, "missing-key"),
        ({"default_policy": ALLOW | {"redact": ["args.cards[0]"]}}, "wrong-type"),
        (
            {"forbid": [{"tools": ["t"], "when": "args.n > consts.most"}], "consts": {"most": 1}},
            "unknown-name",
        ),
        (allowing('args.a == {"k": 1, "k": 2}'), "bad-literal"),
        ({"tools": {"agent.tool:a": ALLOW}}, "reserved-name"),
        ({"tools": {"a, b": [ALLOW | {"constraints": ["args.n < 1"]}, ASK]}}, "bad-name"),
        ({"roles": {"a": {"is_mixin": True}}}, "no-roles"),
        ({"roles": {name: {"guards": {"g": {"enabled": name == "b"}}} for name in "ab"}}, "roles-disagree"),
        ({"roles": {"a": {"guards": {"g": {"enabled": False}}}, "b": {}}}, "roles-disagree"),
    ],
)
def test_a_restriction_that_would_be_lost_does_not_load(policy, code):
    assert codes(policy) == [code]


def test_of_two_flow_rules_that_a_call_fails_the_stricter_decides():
    sinks = {"t": [{"args": ["a"]}, {"args": ["b"], "otherwise": "deny"}]}
    policy = OPEN | {"flow": {"untrusted": ["read"], "sinks": sinks}}

    def after(*failed):
        return outcome(policy, facts={FLOW: {FINDINGS: [{"sink": n, "reason": "why"} for n in failed]}})

    assert [after(), after(0), after(1), after(0, 1)] == ["allow", "approval_required", "deny", "deny"]


def test_a_flow_rule_binds_by_the_tools_name_or_by_its_route():
    for name in ("t", "agent.tool:a"):
        policy = load(OPEN | {"flow": {"untrusted": ["read"], "sinks": {name: {"args": ["to"]}}}})
        assert policy.plan((), "t", "agent.tool:a").sinks


@pytest.mark.parametrize(
    ("flow", "tool", "label"),
    [
        ({"untrusted": ["read_*"]}, "read_mail", Label.UNTRUSTED),
        ({"untrusted": ["read"], "trusted": ["read*"]}, "read", Label.UNTRUSTED),
        ({"untrusted": ["r_*"], "trusted": ["*_d"]}, "r_d", Label.UNTRUSTED),
        ({"untrusted": ["read"], "trusted": ["*"]}, "memory", Label.UNTRUSTED),
        ({"untrusted": ["read"], "trusted": ["*"]}, "agent.tool:a", Label.UNLISTED),
    ],
)
def test_a_glob_lends_trust_only_where_nothing_closer_withholds_it(flow, tool, label):
    policy = load(OPEN | {"flow": flow | {"sinks": {"t": {"args": ["to"]}}}})
    assert label_of(policy.tree.flow, tool) is label


def test_a_flow_rule_that_names_no_argument_covers_them_all():
    (sink,) = load({"flow": {"untrusted": ["read"], "sinks": {"t": {}}}}).plan((), "t").sinks
    assert sink.args == ((),)


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"a.yaml": "{}", "a.yml": "default_policy: {mode: allow}"}, "duplicate-key"),
        ({"a.yaml": "tools: {'agent.tool:x': {mode: allow}}"}, "reserved-name"),
    ],
)
def test_a_folder_cannot_grant_by_a_second_file_or_a_reserved_key(files, code):
    Path("roles").mkdir()
    for name, text in files.items():
        Path("roles", name).write_text(text)
    with pytest.raises(PolicyError, match=code):
        load_policy_set("roles")


def test_a_step_is_put_under_its_key_if_its_block_is_on_or_a_forbid_names_it():
    def asks(policy, name):
        return routing.route(policy, Subject(Kind.AGENT, name, name, "tool")).route == f"agent.tool:{name}"

    assert asks(load({"agents": {"b": ALLOW}}), "a")
    forbidding = load({"forbid": [{"tools": ["agent.tool:a"]}]})
    assert [asks(forbidding, name) for name in "ab"] == [True, False]


def test_a_key_counts_as_named_though_only_one_role_names_it():
    assert load({"roles": {"a": {"agents": {"x": DENY}}, "b": {}}}).names("agent.tool:x")
