"""The latency that replication adds, and how fast a backlog is caught up, beside the same on one cluster."""

import statistics
import time
from typing import Final

import pulsar

from benchmarks.hot_path import PAYLOAD, Workload, produce
from turnout.testing import clusters, wait_until
from turnout.testing.cluster import Cluster

SAMPLES: Final = 1000
ROUNDS: Final = 3
TARGET_MS: Final = 10
WORKLOADS: Final = (Workload("unbatched", 40_000, 1, 0), Workload("batches of 100", 100_000, 100, 0))


def point(source: Cluster, destination: Cluster, *, reachable: bool) -> None:
    """Directly, so that no relay is measured. Without its URLs, the remote is as good as down."""
    urls = {"serviceUrl": destination.admin_url, "brokerServiceUrl": destination.service_url}
    source.admin.post(f"/clusters/{destination.name}", urls if reachable else {})


def latencies_ms(producer: pulsar.Producer, consumer: pulsar.Consumer) -> list[float]:
    """From the send until the consumer has it, one message at a time."""
    taken = []
    for _ in range(SAMPLES + 50):
        started = time.perf_counter()
        producer.send_async(PAYLOAD, None)
        consumer.acknowledge(consumer.receive(30_000))
        taken.append((time.perf_counter() - started) * 1000)
        time.sleep(0.002)
    return taken[50:]


def rates(us: Cluster, eu: Cluster, topic: str, workload: Workload) -> tuple[float, float]:
    """Messages a second: published with the remote down, then replicated once it is back."""

    def backlog() -> int:
        return int(us.admin.get(f"/persistent/{topic}/stats")["replication"][eu.name]["replicationBacklog"])

    point(us, eu, reachable=False)
    started = time.perf_counter()
    produce(us.client(), topic, workload)
    published = workload.messages / (time.perf_counter() - started)
    us.admin.put(f"/persistent/{topic}/unload")  # Empties the cache, as a long outage would.
    backlog()
    started = time.perf_counter()
    point(us, eu, reachable=True)
    wait_until(lambda: not backlog(), 120)
    caught_up = workload.messages / (time.perf_counter() - started)
    if (arrived := eu.admin.get(f"/persistent/{topic}/stats")["msgInCounter"]) != workload.messages:
        raise RuntimeError(f"{arrived} of {workload.messages} messages arrived")
    return published, caught_up


def repeated_s(us: Cluster, eu: Cluster, topic: str, run_s: float) -> float:
    """How far back a consumer goes when it moves in the midst of traffic, by the messages' publish times."""
    producer, options = us.client().create_producer(topic), {"replicate_subscription_state_enabled": True}
    consumer, until = us.client().subscribe(topic, "bench", **options), time.monotonic() + run_s
    while time.monotonic() < until:
        producer.send_async(PAYLOAD, None)
        consumer.acknowledge(last := consumer.receive(30_000))
        time.sleep(0.005)
    moved = eu.client().subscribe(topic, "bench", **options)
    consumer.close()
    producer.send(PAYLOAD)
    return float(max(0, last.publish_timestamp() - moved.receive(30_000).publish_timestamp()) / 1000)


def main() -> None:
    with clusters(names=("us", "eu"), linked=True) as regions:
        us, eu = regions
        point(us, eu, reachable=True)
        point(eu, us, reachable=True)
        regions.replicate("bench/global")

        print(
            f"From send to receive, {SAMPLES} messages of {len(PAYLOAD)} bytes. Target: p50 adds under {TARGET_MS} ms"
        )
        print(f"{'':16}{'p50 ms':>8}{'p99 ms':>8}")
        found = []
        for name, topic, there in (("same cluster", "local", us), ("other cluster", "bench/global/latency", eu)):
            consumer = there.client().subscribe(topic, "bench")
            percentiles = statistics.quantiles(latencies_ms(us.client().create_producer(topic), consumer), n=100)
            found.append((percentiles[49], percentiles[98]))
            print(f"{name:16}{found[-1][0]:8.2f}{found[-1][1]:8.2f}")
        print(f"{'added':16}{found[1][0] - found[0][0]:8.2f}{found[1][1] - found[0][1]:8.2f}")

        longest_s = max(repeated_s(us, eu, f"bench/global/failover-{step}", 1.5 + step / 10) for step in range(6))
        print(f"\nA consumer that fails over sees again at most {longest_s:.2f} s of messages, in 6 runs. Target: 2 s")

        print(f"\nMessages a second, median of {ROUNDS}. Target: a ratio of at least 1")
        print(f"{'':16}{'publish':>10}{'catch-up':>10}{'ratio':>7}")
        for workload in WORKLOADS:
            rounds = [rates(us, eu, f"bench/global/{workload.batch}-{number}", workload) for number in range(ROUNDS)]
            published, caught_up = map(statistics.median, zip(*rounds, strict=True))
            print(f"{workload.name:16}{published:10,.0f}{caught_up:10,.0f}{caught_up / published:7.1f}")
