"""Recognises a C++ or Python producer that has begun its sequence ids again. No I/O.

Such a producer, when it reconnects before its first receipt, sends what is pending and then numbers new messages from
the broker's answer: 0, 1, 2, then 0, 1. Deduplication would confirm the last two and drop them. A resend never follows
its original on one connection, so there a fall of just this shape means new messages.
"""

from turnout.protocol.pb.wire_pb2 import EntryHeader


class SequenceResetDetector:
    def __init__(self, reconnects: int, answered_id: int) -> None:
        self._left = reconnects
        self._restart_id = answered_id + 1
        self._previous_id: int | None = None

    def is_restart(self, header: EntryHeader) -> bool:
        if not self._left or header.chunk_id:
            return False
        last_id = max(header.sequence_id, header.highest_sequence_id)
        first_id, previous_id, self._previous_id = last_id - header.batch_size + 1, self._previous_id, last_id
        if previous_id is None:
            if first_id > 0:  # Its very first message is not pending, so it has had a receipt.
                self._left = 0
            return False
        restarted = last_id <= previous_id and first_id <= self._restart_id
        self._left -= restarted
        return restarted
