"""The longest send pause in each transfer: of one topic, and of a bundle of 100 busy topics.

The peer is the same traffic in windows of the same length with no transfer.
"""

import itertools
import time
from collections.abc import Mapping

from benchmarks.tables import PAUSE_HEADING, pause_row, publish
from turnout.testing import client_pauses, standalone, traffic
from turnout.testing.operations import owners_of, transfer


def measure(partitions: int, rate: int, transfers: int, settle_s: float, settings: Mapping[str, object] | None = None):
    """Returns the longest pause in each window with a transfer, and in each without."""
    with standalone(brokers=2, settings={"defaultNumberOfNamespaceBundles": 1, **(settings or {})}) as cluster:
        if partitions:
            cluster.admin.put("/persistent/public/default/orders/partitions", partitions)
        options = {"producers": 1, "rate": rate, "keys": 1000, "watch_cursors": False, "hold": False}
        with traffic(cluster, "orders", **options) as history:
            (owner,) = owners_of(cluster, "orders")
            brokers = itertools.cycle(sorted(cluster.brokers, key=lambda broker: broker is owner))
            moved, still = [], []
            for broker in itertools.islice(brokers, transfers):
                began_s = time.monotonic()
                transfer(cluster, "orders", to=broker)
                time.sleep(settle_s)
                moved.append((began_s, ended_s := time.monotonic()))
                time.sleep(settle_s)
                still.append((ended_s, time.monotonic()))
        if problems := history.anomalies() + history.client_errors:
            raise SystemExit(f"the run is void: {problems[:3]}")
        # Partitions answer out of turn, so with several a pause is one send's wait, not a gap between receipts.
        sends = history.events.sends
        spans = (
            [(s.started_s, s.ended_s) for s in sends] if partitions else list(client_pauses.send_pauses(history.events))
        )
        return [[1000 * client_pauses.longest_s(spans, *window) for window in windows] for windows in (moved, still)]


def main():
    rows = [
        pause_row("One topic, 500 sends a second, 200 transfers", *measure(0, 500, 200, 0.1)),
        pause_row("100 topics, 1,000 sends a second, 20 transfers", *measure(100, 1000, 20, 1)),
    ]
    publish("transfer", PAUSE_HEADING, rows)
