import pytest


@pytest.fixture
def done():
    """What the tools of a test have really done."""
    return []


@pytest.fixture
def act(done):
    def act() -> str:
        """Do the guarded thing."""
        done.append("act")
        return "ok"

    return act


@pytest.fixture
def scale(done):
    def scale(replicas: int, env: str = "prod") -> str:
        """Scale a deployment."""
        done.append((replicas, env))
        return "ok"

    return scale
