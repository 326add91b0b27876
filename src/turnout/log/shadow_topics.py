"""Apache Pulsar's shadow topics (PIP-180), which are not served. A shadow topic lists its source topic's ledgers.

Loading one would fence and then trim those, so it can only be deleted, which leaves them alone. A release without this
check may have loaded one and stored messages in it. Such a topic is served, with only the ledgers that are its own.
"""

import logging
from collections.abc import Sequence
from typing import Final

from turnout.cluster import paths
from turnout.cluster.ledgers.deletion_rule import Discarded, enqueue_deletion
from turnout.cluster.services import ClusterServices
from turnout.errors import NotAllowed, StorageError
from turnout.log.deletion import remove_records
from turnout.metadata.commit_splitting import Step
from turnout.metadata.store import Check, Delete, Operation
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, is_stamped
from turnout.protocol.names import InvalidName, TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList
from turnout.storage.ledger_storage import NoSuchLedger

log = logging.getLogger(__name__)

SOURCE: Final = "PULSAR.SHADOW_SOURCE"
"""A property of a shadow topic's log. A partition that Pulsar never loaded has it only in its partitioned topic."""
_TURNOUTS: Final = "turnout."


class ShadowTopic(NotAllowed):
    def __init__(self, topic: TopicName, source: str) -> None:
        self.problem = (
            f"is a shadow topic of {source[:300]}, and Turnout does not serve shadow topics. "
            "Consume from the source topic, and delete this one, which leaves the source's ledgers alone"
        )
        super().__init__(f"{topic} {self.problem}")


async def refusal(cluster: ClusterServices, topic: TopicName, content: LedgerList) -> ShadowTopic | None:
    if any(item.key.startswith(_TURNOUTS) for item in content.properties):
        return None
    source = _source_in(content)
    if source is None and topic.partition_index >= 0:
        source = (await cluster.catalog.properties(topic.base)).get(SOURCE)
    return None if source is None else ShadowTopic(topic, source)


async def stored_refusal(cluster: ClusterServices, topic: TopicName) -> ShadowTopic | None:
    return await refusal(cluster, topic, await _read(cluster, topic))


async def drop_sources_ledgers(cluster: ClusterServices, content: LedgerList) -> None:
    """Takes them off a list that was just read, without dooming them. Turnout stamps each ledger that it creates."""
    if (source := _source_in(content)) is None:
        return
    try:
        listed = (await _read(cluster, TopicName.parse(source))).ledgers
    except InvalidName:
        listed = LedgerList().ledgers
    first = cluster.storage.first
    sources = {copy for item in listed for copy in LedgerCopies.read(item.id, item.properties, first).all}
    for item in list(content.ledgers):
        copies = LedgerCopies.read(item.id, item.properties, first)
        if not is_stamped(item.properties) or sources.intersection(copies.all):
            content.ledgers.remove(item)


async def delete(cluster: ClusterServices, topic: TopicName, also: Sequence[Operation]) -> None:
    """Removes a shadow topic's records. Of all the ledgers that they list, only its cursors' are its own.

    The caller holds the topic exclusively, and has just been refused its load.
    """
    found = await cluster.store.get(path := paths.log(topic))
    cursors, evidence = list[Step](), Discarded("its shadow topic was deleted")
    for name in await cluster.store.children(path):
        record, own = await cluster.store.get(f"{path}/{name}"), []
        if (
            record.value
            and (cursor := protobuf_records.parse(CursorRecord, record.value, f"{path}/{name}")).ledger >= 0
        ):
            ledger = LedgerCopies.read(cursor.ledger, cursor.properties, cluster.storage.first).live
            own = [ledger] if await _is_labelled(cluster, ledger, path.removeprefix(f"{paths.LOGS}/")) else []
        cursors.append([Delete(f"{path}/{name}", record.version), *enqueue_deletion(topic, own, evidence)])
    await remove_records(cluster.store, Check(path, found.version), cursors, also)


async def _is_labelled(cluster: ClusterServices, address: LedgerAddress, owner: str) -> bool:
    """No move counts a shadow topic's ledgers, so the name of their storage cluster may have gone to another."""
    try:
        found = await (await cluster.storage.router.get(address.cluster)).describe(address.stored_id)
    except NoSuchLedger:
        return False
    except StorageError as error:
        log.warning("the cursor ledger %s of a deleted shadow topic could not be deleted: %s", address, error)
        return False
    return found.metadata.get("pulsar/managed-ledger") == owner.encode()


def _source_in(content: LedgerList) -> str | None:
    return next((item.value for item in content.properties if item.key == SOURCE), None)


async def _read(cluster: ClusterServices, topic: TopicName) -> LedgerList:
    return protobuf_records.parse(LedgerList, (await cluster.store.get(path := paths.log(topic))).value, path)
