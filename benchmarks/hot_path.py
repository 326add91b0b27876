"""The broker's CPU time for each message, with the official client, beside a server that only sends receipts."""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import psutil
import pulsar

from benchmarks.tables import publish, ratio, spread
from turnout.testing import standalone

PAYLOAD: Final = bytes(100)
ROUNDS: Final = 3


class Workload(NamedTuple):
    name: str
    messages: int
    batch: int


WORKLOADS: Final = (Workload("unbatched", 40_000, 1), Workload("batched", 100_000, 100))


class Cost(NamedTuple):
    cpu_us: float
    rate: float


def produce(client: pulsar.Client, topic: str, workload: Workload) -> None:
    producer = client.create_producer(
        topic,
        batching_enabled=workload.batch > 1,
        batching_max_messages=max(2, workload.batch),
        max_pending_messages=1000 * workload.batch,
        block_if_queue_full=True,
        send_timeout_millis=0,
    )
    # With a callback, the client's two threads fight for the interpreter, and it sends at a fraction of its speed.
    for _ in range(workload.messages):
        producer.send_async(PAYLOAD, None)
    producer.flush()
    producer.close()


def consume(client: pulsar.Client, topic: str, workload: Workload) -> None:
    """Fails if any message was not stored."""
    consumer = client.subscribe(topic, "bench", pulsar.ConsumerType.Shared)
    for _ in range(workload.messages):
        consumer.acknowledge(consumer.receive(30_000))
    consumer.close()


def measure(pid: int, messages: int, work: Callable[[], None]) -> Cost:
    """Counts user and system time of all the process's threads."""
    process = psutil.Process(pid)
    cpu_s, started = sum(process.cpu_times()[:2]), time.perf_counter()
    work()
    return Cost((sum(process.cpu_times()[:2]) - cpu_s) / messages * 1e6, messages / (time.perf_counter() - started))


@contextmanager
def receipt_server() -> Iterator[tuple[int, str]]:
    command = [sys.executable, str(Path(__file__).with_name("receipt_server.py"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, next(iter(process.stdout or ())).strip()
        finally:
            process.kill()


def main() -> None:
    rows = []
    with receipt_server() as (peer_pid, peer_url), standalone() as cluster:
        client, peer_client, pid = cluster.client(), cluster.client(peer_url), cluster.brokers[0].pid
        topics = (f"bench-{number}" for number in itertools.count())
        for load in WORKLOADS:
            produced, bare, consumed = [], [], []
            for topic in itertools.islice(topics, ROUNDS):
                client.subscribe(topic, "bench").close()
                produced.append(measure(pid, load.messages, partial(produce, client, topic, load)))
                bare.append(measure(peer_pid, load.messages, partial(produce, peer_client, topic, load)))
                consumed.append(measure(pid, load.messages, partial(consume, client, topic, load)))
            (in_us, in_rate), (peer_us, _), (out_us, out_rate) = (
                zip(*each, strict=True) for each in (produced, bare, consumed)
            )
            rows.append(
                (f"Produce, {load.name}", spread(in_rate), spread(in_us), spread(peer_us), ratio(in_us, peer_us))
            )
            rows.append((f"Consume and acknowledge, {load.name}", spread(out_rate), spread(out_us), "", ""))
    publish("hot_path", ("", "Messages a second", "CPU µs a message: Turnout", "The peer", "Ratio"), rows)
