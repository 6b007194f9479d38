import itertools
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hexgate import Call, HexgateContext, parse_policy_set
from hexgate.analysis.check import check
from hexgate.analysis.reach import can_hold
from hexgate.policy.engine.compiler import Compiler
from hexgate.policy.load.grammar import parse_condition


def findings(text):
    return check(parse_policy_set(text, "p.yaml"))


def tiers(*constraints):
    return "tools:\n  t:\n" + "".join(
        f"    - {{mode: allow, constraints: ['{each}']}}\n" for each in constraints
    )


@pytest.mark.parametrize(
    "constraints",
    [
        ("args.n <= 50", "args.n <= 10"),
        ("args.n <= 5", "args.n > 5", "args.n == 7"),
        ('args.env in ["a", "b"]', 'args.env == "b" and args.n > 1'),
        ('startswith(args.p, "/a")', 'startswith(args.p, "/a/b")'),
        ('endswith(args.p, ".md")', 'endswith(args.p, ".md") and ctx.team == "x"'),
        ("count(args.to) < 3", "count(args.to) <= 2"),
    ],
)
def test_a_tier_that_earlier_ones_cover_is_reported_with_a_call_that_they_take(constraints):
    (found,) = findings(tiers(*constraints))
    assert (found.code, found.fault.span.line) == ("unreachable-tier", len(constraints) + 2)
    assert found.example.allowed
    assert found.example.line < found.fault.span.line


@pytest.mark.parametrize(
    "text",
    [
        tiers("args.n > 10 and args.n < 5"),
        tiers('args.env == "a" and args.env == "b"'),
        tiers('args.n == 1 and args.n != "x"'),
        tiers("args.n in []"),
        tiers("count(args.to) < 0"),
        tiers("args.n < 5") + "constraints: [args.n > 5]",
        tiers("args.n < 5") + "forbid: [{tools: [t]}]",
        tiers("args.n < 5") + "forbid: [{tools: ['*'], when: args.n < 9}]",
        """forbid: [{tools: [t], when: 'args.env == "a" and args.env == "b"'}]""",
    ],
)
def test_a_rule_that_can_never_hold_is_reported(text):
    assert [each.code for each in findings(text)] == ["never-holds"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "tools: {'*': {mode: deny}}",
        "forbid: [{tools: ['*']}]",
        tiers("args.n <= 10", "args.n <= 50"),
        tiers("args.n > 1 and args.n < 2"),
        tiers("args.n <= 5", "args.n > 5") + "    - {mode: deny}",
        tiers('matches(args.p, "a")', 'matches(args.p, "b")'),
        "roles: {default: {tools: {a: {mode: allow}}}, admin: {inherits: [default], tools: {b: {mode: allow}}}}",
        """roles:
  base: {consts: {most: 0}, tools: {t: {mode: allow, constraints: [args.n > 0, args.n <= consts.most]}}}
  heir: {inherits: [base], consts: {most: 5}}""",
    ],
)
def test_a_sound_policy_or_a_deliberate_blanket_deny_has_no_finding(text):
    assert findings(text) == []


@pytest.mark.parametrize(
    "named",
    [
        "{}",
        "{tools: {t: {mode: approval_required}}}",
        "{tools: {t: {mode: allow, constraints: [args.n <= 10]}}}",
        "{inherits: [default], constraints: [ctx.on_shift == true]}",
    ],
)
def test_a_default_role_that_is_wider_than_a_named_one_is_shown_by_a_call(named):
    text = f"roles:\n  default:\n    tools:\n      t: {{mode: allow, constraints: [args.n <= 50]}}\n  viewer: {named}"
    (found,) = findings(text)
    assert (found.code, found.fault.span.line) == ("wide-default", 4)
    call = found.example.call
    viewer = HexgateContext(user_id="a", user_roles=["viewer"], attributes=call.caller.attributes)
    assert found.example.allowed
    assert not parse_policy_set(text).evaluate(call._replace(caller=viewer)).allowed


TESTS = st.builds(
    "args.{} {}".format,
    st.sampled_from("ab"),
    st.builds(
        "{} {}".format,
        st.sampled_from(["==", "!=", "<", "<=", ">", ">="]),
        st.sampled_from(["1", "2.5", '"k"', '"kk"']),
    )
    | st.sampled_from(["== null", "!= null", "== true", 'in [1, "k"]', "not in [2.5]"]),
) | st.sampled_from(
    ['startswith(args.a, "k")', 'endswith(args.a, "z")', "args.a == args.b", "count(args.a) > 1"]
)
CONDITIONS = st.recursive(
    TESTS,
    lambda inner: (
        st.builds("not ({})".format, inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=4,
)
VALUES = [None, True, False, 0, 1, 2, 2.5, 3, "", "k", "ka", "kk", "kz", "z", [], [1, 2]]
CALLS = [
    Call("t", {name: value for name, value in zip("ab", pair, strict=True) if value is not ...}, None)
    for pair in itertools.product([*VALUES, ...], repeat=2)
]


@settings(max_examples=300)
@given(CONDITIONS, CONDITIONS, CONDITIONS)
def test_no_call_meets_conditions_that_were_said_never_to_hold(first, second, earlier):
    compiler, nodes = Compiler({}), [parse_condition(each) for each in (first, second, earlier)]
    one, two, before = map(compiler.test, nodes)
    met = any(one(c, None, None) and two(c, None, None) and not before(c, None, None) for c in CALLS)
    assert can_hold(compiler, nodes[:2], [nodes[2:]]) or not met


CONSTRAINTS = st.lists(
    CONDITIONS | st.sampled_from(["args.a <= consts.most", 'role == "viewer"', 'role != "viewer"']),
    max_size=2,
)
TIERS = st.fixed_dictionaries(
    {"mode": st.sampled_from(["allow", "allow", "approval_required"]), "constraints": CONSTRAINTS},
    optional={
        "limits": st.sampled_from([[{"calls": 1, "per": "run"}], [{"sum": "args.a", "max": 1, "per": "run"}]])
    },
)


@settings(max_examples=150)
@given(st.lists(TIERS, min_size=3, max_size=3), st.data())
def test_a_default_role_is_cleared_by_reasoning_only_where_trying_calls_finds_nothing(pool, data):
    def role():
        rule = data.draw(st.lists(st.sampled_from(pool), min_size=1, max_size=2))
        return {"consts": {"most": data.draw(st.integers(1, 2))}, "tools": {"t": rule}}

    text = json.dumps({"roles": {"default": role(), "viewer": role()}})
    with mock.patch("hexgate.analysis.default_role._is_covered", return_value=False):
        tried = findings(text)

    assert list(map(str, findings(text))) == list(map(str, tried))


@pytest.mark.parametrize("constraint", ["args.n <= consts.most", 'role != "viewer"'])
def test_a_default_role_with_the_same_words_is_wider_where_they_mean_more_for_it(constraint):
    tools = {"t": {"mode": "allow", "constraints": [constraint]}}
    roles = {
        name: {"consts": {"most": most}, "tools": tools} for name, most in (("default", 9), ("viewer", 2))
    }

    assert [each.code for each in findings(json.dumps({"roles": roles}))] == ["wide-default"]


def test_the_same_words_are_judged_under_each_role_s_own_constants():
    rule = "tools: {t: {mode: allow, constraints: [args.n > 1, args.n <= consts.most]}}"
    text = f"roles:\n  wide: {{consts: {{most: 5}}, {rule}}}\n  shut: {{consts: {{most: 1}}, {rule}}}"

    assert [(each.code, each.fault.span.line) for each in findings(text)] == [("never-holds", 3)]
