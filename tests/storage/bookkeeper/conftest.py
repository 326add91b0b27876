import uuid
from contextlib import AsyncExitStack

import pytest

from tests.storage.bookkeeper_backend import BookKeeperBackend
from tests.support.frame_relay import Relay
from tests.support.jvm.bookies import LAYOUT
from tests.support.jvm.java_client import JavaClient
from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.storage.ledger_storage import Quorum


@pytest.fixture
def unopened_backend(bookies):
    return BookKeeperBackend(bookies, Quorum(2, 2, 2))


@pytest.fixture(scope="module")
def shared_java(shared_zookeeper, shared_bookies, tmp_path_factory):
    shared_zookeeper.start()
    with JavaClient(tmp_path_factory.mktemp("java"), shared_bookies.start().uri) as client:
        yield client


@pytest.fixture
def java(bookies, shared_java):
    return shared_java


class Relayed(BookKeeperBackend):
    """The shared bookies, each behind a relay, as a cluster of their own whose bookies are named b0, b1 and b2."""

    def __init__(self, zookeeper, relays):
        self.top = f"/relayed-{uuid.uuid4().hex[:8]}"
        self.root = f"{self.top}/ledgers"
        self.uri = f"zk+null://{zookeeper.address}{self.root}"
        self.relays = relays
        self.zookeeper = zookeeper
        super().__init__(self, Quorum(2, 2, 2))
        with zookeeper.client() as client:
            client.create(f"{self.root}/available/readonly", makepath=True)
            client.create(f"{self.root}/LAYOUT", LAYOUT)
            client.create(f"{self.root}/INSTANCEID", uuid.uuid4().hex.encode())
            # The bookies hold other clusters' ledgers too, so this one draws ids that no other does.
            client.create(f"{self.root}/idgen-long/HOB-{2**20 + uuid.uuid4().int % 2**29:010}", makepath=True)
            for name, relay in relays.items():
                registration = pb.Registration()
                registration.endpoints.add(host="127.0.0.1", port=relay.port, protocol="bookie-rpc")
                client.create(f"{self.root}/available/{name}", registration.SerializeToString())

    def unregister(self, name):
        with self.zookeeper.client() as client:
            client.delete(f"{self.root}/available/{name}")

    def mend(self):
        for relay in self.relays.values():
            relay.mend()


@pytest.fixture
async def relayed(zookeeper, bookies):
    async with AsyncExitStack() as stack:
        relays = {f"b{n}": await stack.enter_async_context(Relay(b.port)) for n, b in enumerate(bookies.bookies)}
        cluster = Relayed(zookeeper, relays)
        stack.push_async_callback(cluster.close)
        yield cluster
