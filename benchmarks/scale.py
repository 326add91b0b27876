"""Large loads, each beside a tenth of itself: the broker's CPU and memory, and its recovery after `kill -9`."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Final

from benchmarks import growth
from benchmarks.runs import allow_many_connections, connected, require
from benchmarks.tables import publish, ratio, spread
from tests.support.peer import entry, ids, send_frame
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import standalone
from turnout.testing.cluster import Cluster

TOPIC: Final = "persistent://public/default/scale"
CACHE_MB: Final = 64
STORED_MB: Final = 3000
_LARGE_BYTES: Final = 50_000
_PARTITIONS: Final = 500
_STEP: Final = 1000
_SENDS_PER_CONNECTION: Final = 50
_KILLS: Final = 5


def _publish(cluster: Cluster, count: int, size_bytes: int) -> None:
    frame, step = send_frame(entry("x" * size_bytes)), min(_STEP, 2**21 // size_bytes)
    with connected(cluster) as peer:
        peer.produce(TOPIC, name=f"p{time.monotonic_ns()}")
        for sent in range(0, count, step):
            peer.write(frame * (size := min(step, count - sent)))
            for _ in range(size):
                peer.expect("send_receipt")


def topics(cluster: Cluster, count: int) -> None:
    """Each has a producer and a consumer of the official client, all open at once, and passes one message."""
    client, ends = cluster.client(operation_timeout_seconds=120), []
    for group in range(count // _PARTITIONS):
        cluster.admin.put(f"/persistent/public/default/group-{group}/partitions", _PARTITIONS)
        consumer = client.subscribe(f"group-{group}", "billing")
        ends.append((client.create_producer(f"group-{group}", batching_enabled=False), consumer))
    for producer, consumer in ends:
        for _ in range(_PARTITIONS):
            producer.send_async(bytes(100), lambda *_: None)
        received = [consumer.receive(60_000) for _ in range(_PARTITIONS)]
        require(len({each.topic_name() for each in received}) == _PARTITIONS, "a topic passed no message")
        for message in received:
            consumer.acknowledge(message)


def connections(cluster: Cluster, count: int) -> None:
    """Each has a producer and a Shared consumer, all on one topic."""
    with contextlib.ExitStack() as opened:
        peers = [opened.enter_context(connected(cluster)) for _ in range(count)]
        for number, peer in enumerate(peers):
            peer.produce(TOPIC, name=f"p{number}")
            peer.subscribe(TOPIC, "Shared", permits=_SENDS_PER_CONNECTION)
        for _ in range(_SENDS_PER_CONNECTION):
            for peer in peers:
                peer.write(send_frame(entry("x" * 100)))
            for peer in peers:
                peer.expect("send_receipt")
        for peer in peers:
            peer.ack(ids(peer.take(_SENDS_PER_CONNECTION)))
    require(not cluster.admin.get("/persistent/public/default/scale/stats")["backlogSize"], "a backlog is left")


def ack_holes(cluster: Cluster, count: int) -> None:
    """Every other message is acked. After an unload, exactly the rest must come again."""
    cluster.admin.put("/persistent/public/default/scale/subscription/sub")
    _publish(cluster, 2 * count, 10)
    holes = []
    with connected(cluster) as peer:
        peer.subscribe(TOPIC, permits=_STEP)
        for _ in range(2 * count // _STEP):
            peer.flow(_STEP)
            taken = ids(peer.take(_STEP))
            peer.write(encode(ack=wire.Ack(consumer_id=0, cumulative=False, ids=taken[1::2])))
            holes.append(b"".join(each.SerializeToString() for each in taken[::2]))
        peer.ack(taken[-1:])  # Its receipt covers those before.
    cluster.admin.put("/persistent/public/default/scale/unload")
    with connected(cluster) as peer:
        peer.subscribe(TOPIC, permits=_STEP)
        for due in holes:
            peer.flow(_STEP // 2)
            require(b"".join(each.SerializeToString() for each in ids(peer.take(_STEP // 2))) == due, "wrong holes")


def backlog(cluster: Cluster, megabytes: int) -> None:
    cluster.admin.put("/persistent/public/default/scale/subscription/sub")
    _publish(cluster, count := megabytes * 10**6 // _LARGE_BYTES, _LARGE_BYTES)
    with connected(cluster) as peer:
        peer.subscribe(TOPIC, permits=count)
        for _ in range(count // 20):
            peer.ack(ids(peer.take(20)))


def run(load: Callable[[Cluster, int], None], size: int, costs: list[growth.Cost]) -> None:
    with standalone(settings={"managedLedgerCacheSizeMB": CACHE_MB}) as cluster, growth.measuring(cluster, costs):
        load(cluster, size)


def recovery_s(megabytes: int) -> list[float]:
    """From the start after a kill, to a receipt and a delivery on the topic that was being written."""
    with standalone() as cluster:
        cluster.admin.put("/persistent/public/default/scale/subscription/sub")
        (broker,), times_s = cluster.brokers, []
        _publish(cluster, megabytes * 10**6 // _LARGE_BYTES, _LARGE_BYTES)
        for _ in range(_KILLS):
            broker.kill()
            began_s = time.perf_counter()
            broker.start()
            _publish(cluster, 1, 10)
            with connected(cluster) as peer:
                peer.subscribe(TOPIC, permits=1).take(1)
            times_s.append(time.perf_counter() - began_s)
            _publish(cluster, 400, _LARGE_BYTES)
        return times_s


LOADS: Final = {
    topics: (10_000, "{:,} topics, each with a producer and a consumer"),
    connections: (1000, "{:,} connections, each producing to one topic and consuming from its Shared subscription"),
    ack_holes: (1_000_000, "{:,} acknowledgement holes, read again after an unload"),
    backlog: (10 * CACHE_MB, "A backlog of {:,} MB, ten times the cache, written and read"),
}


def main() -> None:
    allow_many_connections()
    rows = [growth.row(title, partial(run, load), size) for load, (size, title) in LOADS.items()]
    publish("scale", growth.HEADING, rows)
    small_s, large_s = recovery_s(STORED_MB // 10), recovery_s(STORED_MB)
    heading = ("", f"With {STORED_MB:,} MB stored", "With a tenth of that", "Ratio")
    publish("recovery", heading, [("Seconds", spread(large_s), spread(small_s), ratio(large_s, small_s))])
