"""`client_fields.txt` has a verdict on every field that a client can send. These tests keep it whole and true."""

import re
import struct
from base64 import b64encode
from pathlib import Path

import pytest

from tests.support.jvm.process import Jvm
from tests.support.messaging import cluster, path, subscription_stats, topic
from tests.support.peer import connect, entry, said, send_frame
from turnout.protocol.entries import slot_of
from turnout.protocol.frames import encode, varint
from turnout.protocol.pb import wire_pb2 as wire

__all__ = ["cluster", "connect", "topic"]

HERE = Path(__file__).parent
TRANSACTION_COMMANDS = {
    "new_txn": 50,
    "add_partition_to_txn": 52,
    "add_subscription_to_txn": 54,
    "end_txn": 56,
    "end_txn_on_partition": 58,
    "end_txn_on_subscription": 60,
    "tc_client_connect_request": 62,
}
"""Each is refused whole."""
SENT_BY_BROKERS = re.compile(
    r"type|connected|send_receipt|send_error|message|error|.*success|.*response|reached_end_of_topic"
    r"|active_consumer_change|auth_challenge|watch_topic_update|topic_migrated"
)


def table():
    """By Pulsar's name for a message: Turnout's, and for each field its number, name, verdict and what follows."""
    messages = {}
    for line in (HERE / "client_fields.txt").read_text().splitlines():
        if heading := re.fullmatch(r"(\w+) = (\w+)", line):
            _, rows = messages[heading[1]] = (heading[2], [])
        elif line and not line.startswith("#"):
            number, name, verdict, *rest = line.split(maxsplit=3)
            rows.append((int(number), name, verdict, "".join(rest)))
    return messages


@pytest.mark.jvm
def test_the_table_has_every_command_and_field_that_pulsar_has(tmp_path):
    printed = Jvm(tmp_path, "pulsar", HERE / "Fields.java", "BaseCommand", *table()).run()
    fields = {(each[0], each[1], int(each[2])) for each in re.findall(r"^field (\w+) (\w+) (\d+)$", printed, re.M)}
    commands = {name: number for message, name, number in fields if message == "BaseCommand"}
    listed = {(message, name, number) for message, (_, rows) in table().items() for number, name, *_ in rows}
    assert listed == {field for field in fields if field[0] != "BaseCommand"}

    ours = {own for message, (own, _) in table().items() if message.startswith("Command")}
    for name, number in commands.items():
        if name in TRANSACTION_COMMANDS:
            assert TRANSACTION_COMMANDS[name] == number
        elif name == "auth_response" or not SENT_BY_BROKERS.fullmatch(name):
            assert wire.Command.DESCRIPTOR.fields_by_number[number].message_type.name in ours


def test_what_is_honoured_or_refused_is_parsed_and_has_a_test_and_what_is_harmless_has_a_reason():
    sources = (each.read_text() for each in HERE.parent.rglob("test_*.py"))
    tests = {name for source in sources for name in re.findall(r"def test_(\w+)", source)}
    for message, (own, rows) in table().items():
        for number, name, verdict, rest in rows:
            if verdict in ("honoured", "refused"):
                assert number in getattr(wire, own).DESCRIPTOR.fields_by_number, (message, name)
                assert rest.partition(":")[0] in tests, (message, name)
            else:
                assert (verdict, rest[-1:]) in (("harmless", "."), ("passed", "")), (message, name)


def test_what_is_passed_arrives_byte_for_byte(connect, topic):
    known = {"event_time_ms": 7, "encryption_algorithm": "a", "encryption_parameter": b"p", "schema_version": b"v"}
    header = wire.EntryHeader(
        producer_name="p", sequence_id=0, publish_time_ms=1, whole_size=9, key_is_null=True, **known
    )
    header.properties.add(key="colour", value="red")
    encoded = header.SerializeToString() + varint(32 << 3 | 2) + b"\x02id"
    sent, consumer, producer = struct.pack(">I", len(encoded)) + encoded + b"payload", connect(), connect()
    consumer.subscribe(topic)
    producer.produce(topic)
    producer.write(send_frame(sent))
    assert consumer.frame()[2] == sent


@pytest.mark.parametrize("number", TRANSACTION_COMMANDS.values())
def test_every_command_of_transactions_is_refused(cluster, connect, number):
    command, peer = b"\x08" + varint(number) + varint(number << 3 | 2) + b"\x02\x08\x01", connect()
    peer.write(struct.pack(">II", 4 + len(command), len(command)) + command)
    name, body = peer.reply()
    assert "does not support transactions" in body.reason if name else f"command {number}" in cluster.brokers[0].log()


@pytest.mark.parametrize("field", ["transaction_low", "transaction_high"])
def test_a_send_or_an_ack_in_a_transaction_is_refused(cluster, connect, topic, field):
    consumer, producer = connect().subscribe(topic), connect()
    assert "transactions" in consumer.ask("ack", "ack_response", consumer_id=0, cumulative=False, **{field: 1}).reason
    producer.produce(topic)
    producer.write(send_frame(entry("never"), **{field: 1}))
    assert producer.reply() == (None, None)
    assert consumer.take_all() == []


def test_a_consumer_of_an_old_protocol_is_not_told_whether_it_is_active(connect, topic):
    old = connect(greet=False)
    old.write(encode(connect=wire.Connect(client_version="test", protocol_version=11)))
    assert old.expect("connected").protocol_version == 11
    old.subscribe(topic, "Failover").take_all()
    assert old.active is None


def test_a_client_can_ask_that_no_topic_be_created(cluster, connect, topic):
    peer = connect()
    assert (
        peer.ask("partitions", "partitions_response", topic=topic, may_create_topic=False).code == wire.TOPIC_NOT_FOUND
    )
    peer.write(peer.subscription_request(topic, may_create_topic=False))
    assert peer.expect("error").code == wire.TOPIC_NOT_FOUND
    assert f"persistent://public/default/{topic}" not in cluster.admin.get("/persistent/public/default")


def test_what_clients_say_of_themselves_is_shown_in_stats(cluster, connect, topic):
    peer, metadata = connect(), [wire.Pair(key="app", value="billing")]
    peer.subscribe(topic, consumer_name="ann", metadata=metadata).produce(topic, metadata=metadata)
    stats = cluster.admin.get(f"{path(topic)}/stats")
    assert stats["publishers"][0]["metadata"] == {"app": "billing"}
    assert stats["subscriptions"]["sub"]["consumers"][0]["metadata"] == {"app": "billing"}
    assert peer.ask("consumer_stats", "consumer_stats_response", consumer_id=0).consumer_name == "ann"


def test_a_producer_can_bring_a_subscription_that_misses_nothing(cluster, connect, topic):
    (producer := connect()).produce(topic, initial_subscription="sub")
    producer.send("first")
    assert subscription_stats(cluster, topic)["msgBacklog"] == 1


@pytest.mark.parametrize("durable", [False, True])
def test_a_subscription_starts_some_seconds_ago(connect, topic, durable):
    (producer := connect()).produce(topic, initial_subscription="keeper")
    producer.send("old", publish_time_ms=1)
    producer.send("recent")
    assert said(connect().subscribe(topic, durable=durable, start_seconds_ago=600).take_all()) == ["recent"]


def test_an_ordering_key_outranks_the_key_and_a_key_in_base64_counts_by_its_bytes(connect, topic):
    own = wire.KeyShared(sticky=True, ranges=[wire.HashRange(first=slot_of(b"mine"), last=slot_of(b"mine"))])
    consumer, producer = connect().subscribe(topic, "Key_Shared", key_shared=own), connect()
    producer.produce(topic)
    producer.send("outranked", key=b"mine", ordering_key=b"other")
    producer.send("ordered", key=b"other", ordering_key=b"mine")
    producer.send("decoded", key=b64encode(b"mine"), key_is_base64=True)
    assert said(consumer.take(2)) == ["ordered", "decoded"]


def test_out_of_order_delivery_lets_a_key_move_at_once(connect, topic):
    shared, producer = wire.KeyShared(sticky=False, allow_out_of_order=True), connect()
    producer.produce(topic)
    first, keys = connect().subscribe(topic, "Key_Shared", key_shared=shared), [b"%d" % key for key in range(20)]
    for key in keys:
        producer.send("held", key=key)
    first.take(20)
    second = connect().subscribe(topic, "Key_Shared", key_shared=shared)
    for key in keys:
        producer.send("next", key=key)
    assert said(second.take(1)) == ["next"]


def test_a_forced_unsubscribe_closes_the_other_consumers(cluster, connect, topic):
    one, other = connect().subscribe(topic, "Shared"), connect().subscribe(topic, "Shared")
    one.ask("unsubscribe", "success", consumer_id=0, force=True)
    other.expect("close_consumer")
    assert cluster.admin.get(f"{path(topic)}/subscriptions") == []
