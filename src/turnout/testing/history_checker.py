"""Judges a history against the promises. No I/O.

A send with no receipt may be stored or not, and at any place. But once anyone has seen a message under an id, it is
stored, and must stay under that id.
"""

import bisect
import enum
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from turnout.testing.history import CursorSeen, History, Message, MessageId, SubscriptionType


class AnomalyKind(enum.StrEnum):
    LOST = "lost"
    DUPLICATE = "duplicate"
    REORDERED = "reordered"
    CHANGED_ID = "changed id"
    FALLING_ID = "falling id"
    FORGOTTEN_ACK = "forgotten ack"
    STUCK_CURSOR = "stuck cursor"
    CORRUPT = "corrupt"


@dataclass(frozen=True, repr=False)
class Anomaly:
    kind: AnomalyKind
    detail: str

    def __repr__(self) -> str:
        return f"<{self.kind}: {self.detail}>"


@dataclass(frozen=True)
class _View:
    """What one subscription, or one scan, was given: each pair once, in the order of its first delivery."""

    name: str
    type: SubscriptionType
    pairs: dict[tuple[Message, MessageId], None]
    whole_at_s: float
    """It must hold all that was known to be stored before this time."""
    is_scan: bool


def find_anomalies(history: History) -> list[Anomaly]:
    views = _views(history)
    return [
        *_missing(history, views),
        *_duplicates(history, views),
        *_shared_ids(history, views),
        *_reordered(history, views),
        *_falling_receipts(history),
        *_falling_deliveries(history, views),
        *_forgotten_acks(history),
        *_stuck_cursors(history),
        *_corrupt(history),
    ]


def _views(history: History) -> list[_View]:
    whole_at_s = math.inf if history.drained else -math.inf
    views = {
        name: _View(f"subscription {name!r}", kind, {}, whole_at_s, False)
        for name, kind in history.subscriptions.items()
    }
    for receive in history.receives:
        views[receive.subscription].pairs[receive.message, receive.id] = None
    return [*views.values()] + [
        _View(f"scan {n}", "Reader", {(message, id): None for message, id, _ in scan.stored}, scan.started_s, True)
        for n, scan in enumerate(history.scans, 1)
    ]


def _missing(history: History, views: list[_View]) -> Iterator[Anomaly]:
    receipts = [(send.message, send.id, send.ended_s) for send in history.sends if send.outcome == "ok"]
    # Nobody waits for a message without a receipt, so only the log itself has to hold those that were seen.
    seen = [(receive.message, receive.id, receive.at_s) for receive in history.receives]
    seen += [(message, id, scan.started_s) for scan in history.scans for message, id, _ in scan.stored]
    for view in views:
        ids = dict(view.pairs.keys())
        due = receipts + seen if view.is_scan else receipts
        for message, id in dict.fromkeys((message, id) for message, id, at_s in due if at_s < view.whole_at_s):
            if message not in ids:
                yield Anomaly(AnomalyKind.LOST, f"{view.name} lacks {message}, which was stored as {id}")
            elif id is not None and (message, id) not in view.pairs:
                yield Anomaly(AnomalyKind.CHANGED_ID, f"{message} was {id}, but {view.name} has it as {ids[message]}")


def _duplicates(history: History, views: list[_View]) -> Iterator[Anomaly]:
    if history.crashes and not history.deduplication:
        return
    for view in views:
        first: dict[Message, MessageId] = {}
        for message, id in view.pairs:
            if first.setdefault(message, id) != id:
                yield Anomaly(AnomalyKind.DUPLICATE, f"{view.name} has {message} as {first[message]} and again as {id}")


def _shared_ids(history: History, views: list[_View]) -> Iterator[Anomaly]:
    receipts = ((send.message, send.id) for send in history.sends if send.id is not None)
    holders: dict[MessageId, Message] = {}
    for message, id in dict.fromkeys(itertools.chain(receipts, *(view.pairs for view in views))):
        if holders.setdefault(id, message) != message:
            yield Anomaly(AnomalyKind.CHANGED_ID, f"{id} names both {holders[id]} and {message}")


def _reordered(history: History, views: list[_View]) -> Iterator[Anomaly]:
    keys = {send.message: send.key for send in history.sends if send.outcome == "ok"}
    for view in views:
        if view.type == "Shared":
            continue
        latest: dict[object, Message] = {}
        for message, partition in dict.fromkeys((message, id.partition) for message, id in view.pairs):
            if message in keys:
                stream = (message.producer, partition, keys[message] if view.type == "Key_Shared" else None)
                if message < latest.get(stream, message):
                    yield Anomaly(AnomalyKind.REORDERED, f"{view.name} has {message} after {latest[stream]}")
                latest[stream] = message


def _falling_receipts(history: History) -> Iterator[Anomaly]:
    """A receipt's id must be above those of its producer's earlier sends, and of all receipts that came before it."""
    sends = [(send, send.id) for send in history.sends if send.id is not None]
    by_end = sorted(sends, key=lambda each: each[0].ended_s, reverse=True)
    highest: dict[int, MessageId] = {}
    previous: dict[tuple[int, int], MessageId] = {}
    for send, id in sorted(sends, key=lambda each: (each[0].started_s, each[0].message)):
        while by_end and by_end[-1][0].ended_s < send.started_s:
            _, ended = by_end.pop()
            highest[ended.partition] = max(ended, highest.get(ended.partition, ended))
        stream = (send.message.producer, id.partition)
        if (floor := max(highest.get(id.partition, id), previous.get(stream, id))) > id:
            yield Anomaly(AnomalyKind.FALLING_ID, f"{send.message} got the id {id}, after {floor} had been given out")
        previous[stream] = id


def _falling_deliveries(history: History, views: list[_View]) -> Iterator[Anomaly]:
    streams = {view.name: [id for _, id in view.pairs] for view in views if view.type not in ("Shared", "Key_Shared")}
    # A scan has no excuse for a repeat, so it is judged with its repeats left in.
    streams |= {f"scan {n}": [id for _, id, _ in scan.stored] for n, scan in enumerate(history.scans, 1)}
    for name, ids in streams.items():
        previous: dict[int, MessageId] = {}
        for id in ids:
            if id.partition in previous and id <= previous[id.partition]:
                yield Anomaly(AnomalyKind.FALLING_ID, f"{name} has {id} after {previous[id.partition]}")
            previous[id.partition] = id


def _covers(cursor: CursorSeen, id: MessageId) -> bool:
    return id[:3] <= cursor.through[:3]


def _cursors_by_stream(history: History) -> dict[tuple[str, int], list[CursorSeen]]:
    streams = defaultdict(list)
    for cursor in history.cursors:
        streams[cursor.subscription, cursor.through.partition].append(cursor)
    return dict(streams)


def _confirmed_acks(history: History) -> dict[tuple[str, MessageId], float]:
    """When each ack became binding. One that the broker has only received outlives a move, but not a crash."""
    advances: dict[tuple[str, int], list[CursorSeen]] = defaultdict(list)
    for stream, cursors in _cursors_by_stream(history).items():
        for cursor in cursors:
            is_binding = cursor.saved or not history.crashes
            if is_binding and not (advances[stream] and _covers(advances[stream][-1], cursor.through)):
                advances[stream].append(cursor)
    confirmed: dict[tuple[str, MessageId], float] = {}
    for ack in history.acks:
        cursors = advances[ack.subscription, ack.id.partition]
        index = bisect.bisect_left(cursors, ack.id[:3], key=lambda cursor: cursor.through[:3])
        times = [cursor.answered_s for cursor in cursors[index : index + 1]] + [ack.at_s] * ack.confirmed
        if times:
            key = (ack.subscription, ack.id)
            confirmed[key] = min(*times, confirmed.get(key, math.inf))
    return confirmed


def _forgotten_acks(history: History) -> Iterator[Anomaly]:
    confirmed = _confirmed_acks(history)
    started = {send.message: send.started_s for send in history.sends}

    # A delivery may have sat in the client's queue since before its ack was confirmed. The queue keeps its order,
    # though, so it was dispatched after the sending of everything that this consumer took before it.
    dispatched_after: dict[tuple[str, int, int], float] = defaultdict(lambda: -math.inf)
    for receive in history.receives:
        queue = (receive.subscription, receive.consumer, receive.id.partition)
        if confirmed.get((receive.subscription, receive.id), math.inf) < dispatched_after[queue]:
            yield Anomaly(AnomalyKind.FORGOTTEN_ACK, f"subscription {receive.subscription!r} got {receive.id} again")
        dispatched_after[queue] = max(dispatched_after[queue], started.get(receive.message, -math.inf))

    for (name, partition), cursors in _cursors_by_stream(history).items():
        acks = [(at_s, id) for (each, id), at_s in confirmed.items() if (each, id.partition) == (name, partition)]
        acks.sort(reverse=True)
        # An ack behind a hole is confirmed without the cursor having reached it, so only those once passed count.
        passed: CursorSeen | None = None
        due: list[MessageId] = []
        for cursor in cursors:
            while acks and acks[-1][0] < cursor.asked_s:
                bisect.insort(due, acks.pop()[1])
            reached = bisect.bisect_right(due, passed.through[:3], key=lambda id: id[:3]) if passed else 0
            if reached and not _covers(cursor, id := due[reached - 1]):
                yield Anomaly(
                    AnomalyKind.FORGOTTEN_ACK, f"subscription {name!r} fell back from {id} to {cursor.through}"
                )
            if cursor.saved or not history.crashes:
                passed = cursor


def _stuck_cursors(history: History) -> Iterator[Anomaly]:
    if not history.drained:
        return
    acked = {(ack.subscription, ack.id) for ack in history.acks}
    for (name, partition), cursors in _cursors_by_stream(history).items():
        furthest = max(cursors, key=lambda cursor: cursor.through)
        receipts = [send.id for send in history.sends if send.id is not None and send.id.partition == partition]
        # A message that never came holds the cursor back as well, but is reported as lost.
        if receipts and all((name, id) in acked for id in receipts) and not _covers(furthest, max(receipts)):
            yield Anomaly(
                AnomalyKind.STUCK_CURSOR, f"subscription {name!r} acked everything, yet is at {furthest.through}"
            )


def _corrupt(history: History) -> Iterator[Anomaly]:
    sent = {send.message for send in history.sends}
    deliveries = [(receive.message, receive.id, receive.intact) for receive in history.receives]
    for message, id, intact in dict.fromkeys(itertools.chain(deliveries, *(scan.stored for scan in history.scans))):
        if not intact:
            yield Anomaly(AnomalyKind.CORRUPT, f"{message} came as {id} with other content")
        elif history.drained and message not in sent:
            yield Anomaly(AnomalyKind.CORRUPT, f"{message} came as {id}, but was never sent")
