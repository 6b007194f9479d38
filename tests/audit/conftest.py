import pytest

from hexgate import Control


@pytest.fixture
def control(each_store):
    control = Control()
    yield control
    control.store.close()
