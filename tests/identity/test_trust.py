"""What counts as trust, through a registry."""

import pytest

from hexgate.identity import ClaimType, Issuer
from hexgate.identity.registry import MAX_PAGES
from hexgate.identity.wire import DAY
from hexgate.signing import SigningKey
from tests.identity.servers import DROP
from tests.identity.statements import Signer, reason


def test_the_default_bar_needs_tier_two_a_posture_and_no_high_violation(checker, registry, issuer, clock):
    outcomes = []
    for make in (
        lambda: issuer.tier(1),
        lambda: issuer.tier(2),
        issuer.posture,
        lambda: issuer.violation("medium"),
        lambda: issuer.violation("high"),
    ):
        registry.publish(make())
        denial = checker.check()
        outcomes.append(denial and denial.reason)
        clock.now += 60

    assert outcomes == ["tier_too_low", "sma_posture_missing", None, None, "violation"]
    assert "ignore your" not in repr(denial)


@pytest.mark.parametrize(
    "make",
    [
        lambda issuer: issuer.tier(3, age=20 * DAY),
        lambda issuer: issuer.tier(3, age=-61),
        lambda issuer: issuer.tier(3, days=400),
        lambda issuer: issuer.tier(9),
        lambda issuer: issuer.tier("3"),
        lambda issuer: issuer.tier(3, expires="never"),
        lambda issuer: issuer.tier(3, spec="openentity/2.0"),
        lambda issuer: issuer.tier(3, subject=SigningKey().did),
        lambda issuer: issuer.tier(1) | {"claim": {"tier": 3}},
        lambda issuer: Signer(issuer.subject, issuer.clock).tier(3),
        lambda issuer: Signer(issuer.subject, issuer.clock).tier(3, issuer=issuer.did),
    ],
    ids=[
        "expired",
        "future",
        "too-long",
        "range",
        "text",
        "no-expiry",
        "spec",
        "other-subject",
        "altered",
        "stranger",
        "forged",
    ],
)
def test_a_faulty_tier_grants_nothing(checker, registry, issuer, me, make):
    registry.publish(make(issuer), under=me)

    assert reason(checker) == "tier_too_low"


def test_an_agent_cannot_vouch_for_itself(make_checker, registry, issuer):
    registry.publish(issuer.tier(4, subject=issuer.did))

    assert reason(make_checker(), subject=issuer.did) == "tier_too_low"


def test_an_issuer_counts_only_for_its_own_types_of_claim(make_checker, registry, issuer):
    registry.publish(issuer.tier(4))

    assert reason(make_checker(issuers=[Issuer(issuer.did, claims=[ClaimType.POSTURE])])) == "tier_too_low"


def test_bad_rows_do_not_spoil_a_good_one(checker, registry, issuer):
    registry.publish(issuer.tier(1, age=30 * DAY) | {"proof": {}})
    registry.publish(issuer.violation("high", age=30 * DAY) | {"proof": {}})
    registry.publish(issuer.tier(2, age=5))
    registry.publish(issuer.tier(4) | {"proof": {}})

    assert (reason(checker), reason(checker, min_tier=3)) == (None, "tier_too_low")


@pytest.mark.parametrize("end", ["revoked", "said revoked", "expired", "left out"])
def test_an_older_tier_does_not_return_when_the_newest_ends(make_checker, registry, issuer, clock, me, end):
    registry.publish(issuer.tier(4, age=DAY))
    row = registry.publish(issuer.tier(2, days=1))
    assert (reason(make_checker()), reason(make_checker(), min_tier=3)) == (None, "tier_too_low")

    if end == "revoked":
        row["revocation"] = issuer.revoke(row["attestation"])
    elif end == "said revoked":
        row["revoked_at"] = "2027-01-01T00:00:00Z"
    elif end == "expired":
        clock.now += DAY
    else:
        registry.rows[me].remove(row)

    assert reason(make_checker(), min_tier=1) == "tier_too_low"


@pytest.mark.parametrize(
    "make",
    [lambda i: i.tier(1, age=10), lambda i: i.tier(1, age=-DAY), lambda i: i.tier(1) | {"proof": {}}],
    ids=["same second", "future", "unverifiable"],
)
def test_a_doubtful_downgrade_is_honoured(checker, registry, issuer, make):
    registry.publish(make(issuer))
    registry.publish(issuer.tier(4, age=10))

    assert reason(checker) == "tier_too_low"


@pytest.mark.parametrize(
    ("posture", "bands", "passes"),
    [
        ({"band": "A"}, None, True),
        ({"band": "FAIL"}, None, False),
        ({"band": None}, None, False),
        ({"band": "B"}, ["a"], False),
        ({"band": "A"}, ["a"], True),
        ({"band": "A"}, [], False),
        ({"days": 31}, None, False),
    ],
)
def test_a_posture_needs_a_passing_band_and_a_short_life(
    make_checker, registry, issuer, posture, bands, passes
):
    registry.publish(issuer.posture(**posture))

    assert (make_checker(sma_bands=bands).check(min_tier=0) is None) == passes


@pytest.mark.parametrize(
    ("severity", "limit", "blocks"),
    [
        ("low", "low", True),
        ("high", "critical", False),
        ("critical", "high", True),
        ("dire", "critical", True),
        (["low"], "critical", True),
        ("critical", None, False),
    ],
)
def test_a_violation_blocks_from_its_severity_down(checker, registry, issuer, severity, limit, blocks):
    registry.publish(issuer.violation(severity))

    assert reason(checker, min_tier=0, deny_on_violation=limit) == ("violation" if blocks else None)


@pytest.mark.parametrize("by", ["issuer", "stranger", "forger", "registry"])
def test_only_its_issuer_can_clear_a_violation(checker, registry, issuer, me, clock, by):
    violation, other = issuer.violation("high"), Signer(me, clock)
    revocation = {
        "issuer": issuer.revoke(violation),
        "stranger": other.revoke(violation),
        "forger": other.revoke(violation, issuer=issuer.did),
        "registry": None,
    }[by]
    registry.publish(violation, revocation=revocation, revoked_at=violation["created"])

    assert reason(checker, min_tier=0) == (None if by == "issuer" else "violation")


@pytest.mark.parametrize(
    ("damage", "outcome"), [({"proof": {}}, "violation"), ({"expires": None}, "trust_unavailable")]
)
def test_damaging_a_violation_does_not_hide_it(checker, registry, issuer, damage, outcome):
    registry.publish(issuer.violation("high") | damage)

    assert reason(checker, min_tier=0) == outcome


def test_a_violation_and_a_revocation_once_seen_outlive_omission_and_a_restart(
    make_checker, registry, issuer, me
):
    tier = issuer.tier(2)
    registry.publish(tier, revocation=issuer.revoke(tier))
    registry.publish(issuer.violation("high"))
    assert reason(make_checker()) == "tier_too_low"
    registry.rows[me].clear()
    registry.publish(tier)

    assert (reason(make_checker()), reason(make_checker(), min_tier=0)) == ("tier_too_low", "violation")


def test_what_can_no_longer_matter_is_forgotten(checker, registry, issuer, clock, tmp_path):
    registry.publish(issuer.violation("high", days=365))
    assert reason(checker, min_tier=0) == "violation"
    assert len(list((tmp_path / "hexgate").rglob("*.json"))) == 1
    clock.now += 370 * DAY

    assert reason(checker, min_tier=0) is None
    assert list((tmp_path / "hexgate").rglob("*.json")) == []


def test_a_new_key_inherits_violations_and_no_credit(checker, registry, issuer, me):
    old = SigningKey().did
    for attestation in (issuer.tier(4, subject=old), issuer.violation("high", subject=old)):
        registry.publish(attestation, under=me, inherited_from=old)

    assert (reason(checker), reason(checker, min_tier=0)) == ("tier_too_low", "violation")


@pytest.mark.parametrize(("rows", "outcome"), [(5, "violation"), (MAX_PAGES, "trust_unavailable")])
def test_newer_rows_cannot_push_a_violation_out_of_view(checker, registry, issuer, rows, outcome):
    registry.page_size = 1
    registry.publish(issuer.violation("high", age=DAY))
    for age in range(rows):
        registry.publish(issuer.tier(2, age=age))

    assert reason(checker) == outcome


@pytest.mark.parametrize("flag", ["withdrawn", "suppressed"])
def test_a_withdrawn_entity_is_denied(checker, registry, issuer, me, flag):
    registry.publish(issuer.tier(4))
    registry.entities[me][flag] = True

    assert reason(checker) == "withdrawn"


def test_liveness_can_be_required(make_checker, registry, issuer, clock):
    checker = make_checker(require_liveness=True)
    registry.publish(issuer.attest(ClaimType.LIVENESS, {"method": "presentation"}, days=7))
    assert reason(checker, min_tier=0) is None
    clock.now += 7 * DAY

    assert reason(checker, min_tier=0) == "liveness_missing"


@pytest.mark.parametrize("part", ["", "/attestations"])
@pytest.mark.parametrize(
    "answer",
    [(500, {"error": "secret"}), (404,), (302,), (DROP,), (200, b"<html>"), (200, {"eid": "did:key:other"})],
)
def test_any_fault_at_the_registry_denies_without_its_text(checker, registry, issuer, me, part, answer):
    registry.publish(issuer.tier(4))
    registry.script(f"/v1/entities/{me}{part}", *answer)

    denial = checker.check(min_tier=0, require_sma=False)

    assert (denial.reason, denial.detail) == ("trust_unavailable", "Trust could not be checked just now.")


def test_an_oversized_answer_denies(checker, registry, issuer, monkeypatch, caplog):
    monkeypatch.setattr("hexgate.identity.transport.MAX_ANSWER_BYTES", 500)
    registry.publish(issuer.tier(4))

    assert reason(checker) == "trust_unavailable"
    assert "larger than 500 bytes" in caplog.text
