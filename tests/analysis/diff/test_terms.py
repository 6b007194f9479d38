"""What changes without changing an outcome."""

import dataclasses

import pytest

from hexgate import parse_policy_set
from hexgate.analysis.diff import diff_policies
from hexgate.analysis.diff.coverage import COMPARED, defaults
from hexgate.policy.engine.tree import Policy, Tier
from tests.analysis.diff.pairs import compare, verdict


def held(terms):
    return f"tools: {{t: {{mode: approval_required, {terms}}}}}"


@pytest.mark.parametrize(
    ("tight", "loose"),
    [
        ("limits: [{calls: 20, per: user, window: 1h}]", "limits: [{calls: 21, per: user, window: 1h}]"),
        ("limits: [{calls: 20, per: user, window: 1h}]", "limits: [{calls: 20, per: user, window: 5m}]"),
        ("limits: [{calls: 20, per: user}]", "limits: [{calls: 20, per: user, window: 30d}]"),
        ("limits: [{calls: 20, per: user}]", "limits: [{calls: 20, per: session}]"),
        ("limits: [{calls: 1, per: user, window: 1h}]", "limits: [{calls: 24, per: user, window: 1d}]"),
        ("limits: [{calls: 20, per: run}]", ""),
        ("limits: [{sum: args.n, max: 10, per: run}]", "limits: [{sum: args.n, max: 10.5, per: run}]"),
        ("approvers: [lead]", "approvers: [lead, intern]"),
        ("approvers: [lead]", ""),
        ("quorum: 3", "quorum: 2"),
        ("quorum: 2", ""),
        ("expires_in: 15m", ""),
        ("", "expires_in: 2h"),
        ("trust: {min_tier: 3}", "trust: {min_tier: 2}"),
        ("trust: {}", "trust: {require_sma: false}"),
        ("trust: {}", "trust: {deny_on_violation: critical}"),
        ("trust: {deny_on_violation: critical}", "trust: {deny_on_violation: null}"),
        ("trust: {min_tier: 0}", ""),
        ("redact: [card, cvv]", "redact: [card]"),
        ("redact: [card]", "redact: [card.number]"),
    ],
)
def test_loosening_is_a_widening_and_the_reverse_a_narrowing(tight, loose):
    assert verdict(compare(held(tight), held(loose))) == "widened"
    assert verdict(compare(held(loose), held(tight))) == "narrowed"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("approvers: [a, b]", "approvers: [b, a]"),
        ("expires_in: 60m", ""),
        ("limits: [{calls: 5, per: run}]", "limits: [{calls: 9, per: run}, {calls: 5, per: run}]"),
    ],
)
def test_other_words_for_the_same_terms_change_nothing(old, new):
    assert verdict(compare(held(old), held(new))) == "same"


def test_the_reason_gives_both_sets_of_terms():
    (change,) = compare(held("approvers: [lead]"), held("")).widened

    assert (change.kind, change.reason) == ("terms", "approvers: lead -> anyone but the requester")


def test_moving_calls_into_a_tier_with_looser_terms_is_a_widening():
    text = """
tools:
  t:
    - {mode: approval_required, constraints: [args.n <= %d], approvers: [lead, cfo]}
    - {mode: approval_required, approvers: [cfo]}
"""
    found = compare(text % 10, text % 11)

    assert verdict(found) == "widened"
    assert [change.args for change in found.widened] == [{"n": 11}]


def test_trading_a_limit_for_an_approval_goes_both_ways():
    old = "tools: {t: {mode: allow, limits: [{calls: 1, per: user}]}}"

    assert verdict(compare(old, held(""))) == "widened narrowed"


def test_giving_a_tool_its_own_copy_of_a_shared_budget_is_a_widening():
    rule = "{mode: allow, limits: [{calls: 5, per: user}]}"

    found = compare(f"tools: {{'pay_*': {rule}}}", f"tools: {{'pay_*': {rule}, pay_out: {rule}}}")

    assert [change.tool for change in found.widened] == ["pay_out"]


def test_terms_of_a_tier_that_no_call_reaches_do_not_count():
    text = "tools: {t: [{mode: allow}, {mode: approval_required, approvers: [%s]}]}"

    assert verdict(compare(text % "a", text % "b")) == "same"


def test_switching_a_guard_off_is_a_widening():
    off, on = "guards: {secrets: {enabled: false}}", "guards: {secrets: {enabled: true}}"

    assert [(each.kind, each.new) for each in compare("tools: {}", off).widened] == [("guard", "disabled")]
    assert verdict(compare(off, on)) == "narrowed"
    assert verdict(compare("tools: {}", on)) == "same"


@pytest.mark.parametrize("cls", COMPARED)
def test_every_field_of_the_policy_tree_is_compared(cls):
    assert set(defaults(cls)) == COMPARED[cls]


@pytest.mark.parametrize("cls", [Policy, Tier])
def test_a_policy_that_uses_a_field_which_nothing_compares_is_undecided(cls):
    grown = dataclasses.make_dataclass("Grown", [("curfew", int, 0)], bases=(cls,), eq=False)
    old, new = parse_policy_set(held("")), parse_policy_set(held(""))
    rule = new.tree.roles["default"].rules["t"]
    part = new.tree if cls is Policy else rule.tiers[0]
    part = grown(**{name: getattr(part, name) for name in defaults(cls)}, curfew=22)
    if cls is Policy:
        new.tree = part
    else:
        rule.tiers = (part,)

    (finding,) = diff_policies(old, new).undecided

    assert "`curfew`" in finding.reason


def test_taking_a_rule_from_one_role_can_hand_its_holders_the_approvers_of_another():
    text = """
roles:
  clerk: {tools: {t: {mode: approval_required, approvers: [cfo], constraints: [args.n <= %d]}}}
  intern: {tools: {t: {mode: approval_required}}}
"""
    (change,) = compare(text % 2, text % 1).widened

    assert (change.roles, change.args) == (("clerk", "intern"), {"n": 2})
    assert change.reason == "approvers: cfo -> anyone but the requester"
