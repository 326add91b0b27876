"""Pulsar keeps tables in topics of its own: the last message with a key holds that key's value."""

import io
import json
from collections.abc import AsyncIterator
from typing import Any

import fastavro

from turnout.log import compacted_format
from turnout.model import protos
from turnout.model.errors import StorageError
from turnout.moves.takeover.homes import compacted_ledger, home_of
from turnout.moves.takeover.inventory import StoredTopic, read_topic
from turnout.moves.takeover.site import ExistingStores
from turnout.protocol.broker_prefix import without_prefix
from turnout.protocol.entries import header_of, payload_of
from turnout.protocol.names import TopicName
from turnout.protocol.pb import stored_pb2 as stored


async def read_table(site: ExistingStores, name: TopicName) -> dict[str, Any]:
    """Returns each key's Avro value. Pulsar writes these topics with no batching and no compression."""
    rows: dict[str, tuple[bytes, bytes]] = {}
    async for entry in _history(site, await read_topic(site, name)):
        header = header_of(entry := without_prefix(entry))
        if header.marker_type or not header.HasField("key"):
            continue
        if header.compression or header.HasField("batch_size"):
            raise StorageError(f"{name} holds a batch or a compressed message, which Pulsar does not write there")
        rows[header.key.decode(errors="replace")] = (header.schema_version, payload_of(entry))
    rows = {key: row for key, row in rows.items() if row[1]}
    if not rows:
        return {}
    try:
        schemas = await _schemas(site, name.base)
        return {
            key: fastavro.schemaless_reader(io.BytesIO(payload), schemas[int.from_bytes(version)], None)
            for key, (version, payload) in rows.items()
        }
    except (LookupError, ValueError, EOFError, fastavro.schema.SchemaParseException) as error:
        raise StorageError(f"{name} holds a message that does not match its schema: {error!r}") from None


async def _history(site: ExistingStores, topic: StoredTopic) -> AsyncIterator[bytes]:
    """What compaction kept, then the whole log. The two may overlap, which leaves every key's last value as it is."""
    if compacted := await compacted_ledger(site, topic):
        async for kept in site.entries(await home_of(site, compacted)):
            yield compacted_format.unpack(kept).entry
    for ledger in topic.data:
        async for entry in site.entries(await home_of(site, ledger)):
            yield entry


async def _schemas(site: ExistingStores, name: TopicName) -> list[Any]:
    """In the order of their versions."""
    schemas = []
    for ledger in (await read_topic(site, name)).schemas:
        async for entry in site.entries(await home_of(site, ledger), only_last=True):
            what = f"schema ledger {ledger.address}"
            found = protos.parse(stored.StoredSchema, protos.parse(stored.SchemaEntry, entry, what).schema, what)
            schemas.append(fastavro.parse_schema(json.loads(found.data or b'"null"')))
    return schemas
