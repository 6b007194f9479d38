"""Arithmetic, indexing, presence, totals, time, and the reason that a refusal gives."""

from datetime import datetime

import pytest

from hexgate import PolicyEnforcer
from tests.policy.asking import allowing, codes, decide, load, truth

ARGS = {
    "a": 0.1,
    "n": 6,
    "zero": 0,
    "s": "Ab",
    "none": None,
    "yes": True,
    "nan": float("nan"),
    "l": [1, 2.5, 3],
    "m": {"k": {"x": 1}, "a-b": 2, "Ab": 3},
    "rows": [{"n": 0.1, "ok": True}, {"n": 0.2, "ok": False}],
}
# A Monday, half an hour before Paris goes into Tuesday.
NOW = {"now": datetime.fromisoformat("2027-01-04T22:30:00Z").timestamp()}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("args.a + 0.2 == 0.3", True),
        ("args.a * 3 <= 0.3", True),
        ("args.a + 0.2 in [0.3]", True),
        ("args.a + 1e-30 > 0.1", True),
        ("1e22 * 10 == 1e23", True),
        ("1 / 3 * 3 == 1", True),
        ("1 / 3 == 0.3333333333333333", False),
        ("2 + 3 * 4 == 14 and (2 + 3) * 4 == 20", True),
        ("10 - 4 - 3 == 3 and 12 / 3 / 2 == 2", True),
        ("args.n-1 == 5 and args.n -1*2 == 4 and args.n - -1 == 7", True),
        ("-args.n == -6 and -(args.n + 1) == -7", True),
        ("((args.n + 1)) * 2 == 14 and ((args.n) == 6)", True),
        ("not (args.n + 1) in [7]", False),
        ("min(args.n, 2, 4) == 2 and max(args.a, 0) == 0.1", True),
        ("1 / args.zero == 1", None),
        ("args.yes + 1 == 2", None),
        ("args.s + 1 == 2", None),
        ("args.nan * 0 == 0", None),
        ("max(args.gone, 1) >= 1", None),
        ("args.l[0] == 1 and args.l[-1] == 3 and args.l[args.n / 6] == 2.5", True),
        ("args.l[3] == 1", None),
        ("args.l[-4] == 1", None),
        ("args.l[0.5] == 1", None),
        ("args.l[args.yes] == 2.5", None),
        ('args.s[0] == "A"', None),
        ('args.m["a-b"] == 2 and args.m[args.s] == 3 and args["m"].k.x == 1', True),
        ("args.rows[1].ok == false", True),
        ("count(args.rows, .ok == true) == 1 and count(args.l, . > 9) == 0", True),
        ("count(args.rows, .gone == 1) == 0", None),
        ("count(args.s, . == 1) == 0", None),
        ("sum(args.rows, .n) == 0.3 and sum(args.l, . * 2) == 13 and sum(args.l) == 6.5", True),
        ("sum([], .) == 0", True),
        ("sum(args.rows, .ok) == 1", None),
        ('lower(args.s) == "ab"', True),
        ('lower(args.n) == "6"', None),
        ("has(args.n) and has(args.none) and has(args.nan) and has(args.m.k.x) and has(args.l[-3])", True),
        ("has(args.gone) or has(args.gone.x) or has(args.n.x) or has(args.l[3]) or has(ctx.team)", False),
        ("has(args.m[args.gone])", None),
        ("every(args.rows, has(.n) and not has(.x))", True),
        ("30d == 2592000 and 90m == 1h + 1800s", True),
        ('age("2027-01-04T23:00:00+01:00") == 30m', True),
        ('age("2027-01-05T22:30:00Z") == -1d', True),
        ("age(args.s) > 0", None),
        ("age(args.n) > 0", None),
        ('hour("UTC") == 22 and hour("Europe/Paris") == 23', True),
        ('weekday("Europe/Paris") == "mon" and weekday("Asia/Tokyo") == "tue"', True),
        ("hour(args.s) >= 0", None),
    ],
)
def test_the_value_of_an_expression(expression, expected):
    assert truth(expression, ARGS, facts=NOW) is expected


@pytest.mark.parametrize("time", ["2027-01-04T22:00:00", "2027-01-04", "", "yesterday"])
def test_a_time_without_a_zone_has_no_age(time):
    assert truth("age(args.t) < 30d", {"t": time}, facts=NOW) is None


@pytest.mark.parametrize(
    "zone", ["../../etc/passwd", "/etc/localtime", "localtime", "Europe", "\0", "x" * 5000]
)
def test_a_zone_from_the_call_opens_no_other_file(zone):
    assert truth("hour(args.zone) >= 0", {"zone": zone}, facts=NOW) is None


def test_a_sum_whose_exact_value_is_too_large_is_unknown():
    assert truth("sum(args.l, 1 / .) > 0", {"l": list(range(1, 100_000))}) is None


def test_decide_tells_the_present_time():
    enforcer = PolicyEnforcer(load(allowing("age(args.t) < 1h")))
    recent = datetime.now().astimezone().isoformat()
    assert [enforcer.decide("t", {"t": each}).allowed for each in (recent, "2020-01-01T00:00:00Z")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        ('args.n + "1" == 2', "wrong-type"),
        ("user.id * 2 == 2", "wrong-type"),
        ("user.id[0] == 2", "wrong-type"),
        ("has(1)", "wrong-type"),
        ("args.n + 1", "syntax"),
        ("(args.n + 1)", "syntax"),
        ("min(args.n) == 1", "syntax"),
        ("1.5h == 1", "syntax"),
        ("sum(args.l, .) == . ", "unknown-name"),
        ('hour("Paris") == 1', "bad-literal"),
        ('age("2027-01-01") > 1', "bad-literal"),
        ('weekday("UTC") in ["Sat", "Sun"]', "bad-pattern"),
        ('lower(args.s) != "Prod"', "bad-pattern"),
        ("lookup.order.total > 1", "unknown-lookup"),
        ("command(args.s, args.s)", "wrong-type"),
        ('command(args.s, "ls; rm")', "bad-pattern"),
        ('sql_reads(args.s, args.l, "postgres")', "wrong-type"),
        ('sql_reads(args.s, ["t"], "oracle9")', "bad-literal"),
        ("1" + " + 1" * 100 + " == 1", "too-deep"),
        ("args.m" + "[0]" * 100 + " == 1", "too-deep"),
        ("-" * 5000 + "args.n == 1", "too-deep"),
    ],
    ids=lambda value: value[:40],
)
def test_an_expression_that_cannot_mean_what_it_says_does_not_load(expression, code):
    assert codes(allowing(expression)) == [code]


def test_a_shell_line_and_a_query_are_judged_by_their_meaning():
    shell, sql = 'command(args.x, "git status")', 'sql_reads(args.x, consts.tables, "postgres")'
    assert [truth(shell, {"x": x}) for x in ("git status -s", "git status; id", 7)] == [True, False, None]
    queries = ("select id from orders", "select * from users", 7)
    assert [truth(sql, {"x": x}, consts={"tables": ["orders"]}) for x in queries] == [True, False, None]


@pytest.mark.parametrize(
    ("lookups", "code"),
    [
        ({"a": "f(lookup.b.id)", "b": "f(lookup.a.id)"}, "cycle"),
        ({"a": "f(lookup.a)"}, "cycle"),
        ({"a": "f(lookup.b)"}, "unknown-lookup"),
        ({"a": "f(run.tool_calls)"}, "unknown-name"),
        ({"a": "f(role)"}, "unknown-name"),
        ({"a": "f"}, "syntax"),
        ({"a": "f(args.x) == 1"}, "syntax"),
        ({"a-b": "f()"}, "bad-name"),
    ],
)
def test_a_faulty_lookup_does_not_load(lookups, code):
    assert codes({"lookups": lookups}) == [code]


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ({"limits": [{"sum": "args.n", "max": "args.most", "per": "user"}]}, "wrong-type"),
        ({"limits": [{"sum": "args.n", "max": "lookup.gone.n", "per": "user"}]}, "unknown-lookup"),
        ({"limits": [{"calls": 1, "per": "order_id"}]}, "unknown-value"),
        ({"hide": ["ssn"]}, "wrong-type"),
        ({"hide": ["result.cards[0].number"]}, "wrong-type"),
        ({"hide": ["result.*.ssn"]}, "wrong-type"),
        ({"mode": "deny", "hide": ["result.ssn"]}, "no-effect"),
        ({"constraints": [{"reason": "No."}]}, "missing-key"),
    ],
)
def test_a_faulty_rule_on_data_does_not_load(rule, code):
    assert code in codes({"tools": {"t": {"mode": "allow"} | rule}})


def test_the_model_hears_a_constraints_reason_and_not_its_expression():
    rule = {"mode": "approval_required", "constraints": [{"check": "args.score < 7", "reason": "Too risky."}]}
    told = [
        decide({"tools": {"t": rule}}, args=args).as_error_message()
        for args in ({"score": 9}, {}, {"score": 1})
    ]
    assert ["Too risky" in each for each in told] == [True, True, False]
    assert "could not be checked" in told[1]
    assert not any("score" in each for each in told)


@pytest.mark.parametrize(
    ("upper", "args", "named"),
    [
        (["args.n > 50", 'args.currency == "USD"'], {"n": 20, "currency": "EUR"}, "currency"),
        (["args.n > 50", "args.n <= 500"], {"n": 20, "currency": "EUR"}, "currency"),
        (["args.n > 50", 'args.currency == "USD"'], {"n": 90, "currency": "EUR"}, "currency"),
        (["args.n > 50", "args.n <= 500"], {"n": 900, "currency": "USD"}, "args.n <= 500"),
    ],
)
def test_a_call_that_fits_no_tier_is_told_what_stands_in_its_way(upper, args, named):
    tiers = [
        {"mode": "allow", "constraints": ["args.n <= 50", 'args.currency == "USD"']},
        {"mode": "approval_required", "constraints": upper},
    ]
    assert named in decide({"tools": {"t": tiers}}, args=args).reason


def test_an_unknown_value_does_not_skip_a_tier_that_hides():
    tiers = [
        {"mode": "allow", "constraints": ["args.vip == true"], "hide": ["result.ssn"]},
        {"mode": "allow"},
    ]
    assert [decide({"tools": {"t": tiers}}, args=args).allowed for args in ({}, {"vip": False})] == [
        False,
        True,
    ]
