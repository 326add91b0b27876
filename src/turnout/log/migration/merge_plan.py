"""Joins a log that comes back to a cluster with the part that a drain left there. No I/O.

The result lists the ledgers of both sides in the order of their ids, which may interleave after a drain there and back.
Each cursor is owed exactly what it was owed on either side, and nothing of a side on which it did not exist. Each key
keeps its latest value, for which the compacted ledgers may have to be joined as well.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from turnout.errors import Conflict
from turnout.log import compacted_format, cursor_format
from turnout.log.ack_state import AckState
from turnout.log.offset_index import Ledger, LedgerIndex
from turnout.model import internal_cursors
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot
from turnout.protocol.positions import Position

CursorState = CursorRecord | CursorSnapshot


@dataclass(frozen=True)
class LogPart:
    identity: str
    ledgers: list[Ledger]
    """In order, and each with a known end or marked as a gap."""
    cursors: Mapping[str, CursorState]


class LedgerPart(NamedTuple):
    ledger: Ledger
    first: int
    stop: int


@dataclass(frozen=True)
class MergedLog:
    ledgers: list[Ledger]
    empty: list[Ledger]
    """Those that are not listed any more."""
    cursors: dict[str, CursorSnapshot]
    uncompacted: list[LedgerPart]
    """Entries below the merged compaction horizon that no compacted ledger covers. They must be added to it."""


def merge(left_behind: LogPart, arriving: LogPart) -> MergedLog:
    """The arriving side has taken writes last, so its identity and its cursors' numbers are those that count."""
    left_log_id = "" if left_behind.identity == arriving.identity else left_behind.identity
    theirs = [replace(each) for each in arriving.ledgers]
    ours = [replace(each, log_id=each.log_id or left_log_id) for each in left_behind.ledgers]
    # The arriving side's last ledger stays even if it is empty, since the next id must be above it.
    ledgers = sorted((each for each in (*ours, *theirs) if each.entries), key=lambda each: each.id)
    if theirs and not theirs[-1].entries and (not ledgers or theirs[-1].id > ledgers[-1].id):
        ledgers.append(theirs[-1])
    if len({each.id for each in ledgers}) < len(ledgers):
        raise Conflict(
            "the topic has a ledger with the same id on both clusters, so their messages cannot be joined. Run "
            "`topics truncate` on the cluster that was drained, which drops the messages there"
        )
    empty = [each for each in (*ours, *theirs) if not each.entries and not (ledgers and each is ledgers[-1])]
    whole, sides = _index(ledgers), (_Side(left_behind), _Side(arriving))
    cursors, uncompacted = {}, list[LedgerPart]()
    for name in sorted({*left_behind.cursors, *arriving.cursors}):
        if name == internal_cursors.COMPACTION:
            acks, uncompacted = _compaction(whole, sides)
        else:
            acks = _acks(name, whole, sides[1:] if internal_cursors.keeps_only_properties(name) else sides)
        is_owed = bool(ledgers) and acks.backlog(whole.end) > 0
        numbers = _numbers(name, left_behind, arriving)
        if (
            name in arriving.cursors
            or is_owed
            or name == internal_cursors.COMPACTION
            or internal_cursors.COMPACTED_READ_LEDGER in numbers
        ):
            cursors[name] = cursor_format.encode(acks, numbers, whole) if ledgers else _at_start(numbers)
    return MergedLog(ledgers, empty, cursors, uncompacted)


class _Side:
    def __init__(self, part: LogPart) -> None:
        self.cursors = part.cursors
        self.index = _index([replace(each) for each in part.ledgers])

    def acks(self, name: str) -> AckState | None:
        """None if it has no such cursor, or no entry."""
        state = self.cursors.get(name)
        return cursor_format.decode(state, self.index)[0] if state and self.index.ledgers else None


def _index(ledgers: list[Ledger]) -> LedgerIndex:
    index = LedgerIndex()
    for ledger in ledgers:
        ledger.base = 0
        index.append(ledger)
    return index


def _acks(name: str, whole: LedgerIndex, sides: tuple[_Side, ...]) -> AckState:
    """Whatever no side owes is acked."""
    merged, unacked = AckState(0), list[tuple[int, int]]()
    for side in sides:
        if acks := side.acks(name):
            for ledger, first, stop in _unacked(acks, side.index):
                unacked.append((whole.by_id[ledger.id].base + first, whole.by_id[ledger.id].base + stop))
            for offset, unacked_bits in acks.partial.items():
                merged.partial[whole.offset_from(*side.index.position(offset))] = unacked_bits
            merged.mark_in_gap = min(filter(None, (merged.mark_in_gap, acks.mark_in_gap)), default=None)
    partial, merged.partial, acked_from = merged.partial, {}, 0
    for start, stop in sorted(unacked):
        merged.add_range(acked_from, start)
        acked_from = stop
    merged.add_range(acked_from, whole.end if whole.ledgers else 0)
    merged.partial = partial
    return merged


def _unacked(acks: AckState, index: LedgerIndex) -> Iterator[LedgerPart]:
    start = acks.floor
    for stop, next_start in (*acks.ranges(), (index.end, index.end)):
        while start < stop:
            ledger = index.ledger_at(start)
            yield LedgerPart(ledger, start - ledger.base, (start := min(stop, ledger.end)) - ledger.base)
        start = next_start


def _compaction(whole: LedgerIndex, sides: tuple[_Side, ...]) -> tuple[AckState, list[LedgerPart]]:
    """A reader takes all below the horizon from the compacted ledger, so the horizon is the higher of the two."""
    horizon, unacked = Position(-1, -1), list[LedgerPart]()
    for side in sides:
        state = side.cursors.get(internal_cursors.COMPACTION)
        if state and compacted_format.LEDGER in compacted_format.numbers_of(state):
            horizon = max(horizon, Position(state.mark_ledger, state.mark_entry + 1))
        if side.index.ledgers:
            unacked += _unacked(side.acks(internal_cursors.COMPACTION) or AckState(0), side.index)
    below = [
        each._replace(stop=min(each.stop, horizon.entry) if each.ledger.id == horizon.ledger else each.stop)
        for each in unacked
        if (each.ledger.id, each.first) < horizon
    ]
    return AckState(whole.offset_from(*horizon) if whole.ledgers else 0), sorted(below, key=lambda each: each.ledger.id)


def _numbers(name: str, left_behind: LogPart, arriving: LogPart) -> dict[str, int]:
    both = [compacted_format.numbers_of(part.cursors[name]) for part in (left_behind, arriving) if name in part.cursors]
    numbers = {key: number for key, number in both[-1].items() if key != internal_cursors.NEXT_DUE}
    keys = (internal_cursors.COMPACTED_READ_LEDGER, internal_cursors.COMPACTED_READ_ENTRY)
    if places := [tuple(each[key] for key in keys) for each in both if keys[0] in each]:
        numbers |= zip(keys, min(places), strict=True)
    return numbers


def _at_start(numbers: Mapping[str, int]) -> CursorSnapshot:
    snapshot = CursorSnapshot(mark_ledger=-1, mark_entry=-1)
    for key, number in numbers.items():
        snapshot.numbers.add(key=key, value=number)
    return snapshot
