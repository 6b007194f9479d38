from hexgate import Control
from hexgate.enforcer.reports import chain_status
from hexgate.integrity import sessions
from hexgate.integrity import sql as rows
from hexgate.signing import SigningKey
from tests.audit.logs import sql, verify
from tests.integrity.billing import POISON, Billing
from tests.support.agents import caller, message, records, turn


async def test_a_second_restore_does_not_free_a_run_that_read_the_injection():
    billing = Billing(POISON)
    runner = billing.runner()
    saved = await runner.checkpoint(caller())
    await turn(runner, text="read")

    async for event in runner.run_async(new_message=message("archive pay"), hexgate_context=caller()):
        if [response.name for response in event.get_function_responses()] == ["archive"]:
            await runner.restore(saved, caller())
            await runner.restore(saved, caller())

    assert billing.paid == []


async def test_each_restore_is_counted_and_sealed_with_its_session_and_what_it_cleared():
    runner = Billing(POISON).runner()
    await turn(runner, text="read")
    saved = await runner.checkpoint(caller())

    await runner.restore(saved, caller())
    await runner.restore(saved, caller())

    assert (
        verify(Control(signing_key=SigningKey()), public_keys=runner.control.audit.public_key).unsealed == 0
    )
    assert [(each["session"], each["findings_cleared"]) for each in records(runner, "restore")] == [
        ("s1", 0)
    ] * 2
    counts = runner.report(caller()).counts
    assert (counts["restores"], counts["checkpoints"]) == (2, 1)


async def test_a_log_that_was_wiped_from_under_its_sessions_is_not_called_empty():
    runner = Billing().runner()
    await turn(runner, text="read")

    sql(runner.control, "DELETE FROM hexgate_records")
    sql(runner.control, "DELETE FROM hexgate_chains")

    assert chain_status(runner.control).status == "broken"


async def test_a_restore_keeps_the_account_of_what_the_session_taught_the_baselines():
    billing = Billing()
    runner = billing.runner()
    saved = await runner.checkpoint(caller())
    await turn(runner, text="archive")
    taught = taught_by(runner)

    await runner.restore(saved, caller())

    assert taught_by(runner) == taught != {}


def taught_by(runner):
    (state,) = runner.control.store.read(lambda tx: rows.newest_sessions(tx, "s1", None, None, False, 1))
    return sessions.parse(state).taught
