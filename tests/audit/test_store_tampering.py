import contextlib
import io
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from hexgate import Control, HexgateError
from hexgate.audit import VerificationError, verify_export
from hexgate.signing import SigningKey
from tests.audit.logs import auditor, rehashed, resigned, rows, sql, verify, write

SET_LINE = "UPDATE hexgate_records SET line = ? WHERE position = ?"


def decisions(control):
    return [row for row in rows(control) if '"kind":"decision"' in row[1]]


def replace(index, old, new):
    def tamper(control):
        position, line = decisions(control)[index]
        sql(control, SET_LINE, line.replace(old, new, 1), position)

    return tamper


def remove(part):
    def tamper(control):
        for position, _ in decisions(control)[part]:
            sql(control, "DELETE FROM hexgate_records WHERE position = ?", position)

    return tamper


def swap(control):
    (first, one), (second, other) = decisions(control)[1:3]
    sql(control, SET_LINE, other, first)
    sql(control, SET_LINE, one, second)


def rehash(control):
    positions, lines = zip(*decisions(control), strict=True)
    forged = rehashed([line.replace('"deny"', '"allow"') for line in lines])
    for position, line in zip(positions, forged, strict=True):
        sql(control, SET_LINE, line, position)
    return forged[-1]


def resign(control):
    number, seal = max(rows(control, "name, number, head", "hexgate_chains"))[1:]
    forged = resigned(seal, rehash(control), SigningKey())
    sql(control, "UPDATE hexgate_chains SET head = ? WHERE number = ?", forged, number)


def append(control):
    position, line = decisions(control)[-1]
    forged = rehashed([line, line.replace('"seq":6', '"seq":7')])[1]
    sql(control, "INSERT INTO hexgate_records VALUES (?, ?, 'tag')", position + 1, forged)


def cut_and_lower_the_seal(control):
    remove(slice(4, None))(control)
    sql(control, "UPDATE hexgate_chains SET sealed = 4 WHERE sealed = 6")


TAMPERINGS = {
    "edit": replace(2, '"deny"', '"allow"'),
    "edit the last": replace(5, '"deny"', '"allow"'),
    "add a field": replace(2, "{", '{"x":1,'),
    "garble the last": replace(5, '"hash"', "é"),
    "reorder": swap,
    "remove the first": remove(slice(1)),
    "remove the middle": remove(slice(2, 3)),
    "cut the tail": remove(slice(4, None)),
    "cut the tail and lower the seal": cut_and_lower_the_seal,
    "remove all": remove(slice(None)),
    "rehash": rehash,
    "sign with another key": resign,
    "append": append,
    "raise the seal": lambda control: sql(control, "UPDATE hexgate_chains SET sealed = 50 WHERE sealed = 6"),
}


@pytest.mark.parametrize("writer", ["running", "new"])
@pytest.mark.parametrize("name", TAMPERINGS)
def test_tampering_is_found_and_nothing_later_signs_over_it(control, name, writer):
    write(control, 6)
    assert verify(control).unsealed == 0
    TAMPERINGS[name](control)
    later, key = control if writer == "running" else Control(), control.audit.public_key

    with pytest.raises(VerificationError):
        verify(control)
    with pytest.raises(VerificationError):
        later.audit.prune(datetime.now(UTC) + timedelta(days=1))
    write(later, 3)
    keys = [key, later.audit.rotate_key()]
    file = io.BytesIO()
    with contextlib.suppress(VerificationError):
        later.audit.export(file)
    Path("export.jsonl").write_bytes(file.getvalue())

    with pytest.raises(VerificationError):
        auditor(control).verify(public_keys=keys)
    with pytest.raises(VerificationError):
        verify_export("export.jsonl", public_keys=keys)


def test_the_edited_record_is_named(control):
    ids = write(control, 6)
    TAMPERINGS["edit"](control)

    with pytest.raises(VerificationError) as caught:
        auditor(control).verify(public_keys=control.audit.public_key)
    assert caught.value.record == ids[2]


@pytest.mark.parametrize("then", ["seals", "writes", "is overtaken"])
def test_unsealed_records_cannot_be_cut_from_under_a_running_writer(control, then):
    write(control, 1)
    write(control, 5, seal=False)
    remove(slice(4, None))(control)

    if then == "is overtaken":
        write(Control(), 4)
    write(control, 0 if then == "seals" else 1)

    with pytest.raises(VerificationError):
        verify(control)


@pytest.mark.parametrize("name", ["edit", "rehash", "append"])
def test_what_a_dead_writer_left_unsealed_cannot_be_forged(control, name):
    write(control, 6, seal=False)
    TAMPERINGS[name](control)

    write(Control(), 1)

    with pytest.raises(VerificationError):
        auditor(control).verify(public_keys=control.audit.public_key)


def test_an_auditor_is_told_how_many_records_are_unsealed(control):
    write(control, 2)
    write(control, 3, seal=False)

    assert auditor(control).verify(public_keys=control.audit.public_key).unsealed == 3
    assert verify(control).unsealed == 0


def test_a_wiped_store_fails_and_a_kept_head_exposes_one_that_was_started_again(control):
    write(control, 3)
    kept = control.audit.head()
    sql(control, "DELETE FROM hexgate_records")
    sql(control, "DELETE FROM hexgate_chains")

    with pytest.raises(VerificationError, match="empty"):
        verify(control)
    write(Control(), 5)
    with pytest.raises(VerificationError, match="kept head"):
        verify(control, head=kept)


def test_a_whole_chain_cannot_be_removed(control):
    other = Control(signing_key=SigningKey())
    write(control, 2)
    write(other, 2)
    sql(control, "DELETE FROM hexgate_chains WHERE name < ? AND name > ?", *around(control))

    with pytest.raises(VerificationError, match="is missing"):
        verify(other, public_keys=[control.audit.public_key, other.audit.public_key])


def around(control):
    prefix = control.keyring.writer.key.public.fingerprint
    return f"{prefix}z", prefix


@pytest.mark.parametrize(
    "change",
    [
        "hexgate_records SET line = x'00ff'",
        "hexgate_records SET line = 7",
        "hexgate_records SET line = '{}'",
        "hexgate_chains SET sealed = 'x'",
        "hexgate_chains SET head = x'7b7d'",
    ],
)
def test_values_of_the_wrong_type_in_sqlite_are_findings_and_not_crashes(change):
    control = Control()
    write(control, 2)
    sql(control, f"UPDATE {change}")

    with pytest.raises(HexgateError):
        verify(control)
    if "records" in change:
        with pytest.raises(HexgateError):
            list(control.audit.records())
