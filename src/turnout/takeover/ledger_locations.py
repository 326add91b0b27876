"""Whether ledgers are where their records say. An id means nothing alone: every storage cluster issues the same."""

from turnout.cluster import paths
from turnout.errors import StorageError
from turnout.log import compacted_format, references
from turnout.model import protobuf_records
from turnout.model.ledger_address import COPY_MARKER, LedgerAddress, LedgerCopies
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot
from turnout.runtime.tasks import for_each
from turnout.storage.ledger_storage import NoSuchLedger
from turnout.takeover.inventory import DamagedRecord, LabelledLedger, StoredTopic, read_topic
from turnout.takeover.stores import ExistingStores


async def is_at(stores: ExistingStores, ledger: LabelledLedger, address: LedgerAddress) -> bool:
    try:
        found = await (await stores.storage(address.cluster)).describe(address.stored_id)
    except NoSuchLedger:
        return False
    key, value = ledger.label
    # Pulsar before 2.2 gave no labels. An unsealed copy is not whole.
    has_label = found.metadata.get(key, None if found.metadata else value) == value
    return has_label and (found.sealed or COPY_MARKER not in found.metadata)


async def address_of(stores: ExistingStores, ledger: LabelledLedger) -> LedgerAddress:
    """Pulsar records no addresses, and drops some. After a switch, what it wrote is not on the first cluster."""
    on_active = LedgerAddress(stores.active, ledger.ledger_id)
    moved = not ledger.listed.is_stamped and stores.active != stores.first and await is_at(stores, ledger, on_active)
    return on_active if moved else ledger.address


async def compacted_ledger(stores: ExistingStores, topic: StoredTopic) -> LabelledLedger | None:
    if (cursor := topic.cursors.get(compacted_format.CURSOR)) is None:
        return None
    state: CursorRecord | CursorSnapshot = cursor
    if own := topic.cursor_ledgers.get(compacted_format.CURSOR):
        async for entry in stores.entries(await address_of(stores, own), only_last=True):
            state = protobuf_records.parse(CursorSnapshot, entry, f"ledger {own.address}")
    if not (listed := references.compacted(str(topic.name), cursor, state, stores.first)):
        return None
    record = next(record for record in topic.records if record.value is cursor)
    return LabelledLedger("compacted", listed, ("pulsar/compactedTopic", str(topic.name).encode()), record)


async def all_ledgers(stores: ExistingStores, topic: StoredTopic) -> list[LabelledLedger]:
    compacted = await compacted_ledger(stores, topic)
    return [*topic.listed_ledgers, compacted] if compacted else topic.listed_ledgers


async def wrong_storage(stores: ExistingStores, sample: list[TopicName]) -> str | None:
    """On another cluster's bookies, a broker would fence and then delete that cluster's ledgers."""

    async def has_last_ledger(name: TopicName) -> bool | None:
        data = topic.data if (topic := await read_if_sound(stores, name)) else []
        return await is_at(stores, data[-1], await address_of(stores, data[-1])) if data else None

    found = [answer for answer in await for_each(sample, has_last_ledger) if answer is not None]
    if any(found) or not found:
        return None
    return (
        f"storage cluster {stores.active!r} holds none of the last ledgers of {counted(len(found), 'topic')}. Set "
        "bookkeeperMetadataServiceUri to the bookies that Pulsar used"
    )


async def unreadable(stores: ExistingStores, sample: list[TopicName]) -> str | None:
    """Asks the bookies themselves, which may want TLS or credentials where their ZooKeeper does not."""

    async def failure_of(name: TopicName) -> StorageError | bool:
        """False for a topic that gives no evidence."""
        try:
            for ledger in (topic.data if (topic := await read_if_sound(stores, name)) else [])[-1:]:
                return bool([entry async for entry in stores.entries(ledger.address, only_last=True)])
        except StorageError as error:
            return False if isinstance(error, NoSuchLedger) else error
        return False

    found = await for_each(sample, failure_of)
    failure = next((each for each in found if isinstance(each, StorageError)), None)
    return f"cannot read from the bookies: {failure}" if failure and True not in found else None


async def stamp_those_on_active(stores: ExistingStores, name: TopicName) -> None:
    changed = {}
    for ledger in await all_ledgers(stores, topic) if (topic := await read_if_sound(stores, name)) else ():
        if (found_at := await address_of(stores, ledger)) != ledger.address:
            described = await (await stores.storage(found_at.cluster)).describe(found_at.stored_id)
            ledger.listed.stamp(LedgerCopies(found_at), described)
            changed[ledger.record.path] = ledger.record
    for record in changed.values():
        is_list = record.path == paths.log(name)
        value = protobuf_records.packed(record.value) if is_list else record.value.SerializeToString()
        await stores.store.put(record.path, value, record.version)


async def read_if_sound(stores: ExistingStores, name: TopicName) -> StoredTopic | None:
    try:
        return await read_topic(stores, name)
    except DamagedRecord:
        return None  # The precheck reports it.
