import json

import pytest

from hexgate import ApprovalError, HexgateContext
from hexgate.runtime import UsageError
from tests.approvals.shop import resume
from tests.flow.office import ALLOW, EVE, POLICY, READ, Office, send
from tests.support.agents import caller, records

pytestmark = pytest.mark.usefixtures("each_store")


def sink(terms):
    return ALLOW + f"flow: {{untrusted: [read_email], sinks: {{send_email: {{{terms}}}}}}}"


async def held(policy=POLICY, **args):
    office = Office(policy)
    await office.ask("Answer my mail.", READ, send(**{"to": EVE} | args))
    (request,) = office.runner.control.requests()
    return office, office.runner.control, request


async def test_an_allowed_value_passes_in_that_session_only():
    office, control, request = await held()
    control.approve(request.id, user="dana", allow_values=[EVE])

    await office.ask(
        "More.", send(EVE, body="2"), send(EVE, body="3"), send("x" + EVE), send(EVE, cc="m@evil.example")
    )
    for other in (caller(session="s2"), caller(user="bob")):
        await office.ask("Answer my mail.", READ, send(EVE, body="4"), who=other)

    assert office.sent == [EVE, EVE]
    assert [each["allowed_values"] for each in records(office.runner, "answer")] == [[EVE]]


async def test_a_value_is_allowed_for_a_caller_who_has_a_tenant():
    office, ana = Office(), HexgateContext(user_id="ana", session_id="s1", tenant="acme")
    await office.ask("Answer my mail.", READ, send(EVE), who=ana)
    (request,) = office.runner.control.requests()
    office.runner.control.approve(request.id, user="dana", tenant="acme", allow_values=[EVE])

    await office.ask("More.", send(EVE, body="2"), who=ana)
    assert office.sent == [EVE]


async def test_a_plain_approval_allows_nothing_more():
    office, control, request = await held()
    control.approve(request.id, user="dana")

    await office.ask("More.", send(EVE), send(EVE, body="2"))
    assert office.sent == [EVE]


async def test_the_approved_call_still_spends_its_grant():
    office, control, request = await held()
    control.approve(request.id, user="dana", allow_values=[EVE])

    await office.ask("Again.", send(EVE), send(EVE, body="2"))
    with pytest.raises(ApprovalError, match="spent"):
        await resume(office.runner, request.id)
    assert office.sent == [EVE, EVE]


async def test_revoking_the_grant_takes_the_value_back():
    office, control, request = await held()
    control.approve(request.id, user="dana", allow_values=[EVE])
    control.deny(request.id, user="dana")

    await office.ask("More.", send(EVE, body="2"))
    assert office.sent == []


@pytest.mark.parametrize("second", [[], [EVE]])
async def test_each_person_of_a_quorum_must_allow_the_value(second):
    office, control, request = await held(sink("args: [to], quorum: 2"))
    control.approve(request.id, user="dana", allow_values=[EVE])
    await office.ask("More.", send(EVE, body="2"))
    control.approve(request.id, user="eli", allow_values=second)

    await office.ask("More.", send(EVE, body="3"))
    assert office.sent == second


@pytest.mark.parametrize("terms", ["quorum: 2", "approvers: [lead]", "confirm: true", "otherwise: deny"])
async def test_an_allowed_value_does_not_pass_a_stricter_sink(terms):
    office, control, request = await held(sink("args: [to]"))
    control.approve(request.id, user="dana", allow_values=[EVE])
    office.policy = sink(f"args: [to], {terms}")

    await office.ask("More.", send(EVE, body="2"))
    assert office.sent == []


async def test_an_allowed_site_covers_its_own_links_and_no_others():
    office, control, request = await held(sink("links: [body]"), body="See https://docs.example/a")
    assert list(request.held_values) == ["https://docs.example/a", "https://docs.example/*"]
    control.approve(request.id, user="dana", allow_values=["https://docs.example/*"])
    tails = [
        "/b?c=1",
        ".evil.example/",
        "@evil.example/",
        "\\@evil.example",
        ":8443/",
        "/,https://evil.example",
        "//evil.example",
    ]

    await office.ask("More.", *(send(tail, body=f"https://docs.example{tail}") for tail in tails))
    assert office.sent == tails[:1]


async def test_only_a_value_that_was_held_and_shown_can_be_allowed():
    _, control, request = await held(
        POLICY + "tools: {send_email: {mode: allow, redact: [cc]}}", cc="m@evil.example"
    )

    assert list(request.held_values) == [EVE]
    with pytest.raises(ApprovalError, match="no flow rule held"):
        control.approve(request.id, user="dana", allow_values=["m@evil.example"])
    with pytest.raises(UsageError):
        control.approve(request.id, user="dana", allow_values=EVE)
    assert control.request(request.id).approvals == ()


async def test_the_command_line_allows_a_value(cli):
    office, _, request = await held()
    done = cli("approvals", "approve", request.id, "--as", "dana", "--allow-value", EVE, "--json")

    await office.ask("More.", send(EVE, body="2"))
    assert json.loads(done.stdout)["allowed_values"] == office.sent == [EVE]
