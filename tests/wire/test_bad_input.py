import random
import socket
import struct

import pytest

from tests.support.messaging import publish, receive, subscribe, texts
from tests.support.peer import CONNECT, entry, said, send_frame
from turnout.protocol import entries
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire


def framed(command, data=b""):
    return struct.pack(">II", 4 + len(command) + len(data), len(command)) + command + data


def checksummed(data):
    return struct.pack(">HI", 0x0E01, entries.crc32c(data)) + data


def lines_about(cluster, peer):
    return [line for line in cluster.brokers[0].log().splitlines() if f"{peer.address}:" in line.replace(" ", ":")]


BEFORE_CONNECT = {
    "http": (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", "over the limit"),
    "tls": (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03", "over the limit"),
    "zeros": (bytes(64), "does not fit"),
    "no handshake": (encode(ping=wire.Empty()), "did not begin with CONNECT"),
    "a send": (send_frame(entry("early")), "without opening a producer"),
    "endless handshake": (struct.pack(">II", 2**20, 2**19) + bytes(70_000), "too large to be a CONNECT"),
}
WITH_A_PRODUCER = {
    "oversized": (struct.pack(">II", 6 * 2**20, 10), "over the limit"),
    "command longer than frame": (struct.pack(">II", 10, 20) + bytes(6), "does not fit"),
    "not protobuf": (framed(b"\xff" * 12), "not valid protobuf"),
    "empty command": (framed(b""), "command 0"),
    "unknown command": (framed(b"\x08\x63"), "command 99"),
    "a broker's command": (encode(success=wire.Success(request_id=1)), "command 13"),
    "no body": (framed(b"\x08\x04"), "lacks a required field"),
    "missing field": (framed(b"\x08\x0b\x5a\x00"), "lacks a required field"),
    "second handshake": (CONNECT, "second CONNECT"),
    "no entry": (send_frame(b""), "no valid header"),
    "header longer than entry": (send_frame(checksummed(struct.pack(">I", 99) + b"abc")), "longer than the message"),
    "header not protobuf": (send_frame(checksummed(struct.pack(">I", 3) + b"\xff" * 3)), "no valid header"),
    "empty header": (send_frame(checksummed(bytes(4))), "lacks a required field"),
    "empty batch": (send_frame(entry("", batch_size=0)), "lacks a required field"),
    "transaction": (send_frame(entry("x"), transaction_low=1), "transaction"),
}


@pytest.mark.parametrize("case", [*BEFORE_CONNECT, *WITH_A_PRODUCER])
def test_a_bad_frame_closes_its_connection_only_with_one_log_line(cluster, connect, topic, case):
    data, reason = (BEFORE_CONNECT | WITH_A_PRODUCER)[case]
    bystander, peer = connect().subscribe(topic), connect(greet=case in WITH_A_PRODUCER)
    bystander.produce(topic, "bystander")
    if case in WITH_A_PRODUCER:
        peer.produce(topic)
    peer.write(data)
    assert peer.reply() == (None, None)
    bystander.send("unharmed")
    assert said(bystander.take_all()) == ["unharmed"]
    (line,) = lines_about(cluster, peer)
    assert reason in line


@pytest.mark.parametrize("kept_bytes", [3, 9, -1])
def test_a_truncated_frame_is_logged_once_and_not_stored(cluster, connect, topic, kept_bytes):
    peer = connect()
    peer.produce(topic)
    peer.send("whole")
    peer.write(send_frame(entry("cut short", 1), 1)[:kept_bytes])
    peer.socket.shutdown(socket.SHUT_WR)
    assert peer.reply() == (None, None)
    assert said(connect().subscribe(topic).take_all()) == ["whole"]
    (line,) = lines_about(cluster, peer)
    assert "in the middle of a frame" in line


def test_nothing_is_stored_from_a_bad_checksum_on_until_the_producer_returns(connect, topic):
    peer = connect()
    peer.produce(topic)
    sent = [entry("good", 0), entry("bad", 1)[:-1] + b"!", entry("next", 2), entry("bad", 3)[:-1] + b"!"]
    peer.write(b"".join(send_frame(data, number) for number, data in enumerate(sent)))
    assert peer.expect("send_receipt").sequence_id == 0
    error = peer.expect("send_error")
    assert (error.sequence_id, error.code) == (1, wire.CHECKSUM)
    peer.expect("close_producer")
    peer.produce(topic)
    peer.send("resent", 1)
    assert said(peer.subscribe(topic).take_all()) == ["good", "resent"]


def test_an_entry_without_a_checksum_is_served(client, connect, topic):
    peer = connect()
    peer.produce(topic)
    peer.write(send_frame(entry("from an old client")[6:]))
    peer.expect("send_receipt")
    assert texts(receive(subscribe(client, topic), 1)) == ["from an old client"]


PRODUCER = {"topic": "refusals", "producer_id": 0}
CONSUMER = {"topic": "refusals", "subscription": "sub", "type": 0, "consumer_id": 0}
REFUSALS = [
    ("partitions", {"topic": "pulsar/system/transaction_coordinator_assign"}, "not support transactions"),
    ("coordinator_connect", {}, "not support transactions"),
    ("new_transaction", {}, "not support transactions"),
    ("ack", {"consumer_id": 0, "cumulative": False, "transaction_high": 1}, "not support transactions"),
    ("watch_topics", {"watcher_id": 0, "namespace": "public/default", "pattern": "(?=a)"}, "RE2"),
    ("subscribe", CONSUMER | {"type": 1, "read_compacted": True}, "only an Exclusive or Failover"),
    ("lookup", {"topic": "persistent://public/../t"}, "invalid namespace name"),
    ("lookup", {"topic": "t", "listener": "inside"}, "no advertised listener"),
    ("partitions", {"topic": "absent", "may_create_topic": False}, "does not exist"),
    ("list_topics", {"namespace": "public"}, "tenant/namespace"),
    ("get_schema", {"topic": "t", "version": b"1"}, "8 bytes"),
    ("producer", PRODUCER | {"access_mode": 9}, "no producer access mode 9"),
    ("producer", PRODUCER | {"name": "a\nb"}, "invalid producer name"),
    ("producer", PRODUCER | {"schema": wire.Schema(name="", data=b"", type=22)}, "not supported"),
    ("producer", PRODUCER | {"schema": wire.Schema(name="", data=b"{", type=4)}, "invalid AVRO schema"),
    ("subscribe", CONSUMER | {"schema": wire.Schema(name="", data=b"[" * 10**5, type=4)}, "invalid AVRO schema"),
    ("subscribe", CONSUMER | {"type": 9}, "no subscription type 9"),
    ("subscribe", CONSUMER | {"subscription": ".."}, "invalid subscription name"),
    ("subscribe", CONSUMER | {"type": 3, "key_shared": wire.KeyShared(sticky=True)}, "needs hash ranges"),
    ("seek", {"consumer_id": 7, "publish_time_ms": 0}, "no consumer 7"),
]


@pytest.mark.parametrize(("command", "fields", "reason"), REFUSALS, ids=[f"{c}: {r}" for c, _, r in REFUSALS])
def test_a_refusal_says_why_and_leaves_the_connection_open(connect, command, fields, reason):
    peer = connect()
    peer.write(peer.request(command, **fields))
    name, answer = peer.reply()
    assert name in ("error", f"{command}_response")
    assert (answer.request_id, reason in answer.reason) == (1, True), answer
    assert peer.ask("lookup", "lookup_response", topic="t").url


def test_a_consumer_that_is_closed_before_it_is_ready_does_not_linger(connect, topic):
    peer = connect()
    asked_twice = peer.subscription_request(topic) + peer.subscription_request(topic)
    peer.write(asked_twice + peer.request("close_consumer", id=0))
    assert sorted(peer.reply()[0] for _ in range(3)) == ["error", "error", "success"]
    connect().subscribe(topic)


def test_commands_with_bytes_changed_at_random_never_make_the_broker_fail(cluster, client, connect):
    chance, template = random.Random(1), connect()
    pair, first = [wire.Pair(key="key", value="value")], wire.MessageId(ledger=0, entry=0, unacked_bits=[5])
    frames = [
        template.request("producer", topic="other", producer_id=1, name="q", metadata=pair, initial_subscription="i"),
        template.request("subscribe", **CONSUMER | {"consumer_id": 1}, consumer_name="c", properties=pair),
        template.request("subscribe", **CONSUMER | {"consumer_id": 1}, durable=False, start_at=first),
        template.request("ack", consumer_id=0, cumulative=False, ids=[first]),
        template.request("seek", consumer_id=0, id=first),
        template.request("lookup", topic="public/default/t"),
        template.request("list_topics", namespace="public/default"),
        template.request("add_schema", topic="other", schema=wire.Schema(name="n", data=b'"int"', type=4)),
        template.request("get_schema", topic="other", version=bytes(8)),
        send_frame(entry("unchecked", key=b"a2V5", key_is_base64=True, deliver_at_ms=1, chunk_uuid="u")[6:]),
    ]
    for number in range(300):
        damaged = bytearray(chance.choice(frames))
        damaged[chance.randrange(8, len(damaged))] = chance.choice([0, 0x7F, 0xFF, chance.randrange(256)])
        peer = connect()
        peer.produce("mutations", f"p{number}")
        peer.subscribe("mutations", "Key_Shared", permits=0)
        peer.write(damaged + encode(ping=wire.Empty()))
        while peer.frame()[0] not in (None, "pong"):
            pass
        peer.close()
    publish(client, "afterwards", ["alive"])
    assert texts(receive(subscribe(client, "afterwards"), 1)) == ["alive"]
    assert "Traceback" not in cluster.brokers[0].log()
