"""Reads the compacted topics in which Apache Pulsar keeps tables, straight from their ledgers.

That needs no broker, so it works whether Pulsar or Turnout serves the topic, or neither does.
"""

import hashlib
import io
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar

import fastavro

from turnout.client.table_reader import rows_of
from turnout.errors import StorageError
from turnout.log import compacted_format, references
from turnout.protocol.entries import header_of, without_prefix
from turnout.protocol.names import TopicName
from turnout.schemas.registry import parse_entry
from turnout.storage.ledger_storage import NoSuchLedger
from turnout.takeover.inventory import StoredTopic, read_topic
from turnout.takeover.ledger_locations import address_of, compacted_ledger
from turnout.takeover.stores import ExistingStores

T = TypeVar("T")
_ATTEMPTS: Final = 3


class DamagedTable(StorageError):
    """A client has written something else to the topic. Reading again will not help."""


class Row(NamedTuple):
    schema_version: bytes
    value: bytes


async def logs_of(stores: ExistingStores, table: TopicName) -> list[TopicName]:
    """Pulsar creates a system topic with partitions if it does so for other topics."""
    count = await stores.cluster.catalog.partitions(table)
    return [table.partition(index) for index in range(count)] or [table]


async def fingerprint(stores: ExistingStores, table: TopicName) -> str:
    """Changes whenever a row does. It costs a few reads, whatever the table's size."""
    return await _read_anew_if_trimmed(partial(_fingerprint, stores, table))


async def _fingerprint(stores: ExistingStores, table: TopicName) -> str:
    digest = hashlib.sha256()
    for name in await logs_of(stores, table):
        content, _ = await references.read_log(stores.store, name)
        del content.ledgers[:-1]
        for last in references.walk(str(name), content, {}, stores.first):
            digest.update(str(last.copies.live).encode())
            if stores.active == stores.first:  # Otherwise its address is not sure, and no broker is writing.
                async for entry in stores.entries(last.copies.live, only_last=True):
                    digest.update(entry)
    return digest.hexdigest()


async def read_rows(stores: ExistingStores, table: TopicName) -> dict[str, Row]:
    return await _read_anew_if_trimmed(partial(_read_rows, stores, table))


async def _read_anew_if_trimmed(read: Callable[[], Awaitable[T]]) -> T:
    """The topic's broker may delete a ledger between the reading of its list and the reading of that ledger."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(NoSuchLedger):
            return await read()
    return await read()


async def _read_rows(stores: ExistingStores, table: TopicName) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for name in await logs_of(stores, table):
        async for entry in _history(stores, await read_topic(stores, name)):
            version = header_of(entry := without_prefix(entry)).schema_version
            try:
                rows.update((key, Row(version, value)) for key, value in rows_of(entry))
            except ValueError as error:
                raise DamagedTable(f"{name} holds an entry that cannot be read: {error}") from None
    return {key: row for key, row in rows.items() if row.value}


async def read_table(stores: ExistingStores, table: TopicName) -> dict[str, Any]:
    """Returns each key's Avro value."""
    if not (rows := await read_rows(stores, table)):
        return {}
    try:
        schemas = await _schemas(stores, table)
        return {
            key: fastavro.schemaless_reader(io.BytesIO(value), schemas[int.from_bytes(version)], None)
            for key, (version, value) in rows.items()
        }
    except (LookupError, ValueError, EOFError, fastavro.schema.SchemaParseException) as error:
        raise DamagedTable(f"{table} holds a message that does not match its schema: {error!r}") from None


async def _history(stores: ExistingStores, topic: StoredTopic) -> AsyncIterator[bytes]:
    """What compaction kept, then the whole log. The two may overlap, which leaves every key's last value as it is."""
    if compacted := await compacted_ledger(stores, topic):
        async for kept in stores.entries(await address_of(stores, compacted)):
            yield compacted_format.unpack(kept).entry
    for ledger in topic.data:
        async for entry in stores.entries(await address_of(stores, ledger)):
            yield entry


async def _schemas(stores: ExistingStores, name: TopicName) -> list[Any]:
    """In the order of their versions."""
    schemas = []
    for ledger in (await read_topic(stores, name)).schemas:
        async for entry in stores.entries(await address_of(stores, ledger), only_last=True):
            found = parse_entry(entry, ledger.address)
            schemas.append(fastavro.parse_schema(json.loads(found.data or b'"null"')))
    return schemas
