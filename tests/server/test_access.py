import json
import re
import time
from datetime import timedelta

import pytest

from hexgate.runtime import UsageError
from hexgate.server import api, pages
from hexgate.server.access import new_holder
from hexgate.server.address import Address
from tests.server.running import Server, new_token

ROUTES = [
    (method, re.sub(r"\{\w+\}", "x", route.path))
    for router in (api.router, *pages.ROUTERS)
    for route in router.routes
    for method in route.methods
    if route.path != "/login"
]


def test_only_health_sign_in_and_static_files_are_open(server):
    client = server.client()
    for method, path in [*ROUTES, ("GET", "/docs"), ("GET", "/api/unknown"), ("GET", "/healthz/")]:
        answer = client.request(method, path)
        if path.startswith("/api/"):
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer"), path
        else:
            assert answer.headers["location"].startswith("/login"), path
    assert [client.get(path).status_code for path in ("/healthz", "/login", "/static/console.css")] == [
        200
    ] * 3
    assert client.get("/static/%2e%2e/door.py").status_code == 404


def test_a_runners_key_reads_policy_and_nothing_else(server, policy_file):
    token = new_token("prod", runner=True)
    client = server.client(token)

    assert [path for method, path in ROUTES if client.request(method, path).status_code != 403] == [
        "/api/policy"
    ]
    assert server.client().post("/login", data={"token": token}).status_code == 401


def test_revoking_a_key_ends_it_and_its_sessions_at_once(server, each_store):
    token, other = new_token(), server.person("eli")
    client, (browser, _) = server.client(token), server.signed_in(token)
    assert client.get("/api/bans").status_code == 200

    server.services.access.revoke("dana", by="test")

    assert client.get("/api/bans").status_code == 401
    assert browser.get("/controls").status_code == 303
    assert other.get("/api/bans").status_code == 200


def test_an_expired_key_ends_with_its_session(server, monkeypatch):
    token = new_token(lasts=timedelta(minutes=1))
    browser, _ = server.signed_in(token)
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)

    assert server.client(token).get("/api/bans").status_code == 401
    assert server.services.access.holder_of(next(iter(browser.cookies.values())), session=True) is None


def test_a_link_signs_in_once_and_is_no_api_token(server):
    code = server.services.access.create_link(new_holder("dana"))
    first = server.client()

    assert server.client(code).get("/api/bans").status_code == 401
    assert "HttpOnly" in first.get("/login", params={"code": code}).headers["set-cookie"]
    assert first.get("/controls").status_code == 200
    assert server.client().get("/login", params={"code": code}).status_code == 401
    assert server.client().get("/login", params={"code": new_token()}).status_code == 401
    server.services.access.revoke("dana", by="test")
    assert first.get("/controls").status_code == 303


def test_a_cookie_does_not_open_the_api_and_is_dead_after_signing_out(server):
    browser, form = server.signed_in(new_token())
    copy = server.client()
    copy.cookies.update(dict(browser.cookies))

    assert (copy.get("/api/bans").status_code, copy.get("/controls").status_code) == (401, 200)
    browser.post("/logout", data=form)
    assert copy.get("/controls").status_code == 303


def test_signing_in_goes_on_to_this_servers_pages_only(server):
    token = new_token()

    def lands(wanted):
        return (
            server.client().post("/login", params={"next": wanted}, data={"token": token}).headers["location"]
        )

    assert lands("/decisions?tool=a%20b") == "/decisions?tool=a%20b"
    assert set(
        map(lands, ["//evil.example", "/\\evil.example", "https://evil.example", "/\t/e.example"])
    ) == {"/"}


def test_another_site_cannot_answer_for_a_signed_in_person(server, ops):
    path = f"/approvals/{ops.holds()}/approve"
    browser, form = server.signed_in(new_token(roles=["lead"]))
    _, foreign_form = server.signed_in(new_token("eli"))

    attempts = [
        browser.post(path),
        browser.post(path, data=foreign_form),
        browser.post(path, data={"csrf": "é"}),
        browser.post(path, data=form, headers={"Origin": "https://evil.example"}),
        browser.post(path, data=form, headers={"Origin": "null"}),
        browser.post(path, data=form, headers={"Origin": "http://127.0.0.1:1"}),
        browser.post(path, data=form, headers={"Sec-Fetch-Site": "same-site"}),
    ]

    assert {each.status_code for each in attempts} == {403}
    assert browser.get(path).status_code == 405
    assert len(ops.runner.control.requests()) == 1
    assert browser.post(path, data=form, headers={"Origin": server.url}).status_code == 303


def test_foreign_host_headers_are_refused(server):
    client = server.person()
    hosts = [
        "evil.example",
        "127.0.0.1.evil.example",
        "evil.example@localhost",
        "localhost/x",
        "192.0.2.1",
        "[::1",
    ]

    assert {client.get("/api/bans", headers={"Host": host}).status_code for host in hosts} == {400}
    assert client.get("/api/bans", headers={"Host": "localhost:9"}).status_code == 200
    assert client.get("/healthz", headers={"Host": "evil.example"}).status_code == 400
    assert client.get("/healthz", headers={"Host": "192.0.2.1:8484"}).status_code == 200


def test_behind_a_proxy_the_public_name_is_answered_and_the_cookie_is_secure():
    server = Server(url="https://Console.example:443/")
    try:
        headers = {"Host": "console.example", "Origin": "https://console.example"}
        answer = server.client().post("/login", data={"token": new_token()}, headers=headers)
    finally:
        server.stop()

    assert re.match(r"__Host-hexgate=.*; Secure", answer.headers["set-cookie"])
    with pytest.raises(UsageError, match="https"):
        Address.of("0.0.0.0", 80, url="http://console.example")
    with pytest.raises(UsageError, match="would leak"):
        Address.of("192.0.2.1", 80)


def test_every_answer_carries_the_content_policy(server):
    client = server.client()
    for answer in (
        client.get("/login"),
        client.get("/api/bans"),
        client.get("/", headers={"Host": "a.example"}),
    ):
        assert answer.headers["content-security-policy"].startswith("default-src 'none'")
        assert answer.headers["cache-control"] == "no-store"


def test_a_large_body_is_refused_whether_or_not_it_declares_its_size(server):
    for content in (b"x" * 70_000, iter([b"x" * 10_000] * 7)):
        assert server.client().post("/login", content=content).status_code == 413


def test_the_keys_command_makes_lists_and_revokes_and_stores_no_token(cli, server):
    made = json.loads(cli("keys", "create", "dana", "--role", "lead", "--json").stdout)
    client = server.client(made["token"])

    assert client.get("/api/bans").status_code == 200
    stored = server.services.control.store.read(lambda tx: "".join(tx.iterdump()))
    assert made["id"] in stored and made["token"][4:] not in stored
    assert re.search(rf"{made['id']} +person +dana .* lead", cli("keys", "list").stdout)
    assert [cli("keys", "revoke", made["id"]).returncode for _ in range(2)] == [0, 1]
    assert client.get("/api/bans").status_code == 401
    kinds = [record["kind"] for record in server.services.control.audit.records()]
    assert kinds == ["token_created", "token_revoked"]


@pytest.mark.parametrize(
    "options",
    [
        {"name": ""},
        {"name": "a\u202eb"},
        {"roles": ["a,b"]},
        {"runner": True, "admin": True},
        {"agents": ["a"]},
    ],
)
def test_a_key_that_makes_no_sense_is_refused(options):
    with pytest.raises(UsageError):
        new_holder(**{"name": "dana"} | options)
