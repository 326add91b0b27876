"""The stream reader. It imports nothing that Spark 4.0 lacks, since `legacy_stream_source.py` extends it."""

import time
import uuid
from collections.abc import Sequence
from typing import Any, Final

import msgspec
import pyarrow as pa
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition

from turnout.pipeline.connector.selection import Selection
from turnout.pipeline.connector.source import ReadPartition, TaskReader, count_cores
from turnout.pipeline.offset_planner import Offset, OffsetPlanner
from turnout.pipeline.read_limits import ReadLimits
from turnout.pipeline.remote.compacted_ranges import ReadRange
from turnout.pipeline.remote.subscription_acks import STREAM_PREFIX
from turnout.pipeline.remote.topic_layout import TopicHistory
from turnout.pipeline.tasks import pack, split
from turnout.protocol.names import TopicName, check_free_name
from turnout.protocol.positions import EARLIEST, Position

_IDLE_POLL_S: Final = 0.1
_LIST_TOPICS_S: Final = 2.0
_RELEASE_S: Final = 2.0


class StreamReader(TaskReader, DataSourceStreamReader):
    """Spark's `DataSourceStreamReader`. Each microbatch is one step of an `OffsetPlanner`.

    Spark asks for the initial offset again after a restart, so that one says nothing. The first step places each topic
    and names the subscription, and Spark stores that step before it runs it.
    """

    def __init__(self, selection: Selection, columns: pa.Schema) -> None:
        options = selection.options
        super().__init__(selection, columns)
        self._start = selection.bound("startingOffsets", "latest")
        self._limits = ReadLimits(options.number("maxRowsPerTrigger"), options.number("maxBytesPerTrigger"))
        options.at_most_one("predefinedSubscription", "subscriptionPrefix")
        made_up = f"{options.text('subscriptionPrefix') or STREAM_PREFIX}-{uuid.uuid4().hex[:12]}"
        self._subscription = check_free_name("subscription", options.text("predefinedSubscription") or made_up)
        cure = "Set failOnDataLoss to false to go on with the messages that are left"
        self._planner = OffsetPlanner(
            selection.endpoint, fail_on_data_loss=selection.fail_on_data_loss, cure=cure, compacted=selection.compacted
        )
        self._logs: list[TopicName] = []
        self._histories: dict[str, TopicHistory] = {}
        self._ends: dict[str, Position] | None = None
        self._list_at = self._release_at = self._idle_until = 0.0

    def initialOffset(self) -> dict[str, Any]:
        return _to_spark(Offset())

    def prepareForTriggerAvailableNow(self) -> None:
        self._logs, self._list_at = self._selection.logs(), float("inf")
        self._ends = {name: history.end for name, history in self._planner.look(self._logs).items()}

    def latestOffset(self, start: dict[str, Any], limit: object) -> dict[str, Any]:
        """Spark's `limit` names rows or bytes, never both, so ours are kept here instead."""
        time.sleep(max(0.0, self._idle_until - time.monotonic()))  # An idle query asks a hundred times a second.
        began, done = time.monotonic(), msgspec.convert(start, Offset)
        if began >= self._list_at:
            self._logs, self._list_at = self._selection.logs(), began + _LIST_TOPICS_S
        # A topic that is no longer listed is looked at too, so that its deletion is noticed.
        gone = [topic for topic in map(TopicName.parse, done.topics) if self._selection.covers(topic)]
        self._histories = self._planner.look(sorted({*self._logs, *gone}), done)
        base = done if done.subscription else Offset(subscription=self._subscription, slots=count_cores())
        end = self._planner.step(base, self._histories, self._limits, self._ends, lambda h: self._begin(h, done))
        # Spark asks for a step only when the one before is committed. It calls `commit` a whole step later, and
        # not at all while idle, which would leave a backlog that nobody is going to read.
        if end is done or began >= self._release_at:
            self._planner.release(done, self._histories)
            self._release_at = time.monotonic() + _RELEASE_S
        if end is done:
            self._idle_until = time.monotonic() + max(_IDLE_POLL_S, time.monotonic() - began)
            return start
        return _to_spark(end)

    def reportLatestOffset(self) -> dict[str, Any] | None:
        return {name: str(history.end) for name, history in self._histories.items()} or None

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        if start == end:  # No microbatch: this is how Spark tells a restarted source the last offset that it stored.
            return []
        done, step = msgspec.convert(start, Offset), msgspec.convert(end, Offset)
        extents = self._planner.extents(done, step, self._histories)
        compacted = self._planner.compacted_ranges(done, step, self._histories)
        self._planner.hold(step, self._histories)
        # Sizes come from the offset: a replay must cut the same tasks, or the sink could not know its rows again.
        sizes = [step.topics[str(extent.topic)].size_bytes for extent in extents]
        at_least = self._selection.min_partitions
        tasks: list[Sequence[ReadRange]] = [
            *pack(compacted, [0] * len(compacted), step.slots, at_least or step.slots),
            *split(extents, step.slots, at_least, sizes),
        ]
        return [ReadPartition(each) for each in tasks]

    def _begin(self, history: TopicHistory, done: Offset) -> Position:
        """A topic or partition that appears later is read from its start."""
        return EARLIEST if done.subscription else self._selection.start_of(history, self._start)


def _to_spark(offset: Offset) -> dict[str, Any]:
    return msgspec.to_builtins(offset, order="deterministic")  # type: ignore[no-any-return]
