"""A storage switch of 5,000 topics, loaded and not, beside the time that it takes to create them."""

import time
from typing import Final

from benchmarks import storage_moves
from turnout.testing import standalone
from turnout.testing.cluster import Cluster
from turnout.testing.traffic_run import traffic

GROUPS: Final = 10
PARTITIONS: Final = 500


def create_topics(cluster: Cluster) -> float:
    """Each gets a subscription and a message. They are partitions, which a client opens side by side."""
    client, started_s = cluster.client(operation_timeout_seconds=120), time.monotonic()
    for group in range(GROUPS):
        cluster.admin.put(f"/persistent/public/default/group-{group}/partitions", PARTITIONS)
        client.subscribe(f"group-{group}", "billing").close()
        producer = client.create_producer(f"group-{group}", block_if_queue_full=True)
        for _ in range(PARTITIONS):
            producer.send_async(bytes(100), lambda *_: None)
        producer.flush()
        producer.close()
    return time.monotonic() - started_s


def switch(cluster: Cluster, target: str) -> tuple[float, float, float]:
    """Seconds until the request is answered and until the switch is over, and the longest send pause in ms."""
    storage_moves.register(cluster, target)
    with traffic(cluster, f"busy-{target}", rate=200) as history:
        seen = storage_moves.run(cluster, "switch", target=target, advanceIds=True)
        history.wait_for_progress()
    if faults := history.anomalies() or history.client_errors:
        raise RuntimeError(f"the switch disturbed its clients: {faults}")
    if (moved := cluster.admin.get(f"{storage_moves.ROOT}/{target}")["ledgers"]) < GROUPS * PARTITIONS:
        raise RuntimeError(f"only {moved} ledgers are on the target")
    asked_s, ended_s = seen.pop("asked"), seen["ROLLBACK_WINDOW"]
    return min(seen.values()) - asked_s, ended_s - asked_s, history.longest_send_pause_s(asked_s, ended_s) * 1000


def main() -> None:
    with standalone() as cluster:
        create_s = create_topics(cluster)
        print(f"Creating {GROUPS * PARTITIONS:,} topics on one broker took {create_s:.1f} s")
        print(f"{'':12}{'precheck, s':>13}{'whole switch, s':>17}{'ratio':>7}{'longest send pause, ms':>24}")
        for name in ("loaded", "not loaded"):
            if name == "not loaded":
                cluster.restart()
            precheck_s, whole_s, pause_ms = switch(cluster, name.replace(" ", "-"))
            print(f"{name:12}{precheck_s:13.1f}{whole_s:17.1f}{whole_s / create_s:7.2f}{pause_ms:24.0f}")
