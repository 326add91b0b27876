"""The routes that find stored entries and show them without consuming them.

An entry's payload is the body of the answer, and its header comes as `X-Pulsar-` lines.
"""

import base64
import json
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Final
from urllib.parse import quote, urlencode

from turnout.admin.http.fan_out import in_one_log, partitions_of
from turnout.admin.http.large_entry_sender import SLICE_BYTES, LargeEntry
from turnout.admin.http.routing import TOPIC, AdminRequest, RawResponse, Routes
from turnout.auth.principals import Access
from turnout.broker.broker import NotOwner
from turnout.errors import BadRequest, NotFound, PreconditionFailed
from turnout.protocol import compression
from turnout.protocol.entries import header_of, payload_of
from turnout.protocol.names import as_text
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.protocol.positions import EARLIEST, Position
from turnout.topics import seek
from turnout.topics.topic import Topic

routes = Routes(TOPIC)

_CODECS: Final = dict(enumerate(("NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY")))
_MAX_HEADER_BYTES: Final = 128 * 1024
"""Twice what HTTP clients commonly take in a header line."""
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
async def peek(call: AdminRequest) -> object:
    """The nth entry of a backlog, counted from 1."""

    async def read(topic: Topic) -> object:
        offset = topic.backlog_of(call["subscription"]).offset_after(call.number("position", low=1) - 1)
        if offset >= topic.log.index.end:
            raise NotFound(
                f"Message not found: the backlog of {call['subscription']!r} has no entry number {call['position']}"
            )
        return await _shown_at(topic, offset)

    return await _from_the_owner(call, read)


@routes.add("GET", "/examinemessage", Access.CONSUMER)
async def examine(call: AdminRequest) -> object:
    async def read(topic: Topic) -> object:
        index = topic.log.index
        if index.start == index.end:
            raise PreconditionFailed(
                f"Could not examine messages due to the total message is zero: {topic.name} holds no message"
            )
        skipped = min(number, index.end - index.start) - 1
        return await _shown_at(topic, index.start + skipped if side == "earliest" else index.end - 1 - skipped)

    number = max(1, call.number("messagePosition", low=-(2**63))) if "messagePosition" in call.query else 1
    if (side := call.query.get("initialPosition", "latest").lower()) not in ("earliest", "latest"):
        raise BadRequest("initialPosition must be earliest or latest")
    return await _from_the_owner(call, read)


@routes.add("GET", "/ledger/{ledger}/entry/{entry}", Access.CONSUMER)
async def get_by_id(call: AdminRequest) -> object:
    async def read(topic: Topic) -> object:
        if (offset := topic.log.index.offset(*position)) is not None:
            return await _shown_at(topic, offset)
        if compaction := topic.log.compaction:
            kept = await compaction.last_before(Position(position.ledger, position.entry + 1))
            if kept and kept.position == position:
                return shown(*kept)
        raise NotFound(f"Message id not found: {topic.name} has no entry {position}")

    position = Position(call.number("ledger", low=-1), call.number("entry", low=-1))
    return await _from_the_owner(call, read)


@routes.add("GET", "/messageid/{timestamp}", Access.CONSUMER)
async def find_by_time(call: AdminRequest) -> object:
    """The first entry at or after a time; past the last one, the place of the next."""

    async def find(topic: Topic) -> object:
        index, (offset, compacted_at) = topic.log.index, await seek.at_time(topic.log, call.number("timestamp"))
        if not compacted_at and index.start == index.end:
            return message_id(EARLIEST)
        position = index.position(offset)
        return message_id(min(compacted_at, position) if compacted_at else position, topic.name.partition_index)

    return await in_one_log(call, find)


@routes.add("GET", "/lastMessageId", Access.CLIENT)
async def find_last(call: AdminRequest) -> object:
    async def find(topic: Topic) -> object:
        position = topic.log.index.position(last := topic.log.index.end - 1)
        answer = message_id(position, topic.name.partition_index)
        if position.entry >= 0 and (header := header_of(await topic.log.entry(last))).HasField("batch_size"):
            answer |= {"batchIndex": header.batch_size - 1, "batchSize": header.batch_size}
        return answer

    if await partitions_of(call):
        raise NotFound(f"Topic {call.topic} not found: each partition has its own last message. Name a partition")
    return await in_one_log(call, find)


def message_id(position: Position, partition: int = -1) -> dict[str, int]:
    unbatched = {"batchIndex": -1, "batchSize": 0}
    return {"ledgerId": position.ledger, "entryId": position.entry, "partitionIndex": partition} | unbatched


async def _from_the_owner(call: AdminRequest, read: Callable[[Topic], Awaitable[object]]) -> object:
    """The caller is redirected even if it prefers not to be. This broker would have to hold the whole answer."""
    try:
        return await in_one_log(call, read)
    except NotOwner as error:
        if "Prefer" not in call.headers:
            raise
        url = error.owner.web(secure=call.is_secure) + call.route.path.format_map(call.segments)
        return RawResponse(b"", headers={"Location": f"{url}?{urlencode(call.query)}"}, status=307)


async def _shown_at(topic: Topic, offset: int) -> object:
    return shown(topic.log.index.position(offset), await topic.log.entry(offset))


def shown(position: Position, entry: bytes) -> RawResponse | LargeEntry:
    """As in Pulsar, the payload comes unpacked, although a line still names its codec."""
    header, payload = header_of(entry), payload_of(entry)
    # A chunk is a slice of a compressed whole, which cannot be unpacked alone.
    codec = compression.NONE if header.encryption_keys or header.chunk_count > 1 else header.compression
    size_bytes = header.uncompressed_size if codec else len(payload)
    try:
        if len(entry) - len(payload) > _MAX_HEADER_BYTES:
            raise ValueError(f"its key and properties take over {_MAX_HEADER_BYTES} bytes. Read it with a client")
        compression.check_size(size_bytes)
        lines = {"Message-ID": str(position), **_lines_of(header)}
        if header.HasField("batch_size"):
            lines["batch-size"] = str(len(entry) - header.ByteSize())
        headers = {f"X-Pulsar-{name}": value for name, value in lines.items()}
        if size_bytes and max(size_bytes, len(payload)) > SLICE_BYTES:
            return LargeEntry(position, headers, payload, codec, size_bytes)
        return RawResponse(compression.decompress(codec, payload, size_bytes), "application/octet-stream", headers)
    except ValueError as error:
        raise PreconditionFailed(f"cannot show entry {position}: {error}") from None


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
