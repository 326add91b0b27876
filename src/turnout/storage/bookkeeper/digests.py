"""An entry as bookies keep it: `i64 ledger, i64 entry, i64 last confirmed, i64 bytes so far`, a digest, the payload.

Bookies never check the digest, so every reader must.
"""

import hashlib
import hmac
import struct
import zlib
from collections.abc import Callable, Iterable
from typing import Final, NamedTuple

from turnout.protocol.entries import crc32c, extend_crc32c
from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.protocol import BookieProtocolError

_HEADER: Final = struct.Struct(">qqqq")

Frames = list[bytes]
"""Add requests, two parts each: all that comes before the payload, and the payload, which is never copied."""


class BookieEntry(NamedTuple):
    """An entry that has been read from a bookie, and has matched its digest."""

    id: int
    confirmed: int
    """The last entry that had been confirmed when this one was sent."""
    ledger_bytes: int
    """The size of the payloads up to and including this one."""
    payload: bytes


def _crc32c(header: bytes, payload: bytes) -> bytes:
    return extend_crc32c(crc32c(header), payload).to_bytes(4)


def _crc32(header: bytes, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(header)).to_bytes(8)


class EntryCodec:
    """Encodes and verifies the entries of one ledger: BookKeeper's `DigestManager`.

    An entry is decoded only if it matches its digest, and is of this ledger and the one that was asked for.
    """

    def __init__(self, ledger_id: int, digest: pb.Digest, password: bytes) -> None:
        self._ledger_id = ledger_id
        self.master_key = hashlib.sha1(b"ledger" + password).digest()
        mac_key = hashlib.sha1(b"mac" + password).digest()
        digests: dict[int, Callable[[bytes, bytes], bytes]] = {
            pb.CRC32C: _crc32c,
            pb.CRC32: _crc32,
            pb.HMAC: lambda header, payload: hmac.digest(mac_key, header + payload, "sha1"),
            pb.DUMMY: lambda header, payload: b"",
        }
        self._digest = digests[digest]
        self.overhead_bytes = _HEADER.size + len(self._digest(b"", b""))

    def frame_bytes(self, payload_bytes: int) -> int:
        """The size of the request that adds such an entry."""
        return protocol.ADD_PREFIX.size + self.overhead_bytes + payload_bytes

    def frames(self, first: int, confirmed: int, bytes_before: int, payloads: Iterable[bytes], flags: int) -> Frames:
        frames: Frames = []
        ledger_id, key, digest = self._ledger_id, self.master_key, self._digest
        overhead = protocol.ADD_PREFIX.size - protocol.SIZE.size + self.overhead_bytes
        for entry_id, payload in enumerate(payloads, first):
            bytes_before += len(payload)
            header = _HEADER.pack(ledger_id, entry_id, confirmed, bytes_before)
            prefix = protocol.ADD_PREFIX.pack(overhead + len(payload), protocol.VERSION, protocol.ADD, flags, key)
            frames += (prefix + header + digest(header, payload), payload)
        return frames

    def decode(self, data: memoryview, entry_id: int) -> BookieEntry:
        if len(data) < self.overhead_bytes:
            raise BookieProtocolError("an entry that is cut short")
        header, payload = data[: _HEADER.size].tobytes(), data[self.overhead_bytes :].tobytes()
        if self._digest(header, payload) != data[_HEADER.size : self.overhead_bytes]:
            raise BookieProtocolError("an entry that does not match its digest")
        ledger_id, found_id, confirmed, ledger_bytes = _HEADER.unpack(header)
        if ledger_id != self._ledger_id or entry_id not in (found_id, protocol.LAST_ENTRY):
            raise BookieProtocolError(f"entry {found_id} of ledger {ledger_id} instead")
        return BookieEntry(found_id, confirmed, ledger_bytes, payload)
