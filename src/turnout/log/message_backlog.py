"""A cursor's backlog in messages, where the log itself counts entries. No I/O.

A log knows how many messages each ledger holds, but not how they are spread over its entries. So the count is exact for
whole ledgers and for ledgers without batches, and an estimate for a part of a ledger with batches.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import Final

import msgspec

from turnout.log.ack_state import AckState
from turnout.log.offset_index import LedgerIndex


class Precision(StrEnum):
    """How far a number of messages can be trusted, from the most to the least."""

    EXACT = "exact"
    ESTIMATE = "estimate"
    """It takes some entries to hold as many messages as the average entry does."""
    AT_LEAST = "atLeast"
    """It takes some entries to hold one message each, or leaves out a ledger whose end is not known."""


_RANK: Final = {precision: rank for rank, precision in enumerate(Precision)}


class MessageBacklog(msgspec.Struct, frozen=True, gc=False):
    messages: int
    entries: int
    precision: Precision

    def at_best(self, precision: Precision) -> "MessageBacklog":
        return MessageBacklog(self.messages, self.entries, least_precise((self.precision, precision)))

    def as_estimate(self) -> "MessageBacklog":
        """For a count that may be too high, and so is not even a lower bound."""
        return MessageBacklog(self.messages, self.entries, Precision.ESTIMATE)

    def __add__(self, other: "MessageBacklog") -> "MessageBacklog":
        precision = least_precise((self.precision, other.precision))
        return MessageBacklog(self.messages + other.messages, self.entries + other.entries, precision)


NO_BACKLOG: Final = MessageBacklog(0, 0, Precision.EXACT)


def least_precise(precisions: Iterable[Precision]) -> Precision:
    return max(precisions, key=_RANK.__getitem__)


def message_backlog(index: LedgerIndex, acks: AckState) -> MessageBacklog:
    """Its cost grows neither with the backlog nor with the number of ledgers."""
    if (entries := acks.backlog(index.end)) <= 0:
        return NO_BACKLOG
    first, last = index.ledger_at(acks.floor), index.ledgers[-1]
    span, in_first = index.end - acks.floor, first.end - max(acks.floor, first.base)
    counted = last.messages_through - first.messages_through + first.messages * in_first / max(1, first.entries)
    uncounted = last.uncounted_through - first.uncounted_through + (0 if first.messages else in_first)
    if uncounted >= span:
        return MessageBacklog(entries, entries, Precision.AT_LEAST)
    per_entry = counted / (span - uncounted)
    if per_entry == 1:
        return MessageBacklog(entries, entries, Precision.AT_LEAST if uncounted else Precision.EXACT)
    is_first_known = in_first == first.entries or first.messages == first.entries
    is_exact = is_first_known and not (uncounted or acks.above or acks.partial)
    messages = max(entries, round(per_entry * entries))
    return MessageBacklog(messages, entries, Precision.EXACT if is_exact else Precision.ESTIMATE)
