"""Each route and each command, tried for what one tenant can see or change of another."""

import asyncio
import json
import re
from pathlib import Path
from types import SimpleNamespace

import click
import pytest
from click.testing import CliRunner

from hexgate import Control
from hexgate.audit import VerificationError, verify_export
from hexgate.audit.lines import record_id
from hexgate.cli.shell import main
from hexgate.runtime import HexgateContext
from hexgate.server import api, pages
from hexgate.server.tenancy import OPEN_TO_TENANTS
from hexgate.testing import call
from tests.approvals.shop import Shop, ask, refund
from tests.server.running import Server, eventually, new_token

POLICY = """\
tools:
  lookup: {mode: allow, limits: [{calls: 9, per: args.order}]}  # as globex asked
  refund: {mode: approval_required, approvers: [lead]}
"""
# Everything that is not acme's has one of these words in it.
FOREIGN = re.compile("globex|inhouse")
ROUTES = [
    (method, route)
    for router in (api.router, *pages.ROUTERS)
    for route in router.routes
    for method in route.methods
    if route.path not in ("/login", "/logout")
]


@pytest.fixture
def world(each_store):
    Path("policy.yaml").write_text(POLICY)
    runner = Shop().runner(None)
    control, held, decided = runner.control, {}, {}

    async def fill():
        for word, tenant in {"acme": "acme", "globex": "globex", "inhouse": None}.items():
            who = HexgateContext(user_id="ana", session_id="s1", tenant=tenant)
            await ask(runner, call("lookup", order=f"{word}-order"), refund(note=f"{word}-note"), context=who)
            held[word] = control.requests()[0].id
            decided[word] = record_id(next(control.audit.records(kind="decision", newest_first=True)))
            control.ban(user="eve", reason=f"{word}-ban", tenant=tenant)
            new_token("kim", roles=[f"{word}-role"], tenant=tenant)
        await runner.close()

    asyncio.run(fill())
    return SimpleNamespace(held=held, decided=decided, control=Control())


@pytest.fixture
def server(world):
    running = Server()
    eventually(lambda: not running.services.catch_up())
    yield running
    running.stop()


def foreign_state(control):
    found = (*control.requests(None), *control.bans())
    return [each for each in found if each.tenant != "acme"]


def test_no_route_shows_or_changes_what_is_not_the_tokens_tenants(world, server):
    client = server.person(roles=["lead"], admin=True, tenant="acme")
    before, closed = foreign_state(world.control), set()
    for method, route in ROUTES:
        for word, asked in (("globex", {}), ("inhouse", {"tenant": ""}), ("globex", {"tenant": "globex"})):
            ids = {"request_id": world.held[word], "record_id": world.decided[word], "verb": "approve"}
            path = re.sub(r"\{(\w+)\}", lambda found, ids=ids: ids.get(found[1], "x"), route.path)
            ban = {"kind": "user", "name": "eve", **asked}
            query = {"user": "ana", "session": "s1"} if "timeline" in path else {}
            query = ban if method == "DELETE" or "lift" in path else query
            query = {"answered": world.held[word]} if path == "/approvals" else query
            body = {} if method == "GET" else {"json" if path.startswith("/api") else "data": ban}
            answer = client.request(method, path, params=query | asked, **body)

            assert answer.status_code < 500, path
            assert not FOREIGN.search(answer.text), path
            if route.endpoint not in OPEN_TO_TENANTS:
                assert answer.status_code == 403, path
                closed.add(route.path)
            elif "{" in route.path:
                assert answer.status_code in (403, 404), path

    assert foreign_state(world.control) == before
    assert closed >= {"/api/policy", "/api/matrix", "/api/explain", "/api/log", "/policy", "/controls/check"}


def test_a_tenant_sees_its_own_and_staff_see_all_or_the_one_that_they_name(world, server):
    acme, staff = server.person(roles=["lead"], tenant="acme"), server.person()
    lists = [
        "/approvals",
        "/decisions",
        "/controls",
        "/api/approvals",
        "/api/decisions",
        "/api/bans",
        "/api/budgets",
    ]
    for path in lists:
        assert "acme-" in acme.get(path).text, path
        assert set(FOREIGN.findall(staff.get(path).text)) == {"globex", "inhouse"}, path
        assert set(FOREIGN.findall(staff.get(path, params={"tenant": "globex"}).text)) == {"globex"}, path
    for path in ("/sessions/timeline", "/api/timeline"):
        assert "acme-order" in acme.get(f"{path}?user=ana&session=s1").text
        assert set(FOREIGN.findall(staff.get(f"{path}?user=ana&session=s1").text)) == {"inhouse"}
    own = acme.get(f"/decisions/{world.decided['acme']}").text
    assert "acme-note" in own and not FOREIGN.search(own)
    assert '<span class="count">1</span>' in acme.get("/approvals").text
    assert sum(step["approval_required"] for step in acme.get("/api/activity").json()["steps"]) == 1
    assert acme.post(f"/api/approvals/{world.held['acme']}/approve").json()["status"] == "approved"


def test_a_browser_session_keeps_its_tokens_tenant(world, server):
    browser, form = server.signed_in(new_token(admin=True, tenant="acme"))
    browser.post("/controls/ban", data=form | {"kind": "tool", "name": "refund"})

    assert [ban.tenant for ban in world.control.bans() if ban.kind == "tool"] == ["acme"]
    assert browser.get("/policy").status_code == 403
    assert browser.post("/logout", data=form).status_code == 303


def run(*words):
    return CliRunner().invoke(main, words)


def commands_with_tenant(group=main, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands_with_tenant(command, (*path, name))
        elif any(each.name == "tenant" for each in command.params):
            yield " ".join((*path, name))


def test_no_command_with_a_tenant_shows_or_changes_another(world):
    other, before = world.held["globex"], foreign_state(world.control)
    shows_own = {
        **dict.fromkeys(["bans", "approvals list", "audit list", "audit export", "keys list", "report"], ""),
        "keys create": "lee --json",
        "keys revoke": "kim --json",
        "ban": "--user bob",
    }
    others = {
        "unban": ("--user eve", 0),
        "explain": ("refund", 0),
        "learn": ("", 0),
        "replay": ("", 0),
        "approvals show": (other, 2),
        "approvals approve": (f"{other} --as dana --role lead", 1),
        "approvals deny": (f"{other} --as dana --role lead", 1),
    }
    assert set(commands_with_tenant()) >= {*shows_own, *others}
    for name, (words, status) in ({name: (words, 0) for name, words in shows_own.items()} | others).items():
        done = run(*name.split(), *words.split(), "--tenant", "acme")

        assert done.exit_code == status, (name, done.output)
        assert not FOREIGN.search(done.output), name
        assert name in others or "acme" in done.output, name
    for name in commands_with_tenant():
        assert "tenant must be" in run(*name.split(), "--tenant", "").output, name

    assert foreign_state(world.control) == before
    assert [each["tenant"] for each in json.loads(run("keys", "list", "--json").stdout)] == [
        "globex",
        None,
        "acme",
    ]


def test_a_tenants_export_verifies_until_it_is_changed(world):
    file, log = Path("acme.jsonl"), world.control.audit
    with file.open("wb") as out:
        written = log.export(out, tenant="acme")
    lines = file.read_bytes().splitlines(keepends=True)

    assert written.records == len(list(log.records(tenant="acme"))) == len(lines) - 1
    assert verify_export(file, public_keys=log.public_key).tenant == "acme"
    for changed in (
        lines[1:],
        lines[:-1],
        [lines[1], lines[0], *lines[2:]],
        [each.replace(b"ana", b"bob") for each in lines],
    ):
        file.write_bytes(b"".join(changed))
        with pytest.raises(VerificationError):
            verify_export(file, public_keys=log.public_key)
