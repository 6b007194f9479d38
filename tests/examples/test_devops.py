import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from google.adk.sessions import InMemorySessionService

from examples import devops_google
from hexgate import HexgateContext
from hexgate.adapters.google import HexgateRunner
from hexgate.testing import tool_results
from tests.support.agents import message

ROOT = Path(__file__).parents[2]


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """Runs the example on a cluster of its own, out of reach of a developer's .env, and gives what it printed."""
    shutil.copytree(ROOT / "policies", tmp_path / "policies")
    monkeypatch.setattr(devops_google, "ROOT", tmp_path)
    monkeypatch.setattr(
        devops_google, "cluster", {key: dict(state) for key, state in devops_google.cluster.items()}
    )

    def run(*arguments):
        devops_google.main(list(arguments))
        return capsys.readouterr().out

    return run


def verdicts(output):
    return re.findall(r"(?m)^  (ALLOWED|DENIED|HELD)", output)


def test_an_operator_is_allowed_denied_and_held(example):
    output = example()

    assert "scripted model" in output
    assert verdicts(output) == ["ALLOWED", "ALLOWED", "ALLOWED", "DENIED", "HELD"]
    assert "[policy_denied] Tool 'restart_service'" in output
    assert devops_google.cluster["checkout", "staging"] == {"replicas": 6, "restarts": 1}
    assert devops_google.cluster["checkout", "prod"]["restarts"] == 0
    assert devops_google.cluster["search", "staging"]["replicas"] == 2


@pytest.mark.parametrize(("role", "allowed"), [("nobody", 0), ("viewer", 1), ("admin", 5)])
def test_each_role_gets_what_the_policy_gives(example, role, allowed):
    assert verdicts(example("--role", role)).count("ALLOWED") == allowed


async def test_it_runs_inside_a_running_loop_as_in_a_notebook(example):
    assert "DENIED" in verdicts(example())


@pytest.mark.parametrize("api_key", [None, "unused"])
async def test_the_policy_is_found_by_the_agents_name(example, monkeypatch, api_key):
    if api_key:
        monkeypatch.setenv("HEXGATE_API_KEY", api_key)
    sessions = InMemorySessionService()
    await sessions.create_session(app_name="devops", user_id="ana", session_id="s")
    runner = HexgateRunner(agent=devops_google.devops_agent, app_name="devops", session_service=sessions)
    viewer = HexgateContext(user_id="ana", session_id="s", user_roles=["viewer"])

    first, *rest = tool_results(
        [event async for event in runner.run_async(new_message=message(), hexgate_context=viewer)]
    )

    assert "lines" in first
    assert [result.split()[0] for result in rest] == ["[policy_denied]"] * 4


class OpenAI(BaseHTTPRequestHandler):
    """Restarts checkout in prod and in staging, and then answers."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers["Authorization"], request))
        reply = {"role": "assistant", "content": "Prod was refused."}
        if request["messages"][-1]["role"] != "tool":
            arguments = {env: json.dumps({"service": "checkout", "env": env}) for env in ("prod", "staging")}
            functions = {
                env: {"name": "restart_service", "arguments": text} for env, text in arguments.items()
            }
            calls = [
                {"id": env, "type": "function", "function": function} for env, function in functions.items()
            ]
            reply = {"role": "assistant", "content": None, "tool_calls": calls}
        choice = {"index": 0, "message": reply, "finish_reason": "stop"}
        body = json.dumps(
            {"id": "1", "object": "chat.completion", "model": "gpt-4o", "choices": [choice]}
        ).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_with_a_key_in_dotenv_litellm_drives_it_and_gets_the_refusal(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), OpenAI) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for folder in ("examples", "policies"):
            shutil.copytree(ROOT / folder, tmp_path / folder)
        Path(".env").write_bytes(b"\xef\xbb\xbfOPENAI_API_KEY=test-key\r\n")
        url = f"http://127.0.0.1:{server.server_port}/v1"
        # In production mode LiteLLM does not look for a .env of its own.
        settings = {"OPENAI_API_BASE": url, "OPENAI_BASE_URL": url, "LITELLM_MODE": "PRODUCTION"}
        command = [sys.executable, "examples/devops_google.py", "--prompt", "Restart checkout everywhere."]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=180)
        server.shutdown()

    assert done.returncode == 0, done.stderr
    (key, first), (_, second) = server.requests
    assert (key, first["model"]) == ("Bearer test-key", "gpt-4o")
    results = {each["tool_call_id"]: each["content"] for each in second["messages"] if each["role"] == "tool"}
    assert "[policy_denied]" in results["prod"]
    after = done.stdout.partition("Cluster after")[2]
    assert re.search(r"checkout +staging +replicas=2 restarts=1", after)
    assert re.search(r"checkout +prod +replicas=4 restarts=0", after)
