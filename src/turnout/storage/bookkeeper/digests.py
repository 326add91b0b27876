"""An entry as bookies keep it: `i64 ledger, i64 entry, i64 last confirmed, i64 bytes so far`, a digest, the payload.

Bookies never check the digest, so every reader must.
"""

import hashlib
import hmac
import struct
import zlib
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Final, NamedTuple

from turnout.kernels import core
from turnout.kernels.entry_range import EntryRange
from turnout.protocol.entries import crc32c, extend_crc32c
from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.protocol import BookieProtocolError

_HEADER: Final = struct.Struct(">qqqq")


class BookieEntry(NamedTuple):
    """An entry that has been read from a bookie, and has matched its digest."""

    id: int
    confirmed: int
    """The last entry that had been confirmed when this one was sent."""
    ledger_bytes: int
    """The size of the payloads up to and including this one."""
    payload: bytes


def entry_id_of(frame: bytes | memoryview) -> int:
    """Of the add request with which the bytes begin."""
    entry_id: int = _HEADER.unpack_from(frame, protocol.ADD_PREFIX.size)[1]
    return entry_id


def _crc32c(header: bytes, payload: bytes) -> bytes:
    return extend_crc32c(crc32c(header), payload).to_bytes(4)


def _crc32(header: bytes, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(header)).to_bytes(8)


class EntryCodec:
    """Encodes and verifies the entries of one ledger: BookKeeper's `DigestManager`.

    An entry is decoded only if it matches its digest, and is of this ledger and the one that was asked for. Kernels
    do the work for CRC32C, which Pulsar uses for all but compacted ledgers.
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
        self._has_kernels = digest == pb.CRC32C
        self.overhead_bytes = _HEADER.size + len(self._digest(b"", b""))

    def frame_bytes(self, payload_bytes: int) -> int:
        """The size of the request that adds such an entry."""
        return protocol.ADD_PREFIX.size + self.overhead_bytes + payload_bytes

    def frames(self, first: int, confirmed: int, bytes_before: int, payloads: EntryRange, flags: int) -> EntryRange:
        """An add request for each payload. They lie end to end in their buffer."""
        ledger_id, key = self._ledger_id, self.master_key
        if self._has_kernels:
            data, rows = core.build_adds(
                payloads.data, payloads.rows, ledger_id, first, confirmed, bytes_before, key, flags
            )
            return EntryRange(data, rows, len(data))
        frames = []
        overhead = protocol.ADD_PREFIX.size - protocol.SIZE.size + self.overhead_bytes
        for entry_id, payload in enumerate(payloads, first):
            bytes_before += len(payload)
            header = _HEADER.pack(ledger_id, entry_id, confirmed, bytes_before)
            prefix = protocol.ADD_PREFIX.pack(overhead + len(payload), protocol.VERSION, protocol.ADD, flags, key)
            frames.append(prefix + header + self._digest(header, payload) + payload)
        return EntryRange.of(frames)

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

    def decode_batch(self, body: memoryview, first: int, count: int) -> Sequence[bytes]:
        """The payloads of up to `count` entries, as far as they are sound. It raises only if the first is not."""
        if self._has_kernels and (rows := core.scan_batch(data := body.tobytes(), self._ledger_id, first, count)):
            return EntryRange(data, rows)
        payloads: list[bytes] = []
        try:
            for entry_id, part in enumerate(islice(protocol.split_batch(body), count), first):
                payloads.append(self.decode(part, entry_id).payload)
        except BookieProtocolError:
            if not payloads:
                raise
        if not payloads:
            raise BookieProtocolError("an empty batch")
        return payloads
