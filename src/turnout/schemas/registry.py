"""Schema versions: each is a ledger of one entry, listed in the topic's schema record.

Any broker may add one. The record's CAS decides between them.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Final, TypeVar
from weakref import WeakValueDictionary

from turnout.cluster import paths
from turnout.cluster.ledgers import ledger_labels
from turnout.cluster.ledgers.deletion_rule import Discarded, enqueue_deletion
from turnout.cluster.ledgers.listed_copy_changes import AddressChange
from turnout.cluster.ledgers.read_fallback import ReadFallback
from turnout.cluster.ledgers.services import LedgerServices
from turnout.cluster.topic_locations import TopicLocations
from turnout.config.settings import Strategy
from turnout.errors import IncompatibleSchema, InvalidSchema, NotFound, StorageError
from turnout.metadata.store import ABSENT, Check, Delete, Operation, VersionConflict, retry_on_conflict
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, LedgerKind, LedgerReference
from turnout.model.policy_table import Policies
from turnout.protocol.names import NamespaceName, TopicName, decode_segment
from turnout.protocol.pb import stored_pb2 as stored
from turnout.protocol.positions import Position
from turnout.runtime import clock, threads
from turnout.runtime.recent_failures import RecentFailures
from turnout.runtime.tasks import for_each
from turnout.schemas import definition
from turnout.schemas.definition import Schema, check_consumer, check_evolution, checks_consumers_against_all, find_equal

log = logging.getLogger(__name__)

T = TypeVar("T")
_CACHE_BYTES: Final = 8 * 2**20
_LARGE_BYTES: Final = 64 * 1024


@dataclass(frozen=True)
class RegisteredSchema:
    number: int
    schema: Schema
    created_at_ms: int
    is_tombstone: bool
    """Marks that the schema was deleted. Versions before it still decode old messages, and bind no new one."""


def parse_entry(entry: bytes, ledger: LedgerAddress) -> stored.StoredSchema:
    """The schema that is the one entry of a version's ledger."""
    what = f"schema ledger {ledger}"
    body = protobuf_records.parse(stored.SchemaEntry, entry, what).schema
    return protobuf_records.parse(stored.StoredSchema, body, what)


class SchemaRegistry:
    """Stores each topic's schema versions, and decides which producers and consumers they admit.

    It is Pulsar's `SchemaRegistryServiceImpl` with its `BookkeeperSchemaStorage`, and keeps their formats. A version
    never changes, and its number is not used again until the schema is erased. A producer whose schema is byte for byte
    one of the versions is admitted without reading a ledger.
    """

    def __init__(self, services: LedgerServices, migrations: TopicLocations) -> None:
        self._storage = services.storage
        self._factory = services.factory
        self._migrations = migrations
        self._store = services.store
        self._cache: dict[tuple[str, bytes], RegisteredSchema] = {}
        self._cached_bytes = 0
        self._fallbacks = ReadFallback()
        self.read_failures = RecentFailures[tuple[TopicName, int]]()
        """By topic and ledger id, why a version cannot be read."""
        self._adding: WeakValueDictionary[TopicName, asyncio.Lock] = WeakValueDictionary()
        self._comparing_small, self._comparing_large = asyncio.Lock(), asyncio.Lock()

    async def versions(self, topic: TopicName) -> list[RegisteredSchema]:
        """Those since the last deletion, oldest first."""
        return (await self._current(topic))[2]

    async def get(self, topic: TopicName, number: int | None = None) -> RegisteredSchema:
        listed, _ = await self._load(topic)
        for item in listed.versions[::-1]:
            if number in (None, item.version):
                if not (version := await self._read(topic, item)).is_tombstone:
                    return version
                break
        which = "" if number is None else f" version {number}"
        raise NotFound(f"Schema not found: {topic.base} has no schema{which}")

    async def add(self, topic: TopicName, schema: Schema, strategy: Strategy, may_evolve: bool = True) -> int:
        """Returns the version that equals the schema, adding one if there is none."""
        schema.check_type_and_size()
        # A producer opens all of a topic's partitions at once, and each would write a ledger only to lose the CAS.
        async with self._adding.setdefault(topic.base, asyncio.Lock()):
            while True:
                if (number := self._find_by_hash((await self._load(topic))[0], schema)) is not None:
                    return number
                listed, record_version, versions = await self._current(topic)
                earlier = [version.schema for version in versions]
                if (index := await self._compare(schema, earlier, find_equal)) is not None:
                    return versions[index].number
                if not may_evolve:
                    raise IncompatibleSchema(
                        f"Schema not found and schema auto updating is disabled. {topic.base} lacks this schema, and "
                        "its namespace lets no client add it. Upload it with `schemas upload`"
                    )
                await self._compare(schema, earlier, partial(check_evolution, strategy=strategy))
                if (number := await self._append(topic, listed, record_version, schema)) is not None:
                    return number

    async def check_addable(self, topic: TopicName, schema: Schema, strategy: Strategy) -> None:
        """Raises unless the schema may follow the topic's versions. An earlier version is checked like any other."""

        def check(schema: Schema, earlier: Sequence[Schema]) -> None:
            schema.validate()
            if strategy.endswith("_TRANSITIVE") or not any(map(schema.is_identical, earlier[-1:])):
                check_evolution(schema, earlier, strategy)

        await self._compare(schema, [version.schema for version in await self.versions(topic)], check)

    async def find(self, topic: TopicName, schema: Schema) -> int | None:
        """The version with the same definition, spacing and the order of keys aside."""

        def search(schema: Schema, known: Sequence[Schema]) -> int | None:
            return next((each.number for each in versions if each.schema.is_same(schema)), None)

        schema.check_type_and_size()
        versions = await self.versions(topic)
        return await self._compare(schema, [version.schema for version in versions], search)

    async def admit_producer(self, topic: TopicName, schema: Schema | None, policies: Policies) -> int | None:
        if schema and schema.type == "EXTERNAL" and not await self.versions(topic):
            raise IncompatibleSchema(
                f"an EXTERNAL schema is not supported as the first that a client brings. Upload it for {topic.base} "
                "with `schemas upload`. Spark and the command line will see the messages only as raw bytes"
            )
        if schema:
            return await self.add(topic, schema, policies.schema_strategy, policies.auto_update_schema)
        if policies.schema_required and await self.versions(topic):
            raise IncompatibleSchema(
                "Producers cannot connect or send message without a schema to topics with a schema: "
                f"{topic.base} has one, and its namespace enforces schema validation"
            )
        return None

    async def admit_consumer(self, topic: TopicName, schema: Schema, policies: Policies, topic_is_idle: bool) -> None:
        schema.check_type_and_size()
        listed, strategy = (await self._load(topic))[0], policies.schema_strategy
        known = self._find_by_hash(listed, schema)
        if known == listed.latest.version and not checks_consumers_against_all(strategy):
            return
        if known is not None and any(map(self._is_on_abandoned_storage, listed.versions)):
            return  # There is nothing to compare it with until the storage cluster is back.
        try:
            versions = [version.schema for version in await self.versions(topic)]
        except StorageError:
            if known is None:
                raise
            return
        if versions:
            await self._compare(schema, versions, partial(check_consumer, strategy=strategy))
        elif topic_is_idle:
            try:
                await self.admit_producer(topic, schema, policies)
            except InvalidSchema as error:  # Pulsar admits this consumer too, since there is nothing it could misread.
                if not policies.auto_update_schema:
                    raise
                await self._compare(schema, [], lambda given, _: given.check_parsable())
                log.warning("a consumer's schema is not stored for %s: %r", topic.base, str(error))
        elif strategy != "ALWAYS_COMPATIBLE" and schema.type != "NONE":
            raise IncompatibleSchema(
                f"Failed to add schema to an active topic with empty(BYTES) schema: new schema type {schema.type}. "
                f"{topic.base} is in use without a schema, so a consumer cannot bring one. Upload it first"
            )

    async def positions(self, topic: TopicName) -> list[tuple[int, Position]]:
        """Each version's number and the entry that holds it, with the tombstones."""
        listed, _ = await self._load(topic)
        return [(item.version, Position(item.position.ledger, item.position.entry)) for item in listed.versions]

    async def retire(self, topic: TopicName) -> int:
        """Deletes the schema as far as new clients can tell. Returns the tombstone's version."""
        while True:
            listed, record_version, versions = await self._current(topic)
            if not versions:
                raise NotFound(f"Schema not found: {topic.base} has no schema")
            if (number := await self._append(topic, listed, record_version, None)) is not None:
                return number

    async def erase(self, topic: TopicName, why: str = "its schema or topic was deleted") -> None:
        """Deletes every version, with its ledger."""

        async def attempt() -> None:
            await self._store.commit(*await self.erasure(topic, why))

        await retry_on_conflict(attempt)

    async def erasure(self, topic: TopicName, why: str = "its topic was deleted") -> list[Operation]:
        """What `erase` commits. It conflicts if a version is added meanwhile."""
        listed, record_version = await self._load(topic)
        if record_version == ABSENT:
            return [Check(paths.schema(topic), ABSENT)]
        copies = [copy for item in listed.versions for copy in self._copies(item).all]
        return [Delete(paths.schema(topic), record_version), *enqueue_deletion(topic.base, copies, Discarded(why))]

    async def history(self, topic: TopicName) -> list[RegisteredSchema]:
        """Every version, with the tombstones."""
        return await for_each((await self._load(topic))[0].versions, lambda item: self._read(topic, item))

    async def become(self, topic: TopicName, history: Sequence[RegisteredSchema], guard: Check) -> None:
        """Takes on another cluster's versions under their numbers, which stored messages carry."""
        while (present := await self.history(topic)) != list(history):
            listed, record_version = await self._load(topic)
            if present != list(history[: len(present)]):
                await self.erase(topic, "the schema was deleted on the cluster that the topic comes from")
            elif len(listed.versions) == len(present):
                await self._store.commit(guard)
                wanted = history[len(present)]
                schema = None if wanted.is_tombstone else wanted.schema
                await self._append(topic, listed, record_version, schema, like=(wanted, guard))

    async def erase_namespace(self, namespace: NamespaceName) -> None:
        """For schemas that were uploaded and never got a topic."""
        for name in await self._store.children(f"{paths.SCHEMAS}/{namespace}"):
            await self.erase(TopicName(namespace, decode_segment(name)))

    async def references(self, topic: TopicName) -> list[LedgerReference]:
        listed, _ = await self._load(topic)
        return [
            LedgerReference(LedgerKind.SCHEMA, str(topic.base), item.position.ledger, self._copies(item), 1, 0, True)
            for item in listed.versions
        ]

    async def change_addresses(self, topic: TopicName, change: AddressChange) -> None:
        async def attempt() -> None:
            listed, record_version = await self._load(topic)
            copies = {item.version: self._copies(item) for item in listed.versions}
            changes, also = self._fallbacks.sparing(change).apply(topic.base, copies)
            if not changes:
                return
            for item in (listed.latest, *listed.versions):
                if item.version in changes:
                    changes[item.version].stamp(item.position.ledger, item.position.properties)
            await self._save(topic, listed, record_version, also)

        await retry_on_conflict(attempt, paths.schema(topic))

    async def give_up(self, topic: TopicName, ledger: LedgerAddress) -> None:
        """Forgets the version that an unreadable ledger holds. Its number is not used again."""
        listed, record_version = await self._load(topic)
        if item := next((item for item in listed.versions if self._copies(item).live == ledger), None):
            skipped = Discarded("it was unreadable, and an operator skipped it")
            deletions = enqueue_deletion(topic.base, self._copies(item).all, skipped)
            failure = (topic.base, item.position.ledger)
            listed.versions.remove(item)
            await self._save(topic, listed, record_version, deletions)
            self.read_failures.clear(failure)

    async def _compare(
        self, schema: Schema, known: Sequence[Schema], how: Callable[[Schema, Sequence[Schema]], T]
    ) -> T:
        """Each thread that computes takes its share of the interpreter from the event loop, so few run at once."""
        is_large = sum(len(each.data) for each in (schema, *known)) > _LARGE_BYTES
        async with self._comparing_large if is_large else self._comparing_small:
            return await threads.run_blocking(how, schema, known)

    def _find_by_hash(self, listed: stored.SchemaList, schema: Schema) -> int | None:
        return definition.find_by_hash(listed.versions, schema, self._is_on_abandoned_storage)

    def _is_on_abandoned_storage(self, item: stored.SchemaVersion) -> bool:
        return self._storage.router.is_abandoned(self._copies(item).live.cluster)

    def _copies(self, item: stored.SchemaVersion) -> LedgerCopies:
        return LedgerCopies.read(item.position.ledger, item.position.properties, self._storage.first)

    async def _load(self, topic: TopicName) -> tuple[stored.SchemaList, int]:
        found = await self._store.get(path := paths.schema(topic))
        listed = protobuf_records.parse(stored.SchemaList, found.value, path) if found.value else stored.SchemaList()
        return listed, found.version

    async def _save(self, topic: TopicName, listed: stored.SchemaList, version: int, also: Sequence[Operation]) -> None:
        await self._store.put(paths.schema(topic), listed.SerializeToString(), version, also)

    async def _current(self, topic: TopicName) -> tuple[stored.SchemaList, int, list[RegisteredSchema]]:
        listed, record_version = await self._load(topic)
        versions = await for_each(listed.versions, lambda item: self._read(topic, item))
        last_tombstone = max((at for at, version in enumerate(versions) if version.is_tombstone), default=-1)
        return listed, record_version, versions[last_tombstone + 1 :]

    async def _read(self, topic: TopicName, item: stored.SchemaVersion) -> RegisteredSchema:
        key = (paths.schema(topic), item.SerializeToString())
        if version := self._cache.get(key):
            return version

        async def read_at(copy: LedgerAddress) -> bytes:
            storage = await self._storage.router.get(copy.cluster)
            await storage.recover(copy.stored_id)
            return (await storage.read(copy.stored_id, item.position.entry, item.position.entry, 1))[0]

        address = self._copies(item).live
        try:
            entry = await read_at(address)
        except StorageError as error:
            for now in (await self._load(topic))[0].versions:
                if now.version == item.version and self._copies(now).live != address:  # It moved under this read.
                    return await self._read(topic, now)
            change_addresses = partial(self.change_addresses, topic)
            try:
                entry = await self._fallbacks.read(self._copies(item), error, read_at, change_addresses)
            except StorageError:
                self.read_failures.note((topic.base, item.position.ledger), error)
                raise
        self.read_failures.clear((topic.base, item.position.ledger))
        found = parse_entry(entry, address)
        schema = Schema.from_stored(found.type, found.data, {pair.key: pair.value for pair in found.properties})
        self._cached_bytes += len(entry) + 1024
        if self._cached_bytes > _CACHE_BYTES:
            self._cache, self._cached_bytes = {}, 0
        version = self._cache[key] = RegisteredSchema(item.version, schema, found.created_at_ms, found.deleted)
        return version

    async def _append(
        self,
        topic: TopicName,
        listed: stored.SchemaList,
        record_version: int,
        schema: Schema | None,
        like: tuple[RegisteredSchema, Check] | None = None,
    ) -> int | None:
        """Adds a version, or a tombstone. Returns None if someone else changed the record first."""
        guard = like[1] if like else await self._migrations.guard_shared_records(topic)
        number = like[0].number if like else listed.latest.version + 1 if listed.HasField("latest") else 0
        schema_id, content = f"{topic.namespace}/{topic.base.encoded}", schema or Schema("NONE", b"")
        body = stored.StoredSchema(
            id=schema_id,
            user="",
            type=content.stored_type,
            data=content.data,
            created_at_ms=like[0].created_at_ms if like else clock.time_ms(),
            deleted=schema is None,
            properties=[stored.Property(key=key, value=value) for key, value in content.properties.items()],
        )
        entry = stored.SchemaEntry(schema=body.SerializeToString(), earlier=listed.versions).SerializeToString()
        new = await self._factory.create_holding(ledger_labels.of_schema(topic), entry)
        position = stored.SchemaPosition(ledger=new.id, entry=0)
        item = stored.SchemaVersion(version=number, position=position, hash=content.hash)
        definition.note_type(item, schema)
        new.copies.stamp(new.id, item.position.properties)
        listed.latest.CopyFrom(item)
        listed.versions.append(item)
        try:
            await new.writer.seal()
            await self._save(topic, listed, record_version, [new.epoch_unchanged, guard])
        except (VersionConflict, StorageError) as error:
            await new.discard()
            if isinstance(error, StorageError):
                raise
            return None
        return item.version
