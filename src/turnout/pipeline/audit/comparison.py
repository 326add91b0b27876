"""Judges one topic's log: matches its two sides, and accounts for every record that has no match."""

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from turnout.pipeline.audit.digest_records import Records, is_through, message_id, mix
from turnout.pipeline.audit.findings import CONTINUING, Difference, Field, Kind, field_words, joined
from turnout.pipeline.audit.matching import RecordFile, match, out_of_order
from turnout.pipeline.audit.message_details import differing_fields
from turnout.pipeline.audit.planning import TopicPair, TopicView
from turnout.pipeline.audit.producer_continuation import check_continuation
from turnout.pipeline.audit.subscription_checks import CursorCheck
from turnout.pipeline.audit.trimming import Backlogs, TrimSigns
from turnout.pipeline.decoding.bulk_protobuf_reader import Flags, Ints
from turnout.plurals import counted
from turnout.protocol.positions import Position

_IDENTITY: Final = ("producer", "sequence", "digest")
_IN_PLACE: Final = (*_IDENTITY, "time", "ledger", "entry", "index", "origin")
_NAMED_SUBSCRIPTIONS: Final = 3


def _is_copied(records: Records) -> Flags:
    return (records["origin"] >= 0) | (records["region"] != 0)  # type: ignore[no-any-return]


def _is_due(records: Records, side: TopicView) -> Flags:
    return is_through(records, side.due_through) & (records["local"] == 0)  # type: ignore[no-any-return]


class Comparison:
    """Matches one pair as it is made. `judge`, called once, writes what it finds into the pair's result.

    A record has at most one match.
    """

    def __init__(self, pair: TopicPair, logs: Sequence[RecordFile], compacted: Sequence[RecordFile]) -> None:
        self._pair, (self._source, self._target), self._compacted = pair, logs, compacted
        self._result = pair.result
        self.keeps_ids = False
        self._is_same_topic: bool | None = True
        """Whether the target is the very topic that the source was. None if nothing shows it."""
        self._newer_from = len(self._target)
        self._match()
        self.cursors = CursorCheck(pair, self.keeps_ids)

    def judge(self) -> None:
        result, source, target = self._result, self._source, self._target
        result.source_messages, result.target_messages = (int(s.records["count"].sum()) for s in (source, target))
        result.matched_by = "id" if self.keeps_ids and result.relation != "drain" else "sequence"
        if self.keeps_ids and self._is_same_topic is None:
            result.add_unverified(
                "it has no message in common with the fingerprint, and nothing else shows that it is the same topic"
            )
        self._check_pairs()
        if result.relation == "drain":  # Its history stays where it was.
            for _, records in source.windows(matched=None):
                self.cursors.add_drained(records)
        else:
            self._check_only_at_source()
        self._check_only_at_target()
        if self._newer_from < len(target):
            has_gap = self._pair.target.has_trimmed and not self._newer_from
            has_gap &= (self._pair.target.trimmed_through or Position(2**62, 0)) > self._pair.source.end
            check_continuation(result, source, target, self._newer_from, has_gap, self._add)

    def _match(self) -> None:
        """From the strictest likeness to the loosest, so that a repeated message finds its own twin."""
        sides, pair, relation = (self._source, self._target), self._pair, self._result.relation
        self.keeps_ids = relation in CONTINUING
        if relation != "drain":
            in_place = match(sides, _IN_PLACE) if self.keeps_ids else 0
            moved = match(sides, (*_IDENTITY, "time"))
            if relation == "fingerprint":  # It may be checked against a mirror, too.
                self.keeps_ids = in_place > moved if in_place or moved else self._may_have_gone_on()
        if self.keeps_ids:
            self._newer_from = self._target.count_through(pair.source.end)
        if relation == "drain":
            return
        stops = self._source.count_through(pair.source.due_through), min(self._newer_from, self._due_at_target())
        match(sides, _IDENTITY, stops)
        if relation == "copy":  # Whoever republished it may have numbered it afresh.
            match(sides, ("producer", "digest"), stops, lambda records: ~_is_copied(records))
        # Two regions may each have a producer of one name.
        match(sides, ("producer", "sequence", "time") if relation == "replica" else ("producer", "sequence"), stops)
        if self.keeps_ids:
            match(sides, ("ledger", "entry", "index"), stops)

    def _may_have_gone_on(self) -> bool:
        """For a target that has no message in common with the fingerprint: whether it may be that topic, later."""
        source, target = self._pair.source, self._pair.target
        if not (len(self._source) or len(self._compacted[0])):
            return True
        if source.created_ms is None or target.created_ms is None or source.created_ms == target.created_ms == 0:
            self._is_same_topic = bool(match(self._compacted, _IN_PLACE)) or None
        else:
            self._is_same_topic = source.created_ms == target.created_ms
        is_past = target.has_trimmed or target.first_ledger > source.end.ledger
        return self._is_same_topic is not False and (is_past or not len(self._source))

    def _due_at_target(self) -> int:
        return self._target.count_through(self._pair.target.due_through)

    def _check_pairs(self) -> None:
        source, target, misplaced = self._source, self._target, [np.empty(0, np.int64)]
        is_replica = self._result.relation == "replica"
        # A mirror keeps the order of the whole log, and not only each producer's.
        is_mirror = not is_replica and bool((target.records["origin"] >= 0).all())
        order = "the order of the log" if is_mirror else "its producer's order"
        for numbers in out_of_order(source, by_region=is_replica, as_one=is_mirror):
            self._add("outOfOrder", source, numbers, lambda _: f"the target has it at another place in {order}")
            misplaced.append(numbers)
        for numbers, ours in source.windows(matched=True):
            theirs = target.at(source.partner[numbers])
            self._result.matched += int(ours["count"].sum())
            self.cursors.add_matched(ours, theirs)
            differs: dict[Field, Flags] = {"publishTime": ours["time"] != theirs["time"]}
            if self.keeps_ids:
                is_in_order = ~np.isin(numbers, np.concatenate(misplaced))
                differs["producer"] = ours["producer"] != theirs["producer"]
                differs["sequenceId"] = ours["sequence"] != theirs["sequence"]
                is_moved = np.logical_or.reduce([ours[name] != theirs[name] for name in ("ledger", "entry", "index")])
                differs["id"] = is_moved & is_in_order
            elif differs["publishTime"].any():  # Whoever republishes a message gives it a new time.
                differs["publishTime"] &= _is_copied(ours) | _is_copied(theirs)
            has_other_content = ours["digest"] != theirs["digest"]
            rows = np.flatnonzero(np.logical_or.reduce([has_other_content, *differs.values()]))
            for row in rows[: self._result.room_for("changed")].tolist():
                fields = [name for name, flags in differs.items() if flags[row]]
                self._list_change(int(numbers[row]), bool(has_other_content[row]), fields)
            self._result.count("changed", len(rows))

    def _list_change(self, number: int, has_other_content: bool, others: list[Field]) -> None:
        source, target, fields = self._source, self._target, list[Field]()
        if has_other_content and source.has_details and target.has_details:
            bits = min(source.detail_bits, target.detail_bits)
            fields = differing_fields(source.details[number], target.details[source.partner[number]], bits)
        if has_other_content and not fields:
            detail = "its content differs" + f", as well as its {field_words(others)}" * bool(others)
            detail += ". The fingerprint does not hold enough to name the field" * (self._pair.source_home is None)
        else:
            detail = f"its {field_words([*fields, *others])} differ{'s' * (len(fields) + len(others) == 1)}"
        self._list("changed", source, number, detail, fields=[*fields, *others])

    def _check_only_at_source(self) -> None:
        pair, result, source = self._pair, self._result, self._source
        signs = TrimSigns((source, self._target), (pair.source, pair.target), self.keeps_ids)
        backlogs, late, retained = Backlogs(pair), 0, 0
        for numbers, records in source.windows(matched=False):
            is_due = _is_due(records, pair.source)
            result.not_due += int(records["count"][~is_due].sum())
            late += int(records["count"][~is_due & (records["local"] == 0)].sum())
            if not is_due.any():
                continue
            numbers, records = numbers[is_due], records[is_due]
            is_gone, owing = signs.allow(numbers, records), backlogs.owing(records)
            is_promised = self.keeps_ids & (
                records["time"] >= max(pair.source.retained_since_ms, pair.target.retained_since_ms)
            )
            is_lost, was_owed = ~is_gone | is_promised, np.zeros(len(records), np.bool_)
            for name, is_owed in owing.items():
                is_lost |= is_owed & ~self._has_passed(name, records)
                was_owed |= is_owed
            for name, is_owed in owing.items():
                self.cursors.add_passed(name, records, is_owed & ~is_lost)
            is_trimmed = ~is_lost & ~was_owed
            result.consumed_or_expired += int(records["count"][~is_lost & was_owed].sum())
            result.trimmed += int(records["count"][is_trimmed].sum())
            retained += int(records["count"][is_trimmed & (records["time"] >= self._wanted_since_ms())].sum())
            for row in np.flatnonzero(is_lost)[: result.room_for("missing")].tolist():
                names = [name for name, is_owed in owing.items() if is_owed[row]]
                detail = self._explain_loss(names, bool(is_gone[row] and is_promised[row]))
                self._list("missing", source, int(numbers[row]), detail, subscription=next(iter(names), None))
            result.count("missing", int(is_lost.sum()))
        if late:
            result.add_unverified(f"the source took {counted(late, 'message')} during the audit that the target lacks")
        if retained:
            result.add_unverified(
                f"the target has trimmed {counted(retained, 'message')} that retention may have been meant to keep. "
                "Nothing records whether its own limits took them, or they were lost"
            )

    def _has_passed(self, name: str, records: Records) -> Flags:
        """Whether the subscription may have consumed these since the fingerprint. In a copy it has consumed nothing."""
        if self.keeps_ids and (cursor := self._pair.target.cursors.get(name)):
            return cursor.has_acked(records["ledger"], records["entry"])
        # A job deletes its subscription when it has finished.
        return np.full(len(records), self.keeps_ids and name in self._pair.source.job_cursors)

    def _wanted_since_ms(self) -> int:
        source, target = self._pair.source, self._pair.target
        if self.keeps_ids:
            return target.retention_starts_ms
        return min(source.retention_starts_ms, target.retention_starts_ms)

    def _explain_loss(self, owed_to: Sequence[str], is_promised: bool) -> str:
        if not owed_to:
            return "the target does not have it" + ", though its retention keeps such messages" * is_promised
        names, more = [*map(repr, owed_to[:_NAMED_SUBSCRIPTIONS])], len(owed_to) - _NAMED_SUBSCRIPTIONS
        is_one, which = len(owed_to) == 1, joined(names + [f"{more} more"] * (more > 0))
        if self._pair.source_home:
            owed = f"{'has' if is_one else 'have'} not acked it at the source"
        else:
            owed = "had not acked it when the fingerprint was saved"
        return f"the target does not have it, and subscription{'s' * (not is_one)} {which} {owed}"

    def _check_only_at_target(self) -> None:
        pair, result, target = self._pair, self._result, self._target
        signs = TrimSigns((target, self._source), (pair.target, pair.source), self.keeps_ids)
        for numbers, records in target.windows(matched=False, stop=self._newer_from):
            is_due = _is_due(records, pair.target)
            is_trimmed = is_due & signs.allow(numbers, records) & (result.relation != "drain")
            result.not_due += int(records["count"][~is_due].sum())
            result.trimmed += int(records["count"][is_trimmed].sum())
            if result.relation == "copy" and not pair.source.was_overtaken:
                self.cursors.add_trimmed_at_source(records[is_trimmed])
            if len(faulty := numbers[is_due & ~is_trimmed]):
                self._add("extra", target, faulty, self._explain_extras(faulty[: result.room_for("extra")]))

    def _explain_extras(self, numbers: Ints) -> Callable[[Any], str]:
        def identities(records: Records) -> Ints:
            return mix(*(records[name] for name in _IDENTITY))

        wanted, originals = identities(self._target.at(numbers)), {}
        for _, records in self._source.windows(matched=None) if len(numbers) else ():
            for row in np.flatnonzero(np.isin(keys := identities(records), wanted))[:10_000].tolist():
                originals[int(keys[row])] = f"it is another copy of {message_id(records[row])} at the source"
        return lambda record: originals.get(int(identities(np.array([record]))[0]), "only the target has it")

    def _add(self, kind: Kind, side: RecordFile, numbers: Ints, explain: Callable[[Any], str]) -> None:
        for number in numbers[: self._result.room_for(kind)].tolist():
            self._list(kind, side, number, explain(side.records[number]))
        self._result.count(kind, len(numbers))

    def _list(
        self,
        kind: Kind,
        side: RecordFile,
        number: int,
        detail: str,
        *,
        subscription: str | None = None,
        fields: Sequence[Field] = (),
    ) -> None:
        """The caller counts it."""
        result, other = self._result, self._target if side is self._source else self._source
        record, partner = side.records[number], int(side.partner[number])
        ids = message_id(record), message_id(other.records[partner]) if partner >= 0 else None
        source_id, target_id = ids if side is self._source else (ids[1], ids[0])
        producer, sequence_id = side.producers.get(int(record["producer"]), ""), int(record["sequence"])
        result.differences.append(
            Difference(
                kind, result.topic, detail, producer, sequence_id, source_id, target_id, subscription, None, [*fields]
            )
        )
