import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hexgate import Control
from hexgate.signing import SigningKey
from tests.audit.logs import sql, write


def test_key_head_export_verify_prune_and_rotate_as_an_operator_runs_them(control, cli):
    ids = write(control, 3)
    key = cli("audit", "key").stdout
    assert key == control.audit.public_key + "\n"
    Path("head.json").write_text(cli("audit", "head").stdout)
    export = cli("audit", "export").stdout
    Path("log.jsonl").write_text(export)
    pinned = ("--public-key", key.strip(), "--head", "head.json")

    assert json.loads(export.splitlines()[-1])["kind"] == "head"
    assert cli("audit", "verify", "log.jsonl", *pinned).returncode == 0
    Path("log.jsonl").write_text(export.replace('"n":1', '"n":7'))
    failed = cli("audit", "verify", "log.jsonl", *pinned)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert f"record {ids[1]} was changed" in failed.stderr
    assert json.loads(cli("audit", "prune", "--before", "2999-01-01", "--json").stdout)["deleted"] >= 3
    new = cli("audit", "rotate").stdout.strip()
    assert json.loads(cli("audit", "verify", *pinned, "--public-key", new, "--json").stdout)["valid"] is True


def test_a_tampered_store_is_neither_verified_nor_exported_nor_pruned(cli):
    ids = write(control := Control(), 3)
    sql(control, "UPDATE hexgate_records SET line = replace(line, '\"n\":1', '\"n\":7')")

    verified = cli("audit", "verify", "--public-key", control.audit.public_key, "--json")
    export, prune = cli("audit", "export"), cli("audit", "prune", "--before", "2999-01-01")

    assert [each.returncode for each in (verified, export, prune)] == [1, 1, 1]
    assert json.loads(verified.stdout)["record"] == ids[1]
    assert "signature" not in export.stdout
    assert len(list(control.audit.records())) == 3


@pytest.mark.parametrize(("answer", "left"), [(b"\n", 3), (b"y\n", 0)])
def test_a_person_is_asked_before_a_future_date_prunes_everything(cli, answer, left):
    write(control := Control(), 3)
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)

    done = cli("audit", "prune", "--before", "2999-01-01", stdin=terminal)

    os.close(keyboard)
    os.close(terminal)
    assert "is in the future" in done.stderr
    assert sum("n" in record for record in control.audit.records()) == left


def test_verify_demands_a_key_and_notices_one_that_wrote_nothing(cli):
    write(control := Control(), 1)
    stranger = SigningKey().did

    keyless = cli("audit", "verify")
    assert (keyless.returncode, '--public-key "$(hexgate audit key)"' in keyless.stderr) == (2, True)
    assert cli("audit", "verify", "--public-key", "nonsense").returncode == 2
    assert cli("audit", "verify", "--public-key", stranger).returncode == 1
    both = cli("audit", "verify", "--public-key", stranger, "--public-key", control.audit.public_key)
    assert f"no record by {stranger}" in both.stderr


def test_list_filters_limits_and_escapes(cli):
    write(control := Control(), 3, user="ana", tool="\x1b[2Jwipe\nforged")
    write(control, 1, user="bo")

    newest = cli(
        "audit", "list", "--user", "ana", "--outcome", "deny", "--since", "1h", "--limit", 2, "--json"
    )
    table = cli("audit", "list").stdout

    assert [each["n"] for each in json.loads(newest.stdout)] == [1, 2]
    assert "--limit 0 shows all" in newest.stderr
    assert len(table.splitlines()) == 5
    assert r"\x1b[2Jwipe\nforged" in table
    assert json.loads(cli("audit", "list", "--until", "1h", "--json").stdout) == []


def test_follow_prints_new_records_as_they_come(control):
    write(control, 1, user="ana")
    command = [sys.executable, "-m", "hexgate", "audit", "list", "--follow", "--json", "--user", "ana"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["n"] == 0
            write(control, 1, user="bo")
            write(Control(signing_key=SigningKey()), 1, user="ana", n=5)
            assert json.loads(follower.stdout.readline())["n"] == 5
        finally:
            follower.kill()


def test_without_a_store_nothing_is_created_and_adk_is_never_loaded():
    command = [sys.executable, "-X", "importtime", "-m", "hexgate", "audit", "list"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 2
    assert "there is no store at" in done.stderr
    assert not any(name in done.stderr for name in ("google.adk", "psycopg", "opentelemetry", "rich"))
    assert list(Path().iterdir()) == []


def test_key_makes_no_home_in_the_wrong_folder_for_a_ban_to_land_in(cli, monkeypatch):
    monkeypatch.delenv("HEXGATE_HOME")

    key, ban = cli("audit", "key"), cli("ban", "--user", "ana")

    assert (key.returncode, key.stdout, ban.returncode) == (2, "", 2)
    assert "there is no signing key at" in key.stderr
    assert list(Path().iterdir()) == []
    monkeypatch.setenv("HEXGATE_HOME", "named")
    assert cli("audit", "key").stdout == Control().audit.public_key + "\n"
