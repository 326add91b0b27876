"""What a store holds, read from its records alone. Nothing is loaded, and no name is taken to be valid."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.message import Message

from turnout.cluster import paths
from turnout.errors import MetadataError
from turnout.log import shadow_topics
from turnout.metadata.store import Check, Versioned
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, Properties, is_stamped
from turnout.protocol.names import InvalidName, NamespaceName, TopicName, decode_segment
from turnout.protocol.pb import stored_pb2 as stored
from turnout.runtime.tasks import for_each
from turnout.storage.ledger_storage import LedgerDescription
from turnout.takeover.stores import ExistingStores


class DamagedRecord(MetadataError):
    """Its topic cannot be loaded. The others can."""


@dataclass(frozen=True)
class Mention:
    """A ledger that a record refers to."""

    role: str
    ledger_id: int
    copies: LedgerCopies
    label: tuple[str, bytes]
    """Whoever wrote the ledger, Pulsar or Turnout, gave it this."""
    record: Versioned[Message]
    is_stamped: bool
    stamp: Callable[[LedgerCopies, LedgerDescription], None]
    """Changes the content of `record` to say where the ledger is."""

    @property
    def address(self) -> LedgerAddress:
        return self.copies.live


@dataclass
class StoredTopic:
    name: TopicName
    ledgers: stored.LedgerList
    cursors: dict[str, stored.CursorRecord] = field(default_factory=dict)
    records: list[Versioned[Message]] = field(default_factory=list)
    """Children before their parent."""
    data: list[Mention] = field(default_factory=list)
    cursor_ledgers: dict[str, Mention] = field(default_factory=dict)
    schemas: list[Mention] = field(default_factory=list)
    """A partition has none: they go with the name of its partitioned topic."""
    shadow: shadow_topics.ShadowTopic | None = None
    """Set if it is a shadow topic, which has no data of its own."""

    @property
    def mentions(self) -> list[Mention]:
        """All but a compacted ledger, whose id may be in a cursor's ledger."""
        return [*self.data, *self.cursor_ledgers.values(), *self.schemas]


class StoredNames(NamedTuple):
    topics: list[TopicName]
    """Each has a ledger list, or at least a schema."""
    unusable: dict[str, str]
    """Paths of ledger lists, with why Turnout has no name for them."""


async def list_names(stores: ExistingStores) -> StoredNames:
    found: dict[TopicName, None] = {}
    unusable: dict[str, str] = {}
    for root, suffix in ((paths.LOGS, "/persistent"), (paths.SCHEMAS, "")):
        for tenant in await stores.store.children(root):
            for namespace in await stores.store.children(f"{root}/{tenant}"):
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
    label = ("pulsar/managed-ledger", path.removeprefix(f"{paths.LOGS}/").encode())

    def mention(role: str, ledger_id: int, record: Versioned[Message], *places: Properties) -> Mention:
        def stamp(copies: LedgerCopies, _: LedgerDescription) -> None:
            for properties in places:
                copies.stamp(ledger_id, properties)

        copies = LedgerCopies.read(ledger_id, places[0], stores.first)
        return Mention(role, ledger_id, copies, label, record, is_stamped(places[0]), stamp)

    async def read_cursor(child: str) -> None:
        record = await stores.store.get(f"{path}/{child}")
        if record.value:
            cursor = _parse(stored.CursorRecord, record.value, f"{path}/{child}")
            topic.cursors[title := decode_segment(child)] = cursor
            topic.records.append(held := Versioned[Message](cursor, Check(f"{path}/{child}", record.version)))
            if cursor.ledger >= 0:
                topic.cursor_ledgers[title] = mention(f"cursor {title!r}", cursor.ledger, held, cursor.properties)

    await for_each(await stores.store.children(path), read_cursor, at_once=4)
    if found.version >= 0:
        topic.records.append(held := Versioned[Message](topic.ledgers, Check(path, found.version)))
        topic.shadow = await shadow_topics.refusal(stores.cluster, name, topic.ledgers)
        if not topic.shadow:
            topic.data = [mention("data", item.id, held, item.properties) for item in topic.ledgers.ledgers]
    if name == name.base and (found := await stores.store.get(path := paths.schema(name))).value:
        schemas = _parse(stored.SchemaList, found.value, path)
        topic.records.append(held := Versioned[Message](schemas, Check(path, found.version)))
        label = ("pulsar/schemaId", path.removeprefix(f"{paths.SCHEMAS}/").encode())
        for item in schemas.versions:
            stamps = _stamps_of(item, schemas)
            topic.schemas.append(mention(f"schema version {item.version}", item.position.ledger, held, *stamps))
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
