import pytest

from hexgate import PolicyError, parse_policy_set
from hexgate.analysis.calls import make_call
from hexgate.analysis.explain import explain
from hexgate.analysis.matrix import matrix
from tests.analysis.diff.pairs import compare, verdict


def rule(terms):
    return f"tools: {{t: {{mode: approval_required, {terms}}}}}"


def sink(terms):
    return f"tools: {{t: {{mode: allow}}}}\nflow: {{untrusted: [read], sinks: {{t: {{{terms}}}}}}}"


@pytest.mark.parametrize("policy", [rule, sink])
@pytest.mark.parametrize(
    "terms",
    [
        "quorum: 0",
        "quorum: 1.5",
        "quorum: true",
        "confirm: 1",
        "confirm: true, quorum: 2",
        "confirm: true, approvers: [a]",
    ],
)
def test_terms_that_cannot_be_met_do_not_load(policy, terms):
    with pytest.raises(PolicyError):
        parse_policy_set(policy(terms))


@pytest.mark.parametrize("terms", ["quorum: 2", "confirm: true"])
def test_terms_on_a_rule_that_holds_nothing_do_not_load(terms):
    for text in (f"tools: {{t: {{mode: allow, {terms}}}}}", sink(f"otherwise: deny, {terms}")):
        with pytest.raises(PolicyError, match="does nothing"):
            parse_policy_set(text)


@pytest.mark.parametrize("policy", [rule, sink])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("quorum: 2", "", "widened"),
        ("", "quorum: 2", "narrowed"),
        ("", "quorum: 1, confirm: false", "same"),
        ("", "confirm: true", "widened narrowed"),
        ("confirm: true", "approvers: [lead]", "widened narrowed"),
    ],
)
def test_diff_reports_a_change_in_who_answers(policy, old, new, expected):
    assert verdict(compare(policy(old), policy(new))) == expected


@pytest.mark.parametrize("write", [rule, sink])
@pytest.mark.parametrize(
    ("terms", "words"),
    [("quorum: 2, approvers: [a]", "by 2 people from a"), ("confirm: true", "by the requester")],
)
def test_explain_and_matrix_say_who_answers(write, terms, words):
    policy = parse_policy_set(write(terms))

    assert words in str(explain(policy, make_call(policy, "t", {})).as_data())
    assert words in str(matrix(policy).as_data())
