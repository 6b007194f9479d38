import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from hexgate import Control, HexgateError
from hexgate.audit import VerificationError, verify_export
from hexgate.signing import SigningKey
from tests.audit.logs import auditor, exported, hashed, rows, sql, verify, write


def numbers(control, **filters):
    return [record["n"] for record in control.audit.records(kind="decision", **filters)]


def verifies_as_export(control, keys, others=(), **options):
    Path("export.jsonl").write_text("\n".join(exported(control, public_keys=others)))
    return verify_export("export.jsonl", public_keys=keys, **options)


def test_records_are_numbered_linked_and_hashed_as_documented(control):
    ids = write(control, 3)
    lines = [line for line in exported(control) if '"decision"' in line]
    records = list(map(json.loads, lines))

    assert [record["seq"] for record in records] == [1, 2, 3]
    assert [record["prev"] for record in records] == ["0" * 64, records[0]["hash"], records[1]["hash"]]
    assert list(map(hashed, records)) == lines
    assert [control.audit.record(each) for each in ids] == records
    assert [control.audit.record(each) for each in ("", "x:1", "\0:1", ids[0] + "9" * 30)] == [None] * 4


def test_filters_match_fields_and_not_arguments(control):
    write(control, 1, user="åsa", args={"user": "bo"})
    middle = datetime.now(UTC)
    write(control, 300, user="bo")

    assert numbers(control, user="åsa") == numbers(control, until=middle) == [0]
    assert numbers(control, user="bo") == numbers(control, since=middle) == list(range(300))
    assert numbers(control, since=middle, newest_first=True) == list(range(300))[::-1]
    assert numbers(control, user="%") == []


@pytest.mark.parametrize("fields", [{"seq": 1}, {"prev": ""}, {"hash": ""}, {"big": "x" * (16 << 20)}])
def test_a_record_that_could_never_verify_is_refused(control, fields):
    write(control, 1)
    with pytest.raises(HexgateError, match="a record"):
        write(control, 1, **fields)

    assert verify(control).unsealed == 0


def test_a_transaction_that_rolled_back_leaves_no_gap_and_nothing_unsealed(control):
    def fails(tx):
        control.keyring.writer.append(tx, "decision", {"n": 9})
        raise KeyError

    write(control, 1, seal=False)
    for count in (0, 1):
        with pytest.raises(KeyError):
            control.store.write(fails)
        write(control, count)
        assert auditor(control).verify(public_keys=control.audit.public_key).unsealed == 0

    assert numbers(control) == [0, 0]


def test_a_long_run_is_sealed_on_the_way(control):
    write(control, 450, seal=False)

    assert auditor(control).verify(public_keys=control.audit.public_key).unsealed == 50


def test_what_remains_after_each_prune_verifies_with_an_older_head(control):
    write(control, 2)
    kept, deleted = control.audit.head(), 0
    for _ in range(2):
        write(control, 3)
        cut = datetime.now(UTC)
        write(control, 2, new=True)

        deleted += control.audit.prune(cut)

        assert numbers(control) == numbers(control, new=True) == [0, 1]
        verifies_as_export(control, control.audit.public_key, head=kept)
        assert verify(control, head=kept).pruned == deleted >= 5


def test_a_prune_does_not_cover_the_record_after_it(control):
    write(control, 3)
    cut = datetime.now(UTC)
    first = write(control, 3, new=True)[0]
    control.audit.prune(cut)
    sql(
        control,
        "DELETE FROM hexgate_records WHERE position = ?",
        next(p for p, x in rows(control) if "new" in x),
    )

    with pytest.raises(VerificationError, match="not pruned") as caught:
        verify(control)
    assert caught.value.record == first


def test_a_writer_that_was_overtaken_and_then_pruned_goes_on_from_the_true_end(control):
    other = Control()
    write(control, 2)
    write(other, 2, seal=False)
    other.audit.prune(datetime.now(UTC))

    write(control, 1)

    assert numbers(control) == [0]
    assert verify(control).unsealed == 0


def test_the_key_is_made_once_and_private():
    first, home = Control().audit.public_key, Path(os.environ["HEXGATE_HOME"])
    write(Control(), 1)

    assert Control().audit.public_key == first
    assert home.stat().st_mode & 0o777 == 0o700
    assert {each.stat().st_mode & 0o777 for each in home.iterdir()} == {0o600}


def test_a_supplied_key_signs_and_a_bad_one_is_named(monkeypatch):
    key = SigningKey()
    key.save(Path("own.pem"))
    monkeypatch.setenv("HEXGATE_SIGNING_KEY", "own.pem")
    write(control := Control(), 1)

    assert verify(control, public_keys=key.did).records == 1
    with pytest.raises(HexgateError, match="supplying another"):
        control.audit.rotate_key()
    Path("own.pem").write_text("nonsense")
    with pytest.raises(HexgateError, match=r"own\.pem is not an unencrypted Ed25519 key"):
        write(Control(), 1)


def test_after_rotation_the_store_needs_both_keys_and_an_export_the_new_one(control):
    old = control.audit.public_key
    write(control, 2)
    new = control.audit.rotate_key()
    write(control, 2)

    assert new != old
    assert auditor(control).verify(public_keys=[old, new]).unsealed == 0
    verifies_as_export(control, new)
    for key in (old, new):
        with pytest.raises(VerificationError, match="not a pinned key"):
            verify(control, public_keys=key)


def test_rotation_leaves_nothing_unsealed_for_a_dead_writer_or_a_running_one(control):
    old = control.audit.public_key
    write(control, 2, seal=False)
    new = Control().audit.rotate_key()
    assert auditor(control).verify(public_keys=[old, new]).unsealed == 0

    write(control, 2, seal=False)
    control.keyring.refresh()
    write(control, 0)

    assert control.audit.public_key == new
    assert auditor(control).verify(public_keys=[old, new]).unsealed == 0


def test_hosts_with_their_own_keys_share_a_store(control):
    other = Control(signing_key=SigningKey())
    mine, theirs = control.audit.public_key, other.audit.public_key
    for each in (control, other, control):
        write(each, 2)
    cut = datetime.now(UTC)
    write(other, 1, seal=False)

    assert verify(control, public_keys=[mine, theirs]).unsealed == 1
    with pytest.raises(VerificationError, match="not a pinned key"):
        exported(control)
    control.audit.prune(cut, public_keys=theirs)
    write(other, 1)
    assert numbers(control) == [0, 0]
    assert (
        verifies_as_export(control, mine, theirs).records == verify(other, public_keys=[mine, theirs]).records
    )
