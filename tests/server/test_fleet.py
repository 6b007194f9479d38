import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.server.running import POLICY, eventually, new_token


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(*arguments, **options):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-m", *arguments], **pipes, **options)
            )
            stack.callback(process.terminate)
            return process

        yield start


def serve(start):
    server = start("hexgate", "serve", "--port", "0")
    link = next(line.strip() for line in server.stdout if "/login?code=" in line)
    return server, link, link.partition("/login")[0]


def ask(worker, tool):
    print(tool, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def test_serve_works_in_an_empty_folder_and_its_empty_pages_say_what_to_do(start):
    _, link, url = serve(start)
    hints = {
        "approvals": "mode: approval_required",
        "decisions": "HexgateRunner",
        "sessions": "HexgateRunner",
        "policy": "hexgate init",
        "controls": "limits:",
    }

    with httpx.Client(follow_redirects=True, timeout=20) as browser:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/decisions", str(browser.get(link).url))
        for page, hint in hints.items():
            assert hint in browser.get(f"{url}/{page}").text


def test_an_edit_a_ban_and_an_approval_reach_two_runners_on_postgres(
    start, cli, postgres, policy_file, monkeypatch
):
    monkeypatch.setenv("HEXGATE_STORE", postgres.new_database())
    server, _, url = serve(start)
    settings = dict(line.split("=") for line in cli("keys", "create", "prod", "--runner").stdout.splitlines())
    settings |= {"HEXGATE_API_URL": url, "HEXGATE_POLICY_REFRESH": "1s"}
    workers = []
    for user in ("ana", "bo"):
        Path(user).mkdir()
        environment = os.environ | settings | {"HEXGATE_HOME": ".hexgate"}
        workers.append(start("tests.server.worker", user, cwd=user, env=environment))
    token = new_token(roles=["lead"], admin=True)

    def both(tool):
        return {ask(worker, tool).split()[0] for worker in workers}

    assert (both("read"), both("wipe"), both("deploy")) == (
        {"done"},
        {"[policy_denied]"},
        {"[approval_required]"},
    )
    policy_file.write_text(POLICY.replace("deny", "allow"))
    eventually(lambda: both("wipe") == {"done"})

    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}) as dana:
        dana.post("/api/bans", json={"kind": "tool", "name": "read"})
        assert both("read") == {"[policy_denied]"}

        for held in dana.get("/api/approvals").json()["approvals"]:
            dana.post(f"/api/approvals/{held['id']}/approve")
        assert (both("deploy"), both("deploy")) == ({"done"}, {"[approval_required]"})
        eventually(lambda: dana.get("/api/decisions").json()["behind"] == 0)
        allowed = dana.get("/api/decisions?tool=deploy&outcome=allow").json()["decisions"]
        assert [each["user"] for each in allowed] == ["bo", "ana"]

    server.terminate()
    server.wait()
    assert both("wipe") == {"done"}
