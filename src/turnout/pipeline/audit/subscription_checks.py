"""Compares what a topic has besides its messages: subscriptions, their acks, and schemas."""

from collections import defaultdict

from turnout.pipeline.audit.digest_records import Records, message_id
from turnout.pipeline.audit.findings import CONTINUING, Difference
from turnout.pipeline.audit.planning import TopicPair, TopicView
from turnout.pipeline.decoding.bulk_protobuf_reader import Flags
from turnout.plurals import counted
from turnout.protocol.positions import Position


def check_names(pair: TopicPair) -> None:
    """What takes no messages to compare: which subscriptions and schema versions each side has."""
    result, source, target = pair.result, pair.source, pair.target
    continues, is_replica = result.relation in CONTINUING, result.relation == "replica"
    kept = target.cursors.keys() - (set(target.left_behind) - set(source.left_behind))
    for name in sorted(source.earlier_cursors.keys() & source.cursors.keys() - kept):
        detail = f"only the source has subscription {name!r}"
        if not is_replica:
            result.add(Difference("cursor", result.topic, detail, subscription=name))
        elif source.cursors[name].is_replicated:
            result.add_unverified(f"{detail} so far, though it is replicated", name)
    for name in () if continues or is_replica else sorted(target.cursors.keys() - source.cursors.keys()):
        result.add(Difference("cursor", result.topic, f"only the target has subscription {name!r}", subscription=name))
    if is_replica:  # A version travels with its first message, and is compared as part of each.
        return
    for number, (ours, theirs) in enumerate(zip(source.schemas, target.schemas, strict=False)):
        if ours != theirs:
            result.add(Difference("schema", result.topic, f"schema {number + 1} of {len(source.schemas)} differs"))
    if len(source.schemas) > len(target.schemas) or (len(source.schemas) < len(target.schemas) and not continues):
        detail = f"the source has {counted(len(source.schemas), 'schema version')} and the target {len(target.schemas)}"
        result.add(Difference("schema", result.topic, detail))


def _starts_with_compacted(side: TopicView, name: str) -> bool:
    """Apache Pulsar keeps no place among compacted messages that its log has trimmed. While a cursor stands at the
    start of the log, a consumer with `readCompacted` gets them all again, and any other consumer gets none.
    """
    return side.trimmed_through is None and side.cursors[name].acked_through == Position(side.first_ledger, -1)


class _Tally:
    """Counts the messages of one subscription that have something in common, and keeps the ids of the first."""

    def __init__(self) -> None:
        self._count = 0
        self._is_any = False
        self.first: tuple[str | None, ...] = (None, None)

    def __bool__(self) -> bool:
        return self._is_any

    def __str__(self) -> str:
        # A message's first chunks count as none, but to skip one of them is to lose the message.
        return counted(max(1, self._count), "message")

    def add(self, ours: Records | None, theirs: Records | None, chosen: Flags) -> None:
        if not chosen.any():
            return
        if not self._is_any:
            self.first = tuple(None if each is None else message_id(each[chosen.argmax()]) for each in (ours, theirs))
        self._is_any = True
        self._count += int(next(each for each in (ours, theirs) if each is not None)["count"][chosen].sum())


class CursorCheck:
    """Is shown the records of one pair, each once, and then says where a subscription's acks differ."""

    def __init__(self, pair: TopicPair, is_same_log: bool) -> None:
        """`is_same_log` says that the target is the source at a later time, so that its consumers may have gone on."""
        self._pair, self._is_same_log = pair, is_same_log
        source = pair.source
        names = source.earlier_cursors.keys() & source.cursors.keys() & pair.target.cursors.keys()
        is_replica = pair.result.relation == "replica"  # Each region has consumers of its own.
        self._names = sorted(name for name in names if not is_replica or source.cursors[name].is_replicated)
        self._behind: dict[str, _Tally] = defaultdict(_Tally)
        self._ahead: dict[str, _Tally] = defaultdict(_Tally)
        self._maybe_ahead: dict[str, _Tally] = defaultdict(_Tally)
        self._on_drained: dict[str, _Tally] = defaultdict(_Tally)

    def add_matched(self, ours: Records, theirs: Records) -> None:
        source, here, there = self._pair.source, (ours["ledger"], ours["entry"]), (theirs["ledger"], theirs["entry"])
        for name in self._names:
            before, after, cursor = source.earlier_cursors[name], source.cursors[name], self._pair.target.cursors[name]
            is_acked = cursor.has_acked(*there)
            self._behind[name].add(ours, theirs, before.has_acked(*here) & ~is_acked & cursor.is_known(*there))
            self._ahead[name].add(ours, theirs, is_acked & ~after.has_acked(*here) & after.is_known(*here))

    def add_compacted(self, ours: Records, theirs: Records) -> None:
        """For matches between compacted views, which the source's log has trimmed."""
        source, target = self._pair.source, self._pair.target
        for name in self._names:
            is_passed = target.cursors[name].has_acked(theirs["ledger"], theirs["entry"])
            if _starts_with_compacted(target, name):
                is_passed &= theirs["ledger"] >= target.first_ledger
            is_owed = ~source.cursors[name].has_acked(ours["ledger"], ours["entry"])
            self._ahead[name].add(ours, theirs, is_passed & is_owed)
            if _starts_with_compacted(source, name) and not self._is_same_log:
                self._maybe_ahead[name].add(ours, theirs, is_passed)

    def add_trimmed_at_source(self, theirs: Records) -> None:
        """The source trims only what all its subscriptions have acked, unless compaction still holds it for one."""
        source, there = self._pair.source, (theirs["ledger"], theirs["entry"])
        for name in self._names:
            if not source.compactions or source.earlier_cursors[name].acked_through.ledger >= source.first_ledger:
                cursor = self._pair.target.cursors[name]
                self._behind[name].add(None, theirs, ~cursor.has_acked(*there) & cursor.is_known(*there))

    def add_passed(self, name: str, ours: Records, chosen: Flags) -> None:
        """For what the subscription was owed in a fingerprint, and the log has trimmed since."""
        self._ahead[name].add(ours, None, chosen)

    def add_drained(self, ours: Records) -> None:
        for name, cursor in self._pair.source.cursors.items():
            self._on_drained[name].add(ours, None, ~cursor.has_acked(ours["ledger"], ours["entry"]))

    def finish(self) -> None:
        pair, result = self._pair, self._pair.result
        for name in sorted({*self._names, *self._ahead, *self._on_drained}):
            if (behind := self._behind[name]) and result.relation != "replica":
                if pair.cursors_may_lag:
                    self._doubt(name, f"is {behind} behind while the mirror runs")
                else:
                    self._fail(name, behind, f"is rewound: {behind} that it acked at the source would come again")
            if ahead := self._ahead[name]:
                if self._is_same_log:
                    doubt = "Nothing records whether they were consumed, or expired or skipped"
                    self._doubt(
                        name, f"has passed {ahead} that it had not acked when the fingerprint was saved. {doubt}"
                    )
                elif result.relation == "replica":
                    doubt = "Nothing records whether they were consumed there, or expired or skipped"
                    self._doubt(name, f"has passed {ahead} at the target that it has not acked at the source. {doubt}")
                else:
                    self._fail(name, ahead, f"is ahead: {ahead} that it has not acked at the source would be skipped")
            if passed := self._maybe_ahead[name]:
                doubt = "Apache Pulsar would send them if its consumers use readCompacted, and the target would not"
                self._doubt(
                    name, f"has passed {passed} at the target that only compaction holds at the source. {doubt}"
                )
            if owed := self._on_drained[name]:
                self._doubt(
                    name, f"has yet to ack {owed} that only the drained source holds, so keep that cluster running"
                )
            if name in self._names:
                cursors = pair.source.earlier_cursors[name], pair.source.cursors[name], pair.target.cursors[name]
                if not all(each.is_complete for each in cursors):
                    self._doubt(name, "has more ack holes than its broker lists, and the rest were not compared")

    def _fail(self, name: str, tally: _Tally, what: str) -> None:
        result, (source_id, target_id) = self._pair.result, tally.first
        detail = f"subscription {name!r} {what}"
        result.add(
            Difference("cursor", result.topic, detail, source_id=source_id, target_id=target_id, subscription=name)
        )

    def _doubt(self, name: str, what: str) -> None:
        self._pair.result.add_unverified(f"subscription {name!r} {what}", name)
