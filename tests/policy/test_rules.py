from decimal import Decimal

import pytest

from hexgate import HexgateContext, PolicyEnforcer
from hexgate.policy.engine.facts import LIMITS, TRUST
from hexgate.runtime import FREE, UsageError
from tests.policy.asking import allowing, codes, decide, load, outcome

ALLOW, ASK, DENY = {"mode": "allow"}, {"mode": "approval_required"}, {"mode": "deny"}
OPEN = {"default_policy": ALLOW}


def tiers(*written):
    return {"tools": {"t": list(written)}}


def when(tier, *constraints):
    return tier | {"constraints": list(constraints)}


@pytest.mark.parametrize("roles", [[], ["junk"], ["Admin"], [""], ["default"]])
def test_an_unknown_caller_borrows_no_role(roles):
    assert not decide({"roles": {"admin": OPEN, "viewer": {}}}, roles=roles)
    assert not decide({"roles": {"admin": OPEN, "default": OPEN | {"is_mixin": True}}}, roles=roles)


def test_default_serves_unknown_names_and_not_defined_roles():
    policy = {"roles": {"default": OPEN, "suspended": {}}}
    assert decide(policy, roles=["junk"]).role == "junk"
    assert not decide(policy, roles=["suspended"])


def test_only_the_first_32_roles_are_judged_and_forbid_sees_them_all():
    policy, others = {"roles": {"admin": OPEN}}, [f"r{number}" for number in range(32)]
    assert decide(policy, roles=[*others[1:], "admin"])
    assert "only the first 32" in decide(policy, roles=[*others, "admin"]).reason
    policy["forbid"] = [{"tools": ["*"], "when": '"suspended" in user.roles'}]
    assert decide(policy, roles=["admin", *others])
    assert not decide(policy, roles=["admin", *others, "suspended"])


def test_the_last_parent_resets_the_default_and_a_child_replaces_a_rule_whole():
    roles = {
        "a": OPEN | allowing("args.x == 1"),
        "b": {},
        "c": {"inherits": ["a", "b"], "tools": {"t": ALLOW}},
    }
    assert not decide({"roles": roles}, "other", roles=["c"])
    assert decide({"roles": roles}, "t", {"x": 2}, roles=["c"])


def test_an_exact_name_beats_a_glob_and_a_longer_glob_a_shorter():
    policy = OPEN | {"tools": {"delete_*": DENY, "delete_tmp_*": ASK, "delete_tmp_log": ALLOW}}
    found = [outcome(policy, tool) for tool in ("delete_db", "delete_\n", "delete_tmp_a", "delete_tmp_log")]
    assert found == ["deny", "deny", "approval_required", "allow"]


def test_of_two_equally_specific_globs_the_stricter_wins():
    assert not decide({"tools": {"a_*": ALLOW, "*_b": DENY}}, "a_b")
    assert not decide({"tools": {"a_*": DENY, "*_b": ALLOW}}, "a_b")


@pytest.mark.parametrize(
    ("n", "expected"), [(10, "allow"), (11, "approval_required"), (51, "deny"), ("1", "deny")]
)
def test_the_first_tier_that_holds_decides(n, expected):
    assert outcome(tiers(when(ALLOW, "args.n <= 10"), when(ASK, "args.n <= 50")), args={"n": n}) == expected


@pytest.mark.parametrize("args", [{}, {"n": "999"}, {"n": [999]}, {"n": None}, {"n": float("nan")}], ids=repr)
@pytest.mark.parametrize(
    ("first", "then"),
    [
        (DENY, ALLOW),
        (DENY, ASK),
        (ASK, ALLOW),
        (ASK | {"approvers": ["cfo"]}, ASK),
        (ALLOW | {"limits": [{"calls": 1, "per": "run"}]}, ALLOW),
        (ALLOW | {"trust": {}}, ALLOW),
    ],
)
def test_an_unusable_value_does_not_slip_past_a_stricter_tier(first, then, args):
    policy = tiers(when(first, "args.n > 100"), then)
    assert outcome(policy, args={"n": 1}) == then["mode"]
    assert outcome(policy, args=args) == "deny"


def test_an_unusable_value_may_fall_to_a_stricter_tier():
    assert outcome(tiers(when(ALLOW, "args.n < 5"), ASK)) == "approval_required"


@pytest.mark.parametrize("args", [{"env": "prod"}, {}, {"env": None}, {"env": ["prod"]}], ids=repr)
def test_forbid_beats_every_role_unless_its_condition_is_false(args):
    forbid = {"tools": ["delete_*"], "when": 'args.env == "prod"', "reason": "Use change management."}
    policy = {"roles": {"admin": {"tools": {"delete_db": ALLOW}}}, "forbid": [forbid]}
    decision = decide(policy, "delete_db", args, roles=["admin"])
    assert (decision.outcome, decision.role) == ("deny", None)
    assert decision.reason.startswith("Use change management")
    assert decide(policy, "delete_db", {"env": "dev"}, roles=["admin"])


@pytest.mark.parametrize("key", ["agent.run", "agent.tool:a", "agent.handoff:a", "skill:a", "skill.script:a"])
def test_neither_a_default_nor_a_tool_glob_grants_a_reserved_key(key):
    assert not decide(OPEN | {"tools": {"*": ALLOW, "agent*": ALLOW, "skill*": ALLOW}}, key)


def test_a_free_step_needs_no_rule_and_obeys_one_that_names_it():
    assert decide({"tools": {"*": DENY}}, route=FREE)
    assert not decide({"tools": {"t": DENY}}, route=FREE)
    assert not decide({"forbid": [{"tools": ["t*"]}]}, route=FREE)


def test_an_agent_as_a_tool_needs_both_its_rules_from_one_role():
    roles = {"a": {"agents": {"t": ALLOW}, "tools": {"t": DENY}}, "b": {}, "c": {"agents": {"t": ALLOW}}}
    for held, allowed in ((["a"], False), (["b"], False), (["a", "b"], False), (["a", "c"], True)):
        assert decide({"roles": roles}, roles=held, route="agent.tool:t").allowed is allowed, held
    for name in ("t", "agent.tool:*"):
        assert not decide({"roles": roles, "forbid": [{"tools": [name]}]}, roles=["c"], route="agent.tool:t")


def test_a_call_under_two_rules_needs_an_approver_of_both_and_spends_both_limits():
    def ruling(agent, tool):
        return decide({"agents": {"t": agent}, "tools": {"t": tool}}, route="agent.tool:t").ruling

    limited = {"limits": [{"calls": 5, "per": "run"}]}
    assert ruling(ASK | {"approvers": ["x", "y"]}, ASK | {"approvers": ["y", "z"]}).approvers == ("y",)
    assert ruling(ASK | {"approvers": ["x"]}, ASK).approvers == ("x",)
    assert ruling(ASK | {"approvers": ["x"]}, ASK | {"approvers": ["z"]}).outcome == "deny"
    assert {limit.rule for limit in ruling(ALLOW | limited, ASK | limited).limits} == {"t", "agent.tool:t"}


def spend(limit, used, *more_tiers, **args):
    policy = tiers(ALLOW | {"limits": [limit]}, *more_tiers)
    (key,) = load(policy).plan((), "t").limits
    return decide(policy, args=args, facts={LIMITS: {key: Decimal(used)}})


def test_a_limit_on_calls_refuses_once_spent_and_does_not_fall_to_the_next_tier():
    limit = {"calls": 20, "per": "user", "window": "1h"}
    assert [str(each) for each in spend(limit, 19).ruling.limits] == ["20 calls per user in 1h"]
    refused = spend(limit, 20, ALLOW)
    assert (refused.outcome, refused.ruling.spent.max, refused.ruling.limits) == ("deny", 20, ())


def test_sums_are_exact():
    limit = {"sum": "args.amount", "max": 0.3, "per": "user"}
    assert spend(limit, "0.1", amount=0.2)
    assert not spend(limit, "0.3", amount=1e-300)


@pytest.mark.parametrize("amount", [-1, "1", None, True, float("nan"), -float("inf"), [1]], ids=repr)
def test_an_amount_that_is_not_a_number_from_zero_up_is_refused(amount):
    assert "from zero up" in spend({"sum": "amount", "max": 9, "per": "run"}, 0, amount=amount).reason


def test_a_budget_is_unspent_outside_a_run_and_denies_if_a_run_left_it_out():
    policy = tiers(ALLOW | {"limits": [{"sum": "args.n", "max": 9, "per": "run"}]})
    assert decide(policy, args={"n": 9})
    assert not decide(policy, args={"n": 10})
    assert not decide(policy, args={"n": 1}, facts={LIMITS: {}})


def test_a_trust_bar_passes_only_when_it_was_checked_and_met():
    policy = tiers(ALLOW | {"trust": {"min_tier": 3}})
    (bar,) = load(policy).plan((), "t").bars
    assert bar == (3, True, "high")
    assert decide(policy, facts={TRUST: {bar: None}})
    assert decide(policy, facts={TRUST: {bar: "its tier is 1"}}).reason == "its tier is 1"
    assert not decide(policy, facts={TRUST: {}})
    assert not decide(policy)


def test_a_plan_names_only_the_facts_that_its_rules_read_and_what_any_role_masks():
    roles = {"a": allowing("run.errors < 1"), "b": {"tools": {"t*": ALLOW | {"redact": ["args.card.pin"]}}}}
    policy = load({"roles": roles})
    assert (policy.plan(("a",), "t").facts, policy.plan(("b",), "t").facts) == ({"run.errors"}, set())
    assert policy.plan(("junk",), "t").redact == {"card.pin"}


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        (tiers(when(DENY, "args.x == 1")), "no-effect"),
        (tiers({"constraints": ["args.x == 1"]}), "no-effect"),
        (tiers(ALLOW | {"approvers": ["a"]}), "no-effect"),
        (tiers(ALLOW | {"limits": [{"sum": "x", "per": "run"}]}), "bad-limit"),
        ({"inherits": ["a"]}, "unknown-key"),
        ({"version": 2}, "unknown-value"),
        ({"tools": {"drop_a, drop_b": DENY}}, "bad-name"),
        ({"tools": {"drop_[ab]": ASK}}, "bad-name"),
        ({"forbid": [{"tools": ["drop "]}]}, "bad-name"),
        ({"forbid": [{"tools": ["^drop_.*"]}]}, "bad-name"),
        ({"forbid": [{"tools": []}]}, "empty"),
        ({"forbid": [{"tools": ["t"], "when": 'role == "a"'}]}, "unknown-name"),
        ({"roles": {"": OPEN}}, "bad-name"),
        ({"roles": {"a": {"forbid": []}}}, "unknown-key"),
        ({"roles": {"a": {"usage": {"on_unavailable": "deny"}}, "b": {}}}, "roles-disagree"),
    ],
)
def test_a_rule_that_would_do_nothing_does_not_load(policy, code):
    assert codes(policy) == [code]


def test_the_enforcer_decides_for_the_current_caller_under_its_current_policy():
    enforcer = PolicyEnforcer(load({"roles": {"a": allowing('agent == "bot"')}}), agent_name="bot")
    with HexgateContext(user_id="ana", user_roles=["a"]).sync_scope():
        assert enforcer.decide("t", {})
    assert not enforcer.decide("t", {})
    enforcer.policy = load(OPEN)
    assert enforcer.decide("t", {})
    assert not enforcer.decide(None, {})
    with pytest.raises(UsageError, match="load_policy_set"):
        PolicyEnforcer("policy.yaml")
