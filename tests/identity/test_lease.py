import asyncio
import json
import threading

import pytest

from hexgate.identity import IdentityError
from hexgate.identity.credentials import PUBLIC_DEN, Credentials
from hexgate.identity.den import DenSettings, default_agent_id
from hexgate.identity.lease import Lease
from hexgate.identity.wire import DAY, timestamp
from hexgate.runtime import UsageError
from tests.identity.servers import DROP

INVITE = "INV-ABCD-2345"
REGISTER = ["/agents/register"]
BIND = ["/entity/openentity/bind/challenge", "/entity/openentity/bind/verify"]
RENEW = ["/heartbeat/challenge", "/heartbeat/sovereign"]
WAIT = 30


@pytest.fixture
def make(den, clock):
    made = []

    def make(*, fallback=True, **settings):
        settings = DenSettings(**{"url": den.url, "invite_code": INVITE} | settings)
        made.append(Lease(settings, heartbeat_fallback=fallback, clock=clock))
        return made[-1]

    yield make
    for lease in made:
        lease.close()
        lease.wait(WAIT)


@pytest.fixture
def step(clock):
    def step(lease, app="billing"):
        """Move the clock to the next attempt, and let it happen."""
        clock.now = lease.state.next_attempt or clock.now
        lease.start(app)
        return lease.wait(WAIT)

    return step


def test_the_first_pass_registers_binds_and_renews(make, step, den, me, home, clock):
    state = step(make())

    assert den.paths == REGISTER + BIND + RENEW
    assert (state.status, state.mode, state.eid, state.agent_id) == (
        "active",
        "sovereign",
        me,
        default_agent_id("billing", me),
    )
    assert (state.lease_until, state.next_attempt) == (clock() + 7 * DAY, clock() + 6 * 3600)
    stored = json.loads((home / "moltbotden.json").read_text())
    assert (stored["version"], [entry["api_key"] for entry in stored["agents"].values()]) == (
        1,
        list(den.keys),
    )
    assert (home / "moltbotden.json").stat().st_mode & 0o777 == 0o600
    assert "den_" not in repr(state)


def test_later_passes_and_restarts_only_renew(make, step, den, clock):
    lease = make()
    step(lease)
    den.requests.clear()
    clock.now += 6 * 3600 - 1
    lease.start("billing")
    lease.wait(WAIT)
    assert den.paths == []

    step(lease)
    step(make())

    assert den.paths == RENEW * 2


def test_the_thread_renews_with_no_run_to_prompt_it(make, step, den, clock, monkeypatch):
    monkeypatch.setattr("hexgate.identity.lease._LONGEST_WAIT", 0.005)
    step(make())
    den.reached.clear()
    clock.now += 6 * 3600

    assert den.reached.wait(WAIT)


def test_workers_that_start_together_register_once(make, den):
    leases = [make() for _ in range(3)]
    for lease in leases:
        lease.start("billing")

    assert [lease.wait(WAIT).status for lease in leases] == ["active"] * 3
    assert len(den.keys) == 1


def test_a_key_in_the_environment_skips_registration_and_is_not_stored(make, step, den, home, monkeypatch):
    den.keys["from_env"] = "agent"
    monkeypatch.setenv("MOLTBOTDEN_API_KEY", "from_env")

    assert (step(make()).status, den.paths) == ("active", BIND + RENEW)
    assert "from_env" not in (home / "moltbotden.json").read_text()


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_solver_answers_the_question(make, step, den, kind):
    def solve(question):
        return {den.question: den.solution}[question]

    async def solve_later(question):
        await asyncio.sleep(0)
        return solve(question)

    assert step(make(invite_code=None, challenge_solver=solve if kind == "sync" else solve_later)).mode


@pytest.mark.parametrize(
    ("solver", "problem"),
    [
        (None, "pass challenge_solver="),
        (lambda question: "Paris", "10 to 2,000"),
        (lambda question: "It is surely Lyon.", "400"),
        (lambda question: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_an_unanswered_question_backs_off(make, step, solver, problem):
    state = step(make(invite_code=None, challenge_solver=solver))

    assert state.status == "retrying"
    assert problem in state.problem


@pytest.mark.parametrize("path", RENEW)
@pytest.mark.parametrize("status", [400, 401, 404, 409, 422, 503])
def test_a_refused_signed_path_falls_back_and_is_tried_again(make, step, den, path, status):
    den.script(path, status)
    lease = make()

    state = step(lease)
    assert (state.mode, state.lease_until, den.paths[-1]) == ("heartbeat", None, "/heartbeat")
    assert str(status) in state.problem
    assert (step(lease).mode, lease.state.problem, len(den.keys)) == ("sovereign", None, 1)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        *((path, status) for path in RENEW for status in (302, 429, 500, 502, DROP)),
        *((path, status) for path in BIND for status in (401, 409, 503)),
        *((REGISTER[0], status) for status in (403, 409, 500, 201)),
    ],
)
def test_other_failures_back_off_without_falling_back(make, step, den, path, status):
    den.script(path, status)
    lease = make()

    assert (step(lease).status, step(lease).status) == ("retrying", "active")
    assert "/heartbeat" not in den.paths


@pytest.mark.parametrize(
    "answer",
    [
        {"sovereign_lease_until": None, "lease_zeroed_reason": "unbound"},
        {"sovereign_lease_until": "2020-01-01T00:00:00Z"},
        {"sovereign_lease_until": "2099-01-01T00:00:00Z", "success": False},
        {"sovereign_lease_until": "2099-01-01T00:00:00Z", "eid": "did:key:other"},
    ],
)
def test_a_200_that_grants_no_lease_is_not_a_lease(make, step, den, answer):
    den.script(RENEW[1], 200, answer)

    state = step(make())

    assert (state.mode, state.lease_until) == ("heartbeat", None)


def test_a_short_lease_is_renewed_halfway(make, step, den, clock):
    den.script(RENEW[1], 200, {"sovereign_lease_until": timestamp(clock() + 3600).replace("Z", ".000+00:00")})

    assert step(make()).next_attempt == clock() + 1800


def test_the_fallback_can_be_forbidden(make, step, den):
    lease = make(fallback=False)
    step(lease)
    den.skew = 3600

    assert step(lease).status == "retrying"
    assert "/heartbeat" not in den.paths


def test_the_den_cannot_choose_the_audience(make, step, den):
    den.audience = "did:web:bank.example"

    assert step(make()).status == "retrying"
    assert den.requests[-1].body["audience"] == "did:web:moltbotden.com"


def test_back_off_doubles_with_jitter_and_resets(make, step, den, clock):
    den.script(RENEW[0], 500, times=9)
    lease = make()

    delays = [step(lease).next_attempt - clock() for _ in range(9)]

    shares = [
        d / plain for d, plain in zip(delays, [30, 60, 120, 240, 480, 960, 1800, 1800, 1800], strict=True)
    ]
    assert all(0.79 < share < 1.21 for share in shares)
    assert len(set(shares)) > 1
    assert max(delays) <= 1800
    assert step(lease).failures == 0


@pytest.mark.parametrize(
    ("headers", "delay"),
    [
        ({"Retry-After": "4000"}, 4000),
        ({"Retry-After": "9" * 400}, DAY),
        ({"Retry-After": "Fri, 01 Jan 2027 01:00:00 GMT", "Date": "Fri, 01 Jan 2027 00:00:00 GMT"}, 3600),
        ({"Retry-After": "soon"}, 30),
    ],
)
def test_retry_after_is_obeyed(make, step, den, clock, headers, delay):
    den.script(RENEW[0], 429, headers=headers)

    assert step(make()).next_attempt - clock() == pytest.approx(delay, abs=6.01)


@pytest.mark.parametrize(("path", "status"), [(REGISTER[0], 429), (BIND[1], 403), (RENEW[1], 403)])
def test_a_final_refusal_stops_for_good(make, step, den, clock, path, status):
    den.script(path, status)
    lease = make()
    step(lease)
    clock.now += DAY

    assert (step(lease).status, den.paths[-1], den.paths.count(path)) == ("stopped", path, 1)


def test_a_rejected_stored_key_is_replaced_once(make, step, den):
    lease = make()
    step(lease)
    den.keys.clear()
    assert (step(lease).mode, list(den.keys)) == ("sovereign", [lease.api_key])

    den.keys.clear()

    assert (step(lease).status, den.paths.count(REGISTER[0])) == ("stopped", 2)


def test_a_rejected_key_from_the_environment_stops(make, step, den, monkeypatch):
    monkeypatch.setenv("MOLTBOTDEN_API_KEY", "wrong")

    assert (step(make()).status, den.paths) == ("stopped", BIND[:1])


@pytest.mark.parametrize("content", ["{", '{"agents": []}', '{"version": 2}'])
def test_damaged_credentials_are_not_read_as_empty(make, step, den, home, me, content):
    (home / "moltbotden.json").write_text(content)

    assert "moltbotden.json" in step(make()).problem
    assert (den.paths, (home / "moltbotden.json").read_text()) == ([], content)


def test_a_key_that_could_not_be_saved_is_saved_later(make, step, den, monkeypatch):
    def full(*args):
        raise IdentityError("the disk is full")

    lease = make()
    with monkeypatch.context() as patch:
        patch.setattr("hexgate.identity.credentials.write_private", full)
        assert step(lease).status == "retrying"

    assert step(lease).status == "active"
    assert [Credentials("billing", den.url).read()["api_key"]] == list(den.keys)


@pytest.mark.parametrize("stored", [{"api_key": "k"}, {"agents": {"billing": {"api_key": "k"}}}])
def test_the_vendors_layouts_are_read_and_kept_for_the_public_den_only(home, me, stored):
    (home / "moltbotden.json").write_text(json.dumps(stored), "utf-8-sig")
    with Credentials("billing", "https://den.example").editing() as entry:
        assert entry == {}
        entry["api_key"] = "other"

    assert Credentials("billing", PUBLIC_DEN).read() == {"api_key": "k"}


def test_closing_during_registration_keeps_the_key_and_sends_nothing_more(make, den):
    den.open.clear()
    lease, others = make(), set(threading.enumerate())
    lease.start("billing")
    den.reached.wait(WAIT)
    (thread,) = (thread for thread in set(threading.enumerate()) - others if thread.name == "hexgate-lease")
    lease.close()
    den.open.set()
    thread.join(WAIT)

    assert (thread.is_alive(), lease.state.status, den.paths) == (False, "closed", REGISTER)
    assert Credentials("billing", den.url).read()["api_key"] in den.keys


def test_quality_events_are_spread_over_the_hour_and_capped(make, step, den, clock):
    lease = make()
    step(lease)
    start = clock()
    for _ in range(720):
        lease.report("refund", None)
        lease.wait(WAIT)
        clock.now += 5

    assert len(den.events) == 25
    assert den.events[-1][0] - start > 3400


@pytest.mark.parametrize(
    ("app", "stem"), [("My App!", "my-app"), ("日本", "adk-agent"), ("a" * 29 + "_b", "a" * 29)]
)
def test_the_default_agent_id_is_always_valid(app, stem):
    assert DenSettings(agent_id=default_agent_id(app, "did:key:x")).agent_id[:-7] == stem


@pytest.mark.parametrize(
    "settings", [{"agent_id": "a--b"}, {"invite_code": "INV-0000-1111"}, {"url": "http://den.example"}]
)
def test_bad_settings_fail_at_once(settings):
    with pytest.raises(UsageError):
        DenSettings(**settings)
