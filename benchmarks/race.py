"""Turnout beside Apache Pulsar, with the official clients: rates, latency, start-up, memory and pauses."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Final

from benchmarks import racers
from benchmarks.race_loads import Load, measure, resident_mb, run_once
from benchmarks.race_moves import drain_pauses_ms, transfer_pauses_ms
from benchmarks.race_report import Row, publish
from benchmarks.racers import Server
from benchmarks.tables import Samples
from tests.clients.drivers import go_program
from tests.support.jvm.bookies import BookieCluster

Figures = dict[str, Samples]

LOADS: Final = {
    "batched 1 KiB": Load(1024, True),
    "batched 100 B": Load(100, True),
    "unbatched 1 KiB": Load(1024, False),
}
STARTS: Final = 5
IDLE_S: Final = 3
_WARM_UP_S: Final = 20
"""For new bookies, whose JVMs must have compiled their code."""


def alone(start: Callable[[Path], AbstractContextManager[Server]], folder: Path) -> Figures:
    starts = []
    for number in range(1 + STARTS):  # The first only warms the caches.
        with start(folder / f"start-{number}") as server:
            time.sleep(IDLE_S)
            starts.append((server.ready_s, resident_mb(server)))
    with start(folder / "load") as server:
        outcomes = {name: measure(server, load) for name, load in LOADS.items()}
        paced = measure(server, Load(1024, True, rate=5000))
        wide = measure(server, Load(1024, True, partitions=100))
    ready_s, idle_mb = zip(*starts[1:], strict=True)
    return {
        **{f"Messages a second, {name}": each.rate for name, each in outcomes.items()},
        "Messages a second, batched 1 KiB, 100 topics": wide.rate,
        **{f"Server CPU in µs a message, {name}": each.cpu_us for name, each in outcomes.items()},
        "Publish p50 in ms, at 5,000 a second": paced.p50_ms,
        "Publish p99 in ms, at 5,000 a second": paced.p99_ms,
        "Seconds to ready": ready_s,
        "Memory in MB, idle": idle_mb,
        "Memory in MB, after load": paced.resident_mb,
    }


def on_bookies(start: Callable[..., AbstractContextManager[list[Server]]], storage: BookieCluster) -> Figures:
    """The pauses come first, since bookies keep the disk busy for long after a load."""
    with start(2, storage) as brokers:
        run_once(brokers[0], Load(100, False, rate=5000), _WARM_UP_S)
        pauses = {"Pause in ms for a transfer, on bookies": transfer_pauses_ms(brokers)}
        with start(1, storage) as (green,):
            pauses["Pause in ms for a drain, on bookies"] = drain_pauses_ms(brokers[0], green)
    with start(1, storage) as (broker,):
        run_once(broker, LOADS["unbatched 1 KiB"], _WARM_UP_S)
        rates = {name: measure(broker, LOADS[name]).rate for name in ("batched 1 KiB", "unbatched 1 KiB")}
    return {f"Messages a second, {name}, on bookies": rate for name, rate in rates.items()} | pauses


def main() -> None:
    go_program()
    with tempfile.TemporaryDirectory(prefix="turnout-race-") as scratch:
        print("Turnout, standalone")
        ours = alone(racers.turnout_standalone, Path(scratch, "turnout"))
        print("Apache Pulsar, standalone")
        os.sync()
        theirs = alone(racers.pulsar_standalone, Path(scratch, "pulsar"))
        for start, figures in ((racers.turnout_cluster, ours), (racers.pulsar_cluster, theirs)):
            print(f"On new bookies: {start.__name__}")
            os.sync()
            with racers.bookies(Path(tempfile.mkdtemp(dir=scratch))) as storage:
                figures |= on_bookies(start, storage)
    publish([Row(name, ours[name], theirs[name], more_is_better=name.startswith("Messages")) for name in ours])
