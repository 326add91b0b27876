"""One end is a script, for what a healthy Turnout never says."""

import socket

import pytest

from tests.support.messaging import numbers
from tests.support.peer import Peer, entry, send_frame
from tests.support.regions import held, new_namespace, replicator, send, settle, wait_for_failure
from turnout.protocol.entries import header_of
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import wait_until

POSITION = "__MSG_PROP_REPL_SOURCE_POSITION"


class Remote(Peer):
    """A broker that has every topic, and does nothing else unless told."""

    def __init__(self, listener):
        super().__init__(url := "pulsar://{}:{}".format(*listener.getsockname()), greet=False)
        self.url, self._listener = url, listener
        self.socket.close()
        listener.accept()[0].close()

    def accept(self):
        self.socket = self._listener.accept()[0]
        self.socket.settimeout(30)
        self.expect("connect")
        features = wire.Features(metadata_without_creation=True)
        self.write(encode(connected=wire.Connected(server_version="Pulsar Server", features=features)))

    def next_producer(self):
        while True:
            match self.reply():
                case "producer", request:
                    return request
                case "partitions", request:
                    self.write(encode(partitions_response=wire.PartitionsResponse(request_id=request.request_id)))
                case "lookup", request:
                    answer = wire.LookupResponse(request_id=request.request_id, answer="CONNECT", url=self.url)
                    self.write(encode(lookup_response=answer))
                case name, _:
                    assert name == "close_producer"

    def admit(self):
        request = self.next_producer()
        self.write(encode(producer_success=wire.ProducerSuccess(request_id=request.request_id, name=request.name)))
        return request

    def sends(self, count):
        return [self.frame()[1:] for _ in range(count)]

    def confirm(self, sent):
        self.write(encode(send_receipt=wire.SendReceipt(producer_id=sent.producer_id, sequence_id=sent.sequence_id)))


@pytest.fixture
def topic(regions):
    return f"{new_namespace(*regions)}/orders"


@pytest.fixture
def remote(regions, topic):
    """The topic on `us` replicates to it, and has a backlog of three."""
    us, name = regions["us"], topic.split("/")[1]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        scripted = Remote(listener)
        us.admin.put(f"/clusters/{name}", {"brokerServiceUrl": scripted.url, "serviceUrl": regions["eu"].admin_url})
        us.admin.post("/tenants/public", {"allowedClusters": us.admin.get("/clusters")})
        us.admin.post(f"/namespaces/public/{name}/replication", ["us", name])
        send(us, topic, numbers(3))
        scripted.name = name
        scripted.accept()
        yield scripted
        us.admin.post(f"/namespaces/public/{name}/replication", ["us"])
        scripted.close()


def test_a_refused_entry_is_sent_again_with_all_after_it_even_if_those_were_confirmed(regions, topic, remote):
    assert remote.admit().name == f"pulsar.repl.us-->{remote.name}"
    (first, _), (second, data), (third, _) = remote.sends(3)
    remote.confirm(first)
    error = wire.SendError(producer_id=second.producer_id, sequence_id=second.sequence_id, code=2, reason="disk full")
    remote.write(encode(send_error=error))
    remote.confirm(third)
    assert wait_for_failure(regions["us"], topic, remote.name, "disk full")["replicationBacklog"] == 2
    remote.admit()
    again = remote.sends(2)
    assert again[0][1] == data
    header = header_of(data)
    assert (header.replicated_from, header.properties[0].key) == ("us", POSITION)
    assert header.properties[0].value == f"{header.origin_ledger}:1"
    for sent, _ in again:
        remote.confirm(sent)
    settle(regions["us"], topic)


@pytest.mark.parametrize("names_the_broker", [True, False])
@pytest.mark.parametrize("is_admitted", [True, False])
def test_a_replicator_follows_a_migration(regions, topic, remote, is_admitted, names_the_broker):
    us, green = regions
    green.admin.put(f"/persistent/{topic}")
    producer_id = (remote.admit() if is_admitted else remote.next_producer()).producer_id
    remote.write(encode(topic_migrated=wire.TopicMigrated(id=producer_id, is_consumer=False, url=green.service_url)))
    assigned_url = green.service_url if names_the_broker else None
    remote.write(encode(close_producer=wire.Close(id=producer_id, request_id=2**64 - 1, assigned_url=assigned_url)))
    settle(us, topic)
    remote.close()
    green.admin.put(f"/persistent/{topic}/unload")
    send(us, topic, ["3"])
    settle(us, topic)
    assert held(green, topic) == numbers(4)


def pulsars(text, position, time_ms=1000, **header):
    properties = [wire.Pair(key=POSITION, value=position)]
    return entry(text, replicated_from="far", properties=properties, publish_time_ms=time_ms, **header)


def replicator_on(cluster, topic, **fields):
    peer = Peer(cluster.service_url)
    peer.produce(topic, "pulsar.repl.far-->us", **fields)
    return peer


def store(peer, *entries):
    """Returns whether each was stored."""
    peer.write(b"".join(send_frame(data, number) for number, data in enumerate(entries)))
    receipts = [peer.expect("send_receipt") for _ in entries]
    assert [receipt.sequence_id for receipt in receipts] == list(range(len(entries)))
    return [receipt.id.entry >= 0 for receipt in receipts]


def test_pulsars_resends_are_dropped_but_not_the_lower_ids_of_a_rebuilt_pulsar(regions, topic):
    us = regions["us"]
    assert store(replicator_on(us, topic), pulsars("a", "9:0"), pulsars("b", "9:1"), pulsars("a", "9:0")) == [1, 1, 0]
    us.admin.put(f"/persistent/{topic}/unload")
    peer = replicator_on(us, topic)
    assert store(peer, pulsars("b", "9:1"), pulsars("c", "10:0")) == [0, 1]
    assert store(peer, pulsars("d", "1:0", 2000), pulsars("e", "1:1", 2000), pulsars("d", "1:0", 2000)) == [1, 1, 0]
    assert held(us, topic) == list("abcde")


def test_nothing_is_stored_past_a_damaged_entry(regions, topic):
    us = regions["us"]
    peer, damaged = replicator_on(us, topic), pulsars("b", "1:1")[:-1] + b"x"
    peer.write(send_frame(pulsars("a", "1:0"), 0) + send_frame(damaged, 1) + send_frame(pulsars("c", "1:2"), 2))
    assert [peer.reply()[0] for _ in range(3)] == ["send_receipt", "send_error", "close_producer"]
    assert store(replicator_on(us, topic), pulsars("b", "1:1"), pulsars("c", "1:2")) == [1, 1]
    assert held(us, topic) == list("abc")


def test_a_replicator_replaces_its_former_self_but_not_another_logs(regions, topic):
    us = regions["us"]
    us.admin.put(f"/persistent/{topic}")
    old, new, other = (
        replicator_on(us, topic, metadata=[wire.Pair(key="turnout.log", value=log)])
        for log in ("blue", "blue", "green")
    )
    old.expect("close_producer")
    for peer, log in ((new, "blue"), (other, "green")):
        assert store(peer, entry(log, replicated_from="far", origin_log=log, origin_ledger=1, origin_entry=0)) == [1]
    assert replicator(us, topic, "far")["inboundConnection"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (entry("mine"), "sent its own message"),
        (entry("{", replicated_from="far", marker_type=1001), "position that cannot be read"),
        (entry('{"format": 1}', replicated_from="far", marker_type=1001), "position that cannot be read"),
        (entry("\x7f", replicated_from="far", marker_type=13), "marker that cannot be read"),
        (entry("", replicated_from="a b", marker_type=13), "invalid cluster name"),
    ],
    ids=range(5),
)
def test_a_replicator_that_talks_nonsense_is_hung_up_on(regions, topic, data, words):
    us = regions["us"]
    (peer := replicator_on(us, topic)).write(send_frame(data))
    assert peer.reply() == (None, None)
    wait_until(lambda: [line for line in us.brokers[0].log().splitlines() if peer.address in line and words in line])
    assert held(us, topic) == []
