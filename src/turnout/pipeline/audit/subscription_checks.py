"""Compares what a topic has besides its messages: subscriptions, their acks, and schemas."""

from turnout.pipeline.audit.digest_records import Records, message_id
from turnout.pipeline.audit.findings import CONTINUING, Difference
from turnout.pipeline.audit.matching import RecordFile
from turnout.pipeline.audit.planning import TopicPair
from turnout.pipeline.decoding.bulk_protobuf_reader import Flags


class _Mismatches:
    """Counts the messages whose acks differ in one direction, and keeps the ids of the first."""

    def __init__(self) -> None:
        self.count = 0
        self._first: tuple[str | None, str | None] = (None, None)

    def add(self, ours: Records, theirs: Records, chosen: Flags) -> None:
        if chosen.any() and not self.count:
            self._first = message_id(ours[chosen.argmax()]), message_id(theirs[chosen.argmax()])
        self.count += int(ours["count"][chosen].sum())

    def difference(self, topic: str, subscription: str, detail: str) -> Difference:
        return Difference(
            "cursor", topic, f"subscription {subscription!r} {detail}", None, None, *self._first, subscription
        )


def check_names(pair: TopicPair) -> None:
    """What takes no messages to compare: which subscriptions and schema versions each side has."""
    result, source, target = pair.result, pair.source, pair.target
    continues, is_replica = result.relation in CONTINUING, result.relation == "replica"
    for name in sorted(source.earlier_cursors.keys() & source.cursors.keys() - target.cursors.keys()):
        if is_replica and not source.cursors[name].is_replicated:
            continue
        detail = f"only the source has subscription {name!r}"
        if pair.cursors_may_lag:
            result.notes.append(f"{detail} so far")
        else:
            result.add(Difference("cursor", result.topic, detail, subscription=name))
    for name in () if continues or is_replica else sorted(target.cursors.keys() - source.cursors.keys()):
        result.add(Difference("cursor", result.topic, f"only the target has subscription {name!r}", subscription=name))
    if is_replica:  # A version travels with its first message, and is compared as part of each.
        return
    for number, (ours, theirs) in enumerate(zip(source.schemas, target.schemas, strict=False)):
        if ours != theirs:
            result.add(Difference("schema", result.topic, f"schema {number + 1} of {len(source.schemas)} differs"))
    if len(source.schemas) > len(target.schemas) or (len(source.schemas) < len(target.schemas) and not continues):
        detail = f"the source has {len(source.schemas)} schema versions and the target {len(target.schemas)}"
        result.add(Difference("schema", result.topic, detail))


def check_cursors(pair: TopicPair, source: RecordFile, target: RecordFile) -> None:
    result = pair.result
    if result.relation == "replica":  # Each region has consumers of its own.
        return
    for name in sorted(pair.source.earlier_cursors.keys() & pair.source.cursors.keys() & pair.target.cursors.keys()):
        before, after, theirs = pair.source.earlier_cursors[name], pair.source.cursors[name], pair.target.cursors[name]
        behind, ahead = _Mismatches(), _Mismatches()
        for numbers, ours in source.windows(matched=True):
            matches = target.at(source.partner[numbers])
            here, there = (ours["ledger"], ours["entry"]), (matches["ledger"], matches["entry"])
            is_acked = theirs.has_acked(*there)
            behind.add(ours, matches, before.has_acked(*here) & ~is_acked & theirs.is_known(*there))
            ahead.add(ours, matches, is_acked & ~after.has_acked(*here) & after.is_known(*here))
        if behind.count and pair.cursors_may_lag:
            result.notes.append(f"subscription {name!r} is {behind.count} messages behind while the mirror runs")
        elif behind.count:
            detail = f"is rewound: {behind.count} messages that it acked at the source would come again"
            result.add(behind.difference(result.topic, name, detail))
        if ahead.count and result.relation not in CONTINUING:
            detail = f"is ahead: {ahead.count} messages that it has not acked at the source would be skipped"
            result.add(ahead.difference(result.topic, name, detail))
        if not (before.is_complete and theirs.is_complete):
            result.notes.append(
                f"subscription {name!r} has more ack holes than its broker lists; the rest are unchecked"
            )
