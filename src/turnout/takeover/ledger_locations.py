"""Whether ledgers are where their records say. An id means nothing alone: every storage cluster issues the same."""

from turnout.cluster import paths
from turnout.log import compacted_format
from turnout.model import protobuf_records
from turnout.model.ledger_address import COPY_MARKER, LedgerAddress, LedgerCopies
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorSnapshot
from turnout.runtime.tasks import for_each
from turnout.storage.ledger_storage import LedgerDescription, NoSuchLedger
from turnout.takeover.inventory import DamagedRecord, Mention, StoredTopic, read_topic
from turnout.takeover.stores import ExistingStores


async def is_at(stores: ExistingStores, mention: Mention, address: LedgerAddress) -> bool:
    try:
        found = await (await stores.storage(address.cluster)).describe(address.stored_id)
    except NoSuchLedger:
        return False
    key, value = mention.label
    # Pulsar before 2.2 gave no labels. An unsealed copy is not whole.
    return found.metadata.get(key, None if found.metadata else value) == value and (
        found.sealed or COPY_MARKER not in found.metadata
    )


async def home_of(stores: ExistingStores, mention: Mention) -> LedgerAddress:
    """Pulsar stamps nothing, and drops some stamps. After a switch, what it wrote is not on the first cluster."""
    on_active = LedgerAddress(stores.active, mention.ledger_id)
    moved = not mention.is_stamped and stores.active != stores.first and await is_at(stores, mention, on_active)
    return on_active if moved else mention.address


async def compacted_ledger(stores: ExistingStores, topic: StoredTopic) -> Mention | None:
    if (cursor := topic.cursors.get(compacted_format.CURSOR)) is None:
        return None
    numbers = cursor.numbers
    if own := topic.cursor_ledgers.get(compacted_format.CURSOR):
        async for entry in stores.entries(await home_of(stores, own), only_last=True):
            numbers = protobuf_records.parse(CursorSnapshot, entry, f"ledger {own.address}").numbers
    if not (found := compacted_format.listed(cursor, {each.key: each.value for each in numbers}, stores.first)):
        return None

    def stamp(copies: LedgerCopies, ledger: LedgerDescription) -> None:
        whole = compacted_format.CompactedLedger(found.id, copies, ledger.entries, ledger.size_bytes)
        compacted_format.write_into(cursor, whole, compacted_format.building(cursor))

    record = next(record for record in topic.records if record.value is cursor)
    label = ("pulsar/compactedTopic", str(topic.name).encode())
    return Mention("compacted", found.id, found.copies, label, record, found.entries is not None, stamp)


async def all_mentions(stores: ExistingStores, topic: StoredTopic) -> list[Mention]:
    compacted = await compacted_ledger(stores, topic)
    return [*topic.mentions, compacted] if compacted else topic.mentions


async def wrong_storage(stores: ExistingStores, sample: list[TopicName]) -> str | None:
    """On another cluster's bookies, a broker would fence and then delete that cluster's ledgers."""

    async def has_last_ledger(name: TopicName) -> bool | None:
        data = topic.data if (topic := await read_if_sound(stores, name)) else []
        return await is_at(stores, data[-1], await home_of(stores, data[-1])) if data else None

    found = [answer for answer in await for_each(sample, has_last_ledger) if answer is not None]
    if any(found) or not found:
        return None
    return (
        f"storage cluster {stores.active!r} holds none of the last ledgers of {len(found)} topics. "
        "Set bookkeeperMetadataServiceUri to the bookies that Pulsar used"
    )


async def stamp_those_on_active(stores: ExistingStores, name: TopicName) -> None:
    changed = {}
    for mention in await all_mentions(stores, topic) if (topic := await read_if_sound(stores, name)) else ():
        if (home := await home_of(stores, mention)) != mention.address:
            mention.stamp(LedgerCopies(home), await (await stores.storage(home.cluster)).describe(home.stored_id))
            changed[mention.record.path] = mention.record
    for record in changed.values():
        value = (
            protobuf_records.packed(record.value)
            if record.path == paths.log(name)
            else record.value.SerializeToString()
        )
        await stores.store.put(record.path, value, record.version)


async def read_if_sound(stores: ExistingStores, name: TopicName) -> StoredTopic | None:
    try:
        return await read_topic(stores, name)
    except DamagedRecord:
        return None  # The survey reports it.
