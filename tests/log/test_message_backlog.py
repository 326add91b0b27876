"""A backlog in messages says how far it can be trusted."""

import pytest

from turnout.log.ack_state import AckState
from turnout.log.message_backlog import MessageBacklog, message_backlog
from turnout.log.offset_index import Ledger, LedgerIndex
from turnout.model.ledger_address import LedgerAddress, LedgerCopies


def index_of(*ledgers):
    """Each is its entries and its messages, which are 0 if they were not counted."""
    index = LedgerIndex()
    for number, (entries, messages) in enumerate(ledgers):
        index.append(Ledger(number, LedgerCopies(LedgerAddress("default", number)), entries, messages=messages))
    return index


@pytest.mark.parametrize(
    ("ledgers", "floor", "acked", "expected"),
    [
        ([(10, 1000), (0, 0)], 10, [], (0, 0, "exact")),
        ([(10, 1000), (5, 7), (0, 0)], 0, [], (1007, 15, "exact")),
        ([(10, 1000), (5, 7)], 10, [], (7, 5, "exact")),
        ([(10, 10), (5, 500)], 4, [], (506, 11, "exact")),
        ([(10, 10), (5, 5)], 4, [6, 12], (9, 9, "exact")),
        ([(10, 1000)], 4, [], (600, 6, "estimate")),
        ([(10, 1000)], 0, [5], (900, 9, "estimate")),
        ([(10, 0), (10, 1000)], 5, [], (1500, 15, "estimate")),
        ([(10, 0), (0, 0)], 3, [], (7, 7, "atLeast")),
        ([(10, 0), (4, 4)], 0, [], (14, 14, "atLeast")),
        ([(10, 0), (4, 400)], 10, [], (400, 4, "exact")),
    ],
)
def test_a_backlog_is_exact_only_where_the_ledgers_tell(ledgers, floor, acked, expected):
    acks = AckState(floor)
    for offset in acked:
        acks.add(offset)
    assert message_backlog(index_of(*ledgers), acks) == MessageBacklog(*expected)


def test_trimming_leaves_the_count_of_the_other_ledgers_alone():
    index = index_of((10, 0), (10, 50), (2, 9))
    index.drop_first(1)
    assert message_backlog(index, AckState(10)) == MessageBacklog(59, 12, "exact")
