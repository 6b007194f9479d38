"""The commands, on an application as people first bring it."""

import pytest

from hexgate import HexgateContext, PolicyEnforcer, parse_policy_set
from hexgate.analysis.learn import learn
from tests.approvals.shop import Shop, ask, refund
from tests.support.agents import records

PROTECTED = """
from google.adk.agents import LlmAgent
from google.adk.apps import App
from hexgate.adapters.google import protect

def pay(amount: int) -> str:
    return "paid"

app = protect(App(name="bank", root_agent=LlmAgent(name="teller", model="unused", tools=[pay])))
"""
HOLD_DROPS = """
tools:
  refund:
    - {mode: approval_required, constraints: ['contains(args.note, "drop")']}
    - {mode: allow}
"""


def test_init_reads_an_app_that_is_already_protected_and_has_no_policy_yet(cli, tmp_path):
    (tmp_path / "bank").mkdir()
    (tmp_path / "bank/agent.py").write_text(PROTECTED)

    done = cli("init", "bank")

    assert done.returncode == 0, done.stderr
    assert "pay:" in (tmp_path / "policies/teller.yaml").read_text()


@pytest.mark.parametrize(("allowed", "outcome"), [(5, "approval_required"), (1, "allow")])
async def test_a_draft_does_not_allow_what_needed_approval_and_looks_like_the_rest(allowed, outcome):
    runner = Shop().runner(HOLD_DROPS, approval_handler=lambda decision: True)
    text = "some free text, much too long to be one of a few choices, " * 3
    await ask(runner, refund(allowed, note=text), refund(5, note=text + "drop"))

    draft = PolicyEnforcer(parse_policy_set(learn(records(runner)).text, "draft.yaml"))

    with HexgateContext(user_id="ana").sync_scope():
        assert draft.decide("refund", {"amount": 5, "note": "drop"}).outcome == "approval_required"
        assert draft.decide("refund", {"amount": allowed, "note": text}).outcome == outcome
