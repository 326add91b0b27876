"""Whether Turnout, ZooKeeper and the stored records agree on how large a request may be.

Apache Pulsar's scripts start ZooKeeper and the brokers with a `jute.maxbuffer` of 10 MB. ZooKeeper's default is 1 MB.
"""

from typing import Final

from turnout.cluster import paths
from turnout.metadata.zookeeper.store import ZooKeeperMetadataStore
from turnout.metadata.zookeeper.transactions import DEFAULT_BUFFER_BYTES
from turnout.model import protobuf_records
from turnout.takeover.inventory import StoredTopic
from turnout.takeover.stores import ExistingStores

_ROOM_BYTES: Final = 2**14
"""For a record's growth at its first load, and for the rest of the commit."""


async def limit_above_servers(stores: ExistingStores) -> str | None:
    """A server hangs up on a larger request, so the write's outcome would be unknown."""
    limit = stores.settings.metadata_request_bytes
    for store in stores.cluster.stores.distinct if limit > DEFAULT_BUFFER_BYTES else ():
        if isinstance(store, ZooKeeperMetadataStore) and not await store.session.takes_largest_request():
            return (
                f"metadataStoreMaxRequestBytes is {limit}, but {store.session.name} hangs up on a request of that "
                "size. Set it to the servers' jute.maxbuffer, or raise that on every server"
            )
    return None


def oversized_record(stores: ExistingStores, topic: StoredTopic) -> str | None:
    for record in topic.records:
        is_list = record.path == paths.log(topic.name)
        size_bytes = len(protobuf_records.packed(record.value)) if is_list else record.value.ByteSize()
        if problem := oversized(stores, record.path, size_bytes):
            return problem
    return None


def oversized(stores: ExistingStores, path: str, size_bytes: int) -> str | None:
    limit = stores.settings.metadata_request_bytes
    if not isinstance(stores.store, ZooKeeperMetadataStore) or size_bytes + _ROOM_BYTES <= limit:
        return None
    return (
        f"the record {path} has {size_bytes} bytes, too many to be written again while metadataStoreMaxRequestBytes is "
        f"{limit}. Set that to the ZooKeeper servers' jute.maxbuffer, which is 10485760 under Apache Pulsar's scripts"
    )
