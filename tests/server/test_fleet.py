import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from hexgate.signing import SigningKey
from tests.server.running import POLICY, eventually, new_token

ROOT = Path(__file__).parents[2]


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


def serve(start, *options):
    server = start("hexgate", "serve", "--port", "0", *options)
    link = next(line.strip() for line in server.stdout if "/login?code=" in line)
    return server, link, link.partition("/login")[0]


def runner_settings(cli, url):
    printed = dict(line.split("=") for line in cli("keys", "create", "prod", "--runner").stdout.splitlines())
    return printed | {"HEXGATE_API_URL": url, "HEXGATE_POLICY_REFRESH": "1s"}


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


def test_over_https_a_runner_gets_its_policy_only_from_a_certificate_that_it_trusts(start, cli, policy_file):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    Path("cert.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    Path("key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    _, _, url = serve(start, "--tls-cert", "cert.pem", "--tls-key", "key.pem")
    environment = os.environ | runner_settings(cli, url)

    wary = start("tests.server.worker", "ana", env=environment, stderr=subprocess.PIPE)
    assert "PolicyUnavailableError" in wary.communicate("")[1]
    assert url.startswith("https://")
    assert (
        ask(start("tests.server.worker", "ana", env=environment | {"SSL_CERT_FILE": "cert.pem"}), "read")
        == "done"
    )


def test_an_edit_a_ban_and_an_approval_reach_two_runners_on_postgres(
    start, cli, postgres, policy_file, monkeypatch
):
    monkeypatch.setenv("HEXGATE_STORE", postgres.new_database())
    SigningKey().save(key := Path("fleet.pem").absolute())
    monkeypatch.setenv("HEXGATE_SIGNING_KEY", str(key))
    server, _, url = serve(start)
    settings = runner_settings(cli, url)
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


def test_the_example_serves_real_runs_of_each_agent_and_runs_what_is_approved(start):
    example = start(
        "examples.console", "--port", "0", env=os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/examples"}
    )
    link = next(line.strip() for line in example.stdout if "/login?code=" in line)

    with httpx.Client(base_url=link.partition("/login")[0], follow_redirects=True, timeout=20) as browser:
        inbox = browser.get(link).text
        assert all(f"{name}_agent" in inbox for name in ("devops", "refunds", "inbox"))
        held, csrf = re.search(r'(?s)action="(/approvals/\w+)/deny">.*?value="(\w+)"', inbox).groups()
        browser.post(f"{held}/approve", data={"csrf": csrf})
        eventually(lambda: "Approved and run" in browser.get(held).text)
    example.send_signal(signal.SIGINT)
    assert example.wait() == 0
