"""The longest send pause in a carry, with 1 MB and with 1 GB of history, and in a drain.

The peer is the same traffic in windows of the same length with no migration. Both clusters have their own storage, so
a carry's window is closed before Spark has started to copy the history.
"""

import time

from benchmarks.tables import PAUSE_HEADING, pause_row, publish
from turnout.testing import clusters, operations, traffic

RATE = 500
KEEP = {"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}
SMALLER_LEDGERS = {"managedLedgerMaxSizePerLedgerMbytes": 64, "managedLedgerMinLedgerRolloverTimeMinutes": 0}


def fill(cluster, topic, megabytes):
    client = cluster.client()
    producer, payload = client.create_producer(topic, batching_enabled=False), bytes(2**20)
    for _ in range(megabytes):
        producer.send(payload)
    client.close()


def measure(blue, green, topic, mode):
    """Returns the longest pause with the migration and without, in ms."""
    with traffic(blue, topic, producers=1, subscriptions={}, rate=RATE, hold=False) as history:
        time.sleep(1.5)
        began_s = time.monotonic()
        migration = operations.start(blue, green, topic, mode)
        while blue.admin.get(f"/migrations/{migration}")["movedCount"] == 0:
            time.sleep(0.1)
        history.wait_for_progress()
        ended_s = time.monotonic()
    if problems := history.anomalies() + history.client_errors:
        raise SystemExit(f"the run is void: {problems[:3]}")
    windows = (began_s, ended_s), (2 * began_s - ended_s, began_s)
    return [1000 * history.longest_send_pause_s(*window) for window in windows]


def main():
    rows = []
    for mode, megabytes, rounds in (("carry", 1, 5), ("carry", 1024, 3), ("drain", 1, 5)):
        results = []
        for _ in range(rounds):  # New clusters each time, so that no earlier evacuation is still running.
            with clusters(settings=KEEP | SMALLER_LEDGERS) as (blue, green):
                fill(blue, topic := "persistent://public/default/orders", megabytes)
                results.append(measure(blue, green, topic, mode))
        title = f"{mode.capitalize()}, {megabytes:,} MiB of history, {rounds} runs"
        rows.append(pause_row(title, *zip(*results, strict=True)))
    publish("migration", PAUSE_HEADING, rows)
