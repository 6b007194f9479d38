"""The checker's settings, cache and waiting, and the folder as a source."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import openentity
import pytest

from hexgate.identity import LocalIssuer, TrustChecker, trust
from hexgate.identity.wire import DAY
from hexgate.runtime import UsageError
from hexgate.signing import SigningKey
from tests.identity.statements import reason

LENIENT = {"require_sma": False}


@pytest.fixture
def team(tmp_path, clock, monkeypatch):
    issuer = LocalIssuer(SigningKey(), tmp_path / "trust", clock=clock)
    monkeypatch.setenv("HEXGATE_TRUST_FOLDER", "trust")
    monkeypatch.setenv("HEXGATE_TRUST_ISSUERS", f"{SigningKey().did}, {issuer.key.did}")
    return issuer


def test_with_no_settings_it_denies_and_touches_nothing(tmp_path):
    assert reason(TrustChecker(), min_tier=0) == "not_configured"
    assert list(tmp_path.iterdir()) == []


def test_a_check_never_makes_an_identity(team, home):
    assert reason(TrustChecker()) == "no_identity"
    assert not home.exists()


@pytest.mark.parametrize(
    "options",
    [
        {"folder": "trust"},
        {"registry": "http://registry.example"},
        {"registry": "https://user:secret@registry.example"},
        {"issuers": SigningKey().did},
        {"issuers": ["did:key:zNope"]},
        {"issuers": ["did:web:a.example="]},
        {"issuers": ["did:web:a.example", "did:web:A.example"]},
        {"sma_bands": "A"},
        {"cache_seconds": float("nan")},
    ],
)
def test_bad_settings_fail_at_construction(options):
    with pytest.raises(UsageError):
        TrustChecker(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"min_tier": -1},
        {"min_tier": False},
        {"min_tier": []},
        {"require_sma": 0},
        {"deny_on_violation": "hihg"},
    ],
)
async def test_a_bad_requirement_denies(checker, options):
    assert checker.check(**options) == await checker.check_async(**options)
    assert checker.check(**options).reason == "invalid_requirement"


@pytest.mark.parametrize(
    "subject", ["", "../spec", "did:key:a/../b", "did:key:a?x", "did:key:" + "a" * 600, 7]
)
def test_a_subject_that_is_no_did_reaches_no_url(checker, registry, subject):
    assert (reason(checker, subject=subject), registry.requests) == ("invalid_subject", [])


def test_a_team_is_its_own_issuer_from_variables_alone(team, me, clock):
    checker = TrustChecker(clock=clock)
    team.attest_tier(me, 1)
    tier = team.attest_tier(me, 2)
    posture = team.attest_posture(me, "pass")
    assert checker.check() is None

    revocation = team.revoke(tier.sha256[:8], reason="left the team")
    clock.now += trust.FOLDER_SECONDS

    assert reason(checker, min_tier=1) == "tier_too_low"
    assert {openentity.verify_object(s.signed) for s in (tier, posture, revocation)} == {(True, team.key.did)}


def test_deleting_a_file_takes_back_credit_but_not_a_violation(team, me, clock):
    issued = [team.attest_tier(me, 2), team.attest_violation(me, "high", policy="leaked a key")]
    assert reason(TrustChecker(clock=clock)) == "violation"
    for statement in issued:
        team.folder.path_of(statement).unlink()

    checker = TrustChecker(clock=clock)
    assert (reason(checker), reason(checker, min_tier=0)) == ("tier_too_low", "violation")


def test_files_read_the_same_with_a_bom_crlf_and_any_name(team, me, clock):
    path = team.folder.path_of(team.attest_tier(me, 2))
    (path.parent / "2027").mkdir()
    (path.parent / "2027" / "Billing.JSON").write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    (path.parent / "README.md").write_text("Attestations.")
    path.unlink()

    assert reason(TrustChecker(clock=clock)) is None


def test_an_edit_to_a_file_is_noticed(team, me, clock):
    checker, tier = TrustChecker(clock=clock), team.attest_tier(me, 2)
    assert reason(checker) is None
    team.folder.path_of(tier).write_text(json.dumps(tier.signed | {"claim": {"tier": 4}}))
    clock.now += trust.FOLDER_SECONDS

    assert reason(checker) == "tier_too_low"


@pytest.mark.parametrize("content", ['{"type": "Revoc', "{}", " " * (2 << 20)], ids=["cut", "empty", "huge"])
def test_an_unreadable_file_denies_and_is_named(team, me, clock, caplog, content):
    team.attest_tier(me, 2)
    (team.folder.path / "odd.json").write_text(content)

    assert reason(TrustChecker(clock=clock)) == "trust_unavailable"
    assert "odd.json" in caplog.text


def test_a_missing_folder_is_not_an_empty_one(team, me):
    assert reason(TrustChecker(), min_tier=0) == "trust_unavailable"


def test_what_cannot_be_remembered_is_not_trusted(team, me, clock, tmp_path):
    team.attest_tier(me, 2)
    (tmp_path / "file").touch()

    assert reason(TrustChecker(clock=clock, home=tmp_path / "file")) == "trust_unavailable"


def test_a_folder_can_revoke_what_a_registry_grants(make_checker, registry, issuer, clock, tmp_path):
    (tmp_path / "trust").mkdir()
    checker = make_checker(folder="trust")
    tier = registry.publish(issuer.tier(2))["attestation"]
    assert reason(checker) is None
    (tmp_path / "trust" / "revoked.json").write_text(json.dumps(issuer.revoke(tier)))
    clock.now += trust.FOLDER_SECONDS

    assert (reason(checker), len(registry.requests)) == ("tier_too_low", 2)


def test_an_answer_is_cached_for_a_minute_and_not_across_a_clock_set_back(checker, registry, issuer, clock):
    registry.publish(issuer.tier(2, age=DAY))
    for wait, requests in [(0, 2), (59, 2), (1, 4), (-1, 6)]:
        clock.now += wait
        assert (reason(checker), len(registry.requests)) == (None, requests)


def test_the_cache_never_outlives_an_expiry(checker, registry, issuer, clock):
    registry.publish(issuer.tier(2, age=DAY - 5, days=1))
    assert reason(checker) is None
    clock.now += 5

    assert reason(checker) == "tier_too_low"


def test_the_cache_is_bounded(checker, registry, monkeypatch):
    monkeypatch.setattr(trust, "MAX_SUBJECTS", 2)
    for name in "abcca":
        reason(checker, subject=f"did:example:{name}")

    assert [path[-1] for path in registry.paths] == list("abca")


def test_a_failure_is_not_retried_before_the_registry_asks(checker, registry, issuer, clock, me):
    registry.publish(issuer.tier(2))
    registry.script(f"/v1/entities/{me}", 429, headers={"Retry-After": "30"})
    for wait, outcome in [(0, "trust_unavailable"), (29, "trust_unavailable"), (1, None)]:
        clock.now += wait
        assert reason(checker) == outcome


@pytest.mark.parametrize(("grace", "outcome"), [(0, "trust_unavailable"), (600, None)])
def test_an_outage_is_ridden_out_only_on_request(make_checker, registry, issuer, clock, me, grace, outcome):
    checker = make_checker(outage_seconds=grace)
    registry.publish(issuer.tier(2))
    assert reason(checker) is None
    registry.script(f"/v1/entities/{me}", 503, times=2)

    clock.now += 659
    assert reason(checker) == outcome
    clock.now += 1
    assert reason(checker) == "trust_unavailable"


def test_threads_and_loops_share_one_fetch(checker, registry, issuer):
    registry.publish(issuer.tier(2))

    async def many():
        return await asyncio.gather(*(checker.check_async(**LENIENT) for _ in range(20)))

    with ThreadPoolExecutor(6) as pool:
        on_loops = [pool.submit(asyncio.run, many()) for _ in range(3)]
        on_threads = [pool.submit(reason, checker) for _ in range(3)]

    assert [future.result() for future in on_loops + on_threads] == [[None] * 20] * 3 + [None] * 3
    assert len(registry.requests) == 2


async def test_the_loop_is_free_while_the_registry_stalls_and_one_waiter_cannot_cancel_another(
    checker, registry, issuer
):
    registry.publish(issuer.tier(2))
    registry.open.clear()
    first, second = (asyncio.create_task(checker.check_async(**LENIENT)) for _ in range(2))
    await asyncio.to_thread(registry.reached.wait)

    assert reason(checker) == "trust_pending"
    first.cancel()
    await asyncio.wait([first])
    registry.open.set()
    assert await second is None


async def test_a_stalled_registry_denies_and_lookups_do_not_pile_up(
    make_checker, registry, monkeypatch, caplog
):
    monkeypatch.setattr(trust, "MAX_LOOKUPS", 1)
    registry.open.clear()
    checker = make_checker(timeout=0.01)

    assert (await checker.check_async()).reason == "trust_unavailable"
    assert (await checker.check_async(subject="did:example:b")).reason == "trust_unavailable"
    assert "timed out" in caplog.text
    assert "being looked up already" in caplog.text
    await asyncio.to_thread(registry.reached.wait)
