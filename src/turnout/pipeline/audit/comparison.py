"""Judges one topic: matches its two sides, and accounts for every record that has no match."""

from collections.abc import Callable
from typing import Any, Final

import numpy as np

from turnout.pipeline.audit.digest_records import Records, message_id, mix
from turnout.pipeline.audit.findings import CONTINUING, Difference, Kind, TopicResult
from turnout.pipeline.audit.matching import RecordFile, match, out_of_order
from turnout.pipeline.audit.planning import TopicPair, TopicView
from turnout.pipeline.audit.producer_continuation import check_continuation
from turnout.pipeline.audit.subscription_checks import check_cursors
from turnout.pipeline.decoding.bulk_protobuf_reader import Flags, Ints
from turnout.protocol.positions import Position

_IDENTITY: Final = ("producer", "sequence", "digest")


def _is_through(records: Records, position: Position) -> Flags:
    ledger = records["ledger"]
    return (ledger < position.ledger) | ((ledger == position.ledger) & (records["entry"] <= position.entry))  # type: ignore[no-any-return]


def _is_copied(records: Records) -> Flags:
    return (records["origin"] >= 0) | (records["region"] != 0)  # type: ignore[no-any-return]


class Comparison:
    """Judges one pair, once, and writes what it finds into the pair's result. A record has at most one match."""

    def __init__(self, pair: TopicPair, source: RecordFile, target: RecordFile) -> None:
        self._pair, self._source, self._target = pair, source, target
        self._result = pair.result
        self._keeps_ids = False
        self._newer_from = len(target)

    def judge(self) -> TopicResult:
        result, source, target = self._result, self._source, self._target
        result.source_messages, result.target_messages = (int(s.records["count"].sum()) for s in (source, target))
        self._match()
        result.matched_by = "id" if self._keeps_ids and result.relation != "drain" else "sequence"
        self._check_pairs()
        if result.relation != "drain":  # Its history stays where it was.
            self._check_unmatched(source, self._pair.source, self._pair.target, len(source), "missing")
        self._check_unmatched(target, self._pair.target, self._pair.source, self._newer_from, "extra")
        if self._newer_from < len(target):
            has_gap = self._pair.target.has_trimmed and not self._newer_from
            has_gap &= (self._pair.target.trimmed_through or Position(2**62, 0)) > self._pair.source.end
            check_continuation(result, source, target, self._newer_from, has_gap, self._add)
        check_cursors(self._pair, source, target)
        return result

    def _match(self) -> None:
        """From the strictest likeness to the loosest, so that a repeated message finds its own twin."""
        sides, pair, relation = (self._source, self._target), self._pair, self._result.relation
        self._keeps_ids = relation in CONTINUING
        if relation != "drain":
            in_place = (
                match(sides, (*_IDENTITY, "time", "ledger", "entry", "index", "origin")) if self._keeps_ids else 0
            )
            moved = match(sides, (*_IDENTITY, "time"))
            if relation == "fingerprint":  # It may be checked against a mirror, too.
                is_past = pair.target.has_trimmed or pair.target.first_ledger > pair.source.end.ledger
                self._keeps_ids = in_place > moved if in_place or moved else is_past or not len(self._source)
        if self._keeps_ids:
            self._newer_from = self._target.count_through(pair.source.end)
        if relation == "drain":
            return
        stops = self._source.count_through(pair.source.due_through), min(self._newer_from, self._due_at_target())
        match(sides, _IDENTITY, stops)
        if relation == "copy":  # Whoever republished it may have numbered it afresh.
            match(sides, ("producer", "digest"), stops, lambda records: ~_is_copied(records))
        # Two regions may each have a producer of one name.
        match(sides, ("producer", "sequence", "time") if relation == "replica" else ("producer", "sequence"), stops)
        if self._keeps_ids:
            match(sides, ("ledger", "entry", "index"), stops)

    def _due_at_target(self) -> int:
        return self._target.count_through(self._pair.target.due_through)

    def _check_pairs(self) -> None:
        source, target, misplaced = self._source, self._target, [np.empty(0, np.int64)]
        for numbers in out_of_order(source, by_region=self._result.relation == "replica"):
            self._add_pairs("outOfOrder", numbers, "the target has it at another place in its producer's order")
            misplaced.append(numbers)
        for numbers, ours in source.windows(matched=True):
            theirs = target.at(source.partner[numbers])
            self._result.matched += int(ours["count"].sum())
            is_changed = ours["digest"] != theirs["digest"]
            self._add_pairs("changed", numbers[is_changed], "its value, key, properties, event time or schema differs")
            if (is_retimed := ~is_changed & (ours["time"] != theirs["time"])).any():
                is_retimed &= self._keeps_ids | _is_copied(ours) | _is_copied(theirs)
                self._add_pairs("changed", numbers[is_retimed], "its publish time differs")
            if self._keeps_ids:
                for fields, detail in (
                    (("producer", "sequence"), "its producer or sequence id"),
                    (("ledger", "entry"), "its id"),
                ):
                    differs = (
                        np.logical_or(*(ours[name] != theirs[name] for name in fields)) & ~is_changed & ~is_retimed
                    )
                    self._add_pairs(
                        "changed", np.setdiff1d(numbers[differs], np.concatenate(misplaced)), f"{detail} differs"
                    )

    def _check_unmatched(self, side: RecordFile, own: TopicView, other: TopicView, stop: int, kind: Kind) -> None:
        first_matched: dict[int, int] | None = None
        for numbers, records in side.windows(matched=False, stop=stop):
            is_not_due = ~_is_through(records, own.due_through) | (records["local"] == 1)
            if first_matched is None:
                first_matched = _first_matched(side)
            regions, of_record = np.unique(records["region"], return_inverse=True)
            anywhere = min(first_matched.values(), default=len(side))
            is_trimmed = numbers < np.array([first_matched.get(each, anywhere) for each in regions.tolist()])[of_record]
            is_trimmed &= self._could_be_trimmed(records, other) & _is_through(records, own.delivered_through)
            self._result.not_due += int(records["count"][is_not_due].sum())
            self._result.trimmed += int(records["count"][is_trimmed & ~is_not_due].sum())
            faulty = numbers[~is_trimmed & ~is_not_due]
            if kind == "missing":
                self._add(kind, side, faulty, lambda _: "the target does not have it")
            elif len(faulty):
                self._add(kind, side, faulty, self._explain_extras(faulty[: self._result.room_for(kind)]))

    def _could_be_trimmed(self, records: Records, other: TopicView) -> Flags:
        """Trimming takes whole ledgers from the front, and there must be a sign that it has happened."""
        if self._result.relation == "drain":
            return np.zeros(len(records), np.bool_)
        if not self._keeps_ids:
            is_from_a_gone_ledger = (records["origin"] >= 0) & (records["origin"] < other.first_ledger)
            return is_from_a_gone_ledger | other.has_trimmed
        if other.trimmed_through is not None:
            return _is_through(records, other.trimmed_through)
        return (records["ledger"] < other.first_ledger) & (records["time"] < other.retained_since_ms)

    def _explain_extras(self, numbers: Ints) -> Callable[[Any], str]:
        def identities(records: Records) -> Ints:
            return mix(*(records[name] for name in _IDENTITY))

        wanted, originals = identities(self._target.at(numbers)), {}
        for _, records in self._source.windows(matched=None) if len(numbers) else ():
            for row in np.flatnonzero(np.isin(keys := identities(records), wanted))[:10_000].tolist():
                originals[int(keys[row])] = f"it is another copy of {message_id(records[row])} at the source"
        return lambda record: originals.get(int(identities(np.array([record]))[0]), "only the target has it")

    def _add_pairs(self, kind: Kind, numbers: Ints, detail: str) -> None:
        self._add(kind, self._source, numbers, lambda _: detail)

    def _add(self, kind: Kind, side: RecordFile, numbers: Ints, explain: Callable[[Any], str]) -> None:
        result, other = self._result, self._target if side is self._source else self._source
        listed = numbers[: result.room_for(kind)]
        for number in listed.tolist():
            record, partner = side.records[number], int(side.partner[number])
            ids = [message_id(record), message_id(other.records[partner]) if partner >= 0 else None]
            producer = side.producers.get(int(record["producer"]), "")
            named = ids if side is self._source else ids[::-1]
            result.add(Difference(kind, result.topic, explain(record), producer, int(record["sequence"]), *named))
        if len(numbers) > len(listed):
            result.counts[kind] += len(numbers) - len(listed)


def _first_matched(side: RecordFile) -> dict[int, int]:
    """For each region, since two clusters interleave their regions' messages differently."""
    first: dict[int, int] = {}
    for numbers, records in side.windows(matched=True):
        regions, rows = np.unique(records["region"], return_index=True)
        first = dict(zip(regions.tolist(), numbers[rows].tolist(), strict=True)) | first
    return first
