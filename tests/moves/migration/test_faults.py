"""Blue, green or the Spark job is killed just after each durable step of a migration."""

import shutil

import psutil
import pytest

from tests.moves.migration.conftest import assert_no_crash
from tests.support.breakpoints import enable_breakpoints
from tests.support.peer import Peer, entry, send_frame
from turnout.cluster import paths
from turnout.testing import clusters, operations, traffic, wait_until

SETTINGS = {"brokerDeduplicationEnabled": True, "loadBalancerInFlightServiceUnitStateWaitingTimeInMillis": 1000}
CHECKED = {"crashes": True, "deduplication": True, "rate": 40, "send_timeout_s": 170, "hold": False, "schema": True}
STEPS = {
    "provisioned": (paths.SCOPES, "null"),
    "reserved": (paths.TOPIC_LOCATIONS, '"expected"'),
    "scope claimed": (paths.SCOPES, '"site"'),
    "prepared": (paths.MIGRATIONS, '"MOVE"'),
    "begun": (paths.TOPIC_LOCATIONS, '"away"'),
    "schema copied": (paths.SCHEMAS, ""),
    "synced": (paths.TOPIC_LOCATIONS, '"isSettled":true'),
    "committed": (paths.LOGS, '"stage"'),
    "adopted": (paths.LOGS, '"adopted"'),
    "settled": (paths.TOPIC_LOCATIONS, '"here"'),
    "moved": (paths.MIGRATIONS, '"RENAME"'),
}
IN_EVERY_RUN = {"committed", "adopted"}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def holds(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        yield enable_breakpoints(tmp_path_factory, patch)


@pytest.fixture(scope="module")
def pair(holds, tmp_path_factory):
    storage = {"bookkeeperMetadataServiceUri": f"file://{tmp_path_factory.mktemp('storage')}/ledgers"}
    with clusters(settings=SETTINGS | storage) as running:
        yield running
        assert_no_crash(*running)


def accepts_writes(cluster, topic):
    """Whether it stores a send by itself, and does not refuse it, hold it or send the producer on."""
    peer = Peer(cluster.service_url)
    try:
        peer.write(peer.request("producer", topic=topic, producer_id=0))
        if peer.reply()[0] != "producer_success":
            return False
        peer.write(send_frame(entry("", marker_type=20, producer_name=peer.address)))
        return peer.reply()[0] == "send_receipt"
    finally:
        peer.close()


@pytest.mark.parametrize("victim", ["blue", "green"])
@pytest.mark.parametrize("mode", ["carry", "drain"])
@pytest.mark.parametrize("step", [pytest.param(s, marks=[] if s in IN_EVERY_RUN else pytest.mark.soak) for s in STEPS])
def test_at_most_one_side_takes_writes_and_the_migration_finishes(pair, holds, topic, namespace, step, mode, victim):
    blue, green = pair
    with traffic(blue, topic, watch_cursors=False, **CHECKED) as history:
        holds.hold_after(*STEPS[step])
        migration = operations.start(blue, green, namespace, mode)
        holds.wait_until_held()
        (broker,) = pair[victim].brokers
        broker.kill()
        holds.release()
        survivor = green if victim == "blue" else blue
        survivor_writes = accepts_writes(survivor, topic)
        is_committed = list(STEPS).index(step) >= list(STEPS).index("committed")
        is_adopted = list(STEPS).index(step) >= list(STEPS).index("adopted")
        assert not survivor_writes or (is_adopted if survivor is green else not is_committed)
        broker.start()
        operations.reach(blue, migration)
        history.wait_for_progress()
        assert (accepts_writes(blue, topic), accepts_writes(green, topic)) == (False, True)
    assert history.anomalies() == []
    assert history.receipts == len(history.events.sends)


@pytest.mark.jvm
@pytest.mark.soak
@pytest.mark.timeout(500)
@pytest.mark.parametrize(
    ("victim", "step"),
    [
        ("spark", "listed"),
        ("spark", "copied"),
        ("spark", "promoting"),
        ("green", "copied"),
        ("green", "promoting"),
        ("blue", "copied"),
    ],
)
def test_a_death_during_the_evacuation_loses_nothing(breakpoints, victim, step):
    steps = {
        "listed": (paths.SWITCH, '"BUILD"'),
        "copied": (paths.COPIES, '"digest":"'),
        "promoting": (paths.SWITCH, '"PROMOTE"'),
    }
    small = {"managedLedgerMaxEntriesPerLedger": 10, "managedLedgerMinLedgerRolloverTimeMinutes": 0}
    with clusters(settings=SETTINGS | small) as pair:
        blue, green = pair
        with traffic(blue, "orders", **CHECKED | {"hold": True, "rate": 10}) as history:
            history.wait_for_progress(20)
            breakpoints.hold_after(*steps[step])
            migration = operations.start(blue, green)
            history.cluster = green
            breakpoints.wait_until_held()
            if victim == "spark":
                if step == "listed":
                    breakpoints.release()
                job = wait_until(lambda: psutil.Process(green.brokers[0].pid).children(recursive=True)[1:], 120)
                for process in psutil.Process(green.brokers[0].pid).children() + job:
                    process.kill()
            else:
                pair[victim].brokers[0].kill()
                pair[victim].brokers[0].start()
            if step != "listed":
                breakpoints.release()
            operations.reach(blue, migration, timeout_s=400)
        blue.stop()
        shutil.rmtree(blue.data_dir)
        assert history.reread() == history.receipts
        assert history.anomalies() == []
