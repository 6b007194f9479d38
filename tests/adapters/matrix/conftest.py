import pytest

pytest.register_assert_rewrite("tests.adapters.matrix.bench")

from tests.adapters.matrix.bench import Bench  # noqa: E402


@pytest.fixture
def bench():
    return Bench()
