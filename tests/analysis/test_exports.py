"""`replay --from`, on the export of a log that several hosts wrote."""

import json
from pathlib import Path

import pytest

from hexgate import Control
from hexgate.analysis import exports
from hexgate.audit.lines import record_id
from hexgate.runtime import UsageError
from hexgate.signing import SigningKey

CALL = {"user": "åsa", "run": "r", "agent": "bot", "tool": "pay", "roles": [], "attributes": {}, "args": {}}
CALL |= {"outcome": "allow", "reason": "", "rule": "old.yaml:1", "policy": "old"}


@pytest.fixture
def log():
    hosts = [Control(signing_key=SigningKey()) for _ in range(3)]
    for host in hosts * 4:
        host.store.write(lambda tx, host=host: host.record(tx, "decision", CALL))
    with open("log.jsonl", "wb") as file:
        hosts[0].audit.export(file, public_keys=[host.audit.public_key for host in hosts])
    return list(hosts[0].audit.records(kind="decision"))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_an_export_s_chains_are_merged_as_the_store_s_are(log, encoding, newline):
    path = Path("log.jsonl")
    path.write_text(path.read_text("utf-8"), encoding, newline=newline)

    assert list(exports.exported(path, "decision")) != log
    assert list(exports.in_order_of_time(path, "decision")) == log


def test_a_budget_runs_out_at_the_same_call_from_an_export_as_from_the_store(log, cli):
    Path("new.yaml").write_text("tools: {pay: {mode: allow, limits: [{calls: 5, per: user, window: 1h}]}}")

    for source in ((), ("--from", "log.jsonl")):
        [change] = json.loads(cli("replay", "new.yaml", "--json", *source).stdout)["changes"]
        assert (change["calls"], change["example"]["record"]) == (7, record_id(log[5]))


def test_more_chains_than_can_be_open_at_once_are_refused(log, monkeypatch):
    monkeypatch.setattr(exports, "MAX_OVERLAPPING_CHAINS", 2)

    with pytest.raises(UsageError, match="over 2 chains"):
        exports.in_order_of_time(Path("log.jsonl"), "decision")
