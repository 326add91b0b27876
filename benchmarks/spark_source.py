"""Rows a second from the Spark source, beside a loop over the official client's reader."""

import time
from functools import partial
from typing import Final

import pulsar
from pyspark.sql import SparkSession

from benchmarks.spark_topics import KEEP_ALL, fill, schema_for, times_s
from benchmarks.tables import compared, publish
from turnout.pipeline.spark_session import spark_session
from turnout.testing import standalone
from turnout.testing.cluster import Cluster

PEER_MESSAGES: Final = 100_000
SHAPES: Final = {
    "100 B, batched, a tenth of the rows": (500_000, 100, True),
    "100 B, batched": (5_000_000, 100, True),
    "1 KiB, batched": (1_000_000, 1024, True),
    "100 B, unbatched": (2_000_000, 100, False),
    "Avro, ten fields": (2_000_000, "Avro", True),
    "JSON, ten fields": (2_000_000, "JSON", True),
}


def scan(spark: SparkSession, cluster: Cluster, topic: str) -> None:
    """All default columns, from `load` to the last row in the JVM."""
    frame = spark.read.format("turnout").options(**{"admin.url": cluster.admin_url, "topic": topic}).load()
    frame.write.format("noop").mode("overwrite").save()


def reader_rate(cluster: Cluster, topic: str, content: int | str) -> float:
    """It decodes each value and takes nothing else, which flatters it."""
    schema = schema_for(content)
    reader = cluster.client().create_reader(topic, pulsar.MessageId.earliest, schema, receiver_queue_size=10_000)
    began = time.perf_counter()
    for _ in range(PEER_MESSAGES):
        reader.read_next().value()
    rate = PEER_MESSAGES / (time.perf_counter() - began)
    reader.close()
    return rate


def main() -> None:
    rows = []
    with standalone(settings=KEEP_ALL) as cluster, spark_session("benchmark", "local[*]", {}) as spark:
        fill([cluster], "warm", 500_000, 100)
        scan(spark, cluster, "warm")
        for number, (name, (messages, content, batched)) in enumerate(SHAPES.items()):
            fill([cluster], topic := f"topic-{number}", messages, content, batched=batched)
            ours = [messages / took_s for took_s in times_s(partial(scan, spark, cluster, topic))]
            peer = [reader_rate(cluster, topic, content) for _ in ours]
            rows.append((name, f"{messages:,}", *compared(ours, peer, more_is_better=True)))
    publish("spark_source", ("", "Rows", "Rows a second: Spark", "The client's reader", "Ratio"), rows)
