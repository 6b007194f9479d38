"""Some records are told apart by their reason alone, so what runs write must stay what the log's readers know."""

import pytest

from hexgate import Call, HexgateContext, parse_policy_set
from hexgate.analysis.traffic import policy_outcome
from tests.gate.harness import OPEN, started


class Unreadable(dict):
    def get(self, *_):
        raise RuntimeError

    __getitem__ = get


@pytest.mark.parametrize(
    ("role", "tool", "args"), [("stranger", "t", {}), ("ops", "t" * 300, {}), ("ops", "t", None)]
)
def test_a_denial_by_the_policy_that_names_no_rule_is_still_the_policy_s(role, tool, args):
    policy = parse_policy_set("roles: {ops: {tools: {t: {mode: allow, constraints: [args.n > 1]}}}}")
    args = Unreadable() if args is None else args
    decision = policy.evaluate(Call(tool, args, HexgateContext(user_id="ana", user_roles=[role])))

    assert decision.rule is None
    assert policy_outcome({"outcome": decision.outcome, "reason": decision.reason, "rule": None}) == "deny"


@pytest.mark.parametrize(
    ("outcome", "reason", "rule", "said"),
    [
        ("deny", "no rule allows it for role `x`", None, "deny"),
        ("deny", "its name is over 256 characters", None, "deny"),
        ("deny", "its arguments could not be evaluated (TypeError)", None, "deny"),
        ("deny", "the guard `g` refused it: no rule allows it for you", None, None),
        ("deny", "the user `ana` is banned", None, None),
        ("allow", "it was approved, and leads to a call that now is too", "p.yaml:3", "approval_required"),
        ("deny", "it was approved once, and that is enough", "p.yaml:1", "deny"),
    ],
)
def test_records_as_the_first_release_stored_them_are_understood(outcome, reason, rule, said):
    assert policy_outcome({"outcome": outcome, "reason": reason, "rule": rule}) == said


async def test_an_approved_step_that_is_taken_again_on_the_way_to_a_held_call_still_counts_as_held():
    at = await started(OPEN + "tools: {'p*': {mode: approval_required}}")
    await at.granted("pack", {"n": 1})
    await at.resume(await at.held_inside("pack", is_graph=True))
    await at.lets("pack", is_graph=True)

    again = next(at.control.audit.records(kind="decision", newest_first=True))

    assert (again["outcome"], again.get("request")) == ("allow", None)
    assert policy_outcome(again) == "approval_required"
