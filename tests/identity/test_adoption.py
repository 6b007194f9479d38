import openentity
import pytest

from hexgate.identity import ServiceError
from hexgate.identity.adoption import Profile, adopt, mint_stamp
from hexgate.identity.registry import Registry
from hexgate.runtime import UsageError
from hexgate.signing import SigningKey

KEY = SigningKey()


@pytest.fixture
def publish(registry, clock):
    return lambda: adopt(KEY, Profile(name="Billing"), Registry(registry.url), clock=clock)


def test_adoption_publishes_once_and_names_an_operator(publish, registry):
    assert (publish(), publish()) == (True, False)

    operator = registry.entities[KEY.did]["document"]["operator"]
    assert (operator["kind"], operator["custody"]) == ("organization", "operator")
    assert registry.records[KEY.did]["kind"] == "declaration"
    assert registry.paths.count("/v1/adopt") == 1


@pytest.mark.parametrize("bits", [0, 7, 12])
def test_stamps_pass_the_vendors_check_and_never_repeat(bits, clock):
    stamps = {mint_stamp(bits, KEY.did, clock()) for _ in range(3)}

    assert [openentity.check_stamp(stamp, bits, KEY.did, clock.datetime()) for stamp in stamps] == [None] * 3


@pytest.mark.parametrize("code", ["declaration_exists", "entity_exists"])
def test_losing_a_race_to_adopt_is_not_a_failure(publish, registry, code):
    registry.script("/v1/adopt", 409, {"error": code})

    assert publish() is False


@pytest.mark.parametrize(
    ("status", "code"),
    [
        *((400, code) for code in ("stamp_required", "stamp_invalid", "bad_json")),
        *((409, code) for code in ("stamp_reused", "record_chain_broken")),
        (413, "too_large"),
        *((422, code) for code in ("schema_invalid", "eid_mismatch", "declaration_hash_mismatch")),
        *((422, code) for code in ("signature_invalid", "timestamp_invalid")),
        (429, "rate_limited"),
    ],
)
def test_a_refusal_is_named(publish, registry, status, code):
    registry.script("/v1/adopt", status, {"error": code})

    with pytest.raises(ServiceError, match=f"{status} '{code}'"):
        publish()


def test_a_failed_record_entry_does_not_undo_the_adoption(publish, registry):
    registry.script(f"/v1/entities/{KEY.did}/record", 500)

    assert publish() is True


@pytest.mark.parametrize(
    "answer", [(f"/v1/entities/{KEY.did}", 500), ("/v1/spec", 200, {"stamp_bits": 64}), ("/v1/spec", 200, {})]
)
def test_nothing_is_published_after_a_doubtful_answer(publish, registry, answer):
    registry.script(*answer)

    with pytest.raises(ServiceError):
        publish()
    assert registry.entities == {}


@pytest.mark.parametrize("fields", [{"name": ""}, {"name": "x" * 81}, {"name": "x", "operator": "robot"}])
def test_a_profile_is_checked_before_any_work(fields):
    with pytest.raises(UsageError):
        Profile(**fields)
