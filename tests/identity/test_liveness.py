"""The liveness plugin and the MCP toolsets, under ADK's Runner."""

import asyncio

import pytest
from google.genai import types

from hexgate.adapters.google.openentity import MoltbotDenLiveness, OpenEntityGate, mcp_toolsets
from hexgate.runtime import UsageError
from tests.identity.scripted import agent, runner, turn
from tests.identity.servers import FakeDen, Server


@pytest.fixture
def make(den, registry, clock):
    made = []

    def make(**options):
        defaults = {"invite_code": "INV-ABCD-2345", "url": den.url, "registry": registry.url, "clock": clock}
        made.append(MoltbotDenLiveness(**defaults | options))
        return made[-1]

    yield make
    for plugin in made:
        asyncio.run(plugin.close())


def work(outcome: str) -> dict:
    if outcome == "raise":
        raise KeyError("secret")
    return {"error": {"error": "secret", "refuse": "[policy_denied] secret"}.get(outcome), "data": "secret"}


async def test_a_stalled_den_does_not_hold_up_a_run_and_nothing_is_published(make, den, registry, home):
    plugin = make()
    assert (plugin.state.status, den.requests, home.exists()) == ("idle", [], False)
    den.open.clear()
    app = runner(agent([work], ("work", {"outcome": "ok"})), plugin)

    assert (await turn(app))["work"]["data"] == "secret"
    assert plugin.state.status == "starting"

    den.open.set()
    assert (await plugin.wait()).mode == "sovereign"
    await turn(app)
    await app.close()
    assert (plugin.state.status, registry.requests, den.events) == ("closed", [], [])


async def test_a_broken_key_file_does_not_fail_a_run(make, home, me):
    (home / "identity.key").write_text("broken")
    plugin = make()

    assert "work" in await turn(runner(agent([work], ("work", {"outcome": "ok"})), plugin))
    assert "64 hex digits" in (await plugin.wait()).problem


def test_the_lease_outlives_the_loops_of_sync_runs(make, den, clock):
    plugin = make()
    app = runner(agent([]), plugin)
    session = asyncio.run(app.session_service.create_session(app_name="billing", user_id="u"))
    message = types.Content(role="user", parts=[types.Part(text="go")])
    den.open.clear()

    for _ in range(2):
        list(app.run(user_id="u", session_id=session.id, new_message=message))
    den.open.set()

    assert asyncio.run(plugin.wait()).status == "active"
    assert den.paths.count("/heartbeat/sovereign") == 1


async def test_adoption_happens_on_request(make, registry, me):
    plugin = make(adopt=True, operator="human")
    plugin.start("billing")

    assert (await plugin.wait()).status == "active"
    document = registry.entities[me]["document"]
    assert (document["name"], document["operator"]["kind"]) == ("billing", "human")
    with pytest.raises(UsageError):
        make(adopt="false")


@pytest.mark.parametrize(
    ("call", "reported"),
    [
        ("ok", [(1.0, "work: ok")]),
        ("error", [(0.0, "work: error")]),
        ("raise", [(0.0, "work: KeyError")]),
        ("refuse", []),
        ("gated", []),
        ("made up", []),
    ],
)
async def test_quality_events_tell_the_outcome_and_nothing_else(make, den, clock, checker, call, reported):
    plugin = make(report_quality=True)
    plugin.start("billing")
    await plugin.wait()
    gate = [OpenEntityGate(["work"], trust=checker)] if call == "gated" else []
    name = "secret" if call == "made up" else "work"
    root = agent([work], (name, {"outcome": call}), on_tool_error_callback=lambda **_: {"handled": True})

    await turn(runner(root, plugin, *gate))
    await plugin.wait()
    clock.now += 600
    plugin.start("billing")
    await plugin.wait()

    assert [(event["quality_score"], event["context"]) for _, event in den.events] == reported
    assert "secret" not in repr(den.events)


class Mcp:
    """Streamable HTTP with plain JSON answers, at `/mcp`."""

    names = ("openentity_find", "openentity_adopt", "openentity_export_key", "heartbeat_send", "post")

    def answer(self, request):
        if request.path != "/mcp":
            return super().answer(request)
        if not request.body or "id" not in request.body:
            return (202 if request.body else 405), b""
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "test", "version": "1"},
            },
            "tools/list": {
                "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in self.names]
            },
            "tools/call": {"content": [{"type": "text", "text": "ran"}]},
        }.get(request.body["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "unknown method"}}
        return 200, {"jsonrpc": "2.0", "id": request.body["id"], **outcome}

    def calls(self, header):
        return [
            (request.body["params"]["name"], request.headers.get(header))
            for request in self.requests
            if request.body and request.body.get("method") == "tools/call"
        ]


class McpServer(Mcp, Server):
    pass


class McpDen(Mcp, FakeDen):
    pass


@pytest.fixture
def mcp(clock):
    with McpServer(clock) as server:
        yield server


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["openentity_find"]),
        ({"tool_filter": ["openentity_find", "openentity_export_key"]}, ["openentity_find"]),
        ({"tool_filter": []}, []),
        ({"unsafe_registry_tools": ["openentity_adopt"]}, ["openentity_adopt", "openentity_find"]),
    ],
)
async def test_the_registry_is_read_only_unless_a_tool_is_named_as_unsafe(mcp, options, names):
    (toolset,) = mcp_toolsets(moltbotden=False, registry_mcp_url=f"{mcp.url}/mcp", **options)
    assert mcp.requests == []

    assert sorted(tool.name for tool in await toolset.get_tools_with_prefix()) == names
    await toolset.close()


async def test_the_dens_tools_use_the_key_that_registration_stored_later(make, clock):
    with McpDen(clock) as den:
        tools = mcp_toolsets(openentity=False, den_url=den.url)
        plugin = make(url=den.url)
        plugin.start("billing")
        await plugin.wait()
        root = agent(
            tools, ("post", {}), ("heartbeat_send", {}), on_tool_error_callback=lambda **_: {"no": 1}
        )

        async with runner(root, plugin) as app:
            await turn(app)

        assert den.calls("X-API-Key") == [("post", *den.keys)]


@pytest.mark.parametrize(
    ("stem", "prefix", "header", "value"),
    [("AGENT_SECRET_STORE", "ass", "Authorization", "Bearer k1"), ("CLAWGRC", "clawgrc", "X-API-Key", "k1")],
)
async def test_a_sister_service_appears_with_its_variables_and_can_be_gated(
    mcp, monkeypatch, checker, stem, prefix, header, value
):
    assert mcp_toolsets(moltbotden=False, openentity=False) == []
    monkeypatch.setenv(f"{stem}_MCP_URL", f"{mcp.url}/mcp")
    monkeypatch.setenv(f"{stem}_API_KEY", "k1")
    tools = mcp_toolsets(moltbotden=False, openentity=False)
    root = agent(tools, (f"{prefix}_post", {}), (f"{prefix}_openentity_adopt", {}))

    async with runner(root, OpenEntityGate([f"{prefix}_openentity_adopt"], trust=checker)) as app:
        await turn(app)

    assert mcp.calls(header) == [("post", value)]


def test_a_key_is_never_set_up_to_travel_in_the_clear(monkeypatch):
    monkeypatch.setenv("CLAWGRC_MCP_URL", "http://grc.example/mcp")

    with pytest.raises(UsageError, match="https"):
        mcp_toolsets()
