"""Turnout against Apache Pulsar, in one run. It rewrites the table and the plot in docs/reference/performance.md."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Final

from benchmarks import racers
from benchmarks.race_loads import Load, measure, resident_mb, run_once
from benchmarks.race_moves import drain_pause_ms, transfer_pause_ms
from benchmarks.race_report import Row, publish
from benchmarks.racers import Server
from tests.clients.drivers import go_program
from tests.support.jvm.bookies import BookieCluster

Figures = dict[str, float]

LOADS: Final = {
    "batched 1 KiB": Load(1024, True),
    "batched 100 B": Load(100, True),
    "unbatched 1 KiB": Load(1024, False),
}
LEAST_RATE: Final = 0.95
"""On two cores this client limits every rate. The benchmark `throughput` finds the brokers' own limits."""
ROWS: Final = {
    "Messages a second, batched 1 KiB": LEAST_RATE,
    "Messages a second, batched 100 B": LEAST_RATE,
    "Messages a second, unbatched 1 KiB": LEAST_RATE,
    "Server CPU in µs a message, batched 1 KiB": 1 / 2,
    "Server CPU in µs a message, batched 100 B": 1 / 2,
    "Server CPU in µs a message, unbatched 1 KiB": 1 / 3,
    "Publish p50 in ms, at 5,000 a second": 3 / 4,
    "Publish p99 in ms, at 5,000 a second": 1,
    "Seconds to ready": 1 / 15,
    "Memory in MB, idle": 1 / 5,
    "Memory in MB, after load": 1 / 5,
    "Transfer pause in ms, Turnout embedded": 1 / 10,
    "Transfer pause in ms, on the same bookies": 1 / 5,
    "Drain pause in ms": 1 / 10,
    "Messages a second, batched 1 KiB, 100 topics": LEAST_RATE,
    "Messages a second, batched 1 KiB, on bookies": LEAST_RATE,
    "Messages a second, unbatched 1 KiB, on bookies": LEAST_RATE,
}
"""Each with its target, as a share of Pulsar's figure."""
STARTS: Final = 3
IDLE_S: Final = 3


def alone(start: Callable[[Path], AbstractContextManager[Server]], folder: Path) -> Figures:
    ready_s = []
    for number in range(STARTS):  # The first only warms the caches. The server under load is the last start.
        with start(folder / f"start-{number}") as server:
            ready_s.append(server.ready_s)
    with start(folder / "load") as server:
        time.sleep(IDLE_S)
        figures = {"Seconds to ready": statistics.median([*ready_s[1:], server.ready_s])}
        figures["Memory in MB, idle"] = resident_mb(server)
        for name, load in LOADS.items():
            outcome = measure(server, load)
            figures[f"Messages a second, {name}"] = outcome.rate
            figures[f"Server CPU in µs a message, {name}"] = outcome.cpu_us
        paced = measure(server, Load(1024, True, rate=5000))
        figures["Publish p50 in ms, at 5,000 a second"] = paced.p50_ms
        figures["Publish p99 in ms, at 5,000 a second"] = paced.p99_ms
        figures["Memory in MB, after load"] = resident_mb(server)
        wide = measure(server, Load(1024, True, partitions=100))
        return figures | {"Messages a second, batched 1 KiB, 100 topics": wide.rate}


def rates_on_bookies(server: Server) -> Figures:
    return {
        f"Messages a second, {name}, on bookies": measure(server, LOADS[name]).rate
        for name in ("batched 1 KiB", "unbatched 1 KiB")
    }


def turnout_on(storage: BookieCluster) -> Figures:
    with racers.turnout_cluster(2, storage) as brokers:
        figures = rates_on_bookies(brokers[0])
        return figures | {"Transfer pause in ms, on the same bookies": transfer_pause_ms(brokers)}


def turnout_embedded() -> Figures:
    """It runs before there are bookies, since they keep the disk busy for long after a load."""
    with racers.turnout_cluster(2) as brokers, racers.turnout_cluster(1) as (green,):
        figures = {"Transfer pause in ms, Turnout embedded": transfer_pause_ms(brokers)}
        return figures | {"Drain pause in ms": drain_pause_ms(brokers[0], green)}


def pulsar_on(storage: BookieCluster) -> Figures:
    """Its standalone server has one broker, so both rows of transfers have its figure from bookies."""
    with racers.pulsar_cluster(2, storage) as brokers:
        figures = rates_on_bookies(brokers[0])
        figures |= dict.fromkeys((name for name in ROWS if name.startswith("Transfer")), transfer_pause_ms(brokers))
        with racers.pulsar_cluster(1, storage) as (green,):
            return figures | {"Drain pause in ms": drain_pause_ms(brokers[0], green)}


def main() -> None:
    go_program()
    with tempfile.TemporaryDirectory(prefix="turnout-race-") as scratch:
        print("Turnout, moves on the embedded stores")
        ours = turnout_embedded()
        print("Turnout, standalone")
        ours |= alone(racers.turnout_standalone, Path(scratch, "turnout"))
        print("Apache Pulsar, standalone")
        os.sync()
        theirs = alone(racers.pulsar_standalone, Path(scratch, "pulsar"))
        os.sync()
        with racers.bookies(Path(scratch)) as storage:
            with racers.turnout_cluster(1, storage) as (broker,):
                print("Warming up the bookies")
                run_once(broker, LOADS["unbatched 1 KiB"], 20)
            print("Turnout, in clusters")
            ours |= turnout_on(storage)
            print("Apache Pulsar, in clusters")
            theirs |= pulsar_on(storage)
    publish([Row(name, ours[name], theirs[name], share, name.startswith("Messages")) for name, share in ROWS.items()])
