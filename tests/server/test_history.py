import itertools
import random
import threading
from collections import Counter
from datetime import UTC, datetime

import pytest

from hexgate import Control
from hexgate.server.history import Filter, History
from hexgate.server.indexing import BATCH, OUTCOMES, PERIODS, Indexer
from hexgate.signing import SigningKey

VALUES = {
    "outcome": OUTCOMES,
    "tool": ("read", "x" * 5000, "nul\0"),
    "user": ("ana", "Åsa"),
    "agent": ("ops", "billing"),
    "session": ("s1", "s2"),
}


def write(control, amount, seed=0):
    pick = random.Random(seed).choice

    def work(tx):
        for _ in range(amount):
            control.record(tx, "decision", {name: pick(values) for name, values in VALUES.items()})

    control.store.write(work)


def index(control):
    indexer = Indexer(control.store)
    while indexer.step():
        pass


def paged(control, query):
    history, found, before = History(control.store), [], ""
    while before is not None:
        records, before = history.decisions(Filter.parse(query | {"before": before}), 37)
        found += [record["hash"] for record in records]
    return found


def assert_agrees_with_the_log(control, query):
    expected = list(control.audit.records(kind="decision", newest_first=True, **query))
    assert paged(control, query) == [record["hash"] for record in expected]
    counts = Counter(record["outcome"] for record in expected)
    for period in PERIODS:
        activity = History(control.store).activity(Filter.parse(query), period)
        assert activity.totals == [counts[outcome] for outcome in OUTCOMES]
        assert sum(sum(each[1:]) for _, each in activity.refused) == len(expected) - counts["allow"]


@pytest.fixture
def control(each_store):
    return Control()


def test_every_mix_of_filters_pages_and_counts_what_the_log_holds(control):
    for seed, writer in enumerate((control, Control(signing_key=SigningKey()), control)):
        write(writer, 100, seed)
    index(control)
    pick = random.Random(1).choice

    for size in range(len(VALUES) + 1):
        for names in itertools.combinations(VALUES, size):
            assert_agrees_with_the_log(control, {name: pick(VALUES[name]) for name in names})


def test_a_span_of_time_holds_its_start_and_not_its_end(control):
    write(control, 9)
    index(control)
    records = list(control.audit.records(kind="decision"))

    found = paged(control, {"since": records[2]["time"], "until": records[5]["time"]})

    assert found == [record["hash"] for record in records[4:1:-1]]


def test_pruned_records_leave_the_index_and_the_counts(control):
    write(control, BATCH + 50)
    middle = datetime.now(UTC)
    write(control, 20, seed=1)
    index(control)

    for before, left in ((middle, 20), (datetime.now(UTC), 0)):
        control.prune(before)
        assert Indexer(control.store).behind() > 0
        index(control)
        assert_agrees_with_the_log(control, {})
        assert control.store.read(lambda tx: tx.execute("SELECT count(*) FROM hexgate_index").fetchone()) == (
            left,
        )
    assert control.store.read(lambda tx: tx.execute("SELECT * FROM hexgate_index_counts").fetchall()) == []


def test_stretches_that_were_passed_over_are_filled_in_unless_they_were_pruned(control):
    starts = []
    for seed in range(3):
        starts.append(datetime.now(UTC))
        write(control, 2 * BATCH + 7, seed)
        behind = Indexer(control.store).catch_up(within=60)
    assert behind >= 3 * (BATCH + 7)

    control.prune(starts[1])
    index(control)

    assert Indexer(control.store).behind() == 0
    assert_agrees_with_the_log(control, {})


def test_several_servers_count_each_record_once(control):
    write(control, 3 * BATCH)
    servers = [threading.Thread(target=index, args=(control,)) for _ in range(3)]
    for each in servers:
        each.start()
    for each in servers:
        each.join()

    assert_agrees_with_the_log(control, {})


def test_a_page_says_so_while_the_index_is_behind(server, monkeypatch):
    client = server.person()
    with monkeypatch.context() as stalled:
        stalled.setattr(server.services.indexer, "step", lambda: False)
        control = server.services.control
        write(control, 3 * BATCH)

        answer = client.get("/api/decisions").json()
        assert answer["behind"] >= 2 * BATCH
        assert answer["decisions"][0]["hash"] == next(control.audit.records(newest_first=True))["hash"]
        assert "Catching up" in client.get("/decisions").text
    index(server.services.control)
    assert "Catching up" not in client.get("/decisions").text


def test_a_call_shows_at_once_with_how_it_ended(server, ops):
    client = server.person()
    ops.does("read", "wipe")
    ops.does("read", user="eli")

    found = client.get("/api/decisions?user=ana").json()["decisions"]
    timeline = client.get("/api/timeline?user=ana&session=s1").json()["records"]

    assert {each["tool"]: each.get("end", {}).get("status") for each in found} == {"read": "ok", "wipe": None}
    assert [each for each in timeline if each["kind"] == "decision"] == found[::-1]
