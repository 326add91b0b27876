"""Clients that take more than their share. Others are still served, in bounded memory."""

import gzip
import socket
import struct
import zlib
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.fuzz.subject import Subject
from tests.support.credentials import SampleCredentials
from tests.support.messaging import publish
from tests.support.peer import Peer, send_frame
from tests.support.secure_peer import knock
from turnout.protocol import entries
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import standalone, wait_until
from turnout.testing.operations import metric

pytestmark = pytest.mark.slow

MB = 2**20


def connect(url):
    return socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), 60)


def test_consumers_that_never_read_hold_back_only_themselves():
    with standalone(settings={"managedLedgerCacheSizeMB": 4}) as cluster, ExitStack() as stack:
        subject = Subject(cluster)
        for number, kind in enumerate(["Exclusive", "Failover", "Shared", "Key_Shared"]):
            deaf = stack.enter_context(closing(Peer(cluster.service_url)))
            deaf.subscribe("flood", kind, permits=2**31, subscription=f"deaf-{number}")
        producer = stack.enter_context(closing(Peer(cluster.service_url)))
        producer.produce("flood")
        for _ in range(120):
            producer.send("x" * MB)
        subject.check()
        assert subject.growth_mb < 80  # Of 480 MB that are due.
        assert len(deaf.take(120)) == 120


def test_a_client_that_asks_and_never_reads_is_no_longer_read(subject):
    with closing(Peer(subject.cluster.service_url)) as deaf:
        request, sent_bytes = deaf.request("lookup", topic="/" * 70) * 1000, 0
        deaf.socket.settimeout(3)
        with suppress(TimeoutError):
            while sent_bytes < 500 * MB:
                deaf.write(request)
                sent_bytes += len(request)
        assert sent_bytes < 500 * MB
        subject.check()
        assert subject.growth_mb < 100


def test_idle_connections_on_every_port_keep_no_one_out(tmp_path):
    """With so few file descriptors, the flood could take them all, and then no ledger could be opened."""
    vault, resource = SampleCredentials(tmp_path), pytest.importorskip("resource")
    settings = {"managedLedgerMaxEntriesPerLedger": 1, "managedLedgerMinLedgerRolloverTimeMinutes": 0}
    settings |= vault.tokens | vault.tls | {"maxHttpServerConnections": 50, "maxPendingHandshakes": 50}
    with standalone(settings=settings) as cluster, ExitStack() as stack:
        subject, broker = Subject(cluster), cluster.brokers[0]
        if hasattr(resource, "prlimit"):
            resource.prlimit(broker.pid, resource.RLIMIT_NOFILE, (400, 400))
        for url in list(broker.urls.values()) * 200:
            stack.enter_context(connect(url)).sendall(
                b"\x16" if "s://" in url or "ssl" in url else b"G" * ("http" in url)
            )
        wait_until(lambda: metric(cluster, "turnout_lobby_evicted_total") >= 700)
        subject.check()
        publish(cluster.client(broker.urls["pulsar+ssl"]), "newcomer", ["one", "two", "three"])
        assert subject.growth_mb < 50


def test_connections_beyond_the_limit_are_told_so_and_the_admin_api_still_answers():
    with standalone(settings={"brokerMaxConnections": 300}) as cluster, ExitStack() as stack:
        subject = Subject(cluster)
        peers = [stack.enter_context(closing(knock(cluster.service_url, cluster.credentials))) for _ in range(400)]
        answers = [peer.reply() for peer in peers]
        refusals = [body.reason for name, body in answers if name == "error"]
        assert len(refusals) in (101, 102)
        assert "brokerMaxConnections" in refusals[0]
        assert cluster.admin.get("/clusters") == ["standalone"]
        subject.check()
        assert subject.growth_mb < 30
        stack.close()
        assert wait_until(lambda: cluster.client().create_producer("afterwards"))


def test_frames_that_are_never_finished_are_bounded_together_and_a_large_message_still_passes():
    with standalone(settings={"maxMessagePublishBufferSizeInMB": 32}) as cluster, ExitStack() as stack:
        subject = Subject(cluster)
        for _ in range(36):
            peer = stack.enter_context(closing(Peer(cluster.service_url)))
            peer.socket.settimeout(0.05)
            with suppress(TimeoutError, ConnectionError):
                peer.write(struct.pack(">II", 5 * MB, 10) + bytes(5 * MB - 100))
        subject.check()
        subject.check(size_bytes=2 * MB)
        assert "stalled in the middle of a large frame" in subject.broker.log()
        assert subject.growth_mb < 120  # Of 180 MB that were sent.


def test_compression_bombs_are_not_opened_even_by_compaction(subject):
    bomb = zlib.compressobj(1)
    packed = b"".join(bomb.compress(bytes(MB)) for _ in range(250)) + bomb.flush()
    claims = [
        {"uncompressed_size": 250 * MB, "batch_size": 2},
        {"uncompressed_size": 2**32 - 1},
        {"batch_size": 2**20},
        {"batch_size": 2**31 - 1},
    ]
    topic, admin = "/persistent/public/default/bombs", subject.cluster.admin
    with closing(Peer(subject.cluster.service_url)) as peer:
        peer.produce("bombs")
        admin.put(f"{topic}/subscription/sub")
        for number, claim in enumerate(claims):
            header = wire.EntryHeader(producer_name="p", sequence_id=number, publish_time_ms=1, compression=2, **claim)
            peer.write(send_frame(entries.build(header, packed), number))
            name, receipt = peer.reply()
            assert (name == "send_receipt") == (claim is not claims[-1])
            if name:
                position = {"ledgerId": receipt.id.ledger, "entryId": receipt.id.entry, "batchIndex": 1}
                admin.post(f"{topic}/subscription/sub/resetcursor", position)
    admin.put(f"{topic}/compaction")
    wait_until(lambda: admin.get(f"{topic}/compaction")["status"] == "SUCCESS")

    with closing(HTTPConnection(subject.broker.id, timeout=60)) as connection:
        connection.request(
            "PUT", "/admin/v2/tenants/bomb", gzip.compress(bytes(MB), 1) * 300, {"Content-Encoding": "gzip"}
        )
        assert connection.getresponse().status in (400, 413)
    subject.check()
    assert subject.growth_mb < 100


def test_request_bodies_that_are_never_finished_are_bounded_together(subject):
    head = b"PUT /admin/v2/tenants/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (16 * MB)
    with ExitStack() as stack:
        for _ in range(20):
            with suppress(ConnectionError):
                stack.enter_context(connect(subject.cluster.admin_url)).sendall(head + bytes(15 * MB))
        subject.cluster.admin.put("/tenants/small", {"allowedClusters": ["standalone"]})
        subject.check()
        assert subject.growth_mb < 150  # Of 300 MB that were sent.
