from decimal import Decimal
from enum import Enum, StrEnum

import pytest

from hexgate.policy.engine.facts import FACTS
from tests.policy.asking import allowing, codes, decide, load, truth

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    "value", ["9999", NAN, INF, -INF, None, True, [1], {}, b"1", Decimal(1), 1j], ids=repr
)
@pytest.mark.parametrize("test", ["> 100", "<= 100", "== 1", "!= 1", "in [1]", "not in [1]"])
def test_a_value_that_is_no_finite_number_passes_neither_a_test_nor_its_negation(test, value):
    assert truth(f"args.x {test}", {"x": value}) is None


@pytest.mark.parametrize(
    "expression",
    [
        *("args.x > 1", "args.x != 1", "args.x == null", "args.x != null", "args.x not in []", "1 in args.x"),
        *('contains(args.x, "")', 'matches(args.x, "")', "count(args.x) >= 0", "every(args.x, . == 1)"),
        *("args.x == args.x", "args.y.z != 1", 'ctx.team != "a"', 'agent != "a"', 'role != "guest"'),
    ],
)
def test_a_missing_value_is_unknown(expression):
    assert truth(expression, {"y": 1}) is None


@pytest.mark.parametrize(
    ("expression", "args", "expected"),
    [
        ("args.t == 1 or args.u == 1", {"t": 1}, True),
        ("args.u == 1 or args.t == 1", {"t": 0}, None),
        ("args.u == 1 and args.t == 1", {"t": 0}, False),
        ("args.t == 1 and args.u == 1", {"t": 1}, None),
        ("args.t == 1 or args.t == 2 and args.t == 3", {"t": 1}, True),
        ("not args.t == 1 and args.t == 2", {"t": 1}, False),
        ('args.env != "prod"', {"env": ["prod"]}, None),
        ('args.env != "prod"', {"env": None}, None),
        ('args.env not in ["prod"]', {"env": {"prod": 1}}, None),
        ("args.force != true", {"force": "true"}, None),
        ("args.force != true", {"force": 1}, None),
        ("args.x != null", {"x": 0}, True),
        ("args.x != null", {"x": None}, False),
        ("args.x != null", {"x": NAN}, None),
        ("args.x == [1]", {"x": [True]}, None),
        ('args.x == {"a": [1]}', {"x": {"a": [1.0]}}, True),
        ("args.x == 9007199254740993", {"x": 9007199254740992.0}, False),
        ("args.x <= 1.5", {"x": 10**400}, False),
        ('args.x not in ["a", 1]', {"x": 2}, True),
        ('"root" not in args.users', {"users": ["ana", ["root"]]}, None),
        ('"oo" in args.users', {"users": "root"}, None),
        ("every(args.l, . < 3 and not . == 1)", {"l": [0, 2]}, True),
        ("any(args.l, . > 3)", {"l": [1, "9"]}, None),
        ("every(args.l, any(.tags, . == args.t))", {"l": [{"tags": ["a", "b"]}], "t": "b"}, True),
        ('user.id == args.owner and "x" not in user.roles', {"owner": "ana"}, True),
        ('args.env == "prod"', {"env": StrEnum("Env", ["prod"]).prod}, True),
        ('args.env != "prod"', {"env": Enum("Env", {"prod": "prod"}).prod}, None),
        ('matches(args.s, "^[a-z]+$")', {"s": "abc\n"}, False),
        ('matches(args.s, "^(a+)+$")', {"s": "a" * 100_000 + "!"}, False),
        ('matches(args.s, "drop")', {"s": "\ud800"}, None),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_truth(expression, args, expected):
    assert truth(expression, args) is expected


def test_constants_work_as_collections():
    consts = {"blocked": ["a", "b"]}
    assert truth("any(consts.blocked, . == args.x)", {"x": "b"}, consts=consts) is True
    assert truth("count(consts.blocked) == 2", consts=consts) is True


def test_a_constant_can_be_tested_for_null():
    assert truth("consts.cap != null", consts={"cap": 5}) is True
    assert truth("consts.cap != null", consts={"cap": None}) is False


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        ("args.x < 1e999", "bad-literal"),
        ("args.x > -Infinity", "unknown-name"),
        ("args.x in [NaN]", "syntax"),
        ("arg.x == 1", "unknown-name"),
        ("run.tool_call < 1", "unknown-name"),
        (". == 1", "unknown-name"),
        ("args.x == consts.absent", "unknown-constant"),
        ('__import__("os") == 1', "unknown-function"),
        ("args.x", "syntax"),
        ("1 < args.x < 3", "syntax"),
        ('args.x in "abc"', "wrong-type"),
        ('user.roles not in ["guest"]', "wrong-type"),
        ("run.tools_used > 1", "wrong-type"),
        ('matches(args.x, "(a)\\\\1")', "bad-pattern"),
        ('matches(args.x, "a(?=b)")', "bad-pattern"),
        ("matches(args.x, args.y)", "bad-pattern"),
    ],
)
def test_an_expression_that_cannot_mean_what_it_says_does_not_load(expression, code):
    assert codes(allowing(expression)) == [code]


@pytest.mark.parametrize(
    ("expression", "warnings"),
    [
        ('args.x <= "500"', ["quoted-bound"]),
        ('args.day <= "2030-01-01"', []),
        (r'matches(args.x, "\bdrop")', ["backspace"]),
        (r'matches(args.x, "\\bdrop")', []),
    ],
)
def test_a_likely_slip_loads_with_a_warning(expression, warnings):
    assert [warning.code for warning in load(allowing(expression)).warnings] == warnings


def test_arguments_that_raise_are_denied_and_stay_out_of_the_log(caplog):
    class Hostile(dict):
        def get(self, *_):
            raise RuntimeError("hunter2")

    decision = decide(allowing("args.x != 1"), args=Hostile(x=2))
    assert not decision
    assert "RuntimeError" in caplog.text
    assert "hunter2" not in caplog.text + decision.reason


def test_arguments_that_hold_themselves_are_denied():
    loop = []
    loop.append(loop)
    assert truth("args.a == args.b", {"a": loop, "b": loop}) is None


def test_run_facts_are_zero_until_they_are_gathered():
    assert truth("run.tool_calls < 3") is True
    assert truth("run.tool_calls < 3", facts={"run": FACTS["run"] | {"tool_calls": 3}}) is False


@pytest.mark.parametrize(("choice", "allowed"), [("allow", True), ("deny", False)])
def test_usage_that_is_unavailable_follows_the_policy(choice, allowed):
    policy = allowing("user_usage.tool_calls_1h < 3", usage={"on_unavailable": choice})
    assert decide(policy).allowed is allowed
    assert decide(policy, facts={"user_usage": {"tool_calls_1h": 2}})
