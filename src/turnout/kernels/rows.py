"""How kernels describe entries: a table with one row for each, and the groups that a socket's read is sorted into.

These formats exist only in memory, so they are in the machine's byte order and may change in any release.
"""

import struct
from typing import Final

import msgspec

ROW: Final = struct.Struct("=IIIHH")
"""Where an entry starts in its buffer, its size, its number of messages, its key's hash slot, and its flags."""
SEQUENCE_IDS: Final = struct.Struct("=qq")
"""The sequence id and the highest sequence id of one SEND, which its receipt repeats."""

MARKER: Final = 1
CHUNK: Final = 2
DELAYED: Final = 4
REPLICATED: Final = 8
"""It came from another cluster."""
HAS_ORIGIN: Final = 16
"""It names the log in which it was first stored."""
NAMES_CLUSTERS: Final = 32
"""Its producer has listed the clusters that it is for."""
TRANSACTIONAL: Final = 64
NO_SLOT: Final = 128
"""Its key is unusual, so the row does not have its hash slot."""
UNREAD: Final = 256
"""Its header has not been read, or is not valid. The row says only where it is."""

NO_LIMIT: Final = 2**62


class SendGroup(msgspec.Struct, frozen=True, gc=False):
    """Sends of one producer from one read, in their order. Each has a sound checksum and a valid header."""

    producer_id: int
    data: bytes
    rows: bytes
    sequence_ids: bytes
    messages: int
    size_bytes: int
    largest_bytes: int
    flags: int
    """Those that any of the entries has."""
    is_rising: bool
    """Whether each header's highest sequence id is above that of the one before."""


class AckGroup(msgspec.Struct, frozen=True, gc=False):
    """Individual acks of one consumer from one read, for whole entries of one ledger."""

    consumer_id: int
    ledger_id: int
    entry_ids: bytes
    """As an `array` of type `Q` holds them."""
    is_consecutive: bool
    """Whether each id is one above the one before."""
    request_id: int | None
    """Of the last ack, if that asks for a receipt."""
