"""The longest that a producer waits for a receipt during a storage switch, beside the same with no switch."""

import time
from typing import Final

from benchmarks import storage_moves
from benchmarks.tables import PAUSE_HEADING, pause_row, publish
from turnout.testing import standalone
from turnout.testing.traffic_run import Traffic, traffic

RATE: Final = 1000
ROUNDS: Final = 10
WINDOW_S: Final = 1.0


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
    return switching, idle


def main() -> None:
    rows = [
        pause_row(f"{ROUNDS} switches of a topic with no schema", *measure(ROUNDS, schema=False)),
        pause_row("3 switches, in which Spark starts and copies a schema", *measure(3, schema=True)),
    ]
    publish("switch", PAUSE_HEADING, rows)
