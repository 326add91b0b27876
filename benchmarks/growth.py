"""How a broker's cost grows with a load: each load is run at its size and at a tenth of that."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final, NamedTuple

import psutil

from benchmarks.tables import ratio, spread
from tests.admin.packed_entries import peak_bytes
from turnout.testing.cluster import Cluster
from turnout.testing.operations import metric

ROUNDS: Final = 3
HEADING: Final = ("Load", "CPU, s", "Ratio to a tenth of the load", "Added memory, MB", "Longest stall, ms")
_RESET_PEAK_MEMORY: Final = "5"


class Cost(NamedTuple):
    cpu_s: float
    added_mb: float
    """The peak, less what the broker had before."""
    stall_ms: float
    """The longest since the broker was last started, so that of a load's preparation counts too."""


@contextlib.contextmanager
def measuring(cluster: Cluster, costs: list[Cost]) -> Iterator[None]:
    """Adds to `costs` what the cluster's one broker spends meanwhile."""
    (broker,) = cluster.brokers
    process = psutil.Process(broker.pid)
    Path(f"/proc/{broker.pid}/clear_refs").write_text(_RESET_PEAK_MEMORY)
    cpu_s, resident_bytes = sum(process.cpu_times()[:2]), process.memory_info().rss
    yield
    cpu_s, added_bytes = sum(process.cpu_times()[:2]) - cpu_s, peak_bytes(broker.pid) - resident_bytes
    costs.append(Cost(cpu_s, added_bytes / 1e6, 1000 * metric(cluster, "turnout_event_loop_lag_max_seconds")))
    print(*(line for line in broker.log().splitlines(True) if "loop stalled" in line), sep="", end="")


def row(title: str, run: Callable[[int, list[Cost]], None], size: int, rounds: int = ROUNDS) -> tuple[str, ...]:
    """`title` has a place for the size. `run` takes a size, and adds its cost to the list."""
    small, large = [], []
    for _ in range(rounds):
        run(size // 10, small)
        run(size, large)
    cpu_s, added_mb, stall_ms = zip(*large, strict=True)
    cells = title.format(size), spread(cpu_s), ratio(cpu_s, [each.cpu_s for each in small])
    print(cells := (*cells, spread(added_mb), spread(stall_ms)), flush=True)
    return cells
