"""Compares what a reader with `readCompacted` ends up with on each side: the last value of each key.

A side's view is its compacted ledger and then its log after the horizon, or its whole log if it is not compacted. So it
does not matter which side has compacted, how far, or what each has trimmed since.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from turnout.pipeline.audit import matching
from turnout.pipeline.audit.compacted_ledgers import NO_LEDGER
from turnout.pipeline.audit.digest_records import RECORD, Records, is_through, message_id, mix
from turnout.pipeline.audit.findings import Difference, Kind, field_words
from turnout.pipeline.audit.key_names import KeyNames
from turnout.pipeline.audit.matching import RecordFile
from turnout.pipeline.audit.message_details import DETAIL, differing_fields
from turnout.pipeline.audit.planning import TopicPair, TopicView
from turnout.pipeline.audit.subscription_checks import CursorCheck
from turnout.pipeline.decoding.bulk_protobuf_reader import Flags, Ints
from turnout.plurals import counted
from turnout.protocol.positions import EARLIEST, Position

_ROW: Final = np.dtype([("name", "<i8"), ("record", RECORD), ("detail", DETAIL)])
"""`name` is the key's digest. A message in which compaction sees no key is named by its producer and content."""
_ABSENT: Final = np.zeros(1, _ROW)


@dataclass(frozen=True)
class Side:
    """One side's two sealed files, and what is known of it."""

    view: TopicView
    log: RecordFile
    compacted: RecordFile
    due_through: Position
    """A key that has a later message is changing, so its two sides need not agree."""
    earlier_ledgers: frozenset[int]
    """The compacted ledgers that it had at `due_through`."""

    @property
    def horizon(self) -> Position:
        return max((each.horizon for each in self.view.compactions), default=EARLIEST)

    @property
    def has_a_gap(self) -> bool:
        """Whether a later compaction let it trim, before they were read, messages that lie after the horizon."""
        view = self.view
        return bool(view.compactions) and view.was_overtaken and (view.trimmed_through or EARLIEST) > self.horizon

    @property
    def may_hide_deletions(self) -> bool:
        """Whether a compaction may have dropped a key for a tombstone that is not due, and that was not read."""
        view, due = self.view, self.due_through
        if self.horizon <= due or {each.ledger for each in view.compactions} <= self.earlier_ledgers | {NO_LEDGER}:
            return False
        has_trimmed_later = view.trimmed_through > due if view.trimmed_through else view.first_ledger > due.ledger
        return has_trimmed_later or self.horizon > view.end

    def rows(self) -> Iterator[Any]:
        for file in (self.compacted, self.log):
            for numbers, records in file.windows(matched=None):
                rows = np.empty(len(records), _ROW)
                rows["record"], rows["detail"] = records, file.details[numbers]
                keys = rows["detail"]["key"]
                rows["name"] = np.where(keys, keys, mix(records["producer"], records["sequence"], records["digest"]))
                yield rows if file is self.compacted else rows[~self._is_replaced(records)]

    def _is_replaced(self, records: Records) -> Flags:
        """Whether the compacted ledger stands for these of the log. Those that are not due show which keys change."""
        is_replaced = np.zeros(len(records), np.bool_)
        for each in self.view.compactions:
            is_replaced |= (records["ledger"] >= each.first_ledger) & is_through(records, each.horizon)
        return is_replaced & is_through(records, self.due_through)


class ViewComparison:
    """Judges one pair's keys, once, and writes what it finds into the pair's result. It holds one shard at a time."""

    def __init__(self, pair: TopicPair, source: Side, target: Side, names: KeyNames, cursors: CursorCheck) -> None:
        self._result, self._source, self._target = pair.result, source, target
        self._names, self._cursors = names, cursors
        self._bits = min(file.detail_bits for side in (source, target) for file in (side.log, side.compacted))
        self._listed: list[tuple[Kind, Any | None, Any | None]] = []
        self._doubts: dict[str, int] = {}

    def judge(self) -> None:
        result, sides = self._result, (self._source, self._target)
        result.source_compacted, result.target_compacted = (len(side.compacted) for side in sides)
        if any(side.has_a_gap for side in sides):
            result.add_unverified("it was compacted and trimmed while it was read, so its keys were not compared")
            return
        most = max(len(side.log) + len(side.compacted) for side in sides)
        shards = min(matching.MAX_SHARDS, most // matching.WINDOW + 1)
        with ExitStack() as files:
            for ours, theirs in zip(*(_last_of_each_name(side, shards, files) for side in sides), strict=True):
                self._compare(ours, theirs)
        names = self._names.find({int(row["name"]) for _, *rows in self._listed for row in rows if row is not None})
        result.differences += [self._difference(*each, names) for each in self._listed]
        for reason, count in self._doubts.items():
            result.add_unverified(reason.format(keys=counted(count, "key")))
        if self._source.view.compactions and not self._target.view.compactions:
            if result.matched_keys and not self._target.view.retains_everything:
                result.add_unverified(_NOT_COMPACTED)
            else:
                result.notes.append(_NOT_COMPACTED)

    def _compare(self, ours: Any, theirs: Any) -> None:
        source, target = self._source, self._target
        names = np.union1d(ours["name"], theirs["name"])
        (ours, is_here), (theirs, is_there) = _aligned(ours, names), _aligned(theirs, names)
        here, there = ours["record"], theirs["record"]
        is_due = ~(is_here & _is_changing(here, source)) & ~(is_there & _is_changing(there, target))
        has_key = (ours["detail"]["key"] | theirs["detail"]["key"]) != 0
        is_only_compacted = is_here & (here["ledger"] < source.view.first_ledger)
        # The comparison of the logs answers for a message without a key, as long as the source's log has it.
        is_set_here = is_here & ~ours["detail"]["deletes"] & (has_key | is_only_compacted)
        is_set_there = is_there & ~theirs["detail"]["deletes"] & (has_key | is_set_here)
        is_same = is_set_here & is_set_there & (here["digest"] == there["digest"])
        self._result.matched_keys += int((is_same & has_key).sum())
        self._cursors.add_compacted(here[is_same & is_only_compacted], there[is_same & is_only_compacted])

        missing, extra = is_due & is_set_here & ~is_set_there, is_due & is_set_there & ~is_set_here
        changed = is_due & is_set_here & is_set_there & ~is_same
        if target.may_hide_deletions:
            missing = self._doubt(missing, ~is_there & has_key, _DELETED_LATER.format(side="target"))
        if source.may_hide_deletions:
            extra = self._doubt(extra, ~is_here, _DELETED_LATER.format(side="source"))
        elif not source.view.compactions and source.view.trimmed_through != EARLIEST:
            extra = self._doubt(extra, ~is_here, _MAY_BE_TRIMMED)
        if self._result.relation == "replica":
            # A region's own messages name none. So one side must name the other, or both the same third one.
            is_own_here, is_own_there = here["region"] == 0, there["region"] == 0
            is_from_one_region = (is_own_here != is_own_there) | (~is_own_here & (here["region"] == there["region"]))
            changed = self._doubt(changed, ~is_from_one_region, _WRITTEN_IN_BOTH)
        found: tuple[tuple[Kind, Flags], ...] = (("missing", missing), ("extra", extra), ("changed", changed))
        for kind, chosen in found:
            rows = np.flatnonzero(chosen)
            placed = (there if kind == "extra" else here)[rows]
            for row in rows[_in_log_order(placed)][: self._result.room_for(kind)].tolist():
                self._listed.append(
                    (kind, ours[row].copy() if is_here[row] else None, theirs[row].copy() if is_there[row] else None)
                )
            self._result.count(kind, len(rows))

    def _doubt(self, faulty: Flags, is_doubtful: Flags, reason: str) -> Flags:
        """Returns those that are faulty beyond doubt."""
        if count := int((faulty & is_doubtful).sum()):
            self._doubts[reason] = self._doubts.get(reason, 0) + count
        return faulty & ~is_doubtful

    def _difference(self, kind: Kind, ours: Any, theirs: Any, names: Mapping[int, str]) -> Difference:
        side, row = (self._target, theirs) if kind == "extra" else (self._source, ours)
        key, producer = names.get(int(row["name"])), int(row["record"]["producer"])
        named, fields = "its key" if key is None else f"key {key!r}", []
        if not row["detail"]["key"]:
            detail = "compaction has kept it at the source, and the target's compacted view does not have it"
        elif kind == "missing":
            there = "does not have" if theirs is None else "has deleted"
            detail = f"the target's compacted view {there} {named}"
        elif kind == "extra":
            here = "does not have" if ours is None else "has deleted"
            detail = f"the target's compacted view has {named}, which the source's {here}"
        else:
            fields = differing_fields(ours["detail"], theirs["detail"], self._bits)
            detail = f"the last message of {named} differs" + (f" in its {field_words(fields)}" if fields else "")
        return Difference(
            kind,
            self._result.topic,
            detail,
            side.compacted.producers.get(producer) or side.log.producers.get(producer, ""),
            int(row["record"]["sequence"]),
            None if ours is None else message_id(ours["record"]),
            None if theirs is None else message_id(theirs["record"]),
            key=key,
            fields=fields,
        )


_NOT_COMPACTED: Final = (
    "the source compacts it and the target does not, so the target keeps its keys only as long as its "
    "retention does. Set a compaction threshold there"
)
_DELETED_LATER: Final = (
    "the {side} lacks {{keys}}, and has compacted later messages that could not be read. "
    "Those may have been tombstones, or this may be a loss"
)
_MAY_BE_TRIMMED: Final = (
    "the target's compacted view has {keys} that the source's log does not. The source is not compacted, "
    "so it may have trimmed their messages"
)
_WRITTEN_IN_BOTH: Final = (
    "the last value of {keys} differs, and comes from another region on each side. "
    "Regions do not agree on the order of each other's messages"
)


def _is_changing(records: Records, side: Side) -> Flags:
    return ~is_through(records, side.due_through) | (records["local"] == 1)  # type: ignore[no-any-return]


def _in_log_order(records: Records) -> Ints:
    return np.lexsort((records["index"], records["entry"], records["ledger"]))


def _aligned(rows: Any, names: Ints) -> tuple[Any, Flags]:
    """The row of each name, and whether there is one. Both are sorted by name."""
    is_present = np.isin(names, rows["name"], assume_unique=True)
    return np.concatenate([rows, _ABSENT])[np.where(is_present, is_present.cumsum() - 1, -1)], is_present


def _last_of_each_name(side: Side, shards: int, files: ExitStack) -> Iterator[Any]:
    """One shard after another, each sorted by name."""
    spilled = [matching.scratch_file(files) for _ in range(shards)]
    for rows in map(_lasts, side.rows()):  # Reducing each window too keeps one busy key from filling its shard.
        for output, part in zip(spilled, matching.by_shard(rows, rows["name"], shards), strict=True):
            output.write(part.tobytes())
    for file in spilled:
        file.seek(0)
        yield _lasts(np.frombuffer(file.read(), _ROW))


def _lasts(rows: Any) -> Any:
    records = rows["record"]
    order = np.lexsort((records["index"], records["entry"], records["ledger"], rows["name"]))
    names = rows["name"][order]
    return rows[order[np.append(names[1:] != names[:-1], True)[: len(order)]]]
