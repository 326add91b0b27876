"""Entries that unpack to far more than they take in storage."""

import base64
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.admin.packed_entries import batch_of, begin_get, count_zeros, peak_bytes, send_packed
from tests.support.messaging import path
from tests.support.peer import Peer
from tests.support.refusals import refusal
from turnout.protocol import compression
from turnout.protocol.entries import header_of
from turnout.testing import standalone

SETTINGS = {"httpServerIdleTimeout": 1000}
HUGE = 250_000_000


def compact(cluster, topic):
    cluster.admin.put(f"{path(topic)}/compaction")
    cluster.wait_until(lambda: cluster.admin.get(f"{path(topic)}/compaction")["status"] == "SUCCESS")


def test_callers_of_every_route_together_take_the_memory_of_one_entry():
    with standalone() as cluster, closing(Peer(cluster.service_url)) as peer, ThreadPoolExecutor(8) as threads:
        peer.subscribe("huge", permits=0).produce("huge")
        sent, before = send_packed(peer, bytes(HUGE)), peak_bytes(pid := cluster.brokers[0].pid)
        routes = ["subscription/sub/position/1", "examinemessage", f"ledger/{sent.ledger}/entry/{sent.entry}"] * 2
        answers = threads.map(lambda route: count_zeros(cluster.admin_url, f"{path('huge')}/{route}"), routes)
        assert list(answers) == [(200, HUGE)] * len(routes)
        assert peak_bytes(pid) - before < 1.5 * HUGE


@pytest.mark.parametrize("codec", compression.CODECS)
def test_a_large_entry_comes_whole_or_is_refused_if_its_size_is_wrong(cluster, connect, topic, codec):
    (peer := connect()).subscribe(topic, permits=0).produce(topic)
    plain, route = os.urandom(1000) * 3000, f"{path(topic)}/examinemessage"
    send_packed(peer, plain, compression.CODECS[codec], key=b"k")
    headers, body = cluster.admin.exchange("GET", route)
    assert (body == plain, headers["x-pulsar-partition-key"], headers["x-pulsar-compression"]) == (True, "k", codec)
    for size in (len(plain) - 1, len(plain) + 1) if codec != "NONE" else ():
        send_packed(peer, plain, compression.CODECS[codec], uncompressed_size=size)
        status, reason = refusal(cluster.admin.get, route)
        assert (status, "does not decompress" in reason) == (412, True)


@pytest.mark.parametrize("leaves", [False, True])
def test_a_caller_that_stops_reading_does_not_keep_others_out(cluster, connect, topic, leaves):
    (peer := connect()).subscribe(topic, permits=0).produce(topic)
    send_packed(peer, bytes(size := 160_000_000))
    with closing(begin_get(cluster.admin_url, route := f"{path(topic)}/examinemessage")) as stalled:
        answer = stalled.getresponse()
        assert answer.status == 200
        if leaves:
            answer.close()
            stalled.close()
        assert count_zeros(cluster.admin_url, route) == (200, size)


def test_properties_that_no_http_client_would_take_are_refused(cluster, connect, topic):
    (peer := connect()).subscribe(topic, permits=0).produce(topic)
    peer.send("body", properties=[{"key": str(number), "value": ""} for number in range(50_000)])
    status, reason = refusal(cluster.admin.get, f"{path(topic)}/examinemessage")
    assert (status, "Read it with a client" in reason) == (412, True)


def test_no_broker_relays_an_entry_of_another():
    with standalone(brokers=2) as cluster:
        cluster.admin.put(path("owned"))
        statuses = set()
        for broker in cluster.brokers:
            with closing(
                begin_get(broker.admin_url, f"{path('owned')}/examinemessage", {"Prefer": "no-redirect"})
            ) as asked:
                statuses.add(asked.getresponse().status)
        assert statuses == {307, 412}


def test_the_command_line_holds_one_entry_at_a_time(cluster, connect, topic, tmp_path):
    (peer := connect()).subscribe(topic, permits=0).produce(topic)
    for _ in range(count := 8):
        send_packed(peer, bytes(size := 15_000_000))
    command = [sys.executable, "-m", "turnout", "admin", "--admin-url", cluster.admin_url, "--json", "topics"]
    # The peak is read before the process ends, since one taken from `wait4` includes the memory of this process.
    with subprocess.Popen(
        [*command, "peek-messages", topic, "-s", "sub", "-n", str(count)], stdout=subprocess.PIPE
    ) as cli:
        output = cli.stdout.read(count * size * 4 // 3 - 2**20)
        peak = peak_bytes(cli.pid)
        output += cli.stdout.read()
    assert [base64.b64decode(each["data"]) == bytes(size) for each in json.loads(output)] == [True] * count
    assert peak < count * size


def test_a_reader_learns_the_last_message_of_a_large_compacted_batch(cluster, connect, topic):
    (peer := connect()).produce(topic)
    send_packed(peer, batch_of((b"%d" % number, bytes(200)) for number in range(5000)), batch_size=5000)
    compact(cluster, topic)
    peer.subscribe(topic, permits=0, read_compacted=True)
    assert peer.ask("last_id", "last_id_response", consumer_id=0).last.batch_index == 4999


def test_a_key_stays_deleted_although_its_value_is_in_a_batch_too_large_to_compact(cluster, connect, topic):
    (peer := connect()).produce(topic)
    send_packed(peer, batch_of([(b"gone", b"old"), (b"large", bytes(20_000_000))]), batch_size=2)
    peer.send("", key=b"gone")
    peer.send("last", key=b"other")
    compact(cluster, topic)
    peer.subscribe(topic, read_compacted=True)
    frames = (peer.frame() for _ in range(10))
    keys = (header_of(entry).key for name, _, entry in frames if name == "delivery")
    assert [next(keys), next(keys)] == [b"", b"gone"]
