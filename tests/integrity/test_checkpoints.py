import pytest
from google.adk.apps import App
from google.adk.runners import InMemoryRunner

from hexgate import parse_policy_set
from hexgate.adapters.google import checkpoint, protect, restore
from hexgate.runtime import UsageError
from tests.integrity.billing import POISON, POLICY, Billing
from tests.support.agents import caller, message, records, turn

pytestmark = pytest.mark.usefixtures("each_store")


async def test_checkpoint_and_restore_are_in_the_signed_log():
    runner = Billing(POISON).runner()
    saved = await runner.checkpoint(caller(), by="olga")
    await turn(runner, text="read")

    await runner.restore(saved, caller(), by="olga")

    assert runner.control.audit.record(saved)["by"] == "olga"
    (restored,) = records(runner, "restore")
    assert (restored["checkpoint"], restored["findings_cleared"]) == (saved, 1)
    assert len(records(runner, "finding")) == 1
    assert runner.report(caller()).chain.status == "intact"


async def test_a_checkpoint_made_after_an_injection_brings_back_its_flag():
    billing = Billing(POISON)
    runner = billing.runner()
    clean = await runner.checkpoint(caller())
    await turn(runner, text="read")
    poisoned = await runner.checkpoint(caller())
    await runner.restore(clean, caller())

    await runner.restore(poisoned, caller())
    await turn(runner, text="pay")

    assert billing.paid == []


@pytest.mark.parametrize("other", [caller(user="bo"), caller(session="s2")], ids=["user", "session"])
async def test_a_clean_checkpoint_of_another_session_lifts_no_flag(other):
    runner = Billing(POISON).runner()
    await turn(runner, text="read")

    for wrong in (
        await runner.checkpoint(other),
        records(runner, "attestation")[0]["chain"] + ":1",
        "",
        None,
    ):
        with pytest.raises(UsageError, match="no checkpoint"):
            await runner.restore(wrong, caller())

    assert runner.report(caller()).flagged


async def test_a_flag_stays_if_the_conversation_cannot_be_rewound():
    runner = Billing(POISON).runner()
    await turn(runner, text="archive")
    saved = await runner.checkpoint(caller())
    await runner.session_service.delete_session(app_name="app", user_id="ana", session_id="s1")
    await turn(runner, text="read")

    with pytest.raises(UsageError, match="no longer has"):
        await runner.restore(saved, caller())

    assert runner.report(caller()).flagged


async def test_a_poisoned_run_that_outlasts_a_restore_flags_the_session_again():
    runner = Billing(POISON).runner()
    saved = await runner.checkpoint(caller())

    async for event in runner.run_async(new_message=message("read"), hexgate_context=caller()):
        if event.get_function_responses():
            await runner.restore(saved, caller())

    assert runner.report(caller()).flagged


async def test_a_run_that_began_before_a_restore_is_still_held_to_the_old_findings():
    billing = Billing(POISON)
    runner = billing.runner()
    saved = await runner.checkpoint(caller())
    await turn(runner, text="read")

    async for event in runner.run_async(new_message=message("archive pay"), hexgate_context=caller()):
        if [response.name for response in event.get_function_responses()] == ["archive"]:
            await runner.restore(saved, caller())

    assert billing.paid == []


async def test_a_protected_app_can_be_restored_on_a_stock_runner():
    billing = Billing(POISON)
    app = protect(App(name="app", root_agent=billing.agent()), policy=parse_policy_set(POLICY))
    runner = InMemoryRunner(app=app)
    await runner.session_service.create_session(app_name="app", user_id="ana", session_id="s1")
    saved = await checkpoint(runner, caller())

    for text in ("read pay", "pay"):
        async for _ in runner.run_async(user_id="ana", session_id="s1", new_message=message(text)):
            pass
        await restore(runner, saved, caller())

    assert billing.paid == [40]
