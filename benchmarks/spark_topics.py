"""Filled topics, for the benchmarks of Spark jobs."""

import random
import time
from collections.abc import Callable
from typing import Final

import pulsar.schema as ps

from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.remote.binary_requests import current_schema
from turnout.pipeline.remote.producer import EntryProducer
from turnout.pipeline.remote.reader import read
from turnout.pipeline.remote.topic_layout import history_of
from turnout.protocol.names import TopicName
from turnout.testing.cluster import Cluster

KEEP_ALL: Final = {"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}
_SAMPLE: Final = 10_000


class Order(ps.Record):
    """Ten fields, each of which may be null."""

    id = ps.Long()
    customer = ps.String()
    item = ps.String()
    country = ps.String()
    note = ps.String()
    quantity = ps.Integer()
    created_ms = ps.Long()
    price = ps.Double()
    weight = ps.Double()
    is_paid = ps.Boolean()


SCHEMAS: Final = {"Avro": ps.AvroSchema(Order), "JSON": ps.JsonSchema(Order)}


def _order(chance: random.Random) -> Order:
    return Order(
        id=chance.getrandbits(40),
        customer=f"customer-{chance.randrange(10**6)}",
        item=f"item-{chance.randrange(10**4)}",
        country=chance.choice(["NO", "IT", "JP", "BR"]),
        note=chance.choice([None, "leave it at the door"]),
        quantity=chance.randint(1, 20),
        created_ms=1_740_000_000_000 + chance.getrandbits(30),
        price=chance.randrange(10**5) / 100,
        weight=chance.random(),
        is_paid=chance.random() < 0.9,
    )


def schema_for(content: int | str) -> ps.Schema:
    return SCHEMAS[content] if isinstance(content, str) else ps.BytesSchema()


def fill(clusters: list[Cluster], topic: str, messages: int, content: int | str, *, batched: bool = True) -> int:
    """The official client makes a sample, with its default batches, and that is repeated. Returns a topic's bytes.

    `content` is a size in random bytes, or one of `SCHEMAS`.
    """
    name, chance = TopicName.parse(topic), random.Random(1)
    batching = {"batching_enabled": batched, "batching_max_publish_delay_ms": 1000}
    client = clusters[0].client()
    producer = client.create_producer(
        f"{topic}-sample", schema=schema_for(content), block_if_queue_full=True, **batching
    )
    for number in range(_SAMPLE):
        value = _order(chance) if isinstance(content, str) else chance.randbytes(content)
        producer.send_async(value, None, partition_key=f"key-{number % 100}")
    producer.flush()
    producer.close()
    held = history_of(Endpoint(clusters[0].admin_url), TopicName.parse(f"{topic}-sample")).held
    sample = [(entries.header(row), entries.payload(row)) for entries in read(held) for row in range(len(entries))]
    schema = current_schema(Endpoint(clusters[0].admin_url), held.topic)
    for cluster in clusters:
        with EntryProducer(Endpoint(cluster.admin_url), name, "filler", schema and schema.on_the_wire(topic)) as writer:
            for number in range(messages // _SAMPLE * len(sample)):
                header, payload = sample[number % len(sample)]
                header.sequence_id = number
                writer.send(header, payload)
    return history_of(Endpoint(clusters[0].admin_url), name).held.size_bytes


def times_s(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> list[float]:
    """How long each of three runs takes."""
    times = []
    for _ in range(3):
        began = clock()
        work()
        times.append(clock() - began)
    return times
