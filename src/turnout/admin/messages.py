"""Looks at a stored entry without consuming it. The body is its payload, and its header comes as `X-Pulsar-` lines."""

import asyncio
import base64
import json
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Final
from urllib.parse import quote

from turnout.admin.routing import Call, Raw, Routes, Status
from turnout.admin.spreading import TOPIC, partitions_of
from turnout.auth.access import Access
from turnout.model.errors import BadRequest, NotAllowed, NotFound, PreconditionFailed
from turnout.protocol.compression import decompress
from turnout.protocol.entries import header_of, payload_of
from turnout.protocol.names import as_text
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.protocol.positions import Position
from turnout.topics import places
from turnout.topics.topic import Topic

routes = Routes(TOPIC)

_CODECS: Final = dict(enumerate(("NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY")))
_LAST_DATE_MS: Final = 253_402_300_799_999
_TIMES: Final = {"publish_time_ms": "publish-time", "event_time_ms": "event-time", "deliver_at_ms": "deliver-at-time"}
_PLAIN: Final = {
    "producer_name": "producer-name",
    "sequence_id": "sequence-id",
    "highest_sequence_id": "highest-sequence-id",
    "replicated_from": "replicated-from",
    "batch_size": "num-batch-message",
    "uncompressed_size": "uncompressed-size",
    "value_is_null": "null-value",
    "key_is_null": "null-partition-key",
    "key_is_base64": "partition-key-b64-encoded",
    "marker_type": "marker-type",
    "encryption_algorithm": "encryption-algo",
    "chunk_uuid": "uuid",
    "chunk_count": "num-chunks-from-msg",
    "chunk_id": "chunk-id",
    "whole_size": "total-chunk-msg-size",
}
_BINARY: Final = {
    "schema_version": "Base64-schema-version",
    "ordering_key": "Base64-ordering-key",
    "encryption_parameter": "Base64-encryption-param",
}


@routes.add("GET", "/subscription/{subscription}/position/{position}", Access.CONSUMER)
async def peek(call: Call) -> object:
    """The nth entry of a backlog, counted from 1."""

    async def read(topic: Topic) -> Raw:
        offset = topic.backlog_of(call["subscription"]).offset_after(call.number("position", low=1) - 1)
        if offset >= topic.log.index.end:
            raise NotFound(f"the backlog of {call['subscription']!r} has fewer than {call['position']} entries")
        return await _shown_at(topic, offset)

    return await in_one_log(call, read)


@routes.add("GET", "/examinemessage", Access.CONSUMER)
async def examine(call: Call) -> object:
    async def read(topic: Topic) -> Raw:
        index = topic.log.index
        if index.start == index.end:
            raise PreconditionFailed(f"{topic.name} holds no message")
        skipped = min(number, index.end - index.start) - 1
        return await _shown_at(topic, index.start + skipped if side == "earliest" else index.end - 1 - skipped)

    number = max(1, call.number("messagePosition", low=-(2**63))) if "messagePosition" in call.query else 1
    if (side := call.query.get("initialPosition", "latest")) not in ("earliest", "latest"):
        raise BadRequest("initialPosition must be earliest or latest")
    return await in_one_log(call, read)


@routes.add("GET", "/ledger/{ledger}/entry/{entry}", Access.CONSUMER)
async def get_by_id(call: Call) -> object:
    async def read(topic: Topic) -> Raw:
        if (offset := topic.log.index.offset(*position)) is not None:
            return await _shown_at(topic, offset)
        if compaction := topic.log.compaction:
            kept = await compaction.last_before(Position(position.ledger, position.entry + 1))
            if kept and kept.position == position:
                return await _shown(*kept)
        raise NotFound(f"{topic.name} has no entry {position}")

    position = Position(call.number("ledger", low=-1), call.number("entry", low=-1))
    return await in_one_log(call, read)


@routes.add("GET", "/messageid/{timestamp}", Access.CONSUMER)
async def find_by_time(call: Call) -> object:
    """The first entry at or after a time; past the last one, the place of the next."""

    async def find(topic: Topic) -> object:
        index, (offset, owed) = topic.log.index, await places.at_time(topic.log, call.number("timestamp"))
        if not owed and index.start == index.end:
            return Status(NotFound.status, {"reason": f"{topic.name} holds no message"})
        ledger, entry = min(owed, index.position(offset)) if owed else index.position(offset)
        return {"ledgerId": ledger, "entryId": entry, "partitionIndex": topic.name.partition_index}

    return await in_one_log(call, find)


async def in_one_log(call: Call, use: Callable[[Topic], Awaitable[object]]) -> object:
    if await partitions_of(call):
        raise NotAllowed(f"each partition has its own entries. Name a partition of {call.topic}")
    return await call.broker.with_topic(call.topic, False, use)


async def _shown_at(topic: Topic, offset: int) -> Raw:
    return await _shown(topic.log.index.position(offset), await topic.log.entry(offset))


async def _shown(position: Position, entry: bytes) -> Raw:
    header, payload = header_of(entry), payload_of(entry)
    # A chunk is a slice of a compressed whole, which cannot be unpacked alone.
    if header.compression and not header.encryption_keys and header.chunk_count <= 1:
        try:
            payload = await asyncio.to_thread(decompress, header.compression, payload, header.uncompressed_size)
        except ValueError as error:
            raise PreconditionFailed(f"cannot show entry {position}: {error}") from None
    lines = {"Message-ID": str(position), **_lines_of(header)}
    if header.HasField("batch_size"):
        lines["batch-size"] = str(len(entry) - header.ByteSize())
    return Raw(payload, "application/octet-stream", {f"X-Pulsar-{name}": value for name, value in lines.items()})


def _lines_of(header: EntryHeader) -> dict[str, str]:
    given = {field.name: value for field, value in header.ListFields()}
    lines = {line: _one_line(given[name]) for name, line in _PLAIN.items() if name in given}
    lines |= {line: _date(given[name]) for name, line in _TIMES.items() if name in given}
    lines |= {line: base64.b64encode(given[name]).decode() for name, line in _BINARY.items() if name in given}
    properties = {as_text(pair.key): as_text(pair.value) for pair in header.properties}
    lines["PROPERTY"] = json.dumps(properties, separators=(",", ":")).replace("\x7f", "\\u007f")
    lines["Is-Encrypted"] = _one_line(bool(header.encryption_keys))
    if "key" in given and (key := _one_line(header.key)).encode() == header.key:
        lines["partition-key"] = key
    elif "key" in given:  # A header line cannot hold it as it is.
        lines |= {"partition-key": base64.b64encode(header.key).decode(), "partition-key-b64-encoded": "true"}
    if "compression" in given and header.compression in _CODECS:
        lines["compression"] = _CODECS[header.compression]
    if header.replicate_to:
        lines["replicated-to"] = _one_line(",".join(map(as_text, header.replicate_to)))
    if header.encryption_keys:
        lines["Base64-encryption-keys"] = base64.b64encode(header.encryption_keys[0]).decode()
    return lines


def _one_line(value: str | bytes | int) -> str:
    if isinstance(value, int):
        return str(value).lower()
    return quote(value, safe="".join(map(chr, range(32, 127)))).strip()


def _date(time_ms: int) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=min(max(0, time_ms), _LAST_DATE_MS))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
