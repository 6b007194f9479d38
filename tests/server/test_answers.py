from tests.flow.office import EVE, READ, Office, send
from tests.flow.test_allowances import held, sink
from tests.server.running import new_token


async def test_a_quorum_allows_a_value_through_the_api_and_the_console(server):
    office, control, request = await held(sink("args: [to], quorum: 2"))
    api, path = server.person("dana"), f"/approvals/{request.id}"
    browser, form = server.signed_in(new_token("eli"))

    assert api.post(f"/api{path}/approve", json={"allow_values": EVE}).status_code == 400
    assert api.post(f"/api{path}/approve", json={"allow_values": [EVE]}).json()["status"] == "pending"
    assert api.post(f"/api{path}/approve").status_code == 403
    page = browser.get(path).text
    assert "(1 of 2)" in page and f'name="allow_value_1" value="{EVE}"' in page
    browser.post(f"{path}/approve", data=form | {"allow_value_1": EVE})
    await office.ask("More.", send(EVE, body="2"))
    assert office.sent == [EVE]

    assert ">Revoke<" in browser.get(path).text
    browser.post(f"{path}/deny", data=form | {"allow_value_1": EVE})
    assert control.request(request.id).status == "denied"


async def test_the_requester_withdraws_and_only_the_requester_confirms(server):
    _, control, request = await held()
    browser, form = server.signed_in(new_token("ana"))
    page = browser.get(f"/approvals/{request.id}").text
    assert ">Withdraw<" in page and ">Approve<" not in page
    browser.post(f"/approvals/{request.id}/deny", data=form)

    await Office(sink("args: [cc], confirm: true")).ask("Go.", READ, send("a", cc=EVE))
    (request,) = control.requests()
    assert server.person("dana").post(f"/api/approvals/{request.id}/approve").status_code == 403
    browser.post(f"/approvals/{request.id}/approve", data=form)
    assert control.request(request.id).answered_by == "ana"
