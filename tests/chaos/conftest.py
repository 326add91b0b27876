import pytest

from tests.chaos.audit import shared_spark


@pytest.fixture(scope="module")
def spark():
    with shared_spark() as running:
        yield running
