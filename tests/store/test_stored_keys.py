"""Rows are found by these digests, so a change to one would hide what a release has stored."""

from hexgate import Call, HexgateContext
from hexgate.approvals import binding
from hexgate.flow.ledger import digest as flow_digest
from hexgate.integrity.sessions import SessionId
from hexgate.limits.budgets import bucket_of

ANA = HexgateContext(user_id="ana", session_id="s1")


def fingerprint(route):
    call = Call("pay", {"to": "Zoë", "n": 1.0}, ANA, "bot", route)
    return binding.fingerprint(binding.canonical(call, "app", {}), None)[:16]


def test_each_digest_is_that_of_the_first_release():
    assert [fingerprint(route) for route in (None, "", "agent.tool:a")] == [
        "7662df67ac168807",
        "f91bb13a5dc13df0",
        "e5d5cfea156f283f",
    ]
    assert binding.digest(["app", "ana", "run"])[:16] == "21e42f3f8b04ef61"
    assert bucket_of("pay", "user", ("Zoë",)) == "b341a967d092a1bb7a66"
    assert flow_digest(("app", "Zoë", None)) == "5fc07ea2c95baeb18e379ddc66d2722d"
    assert SessionId("app", "Zoë", "s1").key.owner == "0e8501d04522bf3b4eec8148509079fb"
