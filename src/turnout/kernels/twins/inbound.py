"""Sorts what a client has sent into groups of sends, groups of acks, and all other frames."""

from array import array
from itertools import accumulate, pairwise
from typing import Final

from google.protobuf.message import DecodeError

from turnout.kernels.rows import ROW, SEQUENCE_IDS, AckGroup, SendGroup
from turnout.kernels.twins.headers import columns_of
from turnout.protocol import entries
from turnout.protocol.frames import MalformedFrame, split_frames, varint
from turnout.protocol.pb import wire_pb2 as wire

_SEND: Final = b"\x08\x06\x32"
_ACK: Final = b"\x08\x0a\x52"
_FLOW: Final = b"\x08\x0b\x5a"
"""How clients begin these commands: the type, and the tag of the one field that follows."""


class _Sends:
    def __init__(self, producer_id: int) -> None:
        self._producer_id = producer_id
        self._entries: list[bytes] = []
        self._starts: list[int] = []
        self._columns: list[tuple[int, int, int]] = []
        self._ids: list[bytes] = []
        self._highest_ids: list[int] = []
        self._flags = 0

    def add(self, send: wire.Send, header: wire.EntryHeader, entry: bytes, start: int) -> None:
        self._entries.append(entry)
        self._starts.append(start)
        self._columns.append(columns := columns_of(header))
        self._ids.append(SEQUENCE_IDS.pack(send.sequence_id, send.highest_sequence_id))
        self._highest_ids.append(max(header.sequence_id, header.highest_sequence_id))
        self._flags |= columns[2]

    def finish(self, data: bytes) -> SendGroup:
        starts, sizes = self._starts, list(map(len, self._entries))
        if 3 * sum(sizes) < 2 * len(data):  # A small part of the read must not keep all of it in memory.
            data, starts = b"".join(self._entries), list(accumulate(sizes[:-1], initial=0))
        rows = [ROW.pack(start, size, *rest) for start, size, rest in zip(starts, sizes, self._columns, strict=True)]
        return SendGroup(
            self._producer_id,
            data,
            b"".join(rows),
            b"".join(self._ids),
            messages=sum(columns[0] for columns in self._columns),
            size_bytes=sum(sizes),
            largest_bytes=max(sizes),
            flags=self._flags,
            is_rising=all(earlier < later for earlier, later in pairwise(self._highest_ids)),
        )


class _Acks:
    def __init__(self, consumer_id: int, ledger_id: int) -> None:
        self._consumer_id = consumer_id
        self.ledger_id = ledger_id
        self.entry_ids = array("Q")
        self.request_id: int | None = None

    def finish(self, data: bytes) -> AckGroup:
        is_consecutive = all(later == earlier + 1 for earlier, later in pairwise(self.entry_ids))
        return AckGroup(self._consumer_id, self.ledger_id, self.entry_ids.tobytes(), is_consecutive, self.request_id)


def scan_frames(data: bytes, max_frame_bytes: int) -> tuple[list[SendGroup | AckGroup | tuple[bytes, bytes]], int]:
    """As `frames.split_frames`, but gathers each producer's ordinary sends and each consumer's ordinary acks.

    A group stands where its first frame stood. Any other frame ends all groups, so that nothing overtakes it, with two
    exceptions: a FLOW ends none, and an ACK ends only those of acks.
    """
    found: list[_Sends | _Acks | tuple[bytes, bytes]] = []
    sends: dict[int, _Sends] = {}
    acks: dict[int, _Acks] = {}
    (frames, used_bytes), end = split_frames(data, max_frame_bytes), 0
    for command, entry in frames:
        end += 8 + len(command) + len(entry)
        if sent := _ordinary_send(command, entry):
            if (producer_id := sent[0].producer_id) not in sends:
                found.append(sends.setdefault(producer_id, _Sends(producer_id)))
            sends[producer_id].add(*sent, entry, end - len(entry))
        elif ack := _ordinary_ack(command):
            if not (group := acks.get(ack.consumer_id)) or group.ledger_id != ack.ids[0].ledger:
                group = acks[ack.consumer_id] = _Acks(ack.consumer_id, ack.ids[0].ledger)
                found.append(group)
            group.entry_ids.extend(each.entry for each in ack.ids)
            if ack.HasField("request_id"):
                acks.pop(ack.consumer_id).request_id = ack.request_id
        else:
            found.append((command, entry))
            if not command.startswith(_FLOW):
                acks.clear()
                if not command.startswith(_ACK):
                    sends.clear()
    return [each if isinstance(each, tuple) else each.finish(data) for each in found], used_bytes


def _body(command: bytes, head: bytes) -> bytes:
    """The command's one field, if it is encoded as clients encode it. Otherwise nothing."""
    if command.startswith(head):
        for start in range(len(head) + 1, min(len(command), len(head) + 6)):
            if command[len(head) : start] == varint(len(command) - start):
                return command[start:]
    return b""


def _ordinary_send(command: bytes, entry: bytes) -> tuple[wire.Send, wire.EntryHeader] | None:
    try:
        send = wire.Send.FromString(_body(command, _SEND))
        if send.IsInitialized() and not (send.transaction_low or send.transaction_high):
            return send, entries.check(entry)
    except (DecodeError, MalformedFrame, entries.ChecksumMismatch):
        pass
    return None


def _ordinary_ack(command: bytes) -> wire.Ack | None:
    try:
        ack = wire.Ack.FromString(_body(command, _ACK))
    except DecodeError:
        return None
    if not (ack.IsInitialized() and ack.ids) or ack.cumulative or ack.HasField("validation_error"):
        return None
    ledger_id = ack.ids[0].ledger
    is_whole = all(each.ledger == ledger_id and each.entry >= 0 and not each.unacked_bits for each in ack.ids)
    return ack if is_whole and not (ack.transaction_low or ack.transaction_high) else None
