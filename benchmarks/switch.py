"""The longest that a producer waits for a receipt during a storage switch, beside the same with no switch."""

import statistics
import time
from typing import Final

from benchmarks import storage_moves
from turnout.testing import standalone
from turnout.testing.traffic_run import Traffic, traffic

RATE: Final = 1000
ROUNDS: Final = 10
WINDOW_S: Final = 1.0
TARGET_MS: Final = 25


def longest_pause_ms(history: Traffic, since_s: float) -> float:
    """Each window lasts at least WINDOW_S, so that those with a switch and those without compare."""
    time.sleep(max(0.0, since_s + WINDOW_S - time.monotonic()))
    until_s = time.monotonic()
    history.wait_for_progress()
    return history.longest_send_pause_s(since_s, until_s) * 1000


def measure(rounds: int, schema: bool) -> tuple[list[float], list[float]]:
    idle, switching = [], []
    subscriptions = {"billing": "Exclusive", "shipping": "Shared"}
    with standalone() as cluster:
        with traffic(cluster, "orders", subscriptions=subscriptions, schema=schema, rate=RATE) as history:
            for number in range(rounds):
                storage_moves.register(cluster, target := f"storage-{number}")
                idle.append(longest_pause_ms(history, time.monotonic()))
                asked_s = storage_moves.run(cluster, "switch", target=target, advanceIds=True)["asked"]
                switching.append(longest_pause_ms(history, asked_s))
        if faults := history.anomalies() or history.client_errors or history.reconnects:
            raise RuntimeError(f"the switch disturbed its clients: {faults}")
    return idle, switching


def main() -> None:
    print(f"Longest send pause in ms. Two producers, two subscriptions, {RATE} messages a second. Target: {TARGET_MS}")
    print(f"{'':34}{'median':>8}{'worst':>8}{'no switch: median':>19}{'worst':>8}{'ratio':>7}")
    for name, rounds, schema in ((f"{ROUNDS} switches", ROUNDS, False), ("2 switches, Spark copies a schema", 2, True)):
        idle, switching = measure(rounds, schema)
        ours, peer = statistics.median(switching), statistics.median(idle)
        print(f"{name:34}{ours:8.1f}{max(switching):8.1f}{peer:19.1f}{max(idle):8.1f}{ours / peer:7.1f}")
