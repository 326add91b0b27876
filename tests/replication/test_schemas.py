import pulsar.schema as fields
import pytest

from tests.support.peer import Peer
from tests.support.regions import held, messages, replicator, settle, wait_for_failure


def order(*extras):
    """Each version adds a field, so that a payload read with the wrong one comes out wrong."""
    return type(
        "Order",
        (fields.Record,),
        {name: fields.String(default="", required_default=True) for name in (*extras, "item")},
    )


def produce(cluster, topic, kind, encoding=fields.AvroSchema, **options):
    return cluster.shared_client.create_producer(topic, schema=encoding(kind), **options)


def items(cluster, topic, kind, encoding=fields.AvroSchema):
    return [message.value().item for message in messages(cluster, topic, schema=encoding(kind))]


def versions(cluster, topic):
    return [int.from_bytes(message.schema_version().encode()) for message in messages(cluster, topic)]


def test_each_entry_names_the_version_that_its_schema_has_there(regions, topic):
    us, eu = regions
    old, new = order(), order("note")
    regions.link("us", "eu").cut()
    regions.link("eu", "us").cut()
    produce(eu, topic, new).close()
    produce(us, topic, old).send(old(item="old"))
    produce(us, topic, new).send(new(item="new", note="n"))
    regions.link("us", "eu").heal()
    settle(us, topic)
    assert (versions(us, topic), versions(eu, topic)) == ([0, 1], [1, 0])
    assert items(eu, topic, new) == ["old", "new"]


def test_versions_that_were_passed_over_follow_in_order(regions, namespace, topic):
    us, eu = regions
    kinds = [order(), order("a"), order("a", "b")]
    producers = [produce(us, topic, kind) for kind in kinds]
    producers[2].send(kinds[2](item="last"))
    producers[0].send(kinds[0](item="first"))
    settle(us, topic)
    assert versions(eu, topic) == [2, 0]


def test_changing_schemas_with_sends_in_flight_leave_no_gap_and_keep_the_order(regions, namespace, topic):
    us, eu = regions
    for cluster in regions:
        cluster.admin.post(f"/namespaces/{namespace}/deduplication", True)
    regions.link("us", "eu").delay_s = 0.01
    kinds = [order(*"abcd"[:count]) for count in range(5)]
    for number, kind in enumerate(kinds):
        producer = produce(us, topic, kind)
        for index in range(40):
            producer.send_async(kind(item=str(40 * number + index)), None)
        producer.flush()
    settle(us, topic)
    assert items(eu, topic, kinds[-1]) == [str(number) for number in range(200)]


@pytest.mark.parametrize("enforced", [False, True])
def test_a_replicator_is_admitted_to_a_topic_that_has_a_schema_already(regions, namespace, topic, enforced):
    us, eu = regions
    eu.admin.post(f"/namespaces/{namespace}/schemaValidationEnforced", enforced)
    regions.link("us", "eu").cut()
    produce(eu, topic, kind := order(), fields.JsonSchema).close()
    produce(us, topic, kind, fields.JsonSchema).send(kind(item="one"))
    regions.link("us", "eu").heal()
    settle(us, topic)
    assert items(eu, topic, kind, fields.JsonSchema) == ["one"]


def test_a_schema_that_the_remote_refuses_holds_back_all_that_follows(regions, namespace, topic):
    us, eu = regions
    old, new = order(), order("note")
    eu.admin.put(f"/namespaces/{namespace}/schemaCompatibilityStrategy", "ALWAYS_INCOMPATIBLE")
    first = produce(us, topic, old)
    first.send(old(item="1"))
    produce(us, topic, new).send(new(item="2"))
    first.send(old(item="3"))
    wait_for_failure(us, topic, "eu", "refuses version 1 of the schema.*ALWAYS_INCOMPATIBLE")
    assert replicator(us, topic, "eu")["replicationBacklog"] == 2
    assert items(eu, topic, old) == ["1"]
    eu.admin.put(f"/namespaces/{namespace}/schemaCompatibilityStrategy", "FULL")
    settle(us, topic)
    assert items(eu, topic, new) == ["1", "2", "3"]


def test_a_version_that_names_no_schema_stops_nothing(regions, topic):
    us, eu = regions
    peer = Peer(us.service_url)
    peer.produce(topic)
    peer.send("odd", schema_version=b"odd")
    peer.send("unknown", schema_version=(9).to_bytes(8))
    peer.close()
    settle(us, topic)
    assert held(eu, topic) == ["odd", "unknown"]
    assert [message.schema_version() for message in messages(eu, topic)] == ["", ""]
