import threading

import pytest

from hexgate import StoreError
from hexgate.audit import exporting
from tests.integrity.billing import POISON, Billing
from tests.support.agents import turn


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_the_exporter_gets_each_record_as_it_is_in_the_log(kind, each_store):
    exported = []

    async def export(record):
        exported.append(record)

    runner = Billing(POISON).runner(exporter=export if kind == "async" else exported.append)
    await turn(runner, text="read pay wipe")
    runner.control.ban(user="bo")
    await runner.close()

    def by_id(found):
        return sorted(found, key=lambda record: (record["chain"], record["seq"]))

    assert by_id(exported) == by_id(runner.control.audit.records())
    assert {record["kind"] for record in exported} >= {"decision", "outcome", "finding", "attestation", "ban"}


async def test_a_record_that_was_rolled_back_is_not_exported(each_store):
    exported = []
    runner = Billing().runner(exporter=exported.append)

    def fail(tx):
        runner.control.keyring.writer.append(tx, "never", {})
        raise StoreError("the disk is full")

    with pytest.raises(StoreError):
        runner.control.store.write(fail)
    await runner.close()

    assert exported == []


async def test_an_exporter_that_hangs_holds_up_no_call_and_its_loss_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(exporting, "MAX_WAITING", 3)
    release, billing = threading.Event(), Billing()
    runner = billing.runner(exporter=lambda record: release.wait())

    await turn(runner, text="pay pay pay")
    release.set()

    assert billing.paid == [40, 40, 40]
    assert "3 records behind" in caplog.text


async def test_an_exporter_that_raises_fails_no_call_and_gets_the_next_record(caplog):
    offered, billing = [], Billing()
    runner = billing.runner(exporter=lambda record: offered.append(record) or 1 / 0)

    await turn(runner, text="pay pay")
    await runner.close()

    assert billing.paid == [40, 40]
    assert len(offered) == len(list(runner.control.audit.records()))
    assert caplog.text.count("ZeroDivisionError") == 1
