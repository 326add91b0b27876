"""The merge of a log that comes back, against a model that knows each side only as sets of positions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.errors import Conflict
from turnout.log import compacted_format, cursor_format
from turnout.log.ack_state import AckState
from turnout.log.migration.merge_plan import LogPart, merge
from turnout.log.offset_index import Ledger, LedgerIndex
from turnout.model.internal_cursors import COMPACTION, DEDUPLICATION
from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.protocol.pb.stored_pb2 import CursorSnapshot

NAMES = ("billing", "audit", "pulsar.repl.west")


def ledger(ledger_id, entries, is_gap=False):
    return Ledger(ledger_id, LedgerCopies(LedgerAddress("default", ledger_id)), entries, entries * 10, 1, is_gap=is_gap)


def index_of(ledgers):
    index = LedgerIndex()
    for each in ledgers:
        index.append(ledger(each.id, each.entries, each.is_gap))
    return index


def owed(state, ledgers):
    """Each unacked position, with the unacked messages of a batch that is acked in part."""
    if not state or not ledgers:
        return {}
    acks = cursor_format.decode(state, index := index_of(ledgers))[0]
    return {index.position(offset): acks.partial.get(offset) for offset in range(index.end) if offset not in acks}


@st.composite
def sides(draw):
    """Two parts whose ids may interleave. Each may end in an empty ledger, and have none at all."""
    owners = draw(st.lists(st.booleans(), max_size=7))
    parts = []
    for is_arriving in (False, True):
        ledgers = [ledger(2 * n, draw(st.integers(1, 5))) for n, owner in enumerate(owners) if owner == is_arriving]
        if draw(st.booleans()):
            ledgers.append(ledger(100 + is_arriving, 0))
        index, cursors = index_of(ledgers), {}
        for name in draw(st.sets(st.sampled_from(NAMES))):
            cursors[name] = CursorSnapshot(mark_ledger=99, mark_entry=2**62)
            if ledgers:
                acks = AckState(draw(st.integers(0, index.end)))
                for offset in draw(st.sets(st.integers(0, index.end - 1))) if index.end else ():
                    acks.add(offset) if draw(st.booleans()) else acks.add_part(offset, draw(st.integers(1, 6)))
                cursors[name] = cursor_format.encode(acks, {"side": int(is_arriving)}, index)
        if draw(st.booleans()):
            cursors[COMPACTION] = CursorSnapshot(mark_ledger=-1, mark_entry=-1)
            if ledgers and index.end and draw(st.booleans()):
                horizon = AckState(draw(st.integers(1, index.end)))
                cursors[COMPACTION] = cursor_format.encode(horizon, {compacted_format.LEDGER: 7}, index)
        parts.append(LogPart(f"log-{is_arriving}", ledgers, cursors))
    return parts


@seeded
@given(sides())
def test_every_entry_is_listed_once_and_in_order(parts):
    merged = merge(*parts)
    written = sorted((each.id, each.entries) for part in parts for each in part.ledgers if each.entries)
    assert [(each.id, each.entries) for each in merged.ledgers if each.entries] == written
    assert all(each.entries for each in merged.ledgers[:-1])
    assert not any(each.entries for each in merged.empty)
    assert len(merged.ledgers) + len(merged.empty) == sum(len(part.ledgers) for part in parts)


@seeded
@given(sides())
def test_each_cursor_is_owed_exactly_what_it_was_owed_on_either_side(parts):
    merged = merge(*parts)
    for name in NAMES:
        left, arriving = (owed(part.cursors.get(name), part.ledgers) for part in parts)
        assert owed(merged.cursors.get(name), merged.ledgers) == left | arriving
        assert (name in merged.cursors) == (name in parts[1].cursors or bool(left))


@seeded
@given(sides())
def test_a_compacted_reader_is_shown_every_entry_that_no_compaction_has_judged(parts):
    merged = merge(*parts)
    if COMPACTION in merged.cursors:
        never_compacted = CursorSnapshot(mark_ledger=-1, mark_entry=-1)
        unjudged = [at for part in parts for at in owed(part.cursors.get(COMPACTION, never_compacted), part.ledgers)]
        added = [(each.ledger.id, entry) for each in merged.uncompacted for entry in range(each.first, each.stop)]
        assert [*added, *owed(merged.cursors[COMPACTION], merged.ledgers)] == sorted(unjudged)


@seeded
@given(sides())
def test_other_regions_know_each_entry_by_the_log_that_it_was_written_in(parts):
    identities = {each.id: part.identity for part in parts for each in part.ledgers}
    assert all((each.log_id or parts[1].identity) == identities[each.id] for each in merge(*parts).ledgers)


@seeded
@given(sides())
def test_merging_again_after_the_cursors_were_written_gives_the_same(parts):
    """An adoption that takes several commits may be cut short, and begun again."""
    left, arriving = parts
    once = merge(left, arriving)
    written = {name: state for name, state in once.cursors.items() if name != COMPACTION}
    again = merge(LogPart(left.identity, left.ledgers, {**left.cursors, **written}), arriving)
    assert {name: owed(state, again.ledgers) for name, state in again.cursors.items()} == {
        name: owed(state, once.ledgers) for name, state in once.cursors.items()
    }


def test_a_ledger_whose_end_is_unknown_is_not_taken_for_empty():
    waiting = CursorSnapshot(mark_ledger=1, mark_entry=3)
    left = LogPart("a", [ledger(1, 1, is_gap=True), ledger(2, 0)], {"billing": waiting})
    merged = merge(left, LogPart("b", [ledger(5, 2)], {"billing": CursorSnapshot(mark_ledger=5, mark_entry=1)}))
    assert ([each.id for each in merged.ledgers], [each.id for each in merged.empty]) == ([1, 5], [2])
    assert (merged.cursors["billing"].mark_ledger, merged.cursors["billing"].mark_entry) == (1, 3)
    assert list(owed(merged.cursors["billing"], merged.ledgers)) == [(1, 0)]


def test_deduplication_does_not_count_the_older_part_again():
    left = LogPart("a", [ledger(1, 3)], {DEDUPLICATION: CursorSnapshot(mark_ledger=1, mark_entry=0)})
    arriving = LogPart("b", [ledger(5, 2)], {DEDUPLICATION: CursorSnapshot(mark_ledger=5, mark_entry=0)})
    merged = merge(left, arriving)
    assert list(owed(merged.cursors[DEDUPLICATION], merged.ledgers)) == [(5, 1)]


def test_two_ledgers_with_one_id_are_refused():
    with pytest.raises(Conflict, match="the same id"):
        merge(LogPart("a", [ledger(1, 3)], {}), LogPart("b", [ledger(1, 2)], {}))
