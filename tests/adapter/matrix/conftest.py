import pytest

pytest.register_assert_rewrite("tests.adapter.matrix.bench")

from tests.adapter.matrix.bench import Bench  # noqa: E402


@pytest.fixture
def bench():
    return Bench()
