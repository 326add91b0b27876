"""Replicated subscriptions with Apache Pulsar, which knows no origins and goes by snapshots.

One side asks where the other's log ends. The answer travels behind the entries that it counts, so when it arrives the
asker's log holds them all. Once a subscription has passed that point, the other side may ack through its answer.
"""

from bisect import bisect_right
from collections.abc import Callable
from operator import itemgetter
from typing import Final

from google.protobuf.message import DecodeError

from turnout.kernels.entry_range import NO_ENTRIES
from turnout.log.topic_log import TopicLog
from turnout.protocol.frames import MalformedFrame
from turnout.protocol.pb.markers_pb2 import Answer, Place, PlaceIn, Question, Update
from turnout.replication.outbound.replicator import Replicator
from turnout.runtime import clock, randomness

_QUESTION, _ANSWER, _UPDATE = 10, 11, 13
_TIMEOUT_S: Final = 30.0
_MAX_SNAPSHOTS: Final = 256


class PulsarSnapshots:
    """One topic's snapshots: Pulsar's `ReplicatedSubscriptionsSnapshotBuilder` and its cache, for a single remote.

    It waits for one answer at a time, and keeps the snapshots in memory only, in the order of the log.
    """

    def __init__(self, log: TopicLog, local: str, on_update: Callable[[str, str, int], None]) -> None:
        """`on_update` takes a cluster, a subscription and the offset below which all is acked."""
        self._log = log
        self._local = local
        self._on_update = on_update
        self._taken: list[tuple[int, PlaceIn]] = []
        """An offset here, and how far the remote may ack once a cursor has reached it."""
        self._question = ""
        self._asked_at = 0.0
        self._asked_behind = -1

    def on_marker(self, cluster: str, replicator: Replicator | None, kind: int, payload: bytes) -> None:
        try:
            if kind == _QUESTION and replicator:
                question = Question.FromString(payload)
                self._after_pending_appends(lambda: self._answer(replicator, question))
            elif kind == _ANSWER and (answer := Answer.FromString(payload)).IsInitialized():
                self._after_pending_appends(lambda: self._take(answer))
            elif kind == _UPDATE:
                update = Update.FromString(payload)
                for mine in (each.place for each in update.places if each.cluster == self._local):
                    below = self._log.index.offset_from(mine.ledger, mine.entry + 1)
                    self._on_update(cluster, update.subscription, below)
        except DecodeError:
            raise MalformedFrame("it sent a marker that cannot be read") from None

    def ask(self, replicator: Replicator) -> None:
        """Only when the log has grown, since Pulsar stores every marker."""
        end, now = self._log.index.end, clock.monotonic()
        if now - self._asked_at > _TIMEOUT_S if self._question else end != self._asked_behind:
            self._question, self._asked_at, self._asked_behind = randomness.random_hex(16), now, end
            question = Question(id=self._question, asked_by=self._local)
            replicator.send_marker(end, _QUESTION, question.SerializeToString())

    def update(self, subscription: str, floor: int) -> tuple[int, bytes] | None:
        """The marker that tells the remote how far a subscription has got."""
        if not (count := bisect_right(self._taken, floor, key=itemgetter(0))):
            return None
        return _UPDATE, Update(subscription=subscription, places=[self._taken[count - 1][1]]).SerializeToString()

    def _after_pending_appends(self, then: Callable[[], None]) -> None:
        self._log.appender.append(NO_ENTRIES, lambda _: then())

    def _answer(self, replicator: Replicator, question: Question) -> None:
        ledger, entry = self._log.index.position((end := self._log.index.end) - 1)
        place = PlaceIn(cluster=self._local, place=Place(ledger=ledger, entry=entry))
        replicator.send_marker(end, _ANSWER, Answer(id=str(question.id), end=place).SerializeToString())

    def _take(self, answer: Answer) -> None:
        if answer.id == self._question and answer.HasField("end"):
            self._question = ""
            self._taken.append((self._log.index.end, answer.end))
            if len(self._taken) > _MAX_SNAPSHOTS:  # Thinned and not cut off, so that a slow consumer still meets some.
                gaps = range(1, len(self._taken) - 1)
                del self._taken[min(gaps, key=lambda at: self._taken[at + 1][0] - self._taken[at - 1][0])]
