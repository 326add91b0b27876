"""An entry as an HTTP answer. The body is its payload, and its header comes as `X-Pulsar-` lines."""

import base64
import json
from datetime import UTC, datetime, timedelta
from typing import Final
from urllib.parse import quote

from turnout.admin.large_entries import SLICE_BYTES, LargeEntry
from turnout.admin.routing import RawResponse
from turnout.model.errors import PreconditionFailed
from turnout.protocol import compression
from turnout.protocol.entries import header_of, payload_of
from turnout.protocol.names import as_text
from turnout.protocol.pb.wire_pb2 import EntryHeader
from turnout.protocol.positions import Position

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
