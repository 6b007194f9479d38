"""Lookups, time, limits and `hide` in `check`, `explain`, `test`, `replay` and `diff`."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from hexgate import parse_policy_set
from hexgate.analysis.calls import make_call
from hexgate.analysis.check import check
from hexgate.analysis.explain import explain
from hexgate.analysis.replay import replay
from hexgate.policy.load.file_format import json_schema
from tests.analysis.diff.pairs import compare, verdict
from tests.approvals.shop import ask
from tests.gate.test_lookups import POLICY, Orders, refund
from tests.support.agents import records

POLICIES = Path(__file__).parents[2] / "policies"


def rule(*constraints, **more):
    tool = {"mode": "allow", "constraints": list(constraints), **more}
    return json.dumps({"lookups": {"o": "order(args.id)"}, "tools": {"t": tool}})


@pytest.mark.parametrize("name", ["airline_agent", "refunds_agent"])
def test_the_shipped_policies_pass_their_cases_and_the_schema(name, cli):
    path = POLICIES / f"{name}.yaml"
    assert (tested := cli("test", str(path))).returncode == 0, tested.stdout
    jsonschema.validate(yaml.safe_load(path.read_text()), json_schema())


def test_explain_shows_what_a_lookup_gave_and_what_it_lacks(cli):
    Path("policy.yaml").write_text(POLICY)
    facts = ["--fact", 'lookup.bought={"open": true, "total": 5}']
    words = ["refund", "order_id=A", "amount=3"]

    lacking = cli("explain", *facts, *words).stdout
    assert lacking.startswith("deny") and "lookup.buyer.name is missing" in lacking
    assert "lookup.bought.total = 5" in lacking
    assert cli("explain", *facts, "--fact", "lookup.buyer.name=someone", *words).stdout.startswith("allow")
    assert "the closest name is `bought`" in cli("explain", "--fact", "lookup.bougt=1", *words).stderr


def test_explain_shows_the_hidden_fields_and_the_model_rule():
    policy = parse_policy_set(
        "model: {mode: allow, constraints: [run.cost_usd < 1]}\ntools: {t: {mode: allow, hide: [result.a]}}"
    )
    steps = explain(policy, make_call(policy, "t")).steps[0].walk()
    assert [step.text for _, step in steps if step.kind == "hide"] == ["result.a"]
    asked = (make_call(policy, "model.request", facts={"run.cost_usd": cost}) for cost in (0.5, 1))
    assert [policy.evaluate(call).allowed for call in asked] == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "changed", "undecidable"),
    [
        ("args.amount > 0", "args.amount > 0.0", 0, 0),
        ("args.amount > 0", "lookup.bought.total > 1", 3, 0),
        ("args.amount > 0", "not has(lookup.bought.notes)", 0, 3),
        ("lookup.bought.total, per", "0.3, per", 1, 0),
    ],
)
async def test_replay_uses_what_was_recorded_and_guesses_nothing_else(old, new, changed, undecidable):
    runner = Orders().runner()
    await ask(runner, refund("A", 0.3), refund("A", 0.3), refund("B", 0.3))
    result = replay(parse_policy_set(POLICY.replace(old, new)), records(runner))
    assert (result.changed, result.undecidable) == (changed, undecidable)


@pytest.mark.parametrize(
    ("tool", "constraints", "safe"),
    [
        ("run", ['startswith(args.command, "ls")'], "command("),
        ("shell", ['matches(args.line, "^ls")'], "command("),
        ("ask", ['startswith(lower(args.query), "select")'], "sql_reads("),
        ("run_sql", ['not contains(args.query, ";")'], "sql_reads("),
        ("search", ['startswith(args.query, "site:")'], None),
        ("run", ['startswith(args.command_id, "c")'], None),
        ("run", ['command(args.cmd, "git log")', 'not contains(args.cmd, "--output")'], None),
    ],
)
def test_check_names_the_safe_form_of_a_text_test_on_code(tool, constraints, safe):
    policy = parse_policy_set(json.dumps({"tools": {tool: {"mode": "allow", "constraints": constraints}}}))
    assert [safe in each.fault.help for each in check(policy)] == ([True] if safe else [])


def per_order(most):
    return [{"sum": "args.n", "max": most, "per": "args.id"}]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (rule("lookup.o.total <= 5"), rule("lookup.o.total <= 9"), "widened"),
        (rule("args.n * 2 <= lookup.o.total"), rule("args.n <= lookup.o.total / 2"), "same"),
        (rule("args.n + 1 <= 5"), rule("max(args.n, 0) <= 3"), "narrowed"),
        (rule("args.f == false"), rule("not has(args.f) or args.f == false"), "widened"),
        (rule("age(lookup.o.at) <= 30d"), rule("age(lookup.o.at) <= 720h"), "same"),
        (rule("age(lookup.o.at) <= 30d"), rule("age(lookup.o.at) <= 60d"), "undecided"),
        (rule('command(args.c, "git status")'), rule('command(args.c, "git")'), "undecided"),
        (rule("args.l[0] == 1"), rule("args.l[1] == 1"), "undecided"),
        (rule("lookup.o.n > 1"), rule("lookup.o.n > 1").replace("args.id", "args.other"), "undecided"),
        (rule("args.n > 1"), rule({"check": "args.n > 1", "reason": "More."}), "same"),
        (rule(hide=["result.a", "result.b"]), rule(hide=["result.a"]), "widened"),
        (rule(hide=["result.a.b"]), rule(hide=["result.a"]), "narrowed"),
        (rule(limits=per_order("lookup.o.total")), rule(), "widened"),
        (rule(limits=per_order(5)), rule(limits=per_order(4)), "narrowed"),
        ("model: {mode: allow, constraints: [run.cost_usd < 1]}", "{}", "widened"),
        ("prices: {m: {input: 1, output: 1}}", "prices: {m: {input: 0, output: 1}}", "undecided"),
    ],
    ids=lambda value: value[-45:],
)
def test_diff_takes_a_lookup_as_free_and_admits_what_it_cannot_model(old, new, expected):
    assert verdict(compare(old, new)) == expected
