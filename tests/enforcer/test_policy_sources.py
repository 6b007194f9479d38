"""Which policy is in force, as its file changes or its server misbehaves. Nothing here opens a socket."""

import os
import time
from pathlib import Path

import pytest

from hexgate import PolicyError
from hexgate.enforcer.assembly import find_policy
from hexgate.identity.errors import ServiceError
from hexgate.remote import served_policy
from hexgate.remote.signed_policy import PolicyUnavailableError, Publication
from hexgate.signing import SigningKey, sign_statement
from tests.policy.asking import error, load
from tests.server.running import eventually

OPEN, SHUT = "tools: {t: {mode: allow}}", "tools: {t: {mode: deny}}"
UNFIT = OPEN + "\nguards: {absent: {enabled: true}}"
KEY = SigningKey()
DAY = 86_400


def accept(policy):
    if policy.tree.guards:
        raise error("[")


def find(given=None, *, shadow=False):
    return find_policy(given, agent="ops", api_key=None, accept=accept, shadow=shadow)


def allows(source, *roles):
    return source.policy.plan(roles, "t").possible


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def test_a_broken_link_to_an_agents_policy_does_not_fall_back_to_the_shared_one():
    write("policy.yaml", OPEN)
    Path("policies").mkdir()
    Path("policies/ops.yaml").symlink_to("../unmounted/ops.yaml")

    with pytest.raises(PolicyError, match=r"ops\.yaml: error\[unreadable\]"):
        find()


def test_a_policy_that_does_not_fit_the_runner_is_refused_however_it_is_given():
    write("policy.yaml", UNFIT)
    for given in (None, "policy.yaml", load(UNFIT)):
        with pytest.raises(PolicyError):
            find(given)


async def test_each_edit_applies_and_one_that_is_broken_or_unfit_is_logged_once(caplog):
    write("policy.yaml", SHUT)
    source = find()

    for text, allowed in ((UNFIT, False), (OPEN, True), ("[", True), (SHUT, False)):
        write("policy.yaml", text)
        assert [await source.refresh(), await source.refresh(), allows(source)] == [None, None, allowed]
    assert len(caplog.records) == 2


async def test_an_edit_applies_after_the_process_changes_its_folder(monkeypatch):
    write("roles/default.yaml", OPEN)
    source = find("roles")
    monkeypatch.chdir("roles")

    write("default.yaml", SHUT)
    await source.refresh()

    assert not allows(source)


@pytest.mark.parametrize(
    "change",
    [
        lambda: write("roles/admin.yaml", SHUT),
        lambda: write("roles/new.yaml", "forbid: [{tools: [t]}]"),
        lambda: os.remove("roles/admin.yaml"),
        lambda: os.rename("roles/admin.yaml", "roles/owner.yaml"),
    ],
    ids=["edited", "added", "removed", "renamed"],
)
async def test_any_change_to_a_folder_of_linked_role_files_applies(change):
    write("granted", OPEN)
    write("roles/viewer.yaml", "")
    Path("roles/admin.yaml").symlink_to("../granted")
    source = find("roles")
    assert allows(source, "admin")

    change()
    await source.refresh()

    assert not allows(source, "admin")


class Server:
    """Answers in place of the transport. `polls` makes the source ask once, as its thread would."""

    def __init__(self):
        self.now, self.sources, self.etags = 1_800_000_000, [], []
        self.offers(SHUT, 5)

    def offers(self, text, version, *, age=0, folder=False):
        self.answer = Publication("ops", version, self.now - age, folder, (("a.yaml", text),)).signed(KEY)

    def fails(self, status=503):
        self.answer = ServiceError(f"it answered {status}", status=status)

    def request(self, url, body, headers):
        self.etags.append(headers.get("If-None-Match"))
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    def start(self, **options):
        source = find(**options)
        self.sources.append(source)
        return source

    def polls(self, source):
        source._poll()
        return allows(source)


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setattr(served_policy, "request", server.request)
    monkeypatch.setattr(time, "time", lambda: server.now)
    settings = {"API_URL": "http://127.0.0.1", "API_KEY": "k", "PUBLIC_KEY": KEY.did, "POLICY_REFRESH": "1h"}
    for name, value in settings.items():
        monkeypatch.setenv(f"HEXGATE_{name}", value)
    yield server
    for source in server.sources:
        source.close()


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_local_policy_comes_before_the_server(server, monkeypatch, by_variable):
    server.offers(OPEN, 5)
    Path("local.yaml").write_text(SHUT)
    if by_variable:
        monkeypatch.setenv("HEXGATE_LOCAL_POLICY", "local.yaml")

    assert not allows(find(None if by_variable else "local.yaml"))


def test_a_replayed_policy_does_not_undo_a_later_one(server):
    server.offers(OPEN, 5)
    source, replayed = server.start(), server.answer
    server.offers(SHUT, 6)
    assert not server.polls(source)

    server.answer = replayed
    assert not server.polls(source)
    assert not allows(server.start())


def test_of_two_policies_with_one_version_only_a_later_signature_wins(server):
    source = server.start()
    for age, allowed in ((1, False), (0, False), (-1, True)):
        server.offers(OPEN, 5, age=age)
        assert server.polls(source) is allowed


@pytest.mark.parametrize("unusable", [UNFIT, "["], ids=["unfit", "broken"])
def test_a_version_that_cannot_be_used_still_shuts_out_those_before_it(server, unusable):
    source = server.start()
    for text, version in ((unusable, 7), (OPEN, 6)):
        server.offers(text, version)
        assert not server.polls(source)


def test_the_same_text_as_a_role_file_is_another_policy(server):
    server.offers(OPEN, 5)
    source = server.start()
    server.offers(OPEN, 6, folder=True)

    assert not server.polls(source)


def test_a_policy_in_a_newer_format_is_refused(server):
    fields = {name: value for name, value in server.answer.items() if name != "signature"}
    server.answer = sign_statement(KEY, "policy", fields | {"v": 2})

    with pytest.raises(PolicyUnavailableError, match="format 2"):
        server.start()


def test_a_stale_policy_starts_only_a_runner_that_enforces_nothing(server):
    server.offers(OPEN, 5, age=DAY + 1)
    with pytest.raises(PolicyUnavailableError, match=r"clock is far behind.*MAX_AGE \(1d\)"):
        server.start()

    assert allows(server.start(shadow=True))


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize("status", [304, 503])
def test_no_runner_starts_without_a_policy(server, status, shadow):
    server.fails(status)
    with pytest.raises(PolicyUnavailableError, match=f"answered {status}$"):
        server.start(shadow=shadow)


@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_key_does_not_start_on_a_kept_policy(server, status):
    server.start()
    server.fails(status)
    with pytest.raises(PolicyUnavailableError, match=f"answered {status}$"):
        server.start()


@pytest.mark.parametrize("status", [304, 503])
async def test_runs_stop_when_the_policy_passes_its_age_and_resume_with_a_new_signature(server, status):
    source = server.start()
    server.fails(status)
    server.now += DAY
    assert await source.refresh() is None

    server.now += 1
    assert "too old" in await source.refresh()
    asked = len(server.etags)
    assert "too old" in await source.refresh()
    assert len(server.etags) == asked

    server.offers(SHUT, 5)
    server.polls(source)
    assert await source.refresh() is None


async def test_a_process_that_was_suspended_gets_the_current_policy_before_it_runs(server):
    server.offers(OPEN, 5)
    source = server.start()
    server.fails()
    server.polls(source)
    server.offers(OPEN, 5)
    server.polls(source)
    server.now += 2 * DAY
    server.offers(SHUT, 6)

    assert (await source.refresh(), allows(source)) == (None, False)


async def test_a_closed_runner_that_is_used_again_follows_the_server_again(server):
    server.offers(OPEN, 5)
    source = server.start()
    source.close()
    server.offers(SHUT, 6)

    await source.refresh()

    assert source._tried.wait(10) and not allows(source)


async def test_a_forked_runner_follows_the_server(server, monkeypatch):
    server.offers(OPEN, 5)
    source = server.start()
    monkeypatch.setattr(source._thread, "is_alive", lambda: False)
    server.offers(SHUT, 6)

    await source.refresh()

    assert source._tried.wait(10) and not allows(source)


def test_the_server_is_followed_between_runs(server, monkeypatch):
    monkeypatch.setattr(served_policy.random, "uniform", lambda *_: 1e-6)
    server.offers(OPEN, 5)
    source = server.start()

    server.offers(SHUT, 6)

    assert eventually(lambda: not allows(source), seconds=5)


def test_a_new_signature_is_asked_for_long_before_the_policy_is_too_old(server, caplog):
    source = server.start()
    server.fails(304)
    server.polls(source)
    assert not caplog.records

    server.now += DAY // 50
    server.polls(source)
    server.polls(source)

    assert server.etags == [None, 'W/"5"', None, None]
    assert caplog.text.count("was not refreshed") == 1


def test_a_lagging_process_does_not_overwrite_the_later_policy_that_another_kept(server):
    lagging = server.start()
    server.offers(SHUT, 7)
    server.start()
    server.offers(OPEN, 6)
    server.polls(lagging)
    server.fails()

    assert not allows(server.start())


def test_a_kept_policy_is_ignored_once_its_key_is_no_longer_pinned(server, monkeypatch, caplog):
    server.start()
    server.fails()
    monkeypatch.setenv("HEXGATE_PUBLIC_KEY", SigningKey().did)

    with pytest.raises(PolicyUnavailableError):
        server.start()
    assert "not a pinned key" in caplog.text
