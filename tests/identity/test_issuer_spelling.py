"""The registry compares an issuer exactly, but an address or a host name is the same in any case."""

import pytest

from hexgate.identity import registry as registry_module
from tests.identity.statements import reason

MIXED = "did:pkh:eip155:8453:0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
UPPER = MIXED[:-40] + MIXED[-40:].upper()


def listed(checker_for, registry, issuer, me, signed, configured):
    registry.publish(issuer.tier(1))
    registry.rows[me].append({"attestation": issuer.violation("critical") | {"issuer": signed}})
    return reason(checker_for(issuers=[configured]), min_tier=0)


@pytest.mark.parametrize("signed", [MIXED, MIXED.lower()])
@pytest.mark.parametrize("configured", [MIXED, MIXED.lower(), UPPER])
def test_a_violation_is_seen_however_the_address_is_cased(
    make_checker, registry, issuer, me, signed, configured
):
    assert listed(make_checker, registry, issuer, me, signed, configured) is not None


def test_a_violation_is_seen_however_the_host_is_cased(make_checker, registry, issuer, me):
    configured = f"did:web:Audit.Example={issuer.did}"

    assert listed(make_checker, registry, issuer, me, "did:web:audit.example", configured) is not None


def test_a_violation_is_seen_without_the_ethereum_extra(make_checker, registry, issuer, me, monkeypatch):
    monkeypatch.setattr(registry_module, "checksum_address", lambda address: None)

    assert listed(make_checker, registry, issuer, me, MIXED, MIXED.lower()) is not None


def test_a_violation_from_another_address_is_ignored(make_checker, registry, issuer, me):
    assert listed(make_checker, registry, issuer, me, MIXED[:-4] + "0000", MIXED) is None
