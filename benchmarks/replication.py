"""The latency that replication adds, and how fast a backlog is caught up, beside the same on one cluster."""

import statistics
import time
from typing import Final

import pulsar

from benchmarks.hot_path import PAYLOAD, WORKLOADS, Workload, produce
from benchmarks.tables import publish, ratio, spread
from turnout.testing import clusters, wait_until
from turnout.testing.cluster import Cluster

SAMPLES: Final = 1000
ROUNDS: Final = 3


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

        p50, p99 = [], []
        for topic, there in (("bench/global/latency", eu), ("local", us)):
            consumer, producer = there.client().subscribe(topic, "bench"), us.client().create_producer(topic)
            rounds = [statistics.quantiles(latencies_ms(producer, consumer), n=100) for _ in range(ROUNDS)]
            p50.append([cuts[49] for cuts in rounds])
            p99.append([cuts[98] for cuts in rounds])
        rows = [
            (f"From send to receive, {name} in ms", spread(far), spread(near), ratio(far, near))
            for name, (far, near) in (("p50", p50), ("p99", p99))
        ]
        for workload in WORKLOADS:
            rounds = [rates(us, eu, f"bench/global/{workload.batch}-{number}", workload) for number in range(ROUNDS)]
            published, caught_up = zip(*rounds, strict=True)
            title = f"Messages a second, {workload.name}"
            rows.append((title, spread(caught_up), spread(published), ratio(caught_up, published)))
        again_s = [repeated_s(us, eu, f"bench/global/failover-{step}", 1.5 + step / 10) for step in range(6)]
        rows.append(("Seconds of messages that come again after a failover", spread(again_s), "", ""))
    publish("replication", ("", "To the other cluster", "Within one cluster", "Ratio"), rows)
