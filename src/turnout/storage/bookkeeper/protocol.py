"""Version 2 of the bookie protocol. A frame is `i32 size, u8 version, u8 operation, u16 flags`, then its body."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Final

VERSION: Final = 2
ADD: Final = 1
READ: Final = 2
BATCH_READ: Final = 7

FENCE: Final = 1
"""BookKeeper's `FLAG_DO_FENCING`."""
RECOVERY_ADD: Final = 2
"""An add that a fenced ledger takes too."""
HIGH_PRIORITY: Final = 4

LAST_ENTRY: Final = -1
"""Reading it returns the highest entry that the bookie holds."""

USUAL_FRAME_LIMIT_BYTES: Final = 5 * 2**20
"""BookKeeper's default for `nettyMaxFrameSizeBytes`, which counts a frame with its size field."""
MAX_ADD_OVERHEAD_BYTES: Final = 80
"""What an add has beside its payload, with the longest digest."""
MAX_REPLY_BYTES: Final = 2**28 + 2**20

SIZE: Final = struct.Struct(">i")
ADD_PREFIX: Final = struct.Struct(">iBBH20s")
"""Ends with the master key. The entry follows."""
REPLY: Final = struct.Struct(">iBBxxiqq")
"""Size, version, operation, status, ledger, entry. The entry follows, or a batch's request id and entries."""
REQUEST_ID: Final = struct.Struct(">q")

_READ: Final = struct.Struct(">iBBHqq")
_BATCH_READ: Final = struct.Struct(">iBBHqqqiq")


class BookieStatus(IntEnum):
    """The status in a bookie's reply, with the numbers of the error codes in BookKeeper's `BookieProtocol`."""

    OK = 0
    NO_LEDGER = 1
    NO_ENTRY = 2
    BAD_REQUEST = 100
    IO_ERROR = 101
    UNAUTHORIZED = 102
    BAD_VERSION = 103
    FENCED = 104
    READ_ONLY = 105
    TOO_MANY_REQUESTS = 106
    UNKNOWN_LEDGER_STATE = 107


_MEANINGS: Final[dict[int, str]] = {
    BookieStatus.NO_LEDGER: "has nothing of the ledger",
    BookieStatus.NO_ENTRY: "lacks the entry",
    BookieStatus.BAD_REQUEST: "did not understand the request",
    BookieStatus.IO_ERROR: "had an I/O error",
    BookieStatus.UNAUTHORIZED: "wants another ledger password, or credentials",
    BookieStatus.BAD_VERSION: "does not speak version 2 of the protocol",
    BookieStatus.FENCED: "has fenced the ledger",
    BookieStatus.READ_ONLY: "is read-only",
    BookieStatus.TOO_MANY_REQUESTS: "is overloaded",
    BookieStatus.UNKNOWN_LEDGER_STATE: "may have lost part of the ledger",
}


class BookieProtocolError(Exception):
    """Its text says what was wrong with the bytes."""


def meaning(status: int) -> str:
    return _MEANINGS.get(status, f"answered with status {status}")


def read(ledger_id: int, entry_id: int, fence_with: bytes = b"") -> bytes:
    """Given the master key, it fences the ledger too."""
    flags = FENCE | HIGH_PRIORITY if fence_with else 0
    return _READ.pack(_READ.size - SIZE.size + len(fence_with), VERSION, READ, flags, ledger_id, entry_id) + fence_with


def padded(request: bytes, frame_bytes: int) -> list[bytes]:
    """The parts of a frame that has at least that size. A bookie skips what follows the fields of a read."""
    if frame_bytes <= len(request):
        return [request]
    return [SIZE.pack(frame_bytes - SIZE.size) + request[SIZE.size :], bytes(frame_bytes - len(request))]


def batch_read(ledger_id: int, first: int, request_id: int, count: int, max_bytes: int) -> bytes:
    size = _BATCH_READ.size - SIZE.size
    return _BATCH_READ.pack(size, VERSION, BATCH_READ, 0, ledger_id, first, request_id, count, max_bytes)


def split_batch(body: memoryview) -> Iterator[memoryview]:
    start = 0
    while start < len(body):
        if start + SIZE.size > len(body):
            raise BookieProtocolError("a batch that is cut short")
        (size,) = SIZE.unpack_from(body, start)
        start += SIZE.size
        if not 0 <= size <= len(body) - start:
            raise BookieProtocolError("a batch that is cut short")
        yield body[start : start + size]
        start += size
