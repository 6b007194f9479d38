from pathlib import Path

import pytest

from tests.server.running import POLICY, Ops, Server


@pytest.fixture
def policy_file():
    path = Path("policies/ops.yaml")
    path.parent.mkdir()
    path.write_text(POLICY)
    return path


@pytest.fixture
def server(request):
    if "each_store" in request.fixturenames:
        request.getfixturevalue("each_store")
    running = Server()
    yield running
    Ops.close_all()
    running.stop()


@pytest.fixture
def ops(policy_file, server):
    return Ops()
