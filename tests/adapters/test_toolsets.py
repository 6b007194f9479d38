"""Tools that come from elsewhere, calls that come broken, and what coverage says of each part."""

import asyncio
import contextlib

import pytest
from google.adk.agents import BaseAgent, LlmAgent
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.tools import AgentTool, google_search

from hexgate.runtime import get_current_context
from hexgate.testing import call, tool_results
from tests.adapters.parts import (
    ALLOW_ALL,
    ListToolset,
    allowing,
    constrained,
    decisions,
    http_server,
    mcp_toolset,
)
from tests.support.agents import caller, records, runner_for, scripted, turn


def reader(done, name, **options):
    def read_file() -> None:
        done.append(name)

    return ListToolset([read_file], **options)


def offered(request):
    return [each.name for tool in request.config.tools or () for each in tool.function_declarations or ()]


async def test_a_tool_that_a_server_adds_later_is_denied_and_closing_reaches_the_server(tmp_path):
    async with mcp_toolset(tmp_path, look={}) as server:
        root = scripted("root", call("look"), tools=[server.toolset])
        async with runner_for(root, allowing("look")) as runner:
            await turn(runner)
            server.offer(look={}, wipe={})
            root.model.steps = [call("wipe")]
            await turn(runner)

        assert (tmp_path / "closed").exists()
    assert offered(root.model.requests[-1]) == ["look", "wipe"]
    assert server.calls() == [["look", {}]]
    assert decisions(runner) == [("look", "allow"), ("wipe", "deny")]


async def test_prefixes_keep_two_tools_of_one_name_apart(done):
    tools = [reader(done, name, tool_name_prefix=name) for name in ("docs", "vault")]
    root = scripted("root", call("vault_read_file"), call("docs_read_file"), tools=tools)

    await turn(runner_for(root, allowing("docs_read_file", "read_file")))

    assert done == ["docs"]


async def test_a_name_that_two_tools_share_is_refused_and_reported(done):
    root = scripted("root", call("read_file"), tools=[reader(done, "docs"), reader(done, "vault")])
    runner = runner_for(root, allowing("read_file"))

    assert "two different tools" in tool_results(await turn(runner))[0]
    assert done == []
    assert [each.governed for each in runner.coverage() if each.name == "read_file"] == ["refused"]


async def test_an_invented_tool_is_a_recorded_refusal(act):
    runner = runner_for(scripted("root", call("invented"), tools=[act]), ALLOW_ALL)

    assert "no such tool" in tool_results(await turn(runner))[0]
    assert decisions(runner) == [("invented", "deny")]


async def test_two_callers_of_one_server_each_see_their_own_tools_and_send_their_own_token(tmp_path, done):
    from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams

    def respond(handler, request):
        if "id" not in request:
            return None
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "t", "version": "1"},
            },
            "tools/list": {
                "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("read", "write")]
            },
            "tools/call": {"content": []},
        }.get(request["method"])
        if request["method"] == "tools/call":
            done.append((request["params"]["name"], handler.headers["Authorization"]))
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown method"}}
        return {"jsonrpc": "2.0", "id": request["id"], **reply}

    tokens = {"ana": "canary-of-ana", "bo": "canary-of-bo"}
    policy = "roles: {reader: {tools: {read: {mode: allow}}}, writer: {tools: {write: {mode: allow}}}}"
    with http_server(respond) as url:
        toolset = McpToolset(
            connection_params=StreamableHTTPConnectionParams(url=url, timeout=30),
            header_provider=lambda context: {"Authorization": tokens[get_current_context().user_id]},
        )
        root = scripted("root", lambda request: list(map(call, offered(request))), tools=[toolset])
        async with runner_for(root, policy, hide_forbidden_tools=True) as runner:
            events = await asyncio.gather(
                turn(runner, caller("reader")), turn(runner, caller("writer", user="bo"))
            )

    assert sorted(done) == [("read", tokens["ana"]), ("write", tokens["bo"])]
    assert sorted(decisions(runner)) == [("read", "allow"), ("write", "allow")]
    assert "canary" not in repr([events, runner.session_service.sessions, records(runner, None)])


@pytest.mark.parametrize("sent", ['{"env": "de', "{}", ""])
async def test_broken_or_empty_arguments_from_litellm_never_run_on_an_unsafe_default(done, sent):
    from google.adk.models.lite_llm import LiteLlm

    def restart(env: str = "prod") -> None:
        done.append(env)

    replies = [
        {"tool_calls": [{"id": "1", "type": "function", "function": {"name": "restart", "arguments": sent}}]}
    ]

    def respond(handler, request):
        said = {"role": "assistant", **(replies.pop() if replies else {"content": "Done."})}
        return {
            "id": "1",
            "model": "test",
            "choices": [{"index": 0, "message": said, "finish_reason": "stop"}],
        }

    with http_server(respond) as url, contextlib.suppress(ValueError):
        root = LlmAgent(
            name="root", model=LiteLlm("openai/test", api_base=url, api_key="none"), tools=[restart]
        )
        runner = runner_for(root, constrained("restart", 'args.env != "prod"'))
        await turn(runner)

    assert replies == [] and done == []
    assert records(runner, outcome="deny") or records(runner, "model_error")


async def test_coverage_says_how_each_part_is_governed_and_for_whom(act, scale):
    helper = scripted("helper", tools=[google_search], code_executor=UnsafeLocalCodeExecutor())
    tools = [act, AgentTool(helper), ListToolset([scale], tool_name_prefix="ops")]
    root = scripted("root", tools=tools, sub_agents=[BaseAgent(name="remote")])
    runner = runner_for(
        root, "roles: {admin: {default_policy: {mode: allow}}, guest: {tools: {act: {mode: allow}}}}"
    )
    await turn(runner)

    report = {(each.kind, each.name): each for each in runner.coverage()}

    everyone = ("admin", "guest")
    assert {key: (each.governed, each.roles) for key, each in report.items()} == {
        ("agent", "root"): ("each_call", everyone),
        ("tool", "act"): ("each_call", everyone),
        ("agent_tool", "helper"): ("each_call", ("admin",)),
        ("agent", "helper"): ("each_call", everyone),
        ("built_in", "google_search"): ("offer", ("admin",)),
        ("code", "code_execution"): ("each_call", ("admin",)),
        ("toolset", "ops"): ("each_call", everyone),
        ("tool", "ops_scale"): ("each_call", ("admin",)),
        ("opaque_agent", "remote"): ("entry", everyone),
    }
    assert "arguments cannot be checked" in str(report["built_in", "google_search"])
