"""Fixtures that share one ZooKeeper and its bookies between all tests of a run.

A test may kill or pause what it is given: whatever is down is brought back for the next test that asks for it.
"""

import pytest

from tests.support.jvm.bookies import BookieCluster
from tests.support.jvm.pulsar import PulsarBroker
from tests.support.jvm.zookeeper import ZooKeeper


@pytest.fixture(scope="session")
def shared_zookeeper(tmp_path_factory):
    with ZooKeeper(tmp_path_factory.mktemp("zookeeper")) as server:
        yield server


@pytest.fixture(scope="session")
def shared_bookies(shared_zookeeper, tmp_path_factory):
    with BookieCluster(shared_zookeeper.start(), tmp_path_factory.mktemp("bookies"), "/a/ledgers") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def shared_other_bookies(shared_zookeeper, tmp_path_factory):
    with BookieCluster(shared_zookeeper.start(), tmp_path_factory.mktemp("bookies"), "/b/ledgers", 2) as cluster:
        yield cluster


@pytest.fixture
def zookeeper(shared_zookeeper):
    return shared_zookeeper.start()


@pytest.fixture
def bookies(zookeeper, shared_bookies):
    """Three bookies. Other tests have left ledgers on them, and may have advanced their ids."""
    return shared_bookies.start()


@pytest.fixture
def other_bookies(zookeeper, shared_other_bookies):
    """A second storage cluster, of two bookies."""
    return shared_other_bookies.start()


@pytest.fixture
def bookkeeper_settings(zookeeper, bookies):
    """The `broker.conf` keys of a new Turnout cluster on a chroot of its own and the shared bookies."""
    return {
        "metadataStoreUrl": zookeeper.fresh_url(),
        "bookkeeperMetadataServiceUri": bookies.uri,
        "managedLedgerDefaultEnsembleSize": "2",
        "managedLedgerDefaultWriteQuorum": "2",
        "managedLedgerDefaultAckQuorum": "2",
    }


@pytest.fixture
def apache_pulsar(zookeeper, bookies, tmp_path):
    """A broker on a chroot of its own and the shared bookies. Change its `settings` at will, then `start` it."""
    broker = PulsarBroker(tmp_path / "pulsar", zookeeper.fresh_url(), bookies.uri)
    yield broker
    broker.kill()
