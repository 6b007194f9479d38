"""Reading a stretch of time out of a log, which is found by halving."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from hexgate import Control
from hexgate.audit import VerificationError, reading, records
from tests.audit.logs import sql, write

START = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.fixture
def log_at(each_store, monkeypatch):
    """Makes a log whose records have these times, in seconds. Reading checks no hashes."""
    monkeypatch.setattr(reading, "_STRIDE", 17)

    def make(seconds):
        control = Control()
        write(control, len(seconds))
        for record, second in zip(list(control.audit.records(kind="decision")), seconds, strict=True):
            stamp = (START + timedelta(seconds=second)).isoformat()
            own = f'%"n":{record["n"]},%'
            change = "UPDATE hexgate_records SET line = replace(line, ?, ?) WHERE line LIKE ?"
            assert sql(control, change, record["time"], stamp, own) == 1
        return control

    return make


def found(control, since, until, **options):
    bounds = [second and START + timedelta(seconds=second) for second in (since, until)]
    return [
        each["n"]
        for each in control.audit.records(kind="decision", since=bounds[0], until=bounds[1], **options)
    ]


def test_a_period_has_all_its_records_though_the_clock_was_wrong_for_some(log_at):
    chance, seconds = random.Random(0), list(range(1, 201))
    for at in range(20, 180, 60):
        seconds[at : at + 50] = [chance.choice((-9999, 5, 9999))] * 50
    control = log_at(seconds)

    for since, until in [(1, 999), (300, 400), *(sorted(chance.sample(range(1, 210), 2)) for _ in range(40))]:
        expected = [n for n, second in enumerate(seconds) if since <= second < until]
        assert found(control, since, until) == expected
        assert found(control, since, until, newest_first=True) == expected[::-1]


def test_a_short_period_reads_little_of_a_long_log(log_at, monkeypatch):
    control, read, page = log_at(range(1, 501)), [], records.page
    monkeypatch.setattr(records, "page", lambda *a, **k: read.extend(rows := page(*a, **k)) or rows)

    assert found(control, 250, 253) == [249, 250, 251]
    assert len(read) < 100


def test_missing_records_hide_none_that_remain_and_a_damaged_one_is_reported(log_at):
    control = log_at(range(1, 101))
    for n in (*range(10), *range(30, 70)):
        sql(control, "DELETE FROM hexgate_records WHERE line LIKE ?", f'%"n":{n},%')

    assert found(control, 29, 73) == [28, 29, 70, 71]
    sql(control, "UPDATE hexgate_records SET line = '{' || line WHERE line LIKE ?", '%"n":71,%')
    with pytest.raises(VerificationError):
        found(control, 29, 73)
