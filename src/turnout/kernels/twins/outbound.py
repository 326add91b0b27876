"""Builds the frames that a client gets for each message: receipts and deliveries."""

from array import array

from turnout.kernels.rows import ROW, SEQUENCE_IDS
from turnout.protocol.frames import DeliveryEncoder, encode_receipts


def build_receipts(producer_id: int, ledger_id: int, first_entry: int, sequence_ids: bytes) -> bytes:
    """As `frames.encode_receipts`, with the ids packed as a `SendGroup` has them."""
    return encode_receipts(producer_id, ledger_id, first_entry, SEQUENCE_IDS.iter_unpack(sequence_ids))


def build_deliveries(
    data: bytes,
    rows: bytes,
    base: int,
    ledger_id: int,
    first_entry: int,
    offsets: "range | array[int]",
    recipient: tuple[int, int, int | None],
    stop_flags: int,
    max_messages: int,
    max_bytes: int,
) -> tuple[bytes, int, int, int]:
    """Frames the entries at the offsets, until one has any of `stop_flags` or a limit has been reached.

    The first row has the offset `base` and the entry id `first_entry`. `recipient` is the consumer's id, its partition
    and its epoch. Returns the frames, and the entries, messages and bytes that they deliver.
    """
    parts: list[bytes] = []
    prefix, messages, size_bytes = DeliveryEncoder(*recipient).prefix, 0, 0
    for offset in offsets:
        start, size, its_messages, _, flags = ROW.unpack_from(rows, (offset - base) * ROW.size)
        if flags & stop_flags or messages >= max_messages or size_bytes >= max_bytes:
            break
        parts += (prefix(ledger_id, first_entry + offset - base, size), data[start : start + size])
        messages, size_bytes = messages + its_messages, size_bytes + size
    return b"".join(parts), len(parts) // 2, messages, size_bytes
