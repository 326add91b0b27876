"""Checks that the target goes on with each producer where the source ends: no repeat, and no gap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from turnout.pipeline.audit.digest_records import message_id, mix
from turnout.pipeline.audit.findings import Difference, Kind, TopicResult
from turnout.pipeline.audit.matching import RecordFile
from turnout.pipeline.decoding.bulk_protobuf_reader import Ints

_JUMP: Final = 2**31
"""A step this long is a new series: the sink's next microbatch, or a client that took its next id from a broker."""

Add = Callable[[Kind, RecordFile, Ints, Callable[[Any], str]], None]


@dataclass
class _Series:
    """One producer's sequence ids at the source, and how the target goes on from them."""

    first_id: int
    first_digest: int
    count: int = 0
    last_id: int = -1
    last_ms: int = 0
    repeats: int = 0
    restart: int | None = None
    """The target's record at which the producer began again from 0, as one does without deduplication."""
    is_continued: bool = False

    @property
    def is_consecutive(self) -> bool:
        """An application may number its messages as it likes. Only if it left no gaps is a gap a loss."""
        return self.last_id - self.first_id + 1 == self.count and (self.count > 1 or self.first_id == 0)


def _senders(records: Any) -> Ints:
    return mix(records["producer"], records["region"])


def check_continuation(
    result: TopicResult, source: RecordFile, target: RecordFile, start: int, has_gap: bool, add: Add
) -> None:
    """With `has_gap`, the target has trimmed messages that came after the source's last."""
    series = _series_of(source)
    known = np.array(sorted(series), np.int64)
    last_ids = np.array([series[each].last_id for each in known.tolist()], np.int64)

    def explain(record: Any) -> str:
        return (
            f"it repeats a sequence id: its producer had reached {series[int(_senders(np.array([record]))[0])].last_id}"
        )

    for numbers, records in target.windows(matched=False, start=start):
        result.newer += len(numbers)
        senders = _senders(records)
        is_known = np.isin(senders, known)
        for sender, row in zip(*(each.tolist() for each in np.unique(senders, return_index=True)), strict=True):
            if (own := series.get(sender)) and not own.is_continued:
                own.is_continued, skipped = True, int(records["sequence"][row]) - own.last_id - 1
                if 0 < skipped < _JUMP and own.is_consecutive and not has_gap:
                    result.add(_gap(result.topic, target, records[row], own.last_id + 1, skipped), skipped)
        rows = np.flatnonzero(is_known)
        repeated = []
        for row in rows[records["sequence"][rows] <= last_ids[np.searchsorted(known, senders[rows])]].tolist():
            own = series[int(senders[row])]
            own.repeats += 1
            if own.restart is None and records["sequence"][row] == 0 and records["time"][row] > own.last_ms:
                own.restart = int(numbers[row])
            if own.restart is None:
                repeated.append(row)
        result.newer -= len(repeated)
        add("extra", target, numbers[repeated], explain)
    for own in series.values():
        if own.restart is None:
            continue
        record = target.records[own.restart]
        if own.repeats == 1 and own.last_id > 0 and record["digest"] == own.first_digest:  # No new run, but a copy.
            result.newer -= 1
            add("extra", target, np.array([own.restart]), explain)
        elif len(result.notes) < 20:
            name = target.producers.get(int(record["producer"]), "")
            result.notes.append(f"producer {name!r} began again at sequence id 0, at {message_id(record)}")


def _series_of(source: RecordFile) -> dict[int, _Series]:
    series: dict[int, _Series] = {}
    for _, records in source.windows(matched=None):
        senders, firsts, counts = np.unique(each := _senders(records), return_index=True, return_counts=True)
        lasts = len(records) - 1 - np.unique(each[::-1], return_index=True)[1]
        for sender, first, last, count in zip(
            senders.tolist(), records[firsts], records[lasts], counts.tolist(), strict=True
        ):
            own = series.setdefault(sender, _Series(int(first["sequence"]), int(first["digest"])))
            own.count, own.last_id, own.last_ms = own.count + count, int(last["sequence"]), int(last["time"])
    return series


def _gap(topic: str, target: RecordFile, record: Any, first: int, count: int) -> Difference:
    which = f"sequence id {first} is" if count == 1 else f"sequence ids {first} to {first + count - 1} are"
    detail = f"{which} on neither side: the target goes on with {record['sequence']}, at {message_id(record)}"
    return Difference("missing", topic, detail, target.producers.get(int(record["producer"]), ""), first)
