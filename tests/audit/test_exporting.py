import threading

from hexgate.audit import exporting
from hexgate.audit.exporting import Exporter


def test_a_slow_exporter_gets_each_record_once_and_in_order_even_after_a_drain(caplog):
    release, taken = threading.Event(), []
    exporter = Exporter(lambda record: release.wait() and taken.append(record))

    for batch in (range(3), range(3, 6)):
        release.clear()
        for number in batch:
            exporter.put(str(number))
        release.set()
        exporter.drain()

    assert (taken, caplog.text) == (list(range(6)), "")


def test_records_that_skip_the_exporter_are_counted_once_it_has_caught_up(monkeypatch, caplog):
    monkeypatch.setattr(exporting, "MAX_WAITING", 2)
    release, taken, before = threading.Event(), [], set(threading.enumerate())
    exporter = Exporter(lambda record: release.wait() and taken.append(record))
    for batch in (["1", "2"], ["3", "4"], ["5"]):
        for line in batch:
            exporter.put(line)
    (worker,) = (each for each in set(threading.enumerate()) - before if each.name == "hexgate-exporter")

    release.set()
    exporter.drain()
    worker.join(10)

    assert (taken, worker.is_alive()) == ([1, 2], False)
    assert [record.args for record in caplog.records] == [(2,), (3,)]


def test_a_drain_that_gives_up_says_how_many_records_are_left(monkeypatch, caplog):
    monkeypatch.setattr(exporting, "DRAIN_SECONDS", 0)
    release = threading.Event()
    exporter = Exporter(lambda record: release.wait())
    exporter.put("1")
    exporter.put("2")

    exporter.drain()
    release.set()

    assert "its last 2 records" in caplog.text
