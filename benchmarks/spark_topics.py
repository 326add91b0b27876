"""Filled topics, for the benchmarks of Spark jobs."""

import random
import statistics
import time
from collections.abc import Callable
from typing import Final

from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.remote.producer import EntryProducer
from turnout.pipeline.remote.reader import read
from turnout.pipeline.remote.topic_layout import history_of
from turnout.protocol.names import TopicName
from turnout.testing.cluster import Cluster

KEEP_ALL: Final = {"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}
_SAMPLE: Final = 10_000


def fill(clusters: list[Cluster], topic: str, messages: int, size_bytes: int, *, batched: bool = True) -> int:
    """The official client makes a sample, with its default batches, and that is repeated. Returns a topic's bytes."""
    name, chance = TopicName.parse(topic), random.Random(1)
    producer = (
        clusters[0]
        .client()
        .create_producer(
            f"{topic}-sample", batching_enabled=batched, block_if_queue_full=True, batching_max_publish_delay_ms=1000
        )
    )
    for number in range(_SAMPLE):
        producer.send_async(chance.randbytes(size_bytes), None, partition_key=f"key-{number % 100}")
    producer.flush()
    producer.close()
    held = history_of(Endpoint(clusters[0].admin_url), TopicName.parse(f"{topic}-sample")).held
    sample = [(entries.header(row), entries.payload(row)) for entries in read(held) for row in range(len(entries))]
    for cluster in clusters:
        with EntryProducer(Endpoint(cluster.admin_url), name, "filler", None) as writer:
            for number in range(messages // _SAMPLE * len(sample)):
                header, payload = sample[number % len(sample)]
                header.sequence_id = number
                writer.send(header, payload)
    return history_of(Endpoint(clusters[0].admin_url), name).held.size_bytes


def median_s(work: Callable[[], object], rounds: int = 3) -> float:
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)
