"""Shapes that could make a cost grow faster than its load, each beside a tenth of itself: CPU and the longest stall."""

import contextlib
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Final

from benchmarks import growth
from benchmarks.runs import allow_many_connections, connected, require
from benchmarks.tables import publish
from tests.support.peer import Peer, entry, send_frame
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import standalone
from turnout.testing.cluster import Cluster

TOPIC: Final = "persistent://public/default/shape"
PATH: Final = "/persistent/public/default/shape"
_STEP: Final = 1000

Measured = Callable[[], contextlib.AbstractContextManager[None]]
"""A shape does inside this what is to be measured, and its preparation outside."""


def _publish(cluster: Cluster, frames: Iterator[bytes], topic: str = TOPIC) -> None:
    with connected(cluster) as peer:
        peer.produce(topic, name=f"p{time.monotonic_ns()}")
        while some := [frame for _, frame in zip(range(_STEP), frames, strict=False)]:
            peer.write(b"".join(some))
            for _ in some:
                peer.expect("send_receipt")


def _plain(count: int) -> Iterator[bytes]:
    return iter([send_frame(entry("x" * 10))] * count)


def _ack(peer: Peer, ids: Sequence[wire.MessageId]) -> None:
    peer.write(encode(ack=wire.Ack(consumer_id=0, cumulative=False, ids=ids)))


def key_shared_leaving(cluster: Cluster, consumers: int, measured: Measured) -> None:
    """Consumers join, are sent 100 messages each, and leave all at once with their one connection."""
    with measured(), connected(cluster) as stayer:
        stayer.subscribe(TOPIC, "Key_Shared", permits=10**6, consumer_name="stayer")
        with connected(cluster) as leavers:
            for number in range(consumers):
                joining = {"topic": TOPIC, "subscription": "sub", "type": 3, "consumer_name": f"c{number}"}
                leavers.ask("subscribe", "success", consumer_id=number, **joining)
                leavers.write(encode(flow=wire.Flow(consumer_id=number, permits=1000)))
            _publish(cluster, (send_frame(entry("x", key=b"%d" % key)) for key in range(100 * consumers)))
        stayer.take(100 * consumers)


def pattern_consumers(cluster: Cluster, topics: int, measured: Measured) -> None:
    """A watcher for each 50 topics, each with its own pattern, hears of ten new topics, one by one."""
    cluster.admin.put("/persistent/public/default/old/partitions", topics)
    with contextlib.ExitStack() as opened:
        peers = [opened.enter_context(connected(cluster)) for _ in range(topics // 50)]
        for number, peer in enumerate(peers):
            pattern = f"persistent://public/default/(old|new-.*|only-{number})"
            peer.ask("list_topics", "list_topics_response", namespace="public/default")
            peer.ask("watch_topics", "watch_success", watcher_id=0, namespace="public/default", pattern=pattern)
        with measured():
            for number in range(10):
                cluster.admin.put(f"/persistent/public/default/new-{number}")
                for peer in peers:
                    require(len(peer.expect("watch_update").added) == 1, "a watcher missed a topic")


def requests_in_one_write(cluster: Cluster, partitions: int, measured: Measured) -> None:
    """A consumer for each partition of a topic subscribes, as Java's client does it."""
    cluster.admin.put(f"{PATH}/partitions", partitions)
    with measured(), connected(cluster) as peer:
        names = enumerate(f"{TOPIC}-partition-{index}" for index in range(partitions))
        peer.write(
            b"".join(peer.request("subscribe", topic=t, subscription="s", type=1, consumer_id=n) for n, t in names)
        )
        for _ in range(partitions):
            peer.expect("success")


def few_holes(cluster: Cluster, count: int, measured: Measured) -> None:
    """One message in 31,818 is left unacked. All the rest stay acked through an unload."""
    cluster.admin.put(f"{PATH}/subscription/sub")
    holes, every = [], 31_818
    with measured(), connected(cluster) as peer:
        peer.subscribe(TOPIC, permits=0)
        for _ in range(count // every):
            _publish(cluster, _plain(every))
            ledgers = cluster.admin.get(f"{PATH}/internalStats")["ledgers"]
            newest = ((each["ledgerId"], at) for each in ledgers[::-1] for at in range(each["entries"])[::-1])
            hole, *others = (wire.MessageId(ledger=a, entry=b) for _, (a, b) in zip(range(every), newest, strict=False))
            holes.append(hole)
            peer.ack(others)
    cluster.admin.put(f"{PATH}/unload")
    with connected(cluster) as peer:
        require([each.id for each in peer.subscribe(TOPIC, permits=len(holes)).take(len(holes))] == holes, "holes")


def ack_receipts(cluster: Cluster, holes: int, measured: Measured) -> None:
    """Every other message is acked, with a receipt for each 50 acks."""
    cluster.admin.put(f"{PATH}/subscription/sub")
    _publish(cluster, _plain(2 * holes))
    with measured(), connected(cluster) as peer:
        peer.subscribe(TOPIC, permits=_STEP)
        for _ in range(2 * holes // 100):
            peer.flow(100)
            peer.ack([each.id for each in peer.take(100)[1::2]])
        cluster.admin.put(f"{PATH}/unload")
        require(cluster.admin.get(f"{PATH}/stats")["subscriptions"]["sub"]["msgBacklog"] == holes, "acks were lost")


def holes_in_partitions(cluster: Cluster, holes: int, measured: Measured) -> None:
    """The holes are spread over 50 partitions, and grow in all of them together, ten between two receipts."""
    cluster.admin.put(f"{PATH}/partitions", 50)
    with contextlib.ExitStack() as opened:
        peers = [opened.enter_context(connected(cluster)) for _ in range(50)]
        for index, peer in enumerate(peers):
            peer.subscribe(topic := f"{TOPIC}-partition-{index}", permits=0)
            _publish(cluster, _plain(2 * holes // 50), topic)
        with measured():
            for _ in range(holes // 500):
                for peer in peers:
                    peer.flow(20)
                    ids = [each.id for each in peer.take(20)[1::2]]
                    peer.write(peer.request("ack", consumer_id=0, cumulative=False, ids=ids))
                for peer in peers:
                    peer.expect("ack_response")


def _deliver_delayed(cluster: Cluster, count: int, size_bytes: int, per_s: int, measured: Measured) -> None:
    cluster.admin.put(f"{PATH}/subscription/sub")
    first_ms = int(time.time() * 1000 + 5000 + count / 15)
    order = random.Random(0).sample(range(count), count)
    _publish(cluster, (send_frame(entry("x" * size_bytes, deliver_at_ms=first_ms + n * 1000 // per_s)) for n in order))
    cluster.restart()
    with measured(), connected(cluster) as peer:
        peer.socket.settimeout(600)
        peer.subscribe(TOPIC, "Shared", permits=_STEP)
        for _ in range(count // 100):
            taken = peer.take(100)
            require(max(each.header.deliver_at_ms for each in taken) <= time.time() * 1000, "one came early")
            _ack(peer, [each.id for each in taken])
            peer.flow(100)
        peer.ack([])
    require(not cluster.admin.get(f"{PATH}/stats")["subscriptions"]["sub"]["msgBacklog"], "a backlog is left")


def shuffled_delays(cluster: Cluster, count: int, measured: Measured) -> None:
    """Messages of 4 KB fall due in shuffled order, 1,000 a second, after a restart."""
    _deliver_delayed(cluster, count, 4000, 1000, measured)


def many_delays(cluster: Cluster, count: int, measured: Measured) -> None:
    """Messages of 100 bytes fall due in shuffled order, 20,000 a second, after a restart."""
    _deliver_delayed(cluster, count, 100, 20_000, measured)


def shared_consumers(cluster: Cluster, count: int, measured: Measured) -> None:
    """Each has a connection of its own. Twenty messages for each are sent one at a time, so each takes a turn."""
    with measured(), contextlib.ExitStack() as opened:
        peers = [opened.enter_context(connected(cluster)).subscribe(TOPIC, "Shared", permits=20) for _ in range(count)]
        (producer := opened.enter_context(connected(cluster))).produce(TOPIC)
        for _ in range(20 * count):
            producer.send("x")
        for peer in peers:
            peer.ack([each.id for each in peer.take(20)])


Shape = Callable[[Cluster, int, Measured], None]
SHAPES: Final[dict[Shape, tuple[int, str]]] = {
    key_shared_leaving: (200, "{:,} Key_Shared consumers join and leave"),
    pattern_consumers: (2000, "A pattern consumer for each 50 of {:,} topics hears of 10 new ones"),
    requests_in_one_write: (2000, "{:,} subscribe requests arrive in one write"),
    shared_consumers: (1000, "{:,} consumers take turns on one Shared subscription"),
    ack_receipts: (500_000, "{:,} acknowledgement holes, with a receipt for each 50 acknowledgements"),
    holes_in_partitions: (100_000, "{:,} acknowledgement holes in 50 partitions"),
    few_holes: (35_000_000, "One hole in each 31,818 of {:,} acknowledged entries"),
    shuffled_delays: (20_000, "{:,} delayed messages of 4 KB in shuffled order, after a restart, with a cache of 4 MB"),
    many_delays: (1_000_000, "{:,} delayed messages of 100 B, in the same way"),
}
_RUN_ONCE: Final = (few_holes, many_delays)
"""Each takes minutes."""


def run(shape: Shape, size: int, costs: list[growth.Cost]) -> None:
    cache_mb = 4 if shape in (shuffled_delays, many_delays) else 64
    with standalone(settings={"managedLedgerCacheSizeMB": cache_mb, "keepAliveIntervalSeconds": 0}) as cluster:
        shape(cluster, size, partial(growth.measuring, cluster, costs))


def main(names: Sequence[str] = ()) -> None:
    """With the names of some shapes, it leaves the manual alone."""
    allow_many_connections()
    rows = [
        growth.row(title, partial(run, shape), size, 1 if shape in _RUN_ONCE else growth.ROUNDS)
        for shape, (size, title) in SHAPES.items()
        if not names or shape.__name__ in names
    ]
    if not names:
        publish("shapes", growth.HEADING, rows)


if __name__ == "__main__":
    main(sys.argv[1:])
