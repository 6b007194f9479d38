import pytest

from hexgate.signing import SigningKey
from tests.server.running import Ops, Server, eventually


def test_an_approval_is_the_token_holders_and_lets_the_call_run(server, ops, each_store):
    held, dana = ops.holds("v2"), server.person(roles=["lead"])
    assert [each["args"] for each in dana.get("/api/approvals").json()["approvals"]] == [{"text": "v2"}]

    done = dana.post(f"/api/approvals/{held}/approve", json={"reason": "fine", "user": "eli"}).json()
    ops.resumes(held)

    assert (done["answered_by"], done["answer_reason"], ops.ran) == ("dana", "fine", [("deploy", "v2")])
    assert dana.post(f"/api/approvals/{held}/deny").status_code == 409


def test_neither_the_requester_nor_an_admin_without_the_role_can_approve(server, ops):
    path = f"/api/approvals/{ops.holds()}/approve"

    assert server.person("ana", roles=["lead"]).post(path).status_code == 403
    assert server.person(admin=True).post(path, json={"roles": ["lead"]}).status_code == 403
    assert len(ops.runner.control.requests()) == 1


def test_a_denials_reason_reaches_the_model(server, ops):
    server.person(roles=["lead"]).post(f"/api/approvals/{ops.holds()}/deny", json={"reason": "not today"})

    assert "not today" in ops.does("deploy")[0]
    assert ops.ran == []


def test_only_an_admin_bans_and_lifts(server, ops):
    admin, other, ban = server.person(admin=True), server.person("eli"), {"kind": "tool", "name": "read"}

    assert other.post("/api/bans", json=ban).status_code == 403
    assert admin.post("/api/bans", json=ban | {"duration": "1h"}).json()["by"] == "dana"
    assert other.delete("/api/bans", params=ban).status_code == 403
    assert "is banned" in ops.does("read")[0]
    assert [admin.delete("/api/bans", params=ban).status_code for _ in range(2)] == [204, 404]
    assert ops.does("read") == ["done"]


@pytest.mark.parametrize("path", ["/api/decisions", "/api/activity"])
def test_a_misspelt_filter_is_refused(server, ops, path):
    ops.does("read")

    answer = server.person().get(path, params={"usr": "bo"})

    assert answer.status_code == 400 and "'usr'" in answer.text


def test_budgets_the_matrix_and_explanations_are_served(server, ops):
    ops.does("read", "read")
    client = server.person()

    assert [(each["used"], each["max"]) for each in client.get("/api/budgets").json()["budgets"]] == [
        ("2", "5000")
    ]
    assert client.get("/api/matrix?agent=ops").json()["tools"]["wipe"]["operator"]["outcomes"] == ["deny"]
    explained = client.post("/api/explain?agent=ops", json={"tool": "deploy", "roles": ["operator"]}).json()
    assert (explained["outcome"], explained["line"]) == ("approval_required", 7)


def test_activity_counts_each_outcome_and_names_the_refused_tools(server, ops):
    ops.does("read", "read", "wipe")

    found = server.person().get("/api/activity?period=1h").json()

    assert [sum(step[name] for step in found["steps"]) for name in ("allow", "deny")] == [2, 1]
    assert found["refused"] == [{"tool": "wipe", "allow": 0, "approval_required": 0, "deny": 1}]


def test_bad_input_gets_a_message_and_never_a_crash(server, ops, each_store):
    ops.does("read")
    client = server.person(admin=True)
    queries = ["outcome=maybe", "limit=0", "limit=501", "before=" + "9" * 5000, "since=yesterday", "limit=²"]
    bodies = [
        b"[]",
        b"\xff",
        b'{"kind": "user", "name": 5}',
        b'{"kind": "user", "name": "a", "duration": "x"}',
    ]
    calls = [{}, {"tool": "read", "roles": [1]}, {"tool": "read", "args": "[" * 500 + "]" * 500}]

    refused = [client.get(f"/api/decisions?{query}") for query in queries]
    refused += [client.post("/api/bans", content=body) for body in bodies]
    refused += [client.post("/api/explain?agent=ops", json=each) for each in calls]
    refused += [client.get(path) for path in ("/api/policy?agent=../x", "/api/approvals?status=%00")]

    assert [(each.status_code, "error" in each.json()) for each in refused] == [(400, True)] * len(refused)
    for odd in ("%00", "%ff", "'%20OR%201=1", "%25s%3F"):
        assert client.get(f"/api/decisions?user={odd}&since=0001-01-01").json()["decisions"] == []
        assert client.get(f"/sessions/timeline?user={odd}&session={odd}").status_code == 200
        assert {client.get(f"/api/{kind}/{odd}").status_code for kind in ("decisions", "approvals")} == {404}


def checked(server, client):
    before = eventually(lambda: client.get("/api/log").json()["checked"])
    client.post("/controls/check")
    return eventually(lambda: (state := client.get("/api/log").json())["checked"] != before and state)


@pytest.mark.parametrize("damage", ["replace(line, '\"deny\"', '\"allow\"')", "substr(line, 1, 200)"])
def test_a_changed_record_is_reported_on_every_page(server, ops, damage):
    ops.does("wipe", "read")
    client = server.person()
    assert checked(server, client)["status"] == "verified"

    sql = f'UPDATE hexgate_records SET line = {damage} WHERE line LIKE \'%"outcome":"deny"%\''
    ops.runner.control.store.write(lambda tx: tx.execute(sql))

    assert checked(server, client)["status"] == "failed"
    assert "The log does not verify" in client.get("/decisions").text


def test_another_hosts_records_verify_only_once_its_key_is_pinned(server, policy_file):
    key = SigningKey()
    Ops(signing_key=key).does("read")
    assert key.did in checked(server, server.person())["problem"]

    pinned = Server(writers=[key.did])
    try:
        assert checked(pinned, pinned.person())["status"] == "verified"
    finally:
        pinned.stop()


def test_a_policy_that_does_not_load_is_shown_with_its_fault(server, policy_file):
    policy_file.write_text("roles:\n  operator:\n    tols: {}\n")

    assert "unknown-key" in server.person().get("/policy").text


def test_a_misspelt_name_is_refused_and_changes_nothing(server, policy_file):
    client = server.person(admin=True)

    answers = {
        "'for'": client.post("/api/bans", json={"kind": "user", "name": "ana", "for": "1h"}),
        "'arguments'": client.post("/api/explain?agent=ops", json={"tool": "read", "arguments": {}}),
        "'agnet'": client.get("/api/matrix?agnet=ops"),
        "'state'": client.get("/api/approvals?state=denied"),
        "'session_id'": client.get("/api/timeline?user=ana&session_id=s1"),
        "'user'": client.get("/api/budgets?user=ana"),
        "spent, all": client.get("/api/approvals?status=expired"),
    }

    for named, answer in answers.items():
        assert (answer.status_code, named in answer.text) == (400, True), named
    assert server.services.control.bans() == []
