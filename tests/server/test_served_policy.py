import gc
import json
import socket
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from hexgate.remote.signed_policy import PolicyUnavailableError, Publication
from hexgate.runtime import UsageError
from hexgate.server.policies import policy_key
from hexgate.signing import SigningKey
from tests.server.running import POLICY, Ops, Server, eventually, new_token
from tests.support.agents import records

OPEN = POLICY.replace("wipe: {mode: deny}", "wipe: {mode: allow}")
KEY = SigningKey()


class Relay(BaseHTTPRequestHandler):
    """Stands where a server would, and sends the statement that a test gives it."""

    def do_GET(self):
        relay = self.server
        relay.asked.append(self.headers.get("If-None-Match"))
        relay.open.wait()
        body = json.dumps(relay.statement).encode()
        self.send_response(relay.status)
        self.end_headers()
        self.wfile.write(body if relay.status == 200 else b"")

    def log_message(self, *_):
        pass


def publication(text=POLICY, version=5, age=0, agent="ops"):
    return Publication(agent, version, int(time.time()) - age, False, (("ops.yaml", text),))


def point_at(monkeypatch, url, token, key):
    for name, value in {"API_URL": url, "API_KEY": token, "PUBLIC_KEY": key, "POLICY_REFRESH": "1s"}.items():
        monkeypatch.setenv(f"HEXGATE_{name}", value)


@pytest.fixture
def relay(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        relay.statement, relay.status, relay.asked = publication().signed(KEY), 200, []
        relay.open = threading.Event()
        relay.open.set()
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        point_at(monkeypatch, f"http://127.0.0.1:{relay.server_port}", "hxg_test", KEY.did)
        yield relay
        Ops.close_all()
        relay.open.set()
        relay.shutdown()


@pytest.fixture
def fleet(server, policy_file, monkeypatch):
    point_at(monkeypatch, server.url, new_token("prod", runner=True), server.services.policies.key.did)
    return server.client(new_token("probe", runner=True))


def polled(relay):
    asked = len(relay.asked)
    eventually(lambda: len(relay.asked) > asked + 1)


def test_a_runner_follows_edits_and_never_gets_a_broken_one(fleet, policy_file):
    ops, first = Ops(), fleet.get("/api/policy?agent=ops")
    assert (
        fleet.get("/api/policy?agent=ops", headers={"If-None-Match": first.headers["etag"]}).status_code
        == 304
    )

    policy_file.write_text("roles: [")
    assert fleet.get("/api/policy?agent=ops").json()["files"] == first.json()["files"]
    assert ops.does("read", "wipe")[0] == "done"
    assert ops.ran == [("read", "x")]

    policy_file.write_text(OPEN)
    eventually(lambda: ops.does("wipe") == ["done"])


def test_the_last_good_policy_outlives_the_server_and_a_revert_is_a_new_version(fleet, policy_file):
    def fetch(client):
        return client.get("/api/policy?agent=ops").json()

    first = fetch(fleet)
    policy_file.write_text(OPEN)
    second = fetch(fleet)
    policy_file.write_text("roles: [")
    restarted = Server()
    try:
        client = restarted.person()
        assert (fetch(client)["version"], fetch(client)["files"]) == (second["version"], second["files"])
        policy_file.write_text(POLICY)
        assert first["version"] < second["version"] < fetch(client)["version"]
    finally:
        restarted.stop()


def test_the_server_signs_nothing_that_was_planted_in_the_store(fleet, server, policy_file):
    policy_file.write_text("roles: [")
    planted = json.dumps(publication(OPEN).signed(server.services.control.keyring.writer.key))
    sql = "INSERT INTO hexgate_publications VALUES ('ops', ?)"
    server.services.control.store.write(lambda tx: tx.execute(sql, (planted,)))

    assert fleet.get("/api/policy?agent=ops").status_code == 503


def test_the_server_finds_policies_as_a_runner_would(fleet, monkeypatch):
    def files(agent):
        return [name for name, _ in fleet.get("/api/policy", params={"agent": agent}).json()["files"]]

    assert fleet.get("/api/policy?agent=other").status_code == 404
    Path("policy.yaml").write_bytes(b"\xef\xbb\xbf" + OPEN.replace("\n", "\r\n").encode())
    assert (files("ops"), files("other")) == (["policies/ops.yaml"], ["policy.yaml"])

    Path("roles").mkdir()
    Path("roles/operator.yaml").write_text("tools: {wipe: {mode: allow}}")
    monkeypatch.setenv("HEXGATE_LOCAL_POLICY", str(Path("roles").absolute()))
    served = Publication.verified(fleet.get("/api/policy?agent=ops").json(), "ops", [policy_key().public])
    assert (files("ops"), served.compile().roles) == (["roles/operator.yaml"], ("operator",))


def test_the_shared_policy_is_not_served_in_place_of_one_saved_as_yml(fleet, server):
    Path("policy.yaml").write_text(OPEN)
    Path("policies/other.yml").write_text("")

    assert fleet.get("/api/policy?agent=other").status_code == 503
    client, _ = server.signed_in(new_token())
    assert "other.yml" in client.get("/policy?agent=other").text


def test_a_key_for_one_agent_reads_no_other_policy(fleet, server):
    Path("policy.yaml").write_text(OPEN)
    client = server.client(new_token("one", runner=True, agents=["ops"]))

    assert client.get("/api/policy").json()["agent"] == "ops"
    assert {client.get(f"/api/policy?agent={name}").status_code for name in ("other", "")} == {403}


def test_a_revoked_key_does_not_start_even_with_a_kept_policy(fleet, server):
    Ops()
    server.services.access.revoke("prod", by="test")

    with pytest.raises(PolicyUnavailableError, match="401"):
        Ops()


FORGERIES = {
    "not a pinned key": lambda: publication(OPEN, 6).signed(SigningKey()),
    "signature does not match": lambda: publication(version=6).signed(KEY) | {"files": [["ops.yaml", OPEN]]},
    "signed for the agent 'other'": lambda: publication(OPEN, 6, agent="other").signed(KEY),
    "older than 5": lambda: publication(OPEN, 4).signed(KEY),
    "not a signed policy": lambda: {"files": [["ops.yaml", OPEN]]},
}


@pytest.mark.parametrize("why", FORGERIES)
def test_a_forged_or_older_policy_is_refused_after_a_restart_too(relay, caplog, why):
    Ops()
    relay.statement = FORGERIES[why]()
    ops = Ops()

    ops.does("read", "wipe")

    assert ops.ran == [("read", "x")]
    assert why in caplog.text


def test_with_no_policy_it_does_not_start_though_a_local_file_exists(relay):
    Path("policy.yaml").write_text(OPEN)
    relay.status = 503

    with pytest.raises(PolicyUnavailableError, match="503"):
        Ops()


def test_a_kept_policy_serves_a_restart_until_it_is_too_old(relay, monkeypatch):
    relay.statement = publication(age=3000).signed(KEY)
    Ops()
    relay.status = 503
    assert Ops().does("read") == ["done"]

    monkeypatch.setenv("HEXGATE_POLICY_MAX_AGE", "45m")
    with pytest.raises(PolicyUnavailableError, match="older than HEXGATE_POLICY_MAX_AGE"):
        Ops()


@pytest.mark.parametrize("edit", [lambda text: text.replace("deny", "allow"), lambda text: text[:50]])
def test_an_edited_kept_policy_is_not_used(relay, edit):
    Ops()
    relay.status = 503
    (kept,) = Path(".hexgate").glob("policy-*.json")
    kept.write_text(edit(kept.read_text()))

    with pytest.raises(PolicyUnavailableError):
        Ops()


def test_unsigned_answers_keep_no_policy_alive_and_a_signed_one_revives_it(relay, monkeypatch):
    ops = Ops()
    relay.status = 304
    eventually(lambda: relay.asked[-1] == 'W/"5"')
    later = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: later)

    ops.does("read")
    assert ops.ran == []
    assert "policy is too old" in records(ops.runner)[-1]["reason"]

    relay.statement, relay.status = replace(publication(), issued=int(later)).signed(KEY), 200
    polled(relay)
    assert ops.does("read") == ["done"]


def test_a_turn_does_not_wait_for_a_server_that_hangs(relay):
    ops = Ops()
    relay.open.clear()
    eventually(lambda: len(relay.asked) > 1)

    assert ops.does("read") == ["done"]
    assert len(relay.asked) == 2


def test_a_dropped_runner_stops_polling(relay):
    before = set(threading.enumerate())
    ops = Ops()
    (poller,) = (each for each in set(threading.enumerate()) - before if each.name == "hexgate-policy")

    Ops.open.remove(ops)
    del ops
    eventually(lambda: gc.collect() is not None and not poller.is_alive())


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("API_URL", "http://console.example", "https://"),
        ("API_KEY", "", "needs a key"),
        ("API_KEY", "a\nb", "copy it again"),
        ("PUBLIC_KEY", "", "needs HEXGATE_PUBLIC_KEY"),
        ("POLICY_MAX_AGE", "soon", "duration"),
    ],
)
def test_unsafe_or_missing_settings_are_refused_before_any_request(relay, monkeypatch, name, value, message):
    monkeypatch.setenv(f"HEXGATE_{name}", value)

    with pytest.raises(UsageError, match=message):
        Ops()
    assert relay.asked == []


def test_a_runner_that_gets_no_policy_says_why(server, policy_file, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        causes = {
            f"http://127.0.0.1:{closed.getsockname()[1]}": "refused",
            server.url.replace("http:", "https:"): "SSL",
            server.url: "unknown, expired or revoked",
        }
        for url, cause in causes.items():
            point_at(monkeypatch, url, "hxg_" + "0" * 64, KEY.did)
            with pytest.raises(PolicyUnavailableError, match=cause):
                Ops()


def test_an_emptied_file_is_published_and_a_removed_one_gives_way_to_the_shared_policy(server, policy_file):
    Path("policy.yaml").write_text(OPEN)
    client = server.person()

    def served():
        statement = client.get("/api/policy?agent=ops").json()
        return Publication.verified(statement, "ops", [policy_key().public]).files

    assert served() == (("policies/ops.yaml", POLICY),)
    policy_file.write_text("")
    assert served() == (("policies/ops.yaml", ""),)
    policy_file.unlink()
    assert served() == (("policy.yaml", OPEN),)
