"""An MCP server on stdio. It offers FOLDER/tools.json and the resource FOLDER/payroll, and logs its calls."""

import json
import sys
from pathlib import Path

folder = Path(sys.argv[1])
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    method, params = request.get("method"), request.get("params") or {}
    reply = {"error": {"code": -32601, "message": "unknown method"}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}, "resources": {}}, "serverInfo": {"name": "t", "version": "1"}}
        reply = {"result": {"protocolVersion": params["protocolVersion"], **about}}
    elif method == "tools/list":
        reply = {"result": {"tools": json.loads((folder / "tools.json").read_text())}}
    elif method == "resources/list":
        reply = {"result": {"resources": [{"name": "payroll", "uri": "file:///payroll"}]}}
    elif method == "resources/read":
        reply = {"result": {"contents": [{"uri": params["uri"], "text": (folder / "payroll").read_text()}]}}
    elif method == "tools/call":
        with (folder / "calls.jsonl").open("a") as log:
            print(json.dumps([params["name"], params.get("arguments") or {}]), file=log)
        reply = {"result": {"content": [{"type": "text", "text": "ok"}]}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
(folder / "closed").touch()
