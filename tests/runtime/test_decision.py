import pytest

from hexgate import Outcome
from tests.policy.asking import decide

POLICY = """\
roles:
  ops:
    tools:
      scale:
        - mode: allow
          constraints: [args.n <= 10]
        - mode: approval_required
          constraints: [args.n <= 50]
          approvers: [lead]
          expires_in: 15m
"""


def scale(n, tool="scale"):
    return decide(POLICY, tool, {"n": n, "token": "hunter2"}, roles=["junk", "ops"], agent="bot")


@pytest.mark.parametrize(
    ("n", "outcome", "line"),
    [(1, Outcome.ALLOW, 5), (11, Outcome.APPROVAL_REQUIRED, 7), (51, Outcome.DENY, 8)],
)
def test_a_decision_names_its_rule_and_call_and_is_true_only_if_allowed(n, outcome, line):
    decision = scale(n)
    assert (decision.outcome, decision.role, decision.file, decision.line) == (outcome, "ops", "p.yaml", line)
    assert (decision.tool, decision.args["n"], decision.agent) == ("scale", n, "bot")
    assert decision.caller.user_id == "ana"
    assert bool(decision) is decision.allowed is (outcome is Outcome.ALLOW)
    assert "hunter2" not in repr(decision) + str(decision) + decision.as_error_message()


def test_a_denial_tells_the_model_whether_other_arguments_could_help():
    assert scale(51).as_error_message() == (
        "[policy_denied] Tool 'scale' did not run: role `ops` needs `args.n <= 50`. "
        "You may call it again with arguments that fit, if the user would want that. If not, tell the user."
    )
    assert "missing, of the wrong type or not finite" in scale("1").as_error_message()
    assert "Do not repeat this call" in scale(1, "drop").as_error_message()


def test_a_held_call_carries_its_terms_and_names_its_request():
    held = scale(11).amended(request_id="r1")
    assert (held.ruling.approvers, held.ruling.expires_in, held.request_id) == (("lead",), 900, "r1")
    assert held.as_error_message() == (
        "[approval_required] Tool 'scale' did not run: role `ops` needs approval for it when `args.n <= 50`. "
        "Do not repeat this call now. Tell the user that a person must approve request r1 first."
    )


def test_a_decision_cannot_be_changed():
    decision = scale(51)
    for holder in (decision, decision.ruling):
        with pytest.raises(AttributeError):
            holder.outcome = Outcome.ALLOW
