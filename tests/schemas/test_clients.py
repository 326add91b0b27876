import json

import pulsar
import pytest
from pulsar.schema import AvroSchema, Integer, JsonSchema, Record, String, StringSchema

from tests.support.messaging import INTERRUPTIONS, interrupt, path, publish, receive, subscribe

NAME = {"name": "name", "type": "string"}
AGE = {"name": "age", "type": "int"}


class Person(Record):
    name = String()
    age = Integer()


def avro(*fields):
    return AvroSchema(None, schema_definition={"type": "record", "name": "Person", "fields": list(fields)})


def versions(cluster, topic):
    return [
        each["version"] for each in cluster.admin.get(f"/schemas/public/default/{topic}/schemas")["getSchemaResponses"]
    ]


@pytest.mark.parametrize("kind", [AvroSchema, JsonSchema])
def test_records_travel_under_their_schema(cluster, client, topic, kind):
    consumer = subscribe(client, topic, schema=kind(Person))
    client.create_producer(topic, schema=kind(Person)).send(Person(name="Ada", age=36))
    assert receive(consumer, 1)[0].value() == Person(name="Ada", age=36)
    found = cluster.admin.get(f"/schemas/public/default/{topic}/schema")
    assert (found["version"], json.loads(found["data"])["name"]) == (0, "Person")


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_a_consumer_reads_old_messages_with_a_newer_schema(cluster, client, topic, how):
    old, new = avro(NAME), avro(NAME, AGE | {"default": -1})
    subscribe(client, topic, schema=old).close()
    for schema, value in [(old, {"name": "Ada"}), (new, {"name": "Bob", "age": 7}), (old, {"name": "Cy"})]:
        producer = client.create_producer(topic, schema=schema)
        producer.send(value)
        producer.close()
    interrupt(cluster, topic, how)
    values = [message.value() for message in receive(subscribe(client, topic, schema=new), 3)]
    assert values == [{"name": "Ada", "age": -1}, {"name": "Bob", "age": 7}, {"name": "Cy", "age": -1}]
    assert versions(cluster, topic) == [0, 1]


@pytest.mark.parametrize("schema", [avro(NAME, AGE), avro(NAME | {"type": "int"}), StringSchema()])
def test_an_incompatible_schema_is_refused(cluster, client, topic, schema):
    client.create_producer(topic, schema=avro(NAME))
    with pytest.raises(pulsar.IncompatibleSchema):
        client.create_producer(topic, schema=schema)
    with pytest.raises(pulsar.IncompatibleSchema):
        subscribe(client, topic, schema=schema)
    assert versions(cluster, topic) == [0]


def test_a_consumer_cannot_put_a_schema_on_data_that_has_none(client, topic):
    publish(client, topic, ["raw"])
    with pytest.raises(pulsar.IncompatibleSchema):
        subscribe(client, topic, schema=avro(NAME))


def test_a_namespace_can_insist_on_a_schema_and_forbid_new_ones(cluster, client):
    cluster.admin.put("/namespaces/public/strict")
    client.create_producer("public/strict/t", schema=avro(NAME))
    cluster.admin.post("/namespaces/public/strict/schemaValidationEnforced", True)
    cluster.admin.post("/namespaces/public/strict/isAllowAutoUpdateSchema", False)
    for options in ({}, {"schema": avro(NAME, AGE | {"default": 0})}):
        with pytest.raises(pulsar.IncompatibleSchema):
            client.create_producer("public/strict/t", **options)
    client.create_producer("public/strict/t", schema=avro(NAME))


def test_all_partitions_share_one_version(cluster, client, topic):
    cluster.admin.put(f"{path(topic)}/partitions", 8)
    client.create_producer(topic, schema=avro(NAME))
    assert versions(cluster, topic) == [0]


def test_a_deleted_topic_takes_its_schema_with_it(cluster, client, topic):
    client.create_producer(topic, schema=avro(NAME)).close()
    cluster.admin.delete(path(topic))
    client.create_producer(topic, schema=StringSchema())
    assert cluster.admin.get(f"/schemas/public/default/{topic}/schema")["type"] == "STRING"
