import itertools

import pytest

from turnout.testing import clusters

_NUMBERS = itertools.count()


def assert_no_crash(*running):
    assert not [broker.log() for cluster in running for broker in cluster.brokers if "Traceback" in broker.log()]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two clusters on one storage cluster, so that a carry leaves Spark nothing to copy."""
    storage = {"bookkeeperMetadataServiceUri": f"file://{tmp_path_factory.mktemp('storage')}/ledgers"}
    with clusters(brokers=2, settings=storage) as running:
        yield running
        assert_no_crash(*running)


@pytest.fixture
def blue(pair):
    return pair["blue"]


@pytest.fixture
def green(pair):
    return pair["green"]


@pytest.fixture
def namespace(blue):
    name = f"public/story-{next(_NUMBERS)}"
    blue.admin.put(
        f"/namespaces/{name}", {"retention_policies": {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}}
    )
    return name


@pytest.fixture
def topic(namespace):
    return f"persistent://{namespace}/orders"
