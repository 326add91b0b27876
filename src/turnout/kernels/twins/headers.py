"""Reads from an entry's header what dispatch needs to know of it."""

import re
from typing import Final

from turnout.kernels import rows as flag
from turnout.kernels.rows import ROW
from turnout.protocol import entries
from turnout.protocol.frames import MalformedFrame
from turnout.protocol.pb.wire_pb2 import EntryHeader

_MAX_KEY_BYTES: Final = 256
"""Of a key that must be decoded, or made from the producer's name, before it is hashed."""
_BASE64: Final = re.compile(rb"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")


def read_headers(data: bytes, rows: bytes) -> bytes:
    """Fills the rows of stored entries, and moves each past any `BrokerEntryMetadata`. It verifies no checksum."""
    filled = []
    for start, size, _, _, _ in ROW.iter_unpack(rows):
        entry = entries.without_prefix(data[start : start + size])
        try:
            columns = columns_of(entries.valid_header_of(entry))
        except MalformedFrame:
            columns = (1, 0, flag.UNREAD)
        filled.append(ROW.pack(start + size - len(entry), len(entry), *columns))
    return b"".join(filled)


def columns_of(header: EntryHeader) -> tuple[int, int, int]:
    """An entry's number of messages, hash slot and flags."""
    has_slot = _has_usual_key(header)
    flags = (
        (flag.MARKER if header.marker_type else 0)
        | (flag.CHUNK if header.chunk_count > 1 else 0)
        | (flag.DELAYED if header.deliver_at_ms else 0)
        | (flag.REPLICATED if header.replicated_from else 0)
        | (flag.HAS_ORIGIN if header.origin_log else 0)
        | (flag.NAMES_CLUSTERS if header.replicate_to else 0)
        | (flag.TRANSACTIONAL if header.HasField("transaction_low") else 0)
        | (0 if has_slot else flag.NO_SLOT)
    )
    return header.batch_size, entries.slot_of(entries.ordering_key(header)) if has_slot else 0, flags


def _has_usual_key(header: EntryHeader) -> bool:
    if header.HasField("ordering_key"):
        return True
    if not header.HasField("key"):
        return header.producer_name.isascii() and len(header.producer_name) <= _MAX_KEY_BYTES
    return not header.key_is_base64 or (len(header.key) <= _MAX_KEY_BYTES and bool(_BASE64.fullmatch(header.key)))
