import os
import socket

import pytest

from hexgate.identity import TrustChecker, identity_key
from tests.identity.servers import Clock, FakeDen, FakeRegistry
from tests.identity.statements import Signer

_OURS = ("HEXGATE_", "OPENENTITY_", "MOLTBOTDEN_", "AGENT_SECRET_STORE_", "CLAWGRC_")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test reaches the real home, the real keychain or any other machine."""
    for name in [name for name in os.environ if name.startswith(_OURS) or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENENTITY_HOME", str(tmp_path / "openentity"))
    monkeypatch.setenv("OPENENTITY_KEYCHAIN", "off")
    monkeypatch.setenv("HEXGATE_HOME", str(tmp_path / "hexgate"))
    # Otherwise ADK 2.13 asks the cloud's metadata server for credentials before any MCP session.
    monkeypatch.setenv("GOOGLE_API_USE_CLIENT_CERTIFICATE", "false")
    monkeypatch.chdir(tmp_path)
    resolve, strays = socket.getaddrinfo, []

    def loopback_only(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strays.append(host)
            raise OSError("tests stay on loopback")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield tmp_path / "openentity"
    assert strays == []


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def registry(clock):
    with FakeRegistry(clock) as server:
        yield server


@pytest.fixture
def den(clock):
    with FakeDen(clock) as server:
        yield server


@pytest.fixture
def me():
    return identity_key().did


@pytest.fixture
def issuer(me, clock):
    return Signer(me, clock)


@pytest.fixture
def make_checker(registry, issuer, clock):
    def make(**options):
        return TrustChecker(**{"registry": registry.url, "issuers": [issuer.did], "clock": clock} | options)

    return make


@pytest.fixture
def checker(make_checker):
    return make_checker()
