"""A storage switch of 5,000 topics, loaded and not, beside the time that it takes to create them."""

import time
from typing import Final

from benchmarks import storage_moves
from benchmarks.tables import publish, ratio, spread
from turnout.testing import standalone
from turnout.testing.cluster import Cluster
from turnout.testing.traffic_run import traffic

GROUPS: Final = 10
PARTITIONS: Final = 500
ROUNDS: Final = 3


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


def switch(cluster: Cluster, target: str) -> tuple[float, float]:
    """Seconds until the switch is over, and the longest send pause in ms."""
    storage_moves.register(cluster, target)
    with traffic(cluster, f"busy-{target}", rate=200) as history:
        seen = storage_moves.run(cluster, "switch", target=target, advanceIds=True)
        history.wait_for_progress()
    if faults := history.anomalies() or history.client_errors:
        raise RuntimeError(f"the switch disturbed its clients: {faults}")
    if (moved := cluster.admin.get(f"{storage_moves.ROOT}/{target}")["ledgers"]) < GROUPS * PARTITIONS:
        raise RuntimeError(f"only {moved} ledgers are on the target")
    asked_s, ended_s = seen.pop("asked"), seen["ROLLBACK_WINDOW"]
    return ended_s - asked_s, history.longest_send_pause_s(asked_s, ended_s) * 1000


def main() -> None:
    create_s, loaded, unloaded = [], [], []
    for _ in range(ROUNDS):
        with standalone() as cluster:
            create_s.append(create_topics(cluster))
            loaded.append(switch(cluster, "second"))
            cluster.restart()
            unloaded.append(switch(cluster, "third"))
    rows = [("Creating them", spread(create_s), "", "")]
    for title, rounds in (("A switch while they are loaded", loaded), ("A switch while they are not", unloaded)):
        whole_s, pause_ms = zip(*rounds, strict=True)
        rows.append((title, spread(whole_s), ratio(whole_s, create_s), spread(pause_ms)))
    publish("switch_of_many", (f"{GROUPS * PARTITIONS:,} topics", "Seconds", "Ratio", "Longest pause, ms"), rows)
