import itertools

import pytest

from tests.support.credentials import SampleCredentials, assert_quiet, found_tenant
from turnout.testing import standalone

_NUMBERS = itertools.count()


@pytest.fixture(scope="package")
def vault(tmp_path_factory):
    return SampleCredentials(tmp_path_factory.mktemp("vault"))


@pytest.fixture(scope="package")
def cluster(vault):
    """Two brokers that speak only TLS. The role `stranger` is all-powerful in a tenant of its own."""
    with standalone(brokers=2, settings=vault.settings | {"authorizationAllowWildcardsMatching": True}) as running:
        found_tenant(running, "elsewhere", "stranger", stranger="produce,consume")
        yield running
        assert_quiet(running)


@pytest.fixture
def namespace(cluster):
    """In a new tenant, whose admin is `boss`. `writer` may produce and `reader` may consume."""
    return found_tenant(cluster, f"tenant{next(_NUMBERS)}", "boss", writer="produce", reader="consume")


@pytest.fixture
def topic(namespace):
    return f"{namespace}/orders"
