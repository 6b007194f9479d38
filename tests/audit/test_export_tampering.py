import json
from pathlib import Path

import pytest

from hexgate import Control, HexgateError
from hexgate.audit import VerificationError, verify_export
from hexgate.signing import SigningKey
from tests.audit.logs import compact, exported, hashed, rehashed, resigned, rows, write


@pytest.fixture
def log():
    control = Control()
    write(control, 6)
    return control


def check(control, lines, **options):
    Path("export.jsonl").write_text("".join(line + "\n" for line in lines))
    return verify_export("export.jsonl", **{"public_keys": control.audit.public_key} | options)


def edited(lines, index, old='"deny"', new='"allow"'):
    assert old in lines[index]
    return [*lines[:index], lines[index].replace(old, new, 1), *lines[index + 1 :]]


TAMPERINGS = {
    "edit the first": (lambda x: edited(x, 0), 1),
    "edit the middle": (lambda x: edited(x, 2), 3),
    "edit the last": (lambda x: edited(x, 5), 6),
    "edit its number": (lambda x: edited(x, 2, '"seq":3', '"seq":9'), 3),
    "add a field": (lambda x: edited(x, 2, "{", '{"x":1,'), 3),
    "add a field after the hash": (lambda x: edited(x, 2, '"}', '","x":1}'), 3),
    "repeat a field": (lambda x: edited(x, 2, "{", '{"outcome":"allow",'), 3),
    "garble a hash": (lambda x: edited(x, 2, '"hash":"', '"hash":"0'), 3),
    "garble a line": (lambda x: [*x[:2], "[]", *x[3:]], 3),
    "reorder": (lambda x: [x[0], x[2], x[1], *x[3:]], 2),
    "repeat a record": (lambda x: [*x[:3], *x[2:]], 4),
    "remove the first": (lambda x: x[1:], 1),
    "remove the middle": (lambda x: [*x[:3], *x[4:]], 4),
    "cut the tail and keep the head": (lambda x: [*x[:4], x[-1]], 5),
    "cut the tail with the head": (lambda x: x[:4], 4),
    "remove all but the head": (lambda x: x[-1:], 1),
    "rehash one": (lambda x: [*x[:2], hashed(json.loads(edited(x, 2)[2])), *x[3:]], 3),
    "rehash all": (lambda x: [*rehashed(edited(x, 2)[:-1]), x[-1]], 6),
    "append": (lambda x: [*rehashed([*x[:-1], x[-2].replace('"seq":6', '"seq":7')]), x[-1]], 7),
}


@pytest.mark.parametrize("name", TAMPERINGS)
def test_tampering_names_the_first_bad_record(log, name):
    tamper, seq = TAMPERINGS[name]
    lines = exported(log)
    assert check(log, lines).records == 6

    with pytest.raises(VerificationError) as caught:
        check(log, tamper(lines))

    assert caught.value.record == f"{json.loads(lines[0])['chain']}:{seq}"


def test_no_single_byte_can_change():
    control = Control()
    write(control, 2)
    text = "\n".join(exported(control))
    for at, character in enumerate(text):
        with pytest.raises(VerificationError):
            check(control, [text[:at] + chr(ord(character) ^ 1) + text[at + 1 :]])


@pytest.mark.parametrize("lines", [[], ["", " "]])
def test_an_emptied_file_fails(log, lines):
    with pytest.raises(VerificationError, match="empty"):
        check(log, lines)


def test_a_key_that_the_log_names_is_never_trusted(log):
    *records, head = exported(log)
    forged, key = rehashed(edited(records, 2)), SigningKey()
    lines = [*forged, resigned(head, forged[-1], key)]

    assert check(log, lines, public_keys=key.did).records == 6
    with pytest.raises(VerificationError, match="not a pinned key"):
        check(log, lines)
    with pytest.raises(VerificationError, match="signature does not match"):
        check(log, [*forged, lines[-1].replace(key.did, log.audit.public_key)])
    with pytest.raises(HexgateError, match="pin at least one"):
        check(log, lines, public_keys=[])


@pytest.mark.parametrize("chain", ["", "0", "zzz"])
def test_a_chain_that_no_head_covers_cannot_be_added(log, chain):
    *records, head = exported(log)
    forged = hashed(json.loads(records[0]) | {"chain": chain})
    lines = sorted([*records, forged], key=lambda line: json.loads(line)["chain"])

    with pytest.raises(VerificationError, match="no signed head covers"):
        check(log, [*lines, head])


def test_a_seal_from_the_store_or_an_older_head_cannot_end_an_export(log):
    seal, head = rows(log, "head", "hexgate_chains")[0][0], log.audit.head()
    write(log, 2)

    for ending in (seal, head):
        with pytest.raises(VerificationError):
            check(log, [*exported(log)[:6], ending])


def test_a_kept_head_exposes_the_keys_own_holder_and_an_older_export(log):
    older = exported(log)
    write(log, 2)
    kept = log.audit.head()
    *records, head = exported(log)
    forged = rehashed(edited(records, 2))
    rewritten = [*forged, resigned(head, forged[-1], log.keyring.writer.key)]

    assert check(log, [*records, head], head=kept).records == 8
    for lines in (rewritten, older):
        check(log, lines)
        with pytest.raises(VerificationError, match="kept head"):
            check(log, lines, head=kept)


def test_a_kept_head_is_itself_checked(log):
    kept = json.loads(log.audit.head()) | {"chains": {}}

    with pytest.raises(VerificationError, match="kept head is not valid"):
        check(log, exported(log), head=compact(kept))


def test_line_ends_blank_lines_and_a_bom_change_nothing_and_utf16_is_named(log):
    text, file = "\r\n\r\n".join(exported(log)), Path("saved.jsonl")

    file.write_bytes(text.encode("utf-8-sig"))
    assert verify_export(file, public_keys=log.audit.public_key).records == 6
    file.write_bytes(text.encode("utf-16"))
    with pytest.raises(HexgateError, match="UTF-16"):
        verify_export(file, public_keys=log.audit.public_key)


def test_an_endless_line_is_refused(log):
    with pytest.raises(VerificationError, match="longer than 16 MiB"):
        check(log, ["x" * (17 << 20)])


def test_an_export_in_format_1_still_verifies():
    """The file was pruned once and had its key rotated. It is never made again."""
    folder = Path(__file__).parent / "format_1"
    keys, head = (folder / "keys.txt").read_text().split(), (folder / "head.json").read_text()

    result = verify_export(folder / "export.jsonl", public_keys=keys, head=head)

    assert (result.records, result.pruned) == (7, 1)
