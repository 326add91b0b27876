"""What a read's options select: topics, a schema, and where to start and end."""

import json
import re
from collections.abc import Sequence
from typing import Final

import pyarrow as pa
from google.protobuf.message import DecodeError

from turnout.errors import BadRequest, NotFound
from turnout.pipeline.connector.entry_source import EntrySource
from turnout.pipeline.connector.options import Options
from turnout.pipeline.connector.read_format import ReadFormat
from turnout.pipeline.connector.rows import RowFormat
from turnout.pipeline.decoding.values import RAW
from turnout.pipeline.direct.access import DirectAccess
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.remote.binary_requests import schema_versions
from turnout.pipeline.remote.compacted_ranges import CompactedMode
from turnout.pipeline.remote.reader import first_entry
from turnout.pipeline.remote.scope import (
    Topics,
    count_partitions,
    for_each_topic,
    logs_of,
    partitions_if_any,
    topics_of,
)
from turnout.pipeline.remote.topic_layout import TopicHistory, in_parallel
from turnout.protocol.names import NamespaceName, TopicName
from turnout.protocol.pb.wire_pb2 import MessageId
from turnout.protocol.positions import EARLIEST, LATEST, Position
from turnout.schemas.definition import Schema

_ENDS: Final = {"earliest": EARLIEST, "latest": LATEST}


def latest_schema(endpoint: Endpoint, topic: TopicName) -> Schema:
    """`topic` is one that has a log: a partition, for a partitioned topic."""
    versions = schema_versions(endpoint, topic)
    latest = versions[max(versions)] if versions else RAW
    return RAW if latest.type == "NONE" else latest


class OffsetBound:
    """`startingOffsets` or `endingOffsets`. An id stands for its whole entry, and is included."""

    def __init__(self, option: str, text: str) -> None:
        self._is_start = option.startswith("starting")
        self._default, self._by_topic = EARLIEST if self._is_start else LATEST, dict[str, Position]()
        try:
            if text.strip().lower() in _ENDS:
                self._default = _ENDS[text.strip().lower()]
            else:
                self._by_topic = {str(TopicName.parse(k)): self._parse(v) for k, v in json.loads(text).items()}
        except (ValueError, TypeError, AttributeError, DecodeError):
            raise BadRequest(f'{option} must be earliest, latest or JSON such as {{"topic": "ledger:entry"}}') from None

    def _parse(self, given: str | list[int]) -> Position:
        if isinstance(given, list):
            message = MessageId.FromString(bytes(octet & 255 for octet in given))
            position = Position(message.ledger, message.entry)
        else:
            position = _ENDS.get(given) or Position.parse(given)
        return Position(position.ledger, position.entry - (self._is_start and position not in _ENDS.values()))

    def check_names(self, logs: Sequence[TopicName]) -> None:
        if unknown := self._by_topic.keys() - {str(name) for log in logs for name in (log, log.base)}:
            raise BadRequest(f"the offsets name {min(unknown)}, which is not among the topics to read")
        for log in logs:
            if log != log.base and self._by_topic.get(str(log.base), EARLIEST) not in _ENDS.values():
                raise BadRequest(f"a message id belongs to one partition. Name a partition of {log.base}")

    def of(self, topic: TopicName) -> Position:
        """For a start, the position to read after."""
        return self._by_topic.get(str(topic)) or self._by_topic.get(str(topic.base)) or self._default


class Selection:
    """Made on the driver, once for each DataFrame. Its schema is fixed then, and `logs` asks the cluster each time."""

    def __init__(self, options: Options, schema: Schema | None = None) -> None:
        """`schema` is the version that gave a table its columns."""
        self.options = options
        if not (kind := options.at_most_one("topic", "topics", "topicsPattern")):
            raise BadRequest("give one of the options topic, topics and topicsPattern")
        given = options.text(kind) or ""
        self._pattern = _parse_pattern(given) if kind == "topicsPattern" else None
        names = [] if self._pattern else given.split(",") if kind == "topics" else [given]
        self._names = [TopicName.parse(name.strip()) for name in names]
        options.at_most_one("startingOffsets", "startingTime")
        options.at_most_one("endingOffsets", "endingTime")
        self.times_ms = options.number("startingTime", 0), options.number("endingTime", 0)
        self.fail_on_data_loss = options.flag("failOnDataLoss", True)
        self.min_partitions = options.number("minPartitions") or 0
        self.compacted = CompactedMode.of(options.flag_if_given("readCompacted"))
        self.entries = EntrySource(self.fail_on_data_loss, self.compacted, _direct_access(options))
        self._format = ReadFormat(options)
        self._may_be_missing = options.flag("waitingForNonExistedTopic", False)
        self.endpoint = options.endpoint()
        logs = self.logs(must_exist=not self._may_be_missing)
        if self.entries.direct:
            self.entries.direct.check(self.endpoint, logs)
        self.schema = RAW if options.flag("allowDifferentTopicSchemas", False) else schema or self._common_schema(logs)

    def logs(self, *, must_exist: bool = False) -> list[TopicName]:
        """As they are now."""
        if self._pattern:
            namespace, pattern = self._pattern
            found = topics_of(self.endpoint, namespace).items()
            return logs_of({topic: count for topic, count in found if pattern.fullmatch(topic.local)})

        def count(topic: TopicName) -> Topics:
            if must_exist:
                return {topic: count_partitions(self.endpoint, topic)}
            return partitions_if_any(self.endpoint, topic)

        return sorted({log for topics in in_parallel(count, self._names) for log in logs_of(topics)})

    def covers(self, log: TopicName) -> bool:
        if self._pattern:
            return log.namespace == self._pattern[0] and bool(self._pattern[1].fullmatch(log.base.local))
        return log in self._names or log.base in self._names

    def columns(self) -> pa.Schema:
        return self._format.columns(self.schema)

    def row_format(self, columns: pa.Schema) -> RowFormat:
        return self._format.rows(self.schema, columns, self.times_ms)

    def bound(self, option: str, default: str) -> OffsetBound:
        bound = OffsetBound(option, self.options.text(option) or default)
        if not self._may_be_missing and self.options.text(option):
            bound.check_names(self.logs())
        return bound

    def start_of(self, history: TopicHistory, start: OffsetBound) -> Position:
        if self.times_ms[0] is not None:
            return last_before(history, self.times_ms[0])
        after = start.of(history.topic)
        if self.compacted is CompactedMode.ALWAYS and history.horizon:
            return after
        if self.fail_on_data_loss and history.layouts and 0 <= after.ledger < history.layouts[0].ledgers[0]:
            raise NotFound(
                f"startingOffsets names ledger {after.ledger}, which {history.topic} no longer holds. "
                "Set failOnDataLoss to false to start at its earliest entry"
            )
        return after

    def _common_schema(self, logs: Sequence[TopicName]) -> Schema:
        schemas = for_each_topic(lambda log: latest_schema(self.endpoint, log), logs)
        first, common = next(iter(schemas.items()), (None, RAW))
        if other := next((topic for topic, schema in schemas.items() if not schema.is_same(common)), None):
            raise BadRequest(
                f"{first} and {other} have different schemas. Read them separately, or set allowDifferentTopicSchemas "
                "to get values as bytes"
            )
        return common


def last_before(history: TopicHistory, time_ms: int) -> Position:
    """By bisection, as brokers seek. Producers whose clocks disagree blur it by as much."""
    held = history.held
    low, high = 0, held.entries
    while low < high:
        found = first_entry(held.part(middle := (low + high) // 2, high))
        if found and found.header(0).publish_time_ms < time_ms:
            low = held.before(found.position(0)).entries + 1
        else:
            high = middle
    return held.part(0, low).last


def _direct_access(options: Options) -> DirectAccess | None:
    if options.flag("readFromStorage", False):
        return DirectAccess(options.text("storageConfig") or "")
    if options.text("storageConfig") is not None and options.text("readFromStorage") is None:
        raise BadRequest("storageConfig is for reading from storage. Set readFromStorage to true as well")
    return None


def _parse_pattern(given: str) -> tuple[NamespaceName, re.Pattern[str]]:
    *parts, local = given.removeprefix("persistent://").split("/", 2)
    try:
        return NamespaceName.parse("/".join(parts) or "public/default"), re.compile(local)
    except (re.error, ValueError) as error:
        raise BadRequest(f"topicsPattern must be tenant/namespace/REGEX: {error}") from None
