import pytest

from hexgate import parse_policy_set
from hexgate.analysis.calls import make_call
from hexgate.analysis.explain import explain
from hexgate.analysis.matrix import matrix
from hexgate.runtime import UsageError

POLICY = parse_policy_set(
    """\
forbid:
  - tools: ["delete_*"]
    when: args.env == "prod"
  - tools: [wipe]
roles:
  viewer:
    tools:
      "read_*": {mode: allow}
  operator:
    inherits: [viewer]
    consts: {most: 10}
    tools:
      delete_pod: {mode: allow}
      wipe: {mode: allow}
      scale:
        - mode: allow
          constraints: [args.replicas <= consts.most]
        - mode: approval_required
          constraints: [args.replicas <= 50]
      refund: {mode: allow, limits: [{sum: args.amount, max: 100, per: user}]}
      pay: {mode: allow, trust: {}}
      post: {mode: allow, constraints: [integrity.flagged == false, run.tool_calls < 3]}
""",
    "p.yaml",
)


def explained(tool, args=None, roles=("operator",), policy=POLICY, **more):
    return explain(policy, make_call(policy, tool, args, roles=roles, **more))


def constraints(explanation):
    return [step for top in explanation.steps for _, step in top.walk() if step.kind == "constraint"]


def test_each_constraint_is_shown_with_its_value_and_line():
    found = explained("scale", {"replicas": 30})
    assert found.decision.outcome == "approval_required"
    assert [(step.holds, step.span.line, step.values) for step in constraints(found)] == [
        (False, 17, {"args.replicas": 30, "consts.most": 10}),
        (True, 19, {"args.replicas": 30}),
    ]


def test_a_forbid_on_a_missing_argument_is_shown_as_unknown_and_denies():
    found = explained("delete_pod")
    assert (found.decision.outcome, found.steps[0].holds) == ("deny", None)
    assert constraints(found)[0].missing == ("args.env",)


@pytest.mark.parametrize(
    ("tool", "facts"),
    [
        ("refund", {"used.args.amount": 96}),
        ("pay", {"trusted": False}),
        ("post", {"integrity.flagged": True}),
        ("post", {"run.tool_calls": 3}),
    ],
)
def test_a_fresh_run_is_assumed_until_a_fact_says_otherwise(tool, facts):
    assert explained(tool, {"amount": 5}).decision.allowed
    assert explained(tool, {"amount": 5}, facts=facts).decision.outcome == "deny"


@pytest.mark.parametrize("facts", [{"run.toolcalls": 1}, {"trusted": "no"}, {"used.calls": "many"}])
def test_a_fact_that_does_not_exist_or_has_the_wrong_type_is_refused(facts):
    with pytest.raises(UsageError):
        explained("post", facts=facts)


def test_control_flow_is_free_until_the_policy_gates_it():
    gated = parse_policy_set("agents: {billing: {mode: allow, constraints: ['args.via == \"handoff\"']}}")
    assert explained("transfer_to_agent", {"agent_name": "hr"}).decision.allowed
    assert explained("agent.run").decision.allowed
    assert explained("transfer_to_agent", {"agent_name": "billing"}, policy=gated).decision.allowed
    assert not explained("transfer_to_agent", {"agent_name": "hr"}, policy=gated).decision.allowed
    assert not explained("billing", policy=gated).decision.allowed


def test_the_matrix_has_what_each_role_can_get():
    cells = {tool: list(map(str, row.values())) for tool, row in matrix(POLICY).cells.items()}
    assert cells["read_*"] == ["allow", "allow"]
    assert cells["scale"] == ["deny", "allow/approval_required*"]
    assert cells["wipe"] == ["deny", "deny"]
    assert cells["delete_pod"] == cells["refund"] == cells["pay"] == ["deny", "allow*"]


def test_the_matrix_shows_what_tools_with_no_rule_get():
    table = matrix(parse_policy_set("default_policy: {mode: approval_required}\ntools: {a: {mode: allow}}"))
    assert {tool: str(row["default"]) for tool, row in table.cells.items()} == {
        "a": "allow",
        "*": "approval_required",
    }


def test_a_sink_objects_only_to_the_arguments_and_private_tools_that_it_names():
    sinks = "{send: [{args: [to]}, {keep_out: ['hr_*'], otherwise: deny}]}"
    policy = parse_policy_set(
        f"tools: {{send: {{mode: allow}}}}\nflow: {{untrusted: [read], sinks: {sinks}}}"
    )
    facts = [{"flow.untrusted": ["body"]}, {"flow.untrusted": ["to"]}, {"flow.private": ["hr_pay"]}]
    found = [explained("send", policy=policy, facts=each) for each in facts]
    assert [each.decision.outcome for each in found] == ["allow", "approval_required", "deny"]
    assert [step.holds for step in found[1].steps if step.kind == "flow"] == [False, True]
    assert str(matrix(policy).cells["send"]["default"]) == "allow*"
