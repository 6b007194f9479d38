import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from hexgate import Control, HexgateError
from hexgate.notices import sender
from hexgate.notices.receivers import receivers_in
from tests.approvals.shop import Clock, Shop, ask, race, refund
from tests.support.webhook import Webhook


def stored(control):
    return control.store.read(lambda tx: tx.execute("SELECT * FROM hexgate_notices").fetchall())


async def test_each_receiver_gets_the_request_and_its_answer_once(each_store, monkeypatch):
    monkeypatch.setattr(sender, "RETRY_SECONDS", (0, 0, 0))
    with Webhook() as sound, Webhook(failures=2) as failing:
        monkeypatch.setenv("HEXGATE_NOTIFY", f"{failing.url}, {sound.url}")
        monkeypatch.setenv("HEXGATE_CONSOLE_URL", "https://console.example/")
        runner = Shop().runner()
        await ask(
            runner, refund(note="<!channel> @here [x](https://a.example)\nBcc: b password=hunter2hunter2")
        )
        (request,) = runner.control.requests()
        monkeypatch.delenv("HEXGATE_NOTIFY")
        Control().deny(request.id, user="dana", roles=["lead"], reason="Too much")

        for hook in (sound, failing):
            asked, answered = hook.next()["message"], hook.next()["message"]
            assert f"https://console.example/approvals/{request.id}" in asked
            assert not [each for each in ("<!", "@here", "](", "://a.", "\nBcc", "hunter2") if each in asked]
            assert "Reason: Too much" in answered
        assert sound.taken.empty()
    assert "hook-token" not in str(stored(runner.control))

    Clock(monkeypatch).skip(3 * 86_400)
    runner.control.prune(datetime.now(UTC) + timedelta(days=2))
    assert stored(runner.control) == []


def test_a_bad_url_stops_the_start_and_is_not_repeated(monkeypatch, caplog):
    monkeypatch.setenv("HEXGATE_NOTIFY", "nothing://hook-token")
    with pytest.raises(HexgateError, match="URL number 1") as raised:
        Shop().runner()
    assert "hook-token" not in str(raised.value) + caplog.text


def test_a_notice_outlives_its_process_and_racing_workers_send_it_once(each_store, monkeypatch):
    with Webhook() as hook:
        monkeypatch.setenv("HEXGATE_NOTIFY", hook.url)
        monkeypatch.setattr(sender.Sender, "start", lambda self: None)
        race(1, lambda number: asyncio.run(ask(Shop().runner(), refund())))
        assert hook.taken.empty()

        def work(number):
            (receiver,) = receivers_in(hook.url)
            return sender.Sender(Control().store, receiver, "").send_due()

        race(4, work)

        assert Control().requests()[0].id in str(hook.next())
        assert hook.taken.empty()
