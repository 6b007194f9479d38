import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import Postgres

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "hexgate", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("hexgate")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a folder and a home of its own, and none of the developer's settings."""
    for name in list(os.environ):
        if name.startswith(("HEXGATE_", "OTEL_", "OPENAI_", "OPENENTITY_", "MOLTBOTDEN_")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEXGATE_HOME", str(tmp_path / ".hexgate"))
    monkeypatch.setenv("OPENENTITY_HOME", str(tmp_path / ".openentity"))
    monkeypatch.setenv("OPENENTITY_KEYCHAIN", "off")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    # Without this, older ADK asks the cloud metadata address for credentials before each MCP session.
    monkeypatch.setenv("GOOGLE_API_USE_CLIENT_CERTIFICATE", "false")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")


@pytest.fixture
def cli():
    """Runs the command in a new process."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "hexgate", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)

    return run


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgres"])
def each_store(request, monkeypatch):
    """Runs the test on both stores, chosen as users choose them: by the environment."""
    if request.param == "postgres":
        monkeypatch.setenv("HEXGATE_STORE", request.getfixturevalue("postgres").new_database())
    return request.param
