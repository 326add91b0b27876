"""Topics with every kind of state that a backup must keep."""

import random

import pulsar
import pytest
from pulsar import schema

from tests.support.archiving import DEFAULT, FOR_EVER, offload, register_archive, wait_until_only_in_archive
from tests.support.messaging import numbers, path, publish, receive, rest, stored, subscribe, texts
from tests.support.switching import internals, read_all
from turnout.testing import wait_until

SETTINGS = {"maxMessageSize": 100_000}
HOLES = 2400
"""So many that the cursor needs a ledger of its own."""
CHUNKED = [random.Random(seed).randbytes(250_000) for seed in range(3)]
PRICES = "acme/state/prices"
SHOWN = (
    "/tenants/acme",
    *(f"{DEFAULT}/{policy}" for policy in ("retention", "deduplication", "permissions", "maxConsumersPerTopic")),
    "/namespaces/acme/state/messageTTL",
    *(f"{path('holes')}/{part}" for part in ("maxProducers", "permissions", "properties")),
    f"{path('wide')}/partitions",
    "/non-persistent/public/default/ticks/partitions",
    "/schemas/public/default/people/schemas",
)


def person(**fields):
    return type("Person", (schema.Record,), {"name": schema.String(), **fields})


PERSON_1, PERSON_2 = person(), person(age=schema.Integer(default=0, required_default=True))


class Assortment:
    """`check` consumes and publishes, so it can be called once for each cluster."""

    def __init__(self, cluster, archive):
        admin, client = cluster.admin, cluster.client()
        admin.put("/tenants/acme", {"allowedClusters": [cluster.name], "adminRoles": ["boss"]})
        admin.put("/namespaces/acme/state", {"message_ttl_in_seconds": 86_400})
        admin.post(f"{DEFAULT}/retention", FOR_EVER)
        admin.post(f"{DEFAULT}/deduplication", True)
        admin.post(f"{DEFAULT}/maxConsumersPerTopic", 77)
        admin.post(f"{DEFAULT}/permissions/clerk", ["consume"])
        admin.put(f"{path('wide')}/partitions", 3)
        admin.put("/non-persistent/public/default/ticks/partitions", 2)
        publish(client, "wide", numbers(30), key=str)
        publish(client, "cold", numbers(50))
        admin.put(f"{path('cold')}/unload")
        register_archive(cluster, archive)
        offload(cluster, "cold")
        _acknowledge_some(client, "holes", HOLES, "Shared")
        _acknowledge_some(client, "batches", 40, "Exclusive", batch=10, batch_index_ack_enabled=True)
        admin.post(f"{path('holes')}/maxProducers", 9)
        admin.post(f"{path('holes')}/permissions/porter", ["produce"])
        admin.put(f"{path('holes')}/properties", {"owner": "Zoë"})
        for record in (PERSON_1(name="Ada"), PERSON_2(name="Bob", age=7)):
            client.create_producer("people", schema=schema.AvroSchema(type(record))).send(record)
        chunker = client.create_producer("chunks", chunking_enabled=True)
        for payload in CHUNKED:
            chunker.send(payload)
        _pay(client, range(5))
        publish(client, "ended", numbers(5))
        admin.post(f"{path('ended')}/terminate")
        _compact_and_trim(cluster, client)
        wait_until_only_in_archive(cluster, "cold")
        client.close()
        assert internals(cluster, "holes")["cursors"]["sub"]["cursorLedger"] >= 0
        self._shown = {route: admin.get(route) for route in SHOWN}
        self._messages = _messages(cluster)

    def check(self, cluster):
        client = cluster.client()
        assert {route: cluster.admin.get(route) for route in SHOWN} == self._shown
        assert _messages(cluster) == self._messages
        assert rest(client, "holes", subscribe(client, "holes", "Shared")) == numbers(0, HOLES, 2)
        assert rest(client, "batches", subscribe(client, "batches", batch_index_ack_enabled=True)) == numbers(0, 40, 2)
        people = receive(subscribe(client, "people", schema=schema.AvroSchema(PERSON_2)), 2)
        assert [(each.value().name, each.value().age) for each in people] == [("Ada", 0), ("Bob", 7)]
        assert [each.data() for each in receive(subscribe(client, "chunks"), 3)] == CHUNKED
        _pay(client, range(3, 7))
        assert stored(client, "payments") == numbers(7)
        with pytest.raises(pulsar.TopicTerminated):
            client.create_producer("ended")
        assert texts(receive(subscribe(client, PRICES, is_read_compacted=True), 3)) == numbers(27, 30)
        client.close()


def _messages(cluster):
    topics = ("cold", "holes", "batches", "payments", "ended", *(f"wide-partition-{number}" for number in range(3)))
    found = {topic: read_all(cluster, topic) for topic in topics}
    return found | {PRICES: read_all(cluster, PRICES, is_read_compacted=True)}


def _acknowledge_some(client, topic, count, kind, batch=None, **options):
    consumer = subscribe(client, topic, kind, **options)
    publish(client, topic, numbers(count), batch)
    for message in receive(consumer, count)[1::2]:
        consumer.acknowledge(message)
    consumer.close()


def _pay(client, sequence_ids):
    producer = client.create_producer("payments", producer_name="till")
    for number in sequence_ids:
        producer.send(b"%d" % number, sequence_id=number)
    producer.close()


def _compact_and_trim(cluster, client):
    """Leaves the keys only in the compacted ledger."""
    admin, route = cluster.admin, f"/persistent/{PRICES}"
    admin.put(route)
    holder = subscribe(client, PRICES, name="holder")
    publish(client, PRICES, numbers(30), key=lambda text: str(int(text) % 3))
    admin.put(f"{route}/compaction")
    wait_until(lambda: admin.get(f"{route}/compaction")["status"] == "SUCCESS", 60)
    holder.unsubscribe()
    admin.put(f"{route}/unload")
    wait_until(lambda: (admin.post(f"{route}/trim"), not admin.get(f"{route}/internalStats")["numberOfEntries"])[1])
