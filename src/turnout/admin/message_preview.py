"""The route that shows a few messages as JSON, with batches taken apart and long values cut short.

Pulsar's own routes for a peek answer with a whole entry, and only at the topic's owner, where a page cannot follow.
"""

import codecs
from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

from turnout.admin.http.fan_out import in_one_log
from turnout.admin.http.routing import ADMIN, AdminRequest, Routes
from turnout.auth.principals import Access
from turnout.errors import BadRequest
from turnout.protocol import batches, compression
from turnout.protocol.entries import header_of, payload_of
from turnout.protocol.names import as_text
from turnout.protocol.pb.wire_pb2 import BatchItem, EntryHeader
from turnout.protocol.positions import Position
from turnout.runtime import threads
from turnout.topics.topic import Topic

routes = Routes(f"{ADMIN}/overview/persistent/{{tenant}}/{{namespace}}/{{topic}}")

Json = dict[str, Any]
_DEFAULT_COUNT: Final = 10
_MAX_COUNT: Final = 50
_MAX_ENTRIES: Final = 100
"""Markers hold no message, and no more than this many entries are read in search of one."""
_MAX_PLAIN_BYTES: Final = 8 * 2**20
_SHOWN_BYTES: Final = 1024
_SHOWN_PROPERTIES: Final = 20


@routes.add("GET", "/messages", Access.TENANT_ADMIN)
async def preview(call: AdminRequest) -> object:
    """The newest messages, newest first, or the oldest that a `subscription` has not acked. It loads the topic."""

    async def read(topic: Topic) -> object:
        index, found = topic.log.index, list[Json]()
        acks = None if name is None else topic.backlog_of(name).cursor.acks
        offset = acks.next_unacked(index.start) if acks else index.end - 1
        for _ in range(_MAX_ENTRIES):
            if len(found) >= count or not index.start <= offset < index.end:
                break
            position, unacked = index.position(offset), acks.partial.get(offset, -1) if acks else None
            entry = await topic.log.entry(offset)
            found += await threads.run_blocking(messages_in, position, entry, unacked, count - len(found))
            offset = acks.next_unacked(offset + 1) if acks else offset - 1
        return {"messages": found}

    name = call.query.get("subscription")
    if (count := call.number("count", low=1) if "count" in call.query else _DEFAULT_COUNT) > _MAX_COUNT:
        raise BadRequest(f"count may be at most {_MAX_COUNT}, not {count}. Read more with `turnout client`")
    return await in_one_log(call, read)


def messages_in(position: Position, entry: bytes, unacked_bits: int | None, count: int) -> list[Json]:
    """The first messages whose bits are set, or without any bits the last messages, the very last one first."""
    header = header_of(entry)
    if header.marker_type:
        return []
    shared = {"publishedAt": header.publish_time_ms, "producer": _short(header.producer_name)}
    try:
        parts = ((at, item, value) for at, item, value in _parts(header, entry) if (unacked_bits or -1) >> at & 1)
        chosen = list(islice(parts, count)) if unacked_bits else list(parts)[: -count - 1 : -1]
    except ValueError as error:
        hidden = {"value": None, "encoding": None, "size": len(entry), "note": f"It cannot be shown: {error}."}
        return [{"id": str(position), **shared, **_labels(header), **hidden}]
    is_batch = header.HasField("batch_size")
    return [
        {"id": f"{position}:{at}" if is_batch else str(position), **shared, **_labels(item), **_value(value)}
        for at, item, value in chosen
    ]


def _parts(header: EntryHeader, entry: bytes) -> Iterator[tuple[int, EntryHeader | BatchItem, bytes]]:
    if header.encryption_keys:
        raise ValueError("it is encrypted")
    if header.chunk_count > 1:
        raise ValueError(f"it is chunk {header.chunk_id + 1} of {header.chunk_count} of a large message")
    if not header.HasField("batch_size"):
        size_bytes = header.uncompressed_size
        yield 0, header, compression.decompress(header.compression, payload_of(entry), size_bytes, _MAX_PLAIN_BYTES)
        return
    for at, (item, stored) in enumerate(batches.members(header, entry)):
        if not item.compacted_out:
            yield at, item, stored[len(stored) - item.value_size :]


def _labels(item: EntryHeader | BatchItem) -> Json:
    properties = {_short(pair.key): _short(pair.value) for pair in item.properties[:_SHOWN_PROPERTIES]}
    return {"key": _short(item.key) if item.HasField("key") else None, "properties": properties}


def _short(text: str | bytes) -> str:
    return as_text(text[:_SHOWN_BYTES])


def _value(value: bytes) -> Json:
    shown, is_cut = value[:_SHOWN_BYTES], len(value) > _SHOWN_BYTES
    about = {"size": len(value), "note": f"Only the first {_SHOWN_BYTES} bytes are shown." if is_cut else None}
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(shown, final=not is_cut)
    except UnicodeError:
        text = "\0"
    if any(each < " " and each not in "\t\r\n" for each in text):
        return {"value": shown.hex(" "), "encoding": "hex", **about}
    return {"value": text, "encoding": "text", **about}
