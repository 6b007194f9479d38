import json
import runpy
import shlex
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from hexgate.cli.identity import command
from hexgate.runtime import HexgateError
from hexgate.signing import SigningKey


def run(line, **options):
    return CliRunner().invoke(command, shlex.split(line), catch_exceptions=False, **options)


def report(line):
    return json.loads(run(f"{line} --json").stdout)


@pytest.mark.parametrize("name", ["", *command.commands])
def test_help_has_an_example(name):
    assert f"hexgate identity {name}" in run(f"{name} --help").stdout.partition("Example:")[2]


def test_show_prints_the_did_and_never_the_secret(home):
    text, shown = run("show").output, report("show")

    assert shown["did"] == SigningKey(bytes.fromhex((home / "identity.key").read_text())).did
    assert shown["did"] in text
    assert (home / "identity.key").read_text() not in text + repr(shown)


def test_a_path_cannot_drive_the_terminal(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENENTITY_HOME", str(tmp_path / "[red]\x1b]0;x\x07"))

    assert "[red]\\u001b]0;x\\u0007" in run("show").output


def test_attest_show_and_revoke(me, monkeypatch):
    monkeypatch.setenv("HEXGATE_TRUST_FOLDER", "trust")
    tier = report(f"attest {me} --tier 2 --key issuer.pem --new-key")
    monkeypatch.setenv("HEXGATE_TRUST_ISSUERS", tier["issuer"])
    assert (run("show --trust").exit_code, report("show --trust")["reason"]) == (1, "sma_posture_missing")

    run(f"attest {me} --posture pass --key issuer.pem")
    assert (run(f"show {me}").exit_code, run("show --min-tier 3").exit_code) == (0, 1)

    violation = report(f"attest {me} --violation high --policy leak --key issuer.pem")
    assert report("show --trust")["violations"] == [{"severity": "high", "sha256": violation["sha256"]}]

    run(f"revoke {violation['sha256']} --key issuer.pem")
    assert run("show --trust").exit_code == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("attest {me} --tier 2 --key typo.pem", "--new-key"),
        ("attest {me} --tier 2 --key no/such.pem --new-key", "cannot write"),
        ("attest bob --tier 2 --key issuer.pem", "not a DID"),
        ("attest {me}x --tier 2 --key issuer.pem", "not an Ed25519"),
        ("attest {issuer} --tier 2 --key issuer.pem", "itself"),
        ("attest {me} --posture pass --days 31 --key issuer.pem", "1 to 30 days"),
        ("revoke 00000000 --key issuer.pem", "no attestations"),
        ("revoke 0 --key issuer.pem", "at least 8"),
        ("revoke {sha256} --key other.pem", "only its issuer"),
        ("show --trust", "HEXGATE_TRUST_ISSUERS"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(me, monkeypatch, line, message):
    monkeypatch.setenv("HEXGATE_TRUST_FOLDER", "trust")
    first = report(f"attest {me} --tier 1 --key issuer.pem --new-key")
    SigningKey().save(Path("other.pem"))

    with pytest.raises(HexgateError, match=message):
        run(line.format(me=me, **first))
    assert len(list(Path("trust").iterdir())) == 1


@pytest.mark.parametrize("claims", ["", "--tier 1 --posture pass", "--violation high"])
def test_attest_takes_one_whole_claim(me, claims):
    assert run(f"attest {me} --key k.pem --new-key --folder trust {claims}").exit_code == 2


def test_adopt_asks_first(registry, clock, me):
    clock.now = time.time()
    line = f"adopt --name Billing --registry {registry.url}"
    for typed in ("n\n", ""):
        with pytest.raises(HexgateError, match="nothing was published"):
            run(line, input=typed)
    assert registry.requests == []

    assert json.loads(run(f"{line} --json", input="y\n").stdout.splitlines()[-1])["status"] == "adopted"
    assert report(f"{line} --yes")["status"] == "already adopted"
    assert list(registry.entities) == [me]


def test_the_example_runs_offline(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_issuer.py"), run_name="__main__")

    outcomes = [line.split()[-1] for line in capsys.readouterr().out.splitlines()]
    assert outcomes == ["tier_too_low", "sent", "violation", "sent", "tier_too_low"]
