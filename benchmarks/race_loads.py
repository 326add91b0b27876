"""The race's loads: one producer and one acking consumer of the official Go client."""

import itertools
from typing import Final, NamedTuple

import psutil

from benchmarks.racers import Server
from benchmarks.tables import Samples, spread
from tests.clients.drivers import go_load

ROUND_S: Final = 4
ROUNDS: Final = 5
_topics: Final = (f"race-{number}" for number in itertools.count())


class Load(NamedTuple):
    size_bytes: int
    is_batched: bool
    rate: int = 0
    partitions: int = 0


class Outcome(NamedTuple):
    """Each field has a value for each round."""

    rate: Samples
    """Messages a second, each confirmed and delivered."""
    cpu_us: Samples
    p50_ms: Samples
    p99_ms: Samples
    resident_mb: Samples


def run_once(server: Server, load: Load, seconds: float) -> tuple[float, ...]:
    """Returns a value for each field of `Outcome`."""
    topic, process = next(_topics), psutil.Process(server.pid)
    if load.partitions:
        server.admin.put(f"/persistent/public/default/{topic}/partitions", load.partitions)
    cpu_s = sum(process.cpu_times()[:2])
    batch = 1000 * load.is_batched
    found = go_load(server.service_url, topic, seconds, {"race": "Exclusive"}, load.rate, load.size_bytes, batch)
    cpu_s, receipts = sum(process.cpu_times()[:2]) - cpu_s, found["receipts"]
    if found["failures"] or found["deliveries"]["count"] != receipts["count"]:
        raise RuntimeError(f"the run is void: {found}")
    count = receipts["count"]
    return (
        count / found["receiveSeconds"],
        cpu_s / count * 1e6,
        receipts["p50Ms"],
        receipts["p99Ms"],
        resident_mb(server),
    )


def measure(server: Server, load: Load) -> Outcome:
    """Warms up with the same load first."""
    run_once(server, load, server.warm_up_s)
    rounds = [run_once(server, load, ROUND_S) for _ in range(ROUNDS)]
    outcome = Outcome(*zip(*rounds, strict=True))
    print(f"  {load}: {', '.join(f'{name} {spread(value)}' for name, value in outcome._asdict().items())}", flush=True)
    return outcome


def resident_mb(server: Server) -> float:
    return psutil.Process(server.pid).memory_info().rss / 1e6
