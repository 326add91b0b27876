"""CPU time for each row in one task of the Spark source and sink, beside the official client."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

import pulsar
import pyarrow as pa

from benchmarks.spark_topics import KEEP_ALL, fill, schema_for, times_s
from benchmarks.tables import compared, publish
from turnout.pipeline.connector.options import Options
from turnout.pipeline.connector.selection import Selection
from turnout.pipeline.connector.sink import BatchWriter
from turnout.pipeline.connector.source import BatchReader
from turnout.testing import standalone
from turnout.testing.cluster import Cluster

ROWS: Final = 500_000
PEER_ROWS: Final = 20_000
SPARKS_BATCH_ROWS: Final = 10_000
SHAPES: Final = {
    "100 B, batched": (100, True),
    "100 B, unbatched": (100, False),
    "Avro, ten fields": ("Avro", True),
    "JSON, ten fields": ("JSON", True),
}
"""The content, and whether it is batched."""


def cpu_us(work: Callable[[], object], rows: int) -> list[float]:
    """Of all threads of this process, which leaves out the broker."""
    return [took_s / rows * 10**6 for took_s in times_s(work, time.process_time)]


def read(options: dict[str, str], take: Callable[[pa.RecordBatch], object] = len) -> None:
    selection = Selection(Options(options, "a batch read"))
    reader = BatchReader(selection, selection.columns())
    for task in reader.partitions():
        for batch in reader.read(task):
            take(batch)


def write(options: dict[str, str], table: pa.Table) -> None:
    BatchWriter(Options(options, "a batch write"), table.schema, False).write(iter(table.to_batches(SPARKS_BATCH_ROWS)))


def client_read(client: pulsar.Client, topic: str, content: int | str) -> list[tuple[object, str]]:
    reader = client.create_reader(topic, pulsar.MessageId.earliest, schema_for(content), receiver_queue_size=10_000)
    found = [((message := reader.read_next()).value(), message.partition_key()) for _ in range(PEER_ROWS)]
    reader.close()
    return found


def client_write(client: pulsar.Client, topic: str, content: int | str, rows: list[tuple[object, str]]) -> None:
    producer = client.create_producer(
        topic, schema=schema_for(content), batching_enabled=True, block_if_queue_full=True
    )
    for value, key in rows:
        producer.send_async(value, None, partition_key=key)
    producer.flush()
    producer.close()


def measure(cluster: Cluster, topic: str, name: str) -> Iterator[tuple[str, ...]]:
    content, batched = SHAPES[name]
    fill([cluster], topic, ROWS, content, batched=batched)
    options, client = {"admin.url": cluster.admin_url, "topic": topic}, cluster.client()
    peer = cpu_us(partial(client_read, client, topic, content), PEER_ROWS)
    yield f"Read {name}", *compared(cpu_us(partial(read, options), ROWS), peer, more_is_better=False)
    if batched:
        read(options, (batches := list[pa.RecordBatch]()).append)
        table = pa.Table.from_batches(batches).combine_chunks()
        peer = cpu_us(partial(client_write, client, topic, content, client_read(client, topic, content)), PEER_ROWS)
        yield f"Write {name}", *compared(cpu_us(partial(write, options, table), ROWS), peer, more_is_better=False)


def main() -> None:
    with standalone(settings=KEEP_ALL) as cluster:
        rows = [row for number, name in enumerate(SHAPES) for row in measure(cluster, f"topic-{number}", name)]
    publish("spark_rows", ("", "CPU µs a row: one task", "The official client", "Ratio"), rows)
