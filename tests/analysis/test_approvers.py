import pytest

from hexgate import parse_policy_set
from hexgate.analysis.check import check

HELD = "{mode: approval_required, approvers: [finance]}"


@pytest.mark.parametrize(("approvers", "codes"), [("[legal]", ["no-approver"]), ("[legal, finance]", [])])
@pytest.mark.parametrize(
    "policy",
    [
        f"tools: {{pay: {HELD}}}\nflow: {{untrusted: [read], sinks: {{pay: {{approvers: LIST}}}}}}",
        f"tools: {{pay: {HELD}}}\nflow: {{untrusted: [read], sinks: {{'p*': {{approvers: LIST}}}}}}",
        f"default_policy: {HELD}\nflow: {{untrusted: [read], sinks: {{pay: {{approvers: LIST}}}}}}",
        "tools: {pay: {mode: allow}}\n"
        "flow: {untrusted: [read], sinks: {pay: [{args: [a], approvers: [finance]}, {approvers: LIST}]}}",
        f"agents: {{billing: {HELD}}}\ntools: {{transfer_to_agent: {{mode: approval_required, approvers: LIST}}}}",
    ],
)
def test_two_rules_that_hold_one_call_need_an_approver_in_common(policy, approvers, codes):
    found = check(parse_policy_set(policy.replace("LIST", approvers), "p.yaml"))

    assert [each.code for each in found] == codes


def test_the_tiers_of_one_rule_may_have_different_approvers():
    small = "{mode: approval_required, approvers: [lead], constraints: [args.amount < 10]}"

    assert check(parse_policy_set(f"tools: {{pay: [{small}, {HELD}]}}", "p.yaml")) == []


@pytest.mark.parametrize(("other", "codes"), [("*_refund", ["no-approver"]), ("pay_r*", []), ("get_*", [])])
def test_two_overlapping_globs_need_an_approver_in_common(other, codes):
    policy = f"tools: {{'pay_*': {HELD}, '{other}': {{mode: approval_required, approvers: [legal]}}}}"

    assert [each.code for each in check(parse_policy_set(policy, "p.yaml"))] == codes
