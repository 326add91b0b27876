"""Admin calls on thousands of partitions and consumers, and on a million ack holes: the longest stall."""

import re
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Final

from benchmarks.tables import publish, spread
from tests.support.peer import Peer, entry, send_frame
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import standalone
from turnout.testing.cluster import Cluster

PATH: Final = "/persistent/public/default/large"
MAX_STALL_S: Final = 0.1
_STEP: Final = 500


def partitions(cluster: Cluster, _: Peer, count: int) -> list[str]:
    cluster.admin.put(f"{PATH}/partitions", count)
    cluster.admin.put(f"{PATH}/subscription/sub")
    of_topic = ("partitioned-stats", "partitioned-internalStats", "internal-info", "subscriptions")
    return [*(f"{PATH}/{route}" for route in of_topic), "/persistent/public/default", "/metrics"]


def consumers(_: Cluster, peer: Peer, count: int) -> list[str]:
    """Half of them share one subscription, and the others have one each."""
    for number in range(count):
        name = "shared" if number % 2 else f"own-{number}"
        peer.ask("subscribe", "success", topic="large", type=1, consumer_id=number, subscription=name)
    return [f"{PATH}/stats", f"{PATH}/internalStats", "/metrics"]


def ack_holes(_: Cluster, peer: Peer, count: int) -> list[str]:
    peer.subscribe("large", permits=0).produce("large")
    for _step in range(count // _STEP):
        peer.write(send_frame(entry("x")) * 2 * _STEP)
        ids = [peer.expect("send_receipt").id for _ in range(2 * _STEP)]
        peer.ack([wire.MessageId(ledger=each.ledger, entry=each.entry) for each in ids[1::2]])
    return [f"{PATH}/internalStats", f"{PATH}/stats", f"{PATH}/internal-info"]


SHAPES: Final[dict[Callable[[Cluster, Peer, int], list[str]], int]] = {
    partitions: 4000,
    consumers: 4000,
    ack_holes: 1_000_000,
}


def _lags(cluster: Cluster) -> dict[float, float]:
    """How many lags were at most each length."""
    buckets = re.findall(
        r'turnout_event_loop_lag_seconds_bucket\{.*le="(.*?)".*\} (\S+)', cluster.admin.get("/metrics")
    )
    return {float(length): float(count) for length, count in buckets}


def _longest_lag_s(cluster: Cluster, path: str) -> float:
    """An upper bound, from the broker's own histogram."""
    before = _lags(cluster)
    cluster.admin.exchange("GET", path)
    added = {length: count - before[length] for length, count in _lags(cluster).items()}
    return min(length for length, count in added.items() if count == max(added.values()))


def main() -> None:
    rows, stalled = [], []
    for shape, size in SHAPES.items():
        subject = f"{size:,} {shape.__name__.replace('ack_', 'acknowledgement ')}"
        with standalone() as cluster, closing(Peer(cluster.service_url)) as peer:
            lags_s = {path: _longest_lag_s(cluster, path) for path in shape(cluster, peer, size)}
        rows.append((subject, str(len(lags_s)), spread([1000 * each for each in lags_s.values()])))
        stalled += [f"GET {path} with {subject}" for path, lag_s in lags_s.items() if lag_s > MAX_STALL_S]
    publish("admin_calls", ("One topic with", "Routes called", "Upper bound on a call's longest stall, ms"), rows)
    if stalled:
        sys.exit(f"the event loop was held for over {MAX_STALL_S} s by {', '.join(stalled)}")
