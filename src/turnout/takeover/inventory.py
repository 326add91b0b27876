"""What a store holds, read from its records alone. Nothing is loaded, and no name is taken to be valid."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.message import Message

from turnout.cluster import paths
from turnout.errors import MetadataError
from turnout.log import references, shadow_topics
from turnout.metadata.store import Check, Versioned
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, LedgerKind, LedgerReference, Properties
from turnout.protocol.names import InvalidName, NamespaceName, TopicName, decode_segment
from turnout.protocol.pb import stored_pb2 as stored
from turnout.runtime.tasks import for_each
from turnout.takeover.stores import ExistingStores


class DamagedRecord(MetadataError):
    """A topic's record cannot be parsed. That topic cannot be loaded, and the others can."""


class LabelledLedger(NamedTuple):
    """A listed ledger, with what is needed to look for it in storage and to correct its record."""

    role: str
    listed: references.ListedLedger
    label: tuple[str, bytes]
    """Whoever wrote the ledger, Pulsar or Turnout, gave it this."""
    record: Versioned[Message]

    @property
    def address(self) -> LedgerAddress:
        return self.listed.copies.live

    @property
    def ledger_id(self) -> int:
        return self.listed.reference.ledger_id


@dataclass
class StoredTopic:
    """One topic's records as they were read, and the ledgers that they list."""

    name: TopicName
    ledgers: stored.LedgerList
    cursors: dict[str, stored.CursorRecord] = field(default_factory=dict)
    records: list[Versioned[Message]] = field(default_factory=list)
    """Children before their parent."""
    data: list[LabelledLedger] = field(default_factory=list)
    cursor_ledgers: dict[str, LabelledLedger] = field(default_factory=dict)
    schemas: list[LabelledLedger] = field(default_factory=list)
    """A partition has none: they go with the name of its partitioned topic."""
    shadow: shadow_topics.ShadowTopic | None = None
    """Set if it is a shadow topic, which has no data of its own."""

    @property
    def listed_ledgers(self) -> list[LabelledLedger]:
        """All but a compacted ledger, whose id may be in a cursor's ledger."""
        return [*self.data, *self.cursor_ledgers.values(), *self.schemas]


class StoredNames(NamedTuple):
    topics: list[TopicName]
    """Each has a ledger list, or at least a schema."""
    unusable: dict[str, str]
    """Paths of ledger lists, with why Turnout has no name for them."""


async def list_names(stores: ExistingStores, within: NamespaceName | None = None) -> StoredNames:
    found: dict[TopicName, None] = {}
    unusable: dict[str, str] = {}
    for root, suffix in ((paths.LOGS, "/persistent"), (paths.SCHEMAS, "")):
        for tenant in [within.tenant] if within else await stores.store.children(root):
            for namespace in [within.local] if within else await stores.store.children(f"{root}/{tenant}"):
                folder = f"{root}/{tenant}/{namespace}"
                for other in set(await stores.store.children(folder)) - {"persistent"} if suffix else ():
                    if await stores.store.children(f"{folder}/{other}/persistent"):
                        unusable[f"{folder}/{other}"] = "its namespace has the old form tenant/cluster/namespace"
                for name in await stores.store.children(folder + suffix):
                    try:
                        found[TopicName(NamespaceName(tenant, namespace), decode_segment(name))] = None
                    except InvalidName as error:
                        unusable[f"{folder}{suffix}/{name}"] = str(error)
    return StoredNames(list(found), unusable)


async def read_topic(stores: ExistingStores, name: TopicName) -> StoredTopic:
    found = await stores.store.get(path := paths.log(name))
    topic = StoredTopic(name, _parse(stored.LedgerList, found.value, path))
    records: dict[str | None, Versioned[Message]] = {}

    async def read_cursor(child: str) -> None:
        if (record := await stores.store.get(f"{path}/{child}")).value:
            cursor = topic.cursors[decode_segment(child)] = _parse(stored.CursorRecord, record.value, f"{path}/{child}")
            records[decode_segment(child)] = Versioned(cursor, Check(f"{path}/{child}", record.version))

    await for_each(await stores.store.children(path), read_cursor, at_once=4)
    if found.version >= 0:
        records[None] = Versioned(topic.ledgers, Check(path, found.version))
        topic.shadow = await shadow_topics.refusal(stores.cluster, name, topic.ledgers)
    topic.records += records.values()
    label = ("pulsar/managed-ledger", path.removeprefix(f"{paths.LOGS}/").encode())
    for each in references.walk(str(name), topic.ledgers, topic.cursors, stores.first):
        if each.cursor is None and not topic.shadow:
            topic.data.append(LabelledLedger("data", each, label, records[None]))
        elif each.cursor is not None and each.reference.kind is LedgerKind.CURSOR:
            role = f"cursor {each.cursor!r}"
            topic.cursor_ledgers[each.cursor] = LabelledLedger(role, each, label, records[each.cursor])
    if name == name.base and (found := await stores.store.get(path := paths.schema(name))).value:
        schemas = _parse(stored.SchemaList, found.value, path)
        topic.records.append(record := Versioned(schemas, Check(path, found.version)))
        label = ("pulsar/schemaId", path.removeprefix(f"{paths.SCHEMAS}/").encode())
        for item in schemas.versions:
            copies = LedgerCopies.read(item.position.ledger, item.position.properties, stores.first)
            reference = LedgerReference(LedgerKind.SCHEMA, str(name), item.position.ledger, copies, 1, 0, True)
            listed = references.stamped_in(reference, None, *_stamps_of(item, schemas))
            topic.schemas.append(LabelledLedger(f"schema version {item.version}", listed, label, record))
    return topic


def _parse(kind: type[protobuf_records.M], data: bytes, path: str) -> protobuf_records.M:
    try:
        return protobuf_records.parse(kind, data, path)
    except MetadataError as error:
        raise DamagedRecord(str(error)) from None


def _stamps_of(item: stored.SchemaVersion, schemas: stored.SchemaList) -> Iterator[Properties]:
    yield item.position.properties
    if item.version == schemas.latest.version:
        yield schemas.latest.position.properties
