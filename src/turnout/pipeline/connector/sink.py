"""The batch writer and the stream writer. A producer is named after its task, so that a replay has the same."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from typing import Final, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceArrowWriter, DataSourceStreamWriter, WriterCommitMessage

from turnout.errors import BadRequest, PreconditionFailed
from turnout.pipeline.connector.options import Options
from turnout.pipeline.connector.routing import HASHES, route
from turnout.pipeline.connector.task_producer import TaskProducer
from turnout.pipeline.connector.write_format import TopicEncoder, WriteFormat
from turnout.pipeline.decoding.bulk_protobuf_reader import Ints
from turnout.pipeline.decoding.values import RAW
from turnout.pipeline.encoding.column_encoder import Mismatch
from turnout.pipeline.remote.admin_endpoint import topic_path
from turnout.pipeline.remote.binary_requests import current_schema, on_owner
from turnout.pipeline.remote.connection import RemoteRefused
from turnout.pipeline.remote.producer import EntryProducer
from turnout.pipeline.remote.subscription_acks import STREAM_PREFIX
from turnout.pipeline.remote.topic_layout import home_of
from turnout.protocol.compression import CODECS
from turnout.protocol.names import TopicName, check_free_name
from turnout.protocol.pb import wire_pb2 as wire

_MESSAGE: Final = pa.schema(dict.fromkeys(("item", "value", "key"), pa.binary()))
_SORTED_BYTES: Final = 16 * 2**20
"""About so much of a sorted task is sent on at a time."""


class _Destination(NamedTuple):
    partitions: list[TopicName]
    encoder: TopicEncoder


_Finder: TypeAlias = Callable[[str], _Destination]
_Encoded: TypeAlias = tuple[str, Ints, pa.RecordBatch]
"""A topic's name, the places of some rows in their task, and their messages."""


class _Sink:
    """What both writers do. It is made on the driver, and each task opens its own producers in `_write`."""

    def __init__(self, options: Options, columns: pa.Schema, *, check: bool) -> None:
        self._format = WriteFormat(options, columns)
        if not (given := options.text("topic")) and "__topic" not in self._format.columns.names:
            raise BadRequest("give the option topic, or a column __topic")
        self._topic = str(TopicName.parse(given)) if given else None
        self._sort_by = _sort_columns(options, columns)
        self._codec = CODECS[options.choice("pulsar.producer.compressionType", CODECS, "NONE")]
        self._hashing = options.choice("pulsar.producer.hashingScheme", HASHES, "JavaStringHash")
        self._batches = options.flag("pulsar.producer.batchingEnabled", True)
        self._needs_deduplication = options.flag("requireDeduplication", False)
        self._endpoint = options.endpoint(check=check, needs_admin=self._needs_deduplication)

    def _write(self, batches: Iterator[pa.RecordBatch], run: str, step: int) -> WriterCommitMessage:
        task = context.partitionId() if (context := TaskContext.get()) else 0
        with ExitStack() as exits:
            producers: dict[TopicName, TaskProducer] = {}
            destination_of = cache(self._destination)
            for name, numbers, messages in (self._sorted if self._sort_by else self._in_order)(batches, destination_of):
                partitions, encoder = destination_of(name)
                turns = (
                    route(messages["key"], numbers, task, self._hashing, len(partitions))
                    if len(partitions) > 1
                    else None
                )
                for number, rows in (
                    [(0, messages)] if turns is None else ((n, messages.take(at)) for n, at in _groups(turns))
                ):
                    if (log := partitions[number]) not in producers:
                        opener, producer_name = partial(self._open, log, encoder), f"{STREAM_PREFIX}-{run}-{task}"
                        producers[log] = TaskProducer(opener, producer_name, step, self._codec, self._batches, exits)
                    producers[log].add(rows)
            for producer in producers.values():
                producer.finish()
        return WriterCommitMessage()

    def _in_order(self, batches: Iterator[pa.RecordBatch], destination_of: _Finder) -> Iterator[_Encoded]:
        count = 0
        for batch in filter(len, batches):
            rows = self._format.prepared(batch)
            for name, at in [(self._topic, np.arange(len(rows)))] if self._topic else _by_topic(rows["__topic"]):
                yield (
                    name,
                    count + at,
                    destination_of(name).encoder.messages(rows if len(at) == len(rows) else rows.take(at)),
                )
            count += len(rows)

    def _sorted(self, batches: Iterator[pa.RecordBatch], destination_of: _Finder) -> Iterator[_Encoded]:
        """Rows that tie go by their bytes, so the order does not depend on how they came, even without a unique key."""
        by_topic: dict[str, list[pa.RecordBatch]] = defaultdict(list)
        for batch in batches:
            for name, at, messages in self._in_order(iter([batch]), destination_of):
                columns = [*(batch[each].take(at) for each in self._sort_by), *messages.columns]
                wide = [
                    each.cast(pa.large_binary()) if each.type in (pa.binary(), pa.string()) else each
                    for each in columns
                ]
                by_topic[name].append(
                    pa.record_batch(wide, names=[*map(str, range(len(self._sort_by))), *messages.schema.names])
                )
        for name in sorted(by_topic):
            table = pa.Table.from_batches(by_topic.pop(name)).combine_chunks()
            order = pc.sort_indices(table, [(each, "ascending") for each in table.column_names]).to_numpy()
            count = max(1, _SORTED_BYTES * len(table) // table.nbytes)
            for first in range(0, len(table), count):
                (messages,) = (
                    table.select(_MESSAGE.names).take(order[first : first + count]).cast(_MESSAGE).to_batches()
                )
                yield name, first + np.arange(len(messages)), messages

    def _destination(self, name: str) -> _Destination:
        """Asked as any producer asks, so that a missing topic is created as its namespace says."""
        topic = TopicName.parse(name)
        request = wire.Partitions(topic=str(topic))
        count = on_owner(
            self._endpoint, topic, f"write to {topic}", lambda connection: connection.ask(partitions=request)
        ).partitions
        partitions = [topic.partition(index) for index in range(count)] or [topic]
        return _Destination(
            partitions, self._format.for_topic(topic.base, current_schema(self._endpoint, partitions[0]))
        )

    def _open(self, log: TopicName, encoder: TopicEncoder, name: str) -> EntryProducer:
        schema = None if encoder.schema == RAW else encoder.schema.on_the_wire(log.base.local)
        try:
            producer = EntryProducer(self._endpoint, log, name, schema)
        except RemoteRefused as error:
            raise (
                Mismatch(encoder.mismatch)
                if encoder.mismatch and error.error_code == wire.INCOMPATIBLE_SCHEMA
                else error
            ) from None
        if self._needs_deduplication:
            home = home_of(self._endpoint, log)
            if home.get(topic_path(log, "stats")).get("deduplicationStatus") != "Enabled":
                with producer:
                    raise PreconditionFailed(
                        f"requireDeduplication is set, and {log.base} has it off. Run: turnout admin namespaces "
                        f"set-deduplication --enable {log.namespace}"
                    )
        return producer


class BatchWriter(_Sink, DataSourceArrowWriter):
    """Spark's `DataSourceArrowWriter`. Its producers are named after `writeId`, or else after a random id."""

    def __init__(self, options: Options, columns: pa.Schema, overwrite: bool) -> None:
        if overwrite:
            raise BadRequest("a topic can only be appended to. Use mode append")
        self._step = options.number("batchId", 0) or 0
        if options.text("batchId") and not options.text("writeId"):
            raise BadRequest("batchId numbers the writes that share a writeId. Give a writeId too")
        super().__init__(options, columns, check=True)
        self._run = check_free_name("producer", options.text("writeId") or uuid.uuid4().hex)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        return self._write(iterator, self._run, self._step)


class StreamWriter(_Sink, DataSourceStreamWriter, DataSourceArrowWriter):  # type: ignore[misc]
    """Spark's `DataSourceStreamWriter`. Its producers are named after the query.

    Spark 4.0 has no `DataSourceStreamArrowWriter`, but every version gives Arrow batches to a `DataSourceArrowWriter`.
    """

    def __init__(self, options: Options, columns: pa.Schema, overwrite: bool) -> None:
        """With `overwrite`, which is the output mode complete, each microbatch appends all rows of the result."""
        # It is built anew for each microbatch, when a broker may well be restarting.
        super().__init__(options, columns, check=False)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        context = TaskContext.get()
        query, batch = (
            context and context.getLocalProperty(k) for k in ("sql.streaming.queryId", "streaming.sql.batchId")
        )
        if not query or not batch:  # Without them no replay can be recognised, and no other rows may be taken for one.
            return self._write(iterator, uuid.uuid4().hex, 0)
        return self._write(iterator, query, int(batch))


def _sort_columns(options: Options, columns: pa.Schema) -> list[str]:
    names = [name.strip() for name in given.split(",")] if (given := options.text("sortBy")) is not None else []
    for name in names:
        if name not in columns.names:
            raise BadRequest(f"sortBy names {name!r}. The columns are: {', '.join(columns.names)}")
        if pa.types.is_nested(kind := columns.field(name).type):
            raise BadRequest(f"sortBy names {name!r}, which is {kind}. Name a column that is not nested")
    return names


def _groups(numbers: Ints) -> Iterator[tuple[int, Ints]]:
    """Each number, with the places that have it."""
    order = np.argsort(numbers, kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=True)


def _by_topic(topics: pa.Array) -> Iterator[tuple[str, Ints]]:
    """By their full names, since the rows for one topic keep their order however they spell it."""
    if topics.null_count:
        raise BadRequest("a row's __topic is null")
    encoded = topics.dictionary_encode()
    names, numbers = np.unique(
        [str(TopicName.parse(each)) for each in encoded.dictionary.to_pylist()], return_inverse=True
    )
    return ((str(names[number]), at) for number, at in _groups(numbers[encoded.indices.to_numpy()]))
