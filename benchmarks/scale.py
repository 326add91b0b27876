"""Large loads, each beside a tenth of itself: the broker's CPU and memory, and its recovery after `kill -9`."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

import psutil

from benchmarks.runs import allow_many_connections, connected, require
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


class Cost(NamedTuple):
    cpu_s: float
    added_mb: float
    """The peak, less what the idle broker had."""


@contextlib.contextmanager
def _peaks(process: psutil.Process) -> Iterator[list[int]]:
    samples, is_over = [process.memory_info().rss], threading.Event()

    def sample() -> None:
        while not is_over.wait(0.05):
            samples.append(process.memory_info().rss)

    (sampling := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        is_over.set()
        sampling.join()


def cost(load: Callable[[Cluster, int], None], size: int) -> Cost:
    with standalone(settings={"managedLedgerCacheSizeMB": CACHE_MB}) as cluster:
        process = psutil.Process(cluster.brokers[0].pid)
        cpu_s = sum(process.cpu_times()[:2])
        with _peaks(process) as samples:
            load(cluster, size)
        return Cost(sum(process.cpu_times()[:2]) - cpu_s, (max(samples) - samples[0]) / 1e6)


def recovery_s(megabytes: int) -> float:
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
        print(f"{megabytes:>6,} MB stored: {', '.join(f'{each:.2f}' for each in times_s)} s", flush=True)
        return statistics.median(times_s)


LOADS: Final = {topics: 10_000, connections: 1000, ack_holes: 1_000_000, backlog: 10 * CACHE_MB}


def main() -> None:
    allow_many_connections()
    print(f"{'':22}{'CPU s':>8}{'a tenth':>9}{'ratio':>7}{'added MB':>10}{'a tenth':>9}{'ratio':>7}")
    for load, size in LOADS.items():
        small, large = cost(load, size // 10), cost(load, size)
        print(
            f"{load.__name__:12}{size:>10,}{large.cpu_s:8.1f}{small.cpu_s:9.2f}{large.cpu_s / small.cpu_s:7.1f}"
            f"{large.added_mb:10.0f}{small.added_mb:9.0f}{large.added_mb / small.added_mb:7.1f}",
            flush=True,
        )
    print("Recovery after kill -9")
    small_s, large_s = recovery_s(STORED_MB // 10), recovery_s(STORED_MB)
    print(f"Medians {small_s:.2f} s and {large_s:.2f} s: ratio {large_s / small_s:.2f}")
