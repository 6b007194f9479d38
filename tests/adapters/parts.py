"""Toolsets, local servers and short forms that the adapter's tests share."""

import contextlib
import http.server
import json
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

from google.adk.tools import BaseTool, FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

from hexgate.testing import call
from tests.support.agents import records

ALLOW_ALL = "default_policy: {mode: allow}"


def allowing(*names):
    return "tools: " + json.dumps({name: {"mode": "allow"} for name in names})


def constrained(tool, constraint):
    return "tools: " + json.dumps({tool: {"mode": "allow", "constraints": [constraint]}})


def decisions(runner):
    return [(each["tool"], each["outcome"]) for each in records(runner)]


def is_refusal(result):
    return "[policy_denied]" in str(result)


def transfer(target):
    return call("transfer_to_agent", agent_name=target)


def texts(events):
    return [part.text for event in events if event.content for part in event.content.parts or () if part.text]


def calls_in(events):
    return [each for event in events for each in event.get_function_calls()]


def answer(asked, **response):
    reply = types.FunctionResponse(id=asked.id, name=asked.name, response=response)
    return types.Content(role="user", parts=[types.Part(function_response=reply)])


class ListToolset(BaseToolset):
    def __init__(self, functions, **options):
        super().__init__(**options)
        self.functions = functions

    async def get_tools(self, readonly_context=None):
        return [each if isinstance(each, BaseTool) else FunctionTool(each) for each in self.functions]


@contextlib.asynccontextmanager
async def mcp_toolset(folder, *, use_mcp_resources=False, **tools):
    """A real MCP server with these tools, each given as the properties of its schema."""
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
    from mcp import StdioServerParameters

    def offer(**tools):
        listed = [
            {"name": name, "description": name, "inputSchema": {"type": "object", "properties": properties}}
            for name, properties in tools.items()
        ]
        (folder / "tools.json").write_text(json.dumps(listed))

    def calls():
        return [json.loads(line) for line in (folder / "calls.jsonl").read_text().splitlines()]

    offer(**tools)
    (folder / "calls.jsonl").touch()
    script = Path(__file__).with_name("mcp_server.py")
    process = StdioServerParameters(command=sys.executable, args=["-S", str(script), str(folder)])
    connection = StdioConnectionParams(server_params=process, timeout=30)
    toolset = McpToolset(connection_params=connection, use_mcp_resources=use_mcp_resources)
    try:
        yield SimpleNamespace(toolset=toolset, offer=offer, calls=calls)
    finally:
        await toolset.close()


@contextlib.contextmanager
def http_server(respond):
    """The URL of a loopback server that answers each POST or PATCH with `respond(handler, body)`, as JSON."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = respond(self, json.loads(body or "null"))
            data = b"" if reply is None else json.dumps(reply).encode()
            self.send_response(200 if data else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def do_PATCH(self):
            self.do_POST()

        def log_message(self, *ignored):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def openapi_toolset(**query):
    """A real endpoint with one operation, `act`, which takes these query parameters."""
    parameters = [{"name": name, "in": "query", "schema": schema} for name, schema in query.items()]
    with openapi_operation(parameters=parameters) as server:
        yield server


@contextlib.contextmanager
def openapi_operation(path="/act", method="post", **fields):
    """A real endpoint with one operation, `act`, which has these fields."""
    from google.adk.tools.openapi_tool import OpenAPIToolset

    paths, bodies = [], []
    with http_server(lambda handler, body: paths.append(handler.path) or bodies.append(body) or {}) as url:
        operation = {"operationId": "act", "responses": {"200": {"description": "done"}}, **fields}
        spec = {
            "openapi": "3.0.0",
            "info": {"title": "test", "version": "1"},
            "servers": [{"url": url}],
            "paths": {path: {method: operation}},
        }
        # ADK refuses loopback by default, and the only server in this spec is the one above.
        yield SimpleNamespace(
            toolset=OpenAPIToolset(spec_dict=spec, allow_private_network_access=True),
            paths=paths,
            bodies=bodies,
        )
