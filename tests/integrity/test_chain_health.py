"""What the watch on the growing log notices, and what reports then say."""

import pytest

from hexgate import Control
from hexgate.enforcer.reports import ChainStatus, chain_status, session_report
from hexgate.integrity import chain_health
from hexgate.integrity.chain_health import CHECK_SECONDS, ChainHealth
from hexgate.integrity.sessions import SessionId
from hexgate.signing import SigningKey
from tests.audit.logs import rows, sql, write

LAST = "position = (SELECT MAX(position) FROM hexgate_records)"
TAMPERING = {
    "an edited record": """UPDATE hexgate_records SET line = replace(line, '"n":1', '"n":7')""",
    "a moved head": "UPDATE hexgate_chains SET sealed = sealed - 1",
    "a cut end": f"DELETE FROM hexgate_records WHERE {LAST}",
    "a record that another wrote": f"UPDATE hexgate_records SET tag = 'other' WHERE {LAST}",
}


class Watch:
    def __init__(self):
        self.control, self.health, self.now = Control(), ChainHealth(), 1000

    def look(self, after=CHECK_SECONDS):
        self.now += after
        key = self.control.keyring.writer.key
        self.control.store.read(lambda tx: self.health.checked(tx, key, self.now))
        return self.health.intact


@pytest.fixture
def watch():
    watch = Watch()
    yield watch
    watch.control.store.close()


@pytest.mark.parametrize("looked", [False, True], ids=["unseen", "seen"])
@pytest.mark.parametrize("how", TAMPERING)
def test_tampering_with_new_records_is_noticed(watch, how, looked, caplog):
    if looked:
        write(watch.control, 1)
        assert watch.look()
    write(watch.control, 3)

    sql(watch.control, TAMPERING[how])

    assert watch.look() is False
    assert "The audit log was changed" in caplog.text


def test_cutting_off_an_unsealed_record_that_was_seen_is_noticed(watch):
    write(watch.control, 2)
    write(watch.control, 1, seal=False)
    assert watch.look()

    sql(watch.control, TAMPERING["a cut end"])

    assert watch.look() is False


def test_a_log_that_is_mended_stays_broken(watch):
    write(watch.control, 3)
    sql(watch.control, TAMPERING["a moved head"])
    watch.look()

    sql(watch.control, "UPDATE hexgate_chains SET sealed = sealed + 1")

    assert watch.look() is False


@pytest.mark.parametrize("step", [CHECK_SECONDS, -3600], ids=["later", "clock set back"])
def test_the_log_is_looked_at_only_now_and_then(watch, step):
    write(watch.control, 3)
    watch.look()
    sql(watch.control, TAMPERING["a moved head"])

    assert (watch.look(0), watch.look(step)) == (True, False)


def test_a_look_covers_as_many_of_the_newest_records_as_it_may(watch, monkeypatch):
    monkeypatch.setattr(chain_health, "MAX_RECORDS", len(write(watch.control, 9)) - 1)
    sql(watch.control, TAMPERING["an edited record"])

    assert watch.look() is False


def test_the_chains_of_other_keys_say_nothing(watch):
    write(Control(store=watch.control.store, signing_key=SigningKey()), 3)

    assert watch.look() is None


def test_a_chain_that_pruning_emptied_is_intact(watch):
    write(watch.control, 3)
    sql(watch.control, "DELETE FROM hexgate_records")

    assert (watch.look(), rows(watch.control)) == (True, [])


def test_a_log_is_called_intact_only_once_a_key_has_verified_it(watch):
    key = SigningKey()
    assert chain_status(watch.control, key.did) == ChainStatus("unknown", 0, "nothing has been recorded")
    write(Control(store=watch.control.store, signing_key=key), 3)

    assert chain_status(watch.control, key.did).status == "intact"
    assert chain_status(watch.control, [SigningKey().did]).status == "broken"


def test_a_report_is_scored_by_the_state_of_the_log(watch):
    unknown, intact, broken = (
        session_report(watch.control, SessionId("app", "ana", "s1"), ChainStatus(status)).scores["recovery"]
        for status in ("unknown", "intact", "broken")
    )

    assert unknown == session_report(watch.control, SessionId("app", "ana", "s1")).scores["recovery"]
    assert intact != broken
