"""Identity and trust, under HexgateRunner."""

import pytest
from google.adk.tools import AgentTool

from hexgate.adapters.google import MoltbotDenLiveness, OpenEntityGate, open_entity_verified
from hexgate.identity import LocalIssuer, TrustChecker, identity_key
from hexgate.signing import SigningKey
from hexgate.testing import call, tool_results
from tests.adapters.parts import ALLOW_ALL, constrained, decisions, is_refusal
from tests.identity.servers import Clock, FakeDen, FakeRegistry
from tests.support.agents import runner_for, scripted, turn


@pytest.fixture
def team(tmp_path):
    (tmp_path / "trust").mkdir()
    return LocalIssuer(SigningKey(), tmp_path / "trust")


@pytest.fixture
def checker(team):
    """Makes a checker, for an agent of tier 2 that has passed its review."""
    team.attest_tier(identity_key().did, 2)
    team.attest_posture(identity_key().did, "pass")
    return lambda: TrustChecker(folder="trust", issuers=[team.key.did])


def needing(tier):
    return f"tools: {{act: {{mode: allow, trust: {{min_tier: {tier}}}}}}}"


@pytest.fixture
def root(act):
    return scripted("root", call("act"), tools=[act])


@pytest.mark.parametrize(("tier", "outcome"), [(2, "allow"), (3, "deny")])
@pytest.mark.parametrize("setting", ["option", "environment"])
async def test_a_rule_asks_for_trust(root, done, team, checker, monkeypatch, setting, tier, outcome):
    if setting == "environment":
        monkeypatch.setenv("HEXGATE_TRUST_FOLDER", "trust")
        monkeypatch.setenv("HEXGATE_TRUST_ISSUERS", team.key.did)
    runner = runner_for(root, needing(tier), trust=checker() if setting == "option" else None)

    await turn(runner)

    assert done == (["act"] if outcome == "allow" else [])
    assert decisions(runner) == [("act", outcome)]


async def test_a_violation_takes_the_tool_away(root, done, team, checker):
    team.attest_violation(identity_key().did, "high", policy="paid an unknown account")

    assert "violation" in tool_results(await turn(runner_for(root, needing(2), trust=checker())))[0]
    assert done == []


async def test_a_rule_that_asks_for_trust_denies_when_none_is_set_up(root, done):
    assert "not_configured" in tool_results(await turn(runner_for(root, needing(2))))[0]
    assert done == []


async def test_the_log_can_be_signed_with_the_agents_identity(root, monkeypatch):
    key = identity_key()
    monkeypatch.setenv("HEXGATE_SIGNING_KEY", "identity")
    runner = runner_for(root, ALLOW_ALL)

    await turn(runner)

    assert runner.control.audit.public_key == key.did
    runner.control.audit.verify(public_keys=[key.did])


@pytest.mark.parametrize(("tier", "effects"), [(2, ["act"]), (3, [])])
@pytest.mark.parametrize("nested", [False, True])
async def test_the_open_entity_plugin_gates_beside_the_policy(root, done, checker, nested, tier, effects):
    if nested:
        root = scripted("top", call("root", request="go"), tools=[AgentTool(root)])
    plugin = OpenEntityGate(["act"], min_tier=tier, trust=checker())

    await turn(runner_for(root, ALLOW_ALL, plugins=[plugin]))

    assert done == effects


@pytest.mark.parametrize(("tier", "effects"), [(2, [(5, "prod")]), (3, [])])
async def test_a_decorated_function_needs_both_trust_and_the_policy(scale, done, checker, tier, effects):
    tool = open_entity_verified(tier, trust=checker())(scale)
    root = scripted("root", call("scale", replicas=50), call("scale", replicas=5), tools=[tool])

    results = tool_results(await turn(runner_for(root, constrained("scale", "args.replicas <= 10"))))

    assert is_refusal(results[0])
    assert done == effects


async def test_the_liveness_lease_starts_with_a_run_and_stops_with_the_runner(root):
    clock = Clock()
    with FakeDen(clock) as den, FakeRegistry(clock) as registry:
        liveness = MoltbotDenLiveness(
            invite_code="INV-ABCD-2345", url=den.url, registry=registry.url, clock=clock
        )
        async with runner_for(root, ALLOW_ALL, plugins=[liveness]) as runner:
            await turn(runner)
            await liveness.wait()
            assert liveness.state.status == "active"

    assert liveness.state.status == "closed"
