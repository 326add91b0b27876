"""The longest send pause when a bundle goes from Apache Pulsar to Turnout and back, under each load manager.

The peer is Pulsar's own unload of the same bundle to its other broker, in the same round.
"""

import tempfile
import time
from pathlib import Path

from benchmarks.runs import require
from benchmarks.tables import compared, publish, spread
from tests.support.joined_site import JoinedSite
from tests.support.jvm.bookies import BookieCluster
from tests.support.jvm.zookeeper import ZooKeeper
from turnout.testing import client_pauses, traffic

ROUNDS = 15
WARM_UP_ROUNDS = 3
SETTLE_S = 1.5
NAMESPACE = "public/shop"
TOPIC = f"{NAMESPACE}/orders"


def measure(zookeeper, bookies, folder, load_manager, partitions):
    """Returns each kind of move's pauses, in milliseconds."""
    settings = {"defaultNumberOfNamespaceBundles": 1, "brokerDeduplicationEnabled": True}
    with JoinedSite(zookeeper, bookies, folder, load_manager, settings=settings, full_speed=True) as site:
        site.start_pulsar().admin.put(f"/namespaces/{NAMESPACE}", {"replication_clusters": ["east"]})
        if partitions:
            site.admin.put(f"/persistent/{TOPIC}/partitions", partitions)
        site.join()

        def unload():
            owner = site.owner_of(f"{TOPIC}-partition-0" if partitions else TOPIC)
            other = next(each for each in site.pulsars if each is not owner)
            site.pulsar_admin.put(f"/namespaces/{NAMESPACE}/0x00000000_0xffffffff/unload", destinationBroker=other.id)

        def command(path):
            return lambda: site.turnout.admin.post(path, {"scope": NAMESPACE})

        moves = {"unload": unload, "take": command("/takeover"), "give back": command("/takeover/give-back")}
        windows = {name: [] for name in moves}
        options = {"producers": 1, "rate": 300, "keys": 1000, "watch_cursors": False, "deduplication": True}
        with traffic(site, TOPIC, **options) as history:
            # Pulsar drops sends of a Python producer that reconnects before its first receipt on a partition.
            history.wait_for_progress(300)
            for _ in range(WARM_UP_ROUNDS + ROUNDS):
                for name, move in moves.items():
                    began_s = time.monotonic()
                    move()
                    time.sleep(SETTLE_S)
                    site.wait_until_served_by("turnout" if name == "take" else "pulsar", NAMESPACE)
                    history.wait_for_progress(5 * max(1, partitions))
                    windows[name].append((began_s, time.monotonic()))
        require(not (problems := history.anomalies() + history.events.errors), problems[:3])
    spans = [(send.started_s, send.ended_s) for send in history.events.sends]
    return {
        name: [1000 * client_pauses.longest_s(spans, *window) for window in each[WARM_UP_ROUNDS:]]
        for name, each in windows.items()
    }


def main():
    rows = []
    with (
        tempfile.TemporaryDirectory(prefix="turnout-joining-") as folder,
        ZooKeeper(Path(folder, "zookeeper")) as zookeeper,
        BookieCluster(zookeeper, Path(folder, "bookies"), count=2, full_speed=True) as bookies,
    ):
        for load_manager in ("modular", "extensible"):
            for partitions in (0, 16):
                pauses = measure(
                    zookeeper, bookies, Path(folder, f"{load_manager}-{partitions}"), load_manager, partitions
                )
                cells = [load_manager.capitalize(), str(max(1, partitions)), spread(pauses["unload"])]
                for name in ("take", "give back"):
                    ours, _, share = compared(pauses[name], pauses["unload"], more_is_better=False)
                    cells += [ours, share]
                rows.append(cells)
    heading = (
        "Load manager",
        "Topics",
        "Pulsar's own unload, ms",
        "To Turnout, ms",
        "Ratio",
        "Back to Pulsar, ms",
        "Ratio",
    )
    publish("joining", heading, rows)
