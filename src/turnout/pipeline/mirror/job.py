"""The mirror's driver: it plans a step, has executors copy it, and records it.

While it runs, a subscription of its own at the target keeps the tail that says where to resume.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Final

import msgspec
import numpy as np

from turnout.errors import BadRequest, TurnoutError
from turnout.pipeline.checkpoint import Checkpoint, open_checkpoint
from turnout.pipeline.mirror import preparation, task
from turnout.pipeline.mirror.task import MirrorTask, MirrorTaskResult
from turnout.pipeline.offset_planner import Offset, OffsetPlanner, TopicOffset
from turnout.pipeline.read_limits import ReadLimits
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.remote.entry_ranges import Extent
from turnout.pipeline.remote.scope import Topics, for_each_topic, logs_of, topics_in
from turnout.pipeline.remote.subscription_acks import MIRROR_PREFIX, RemoteCursor, cursors_of
from turnout.pipeline.remote.topic_layout import TopicHistory, in_parallel
from turnout.pipeline.tasks import count_slots, pack, run_tasks
from turnout.protocol.names import TopicName
from turnout.protocol.positions import EARLIEST, Position
from turnout.schemas.definition import Schema

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger(__name__)

STEP_BYTES: Final = 4 * 2**30
_IDLE_S: Final = 0.25
_LIST_TOPICS_S: Final = 5.0


class _State(msgspec.Struct, frozen=True):
    done: Offset
    claimed: list[str] = []
    """Topics that were empty at the target when this mirror first came to them."""
    target_ends: dict[str, Position] = {}
    cursors: dict[str, dict[str, RemoteCursor]] = {}
    """The source's, saved before any of their acks is made at the target."""


class Mirrored(msgspec.Struct, rename="camel"):
    subscription: str
    topics: int = 0
    entries: int = 0
    subscriptions: int = 0


@dataclass(frozen=True, kw_only=True)
class Mirror:
    """The settings of one run of `turnout pipeline mirror`."""

    source: Endpoint
    target: Endpoint
    scope: str | None
    checkpoint: Path
    continuous: bool = False
    accept_loss: bool = False
    release: bool = False
    step_bytes: int = STEP_BYTES
    stop: threading.Event = field(default_factory=threading.Event)
    """Ends a continuous run, once it has copied what the topics hold by then."""

    def run(
        self, spark: Callable[[], "SparkSession"], on_step: Callable[[Mirrored], None] = lambda _: None
    ) -> Mirrored:
        if self.source.admin_url.rstrip("/") == self.target.admin_url.rstrip("/"):
            raise BadRequest(
                "the source and the target have the same URL. Give --target the admin URL of another cluster"
            )
        topics = topics_in(self.source, self.scope)
        fresh = _State(Offset(subscription=f"{MIRROR_PREFIX}-{uuid.uuid4().hex[:12]}"))
        with open_checkpoint(self.checkpoint, {"command": "mirror", "--scope": self.scope}, fresh) as checkpoint:
            return _MirrorRun(self, checkpoint, spark).to_the_end(topics, on_step)


class _MirrorRun:
    """The driver during one run.

    A step is saved in the checkpoint only after all its tasks have succeeded, and the source may trim its entries only
    after that. A restart needs nothing but the checkpoint.
    """

    def __init__(self, mirror: Mirror, checkpoint: Checkpoint[_State], spark: Callable[[], "SparkSession"]) -> None:
        self._mirror, self._checkpoint, self._spark = mirror, checkpoint, spark
        self._name = checkpoint.state.done.subscription
        self._source = OffsetPlanner(
            mirror.source, fail_on_data_loss=not mirror.accept_loss, cure="Add --accept-loss to go on"
        )
        self._target = OffsetPlanner(mirror.target, fail_on_data_loss=False, cure="")
        self._topics: Topics = {}
        self._schemas: dict[TopicName, Schema | None] = {}
        self._translated: dict[str, dict[str, RemoteCursor]] = {}
        self._compacting: set[TopicName] = set()
        self._warned: set[tuple[str, str]] = set()
        self._result = Mirrored(self._name)

    def to_the_end(self, topics: Topics, on_step: Callable[[Mirrored], None]) -> Mirrored:
        mirror, list_at = self._mirror, time.monotonic() + _LIST_TOPICS_S
        self._prepare(topics)
        ends = None
        while True:
            is_ending = not mirror.continuous or mirror.stop.is_set()
            if mirror.continuous and ends is None and (is_ending or time.monotonic() >= list_at):
                self._prepare(topics_in(mirror.source, mirror.scope))
                list_at = time.monotonic() + _LIST_TOPICS_S
            if is_ending and ends is None:
                ends = {name: history.end for name, history in self._source.look(logs_of(self._topics)).items()}
            began = time.monotonic()
            if self._step(ends):
                on_step(self._result)
            elif is_ending:
                break
            else:
                mirror.stop.wait(max(_IDLE_S, time.monotonic() - began))
        self._target.unsubscribe(self._target_offset())
        if mirror.release:
            self._source.unsubscribe(self._checkpoint.state.done)
        return self._result

    def _prepare(self, topics: Topics) -> None:
        source, target, state = self._mirror.source, self._mirror.target, self._checkpoint.state
        changed = [topic for topic, count in topics.items() if self._topics.get(topic) != count]
        new = [topic for topic in changed if str(topic) not in state.claimed]
        in_parallel(lambda topic: preparation.check_room(target, topic, topics[topic]), new)
        logs = logs_of({topic: topics[topic] for topic in changed})
        self._check_target([log for log in logs if str(log) in state.target_ends])
        for namespace in {topic.namespace for topic in changed}:
            preparation.create_namespace(target, namespace)
        in_parallel(lambda topic: preparation.create_topic(target, topic, topics[topic]), changed)
        in_parallel(lambda topic: preparation.copy_policies(source, target, topic), new)
        if new:
            self._checkpoint.save(msgspec.structs.replace(state, claimed=[*state.claimed, *map(str, new)]))
        in_parallel(lambda log: preparation.create_subscription(target, log, self._name, {}), logs)
        self._schemas = for_each_topic(lambda log: preparation.copy_schemas(source, target, log), logs_of(topics))
        self._topics, self._result.topics = topics, len(topics)

    def _check_target(self, logs: list[TopicName]) -> None:
        """Going on into a topic that lacks what was copied would leave a hole in silence."""
        for name, history in self._target.look(logs).items():
            end, first = self._checkpoint.state.target_ends[name], history.layouts[0] if history.layouts else None
            is_trimmed = first and first.ledgers[0] > end.ledger and (first.trimmed_through or end) >= end
            if end > EARLIEST and not is_trimmed and history.held.between(EARLIEST, end).last != end:
                raise BadRequest(
                    f"{name} at the target lacks what this checkpoint has copied. Is it the same cluster? "
                    "To start over, use a new checkpoint"
                )

    def _step(self, ends: dict[str, Position] | None) -> bool:
        """Returns whether there were entries to copy."""
        mirror, state = self._mirror, self._checkpoint.state
        histories = self._source.look(
            sorted({*logs_of(self._topics), *map(TopicName.parse, state.done.topics)}), state.done
        )
        self._source.release(state.done, histories)
        step = self._source.step(state.done, histories, ReadLimits(size_bytes=mirror.step_bytes), ends)
        extents = (
            {} if step is state.done else {str(e.topic): e for e in self._source.extents(state.done, step, histories)}
        )
        self._source.hold(step, histories)
        self._follow_compaction(histories)
        cursors = self._prepare_subscriptions({name: histories[name] for name in step.topics})
        firsts = {name: offset.after for name, offset in step.topics.items() if name not in state.done.topics}
        compacted = {name: after for name, after in firsts.items() if _is_compacted(histories[name])}
        tasks = [
            MirrorTask(
                name=self._name,
                source=mirror.source,
                target=mirror.target,
                extent=extents.get(name) or Extent(histories[name].topic, ()),
                compacted_through=compacted.get(name),
                target_end=state.target_ends.get(name, EARLIEST),
                schema=self._schemas.get(histories[name].topic.base),
                cursors={sub: cursor for sub, cursor in own.items() if _has_passed(histories[name], cursor)},
                accept_loss=mirror.accept_loss,
            )
            for name, own in cursors.items()
            if extents.get(name) or name in compacted or own != self._translated.get(name, {})
        ]
        outcomes = self._run_tasks([each for each in tasks if each.extent or each.compacted_through or each.cursors])
        target_ends = state.target_ends | {outcome.topic: outcome.target_end for outcome in outcomes}
        if step is not state.done:
            self._checkpoint.save(msgspec.structs.replace(self._checkpoint.state, done=step, target_ends=target_ends))
            self._source.release(step, histories)
            self._target.release(self._target_offset(), {})
        self._translated = cursors
        self._result.entries += sum(extent.entries for extent in extents.values())
        self._result.subscriptions = len(
            {(TopicName.parse(name).base, sub) for name in cursors for sub in cursors[name]}
        )
        return any(extents.values())

    def _follow_compaction(self, histories: dict[str, TopicHistory]) -> None:
        """At each step, since the source may begin to compact a topic long after its first entries were copied."""
        new = {each.topic for each in histories.values() if preparation.is_set_to_compact(each)} - self._compacting
        in_parallel(lambda log: preparation.begin_compaction(self._mirror.target, log), sorted(new))
        self._compacting |= new

    def _target_offset(self) -> Offset:
        ends = self._checkpoint.state.target_ends
        offsets = {name: TopicOffset(ends.get(name, EARLIEST)) for name in map(str, logs_of(self._topics))}
        return Offset(subscription=self._name, topics=offsets)

    def _prepare_subscriptions(self, histories: dict[str, TopicHistory]) -> dict[str, dict[str, RemoteCursor]]:
        """They are created before the entries come, which keeps those from being trimmed."""
        target, state = self._mirror.target, self._checkpoint.state

        def prepare(name: str) -> dict[str, RemoteCursor]:
            history, found = histories[name], dict[str, RemoteCursor]()
            for layout in reversed(history.layouts):  # After a drain, a subscription stands where it has a backlog.
                for sub, cursor in cursors_of(layout).items():
                    if sub not in found or layout.held.between(cursor.acked_through):
                        found[sub] = msgspec.structs.replace(cursor, has_consumers=False)
            for sub, cursor in found.items():
                known = self._translated.get(name, {}).get(sub)
                if not known or known.properties != cursor.properties:
                    preparation.create_subscription(target, history.topic, sub, cursor.properties)
                if (before := state.cursors.get(name, {}).get(sub)) and _is_rewound(history, before, cursor):
                    preparation.rewind_subscription(target, history.topic, sub)
            return found

        cursors = dict(zip(histories, in_parallel(prepare, list(histories)), strict=True))
        if (seen := {name: state.cursors.get(name, {}) | own for name, own in cursors.items() if own}) != state.cursors:
            self._checkpoint.save(msgspec.structs.replace(state, cursors=state.cursors | seen))
        return cursors

    def _run_tasks(self, tasks: list[MirrorTask]) -> list[MirrorTaskResult]:
        if not tasks:
            return []
        spark = self._spark()
        packed = pack(tasks, [each.extent.size_bytes for each in tasks], count_slots(spark))
        rows = run_tasks(spark, packed, MirrorTask.run, task.COLUMNS).collect()
        outcomes = [msgspec.json.decode(bytes(row.outcome), type=MirrorTaskResult) for row in rows]
        for outcome in outcomes:
            if outcome.error:
                raise TurnoutError(outcome.error)
            for name in outcome.in_use:
                if (outcome.topic, name) not in self._warned:
                    log.warning(
                        "subscription %r on %s has consumers at the target, so it is not moved", name, outcome.topic
                    )
                    self._warned.add((outcome.topic, name))
        return outcomes


def _is_compacted(history: TopicHistory) -> bool:
    """Turnout shows -1 entries for a compacted ledger that Apache Pulsar wrote."""
    return bool(history.layouts[-1].horizon and history.layouts[-1].stats["compactedLedger"]["entries"])


def _has_passed(history: TopicHistory, cursor: RemoteCursor) -> bool:
    """Whether it may have acked anything that the target holds."""
    return bool(history.held.between(EARLIEST, cursor.last_acked)) or history.layouts[0].trimmed_through != EARLIEST


def _is_rewound(history: TopicHistory, before: RemoteCursor, now: RemoteCursor) -> bool:
    """Whether an entry that was acked is not any more. If so, one at the edge of a stretch of either is."""
    edges = [before.acked_through, *(through for _, through in before.ranges)]
    edges = [history.held.between(EARLIEST, edge).last for edge in edges]
    for edge in (now.acked_through, *(through for _, through in now.ranges)):
        if following := history.held.between(edge):
            edges.append(following.first)
    ledger, entry = np.array(edges, np.int64).T
    return bool((before.has_acked(ledger, entry) & ~now.has_acked(ledger, entry) & now.is_known(ledger, entry)).any())
