"""An offline takeover of topics that Apache Pulsar has written in transactions."""

import subprocess
import sys
from pathlib import Path

import pulsar
import pytest

from tests.support.jvm.process import Jvm
from tests.support.refusals import conflict
from tests.support.switching import produce, read_all
from tests.takeover.checking import run_broker, wait_until_pulsar_is_gone
from turnout.client.admin import AdminClient
from turnout.testing import standalone

pytestmark = [pytest.mark.jvm, pytest.mark.compat, pytest.mark.timeout(600)]

TOPICS = ("aborted", "committed", "open", "unwanted")


@pytest.mark.parametrize(
    ("is_segmented", "snapshot_ms"),
    [(False, 1), (False, 10**6), (True, 1)],
    ids=["in the snapshot", "after the snapshot", "in a segmented snapshot"],
)
def test_a_topic_with_uncommitted_messages_is_refused_until_it_is_forced(
    apache_pulsar, zookeeper, tmp_path, is_segmented, snapshot_ms
):
    apache_pulsar.settings |= {
        "transactionCoordinatorEnabled": True,
        "transactionBufferSegmentedSnapshotEnabled": is_segmented,
        "transactionBufferSnapshotMaxTransactionCount": snapshot_ms,
        "transactionBufferSnapshotMinTimeInMillis": max(50, snapshot_ms),
    }
    admin = AdminClient(apache_pulsar.start().admin_url)
    for name in TOPICS:
        admin.put(f"/persistent/public/default/{name}/subscription/keep", {"ledgerId": -1, "entryId": -1})
    Jvm(
        tmp_path / "java", "pulsar", Path(__file__).with_name("Transaction.java"), apache_pulsar.service_url, *TOPICS
    ).run()
    apache_pulsar.kill()
    wait_until_pulsar_is_gone(zookeeper, apache_pulsar)

    report = run_broker(tmp_path, apache_pulsar.settings, "--check")[1]
    refused = [name for name in TOPICS if f"/{name}: was written in transactions, and is not served" in report]
    assert refused == ["aborted", "open", "unwanted"]
    with standalone(settings=apache_pulsar.settings) as cluster:
        assert [value for _, value in read_all(cluster, "committed")] == [b"in a transaction"]
        assert "nothing to force" in conflict(cluster.admin.post, "/takeover/force", {"topic": "committed"})
        for name in refused:
            with pytest.raises(pulsar.NotAllowedError):
                cluster.client().subscribe(name, "keep")
            assert "takeover force" in conflict(cluster.admin.get, f"/persistent/public/default/{name}/stats")

        cluster.admin.delete("/persistent/public/default/unwanted")
        assert produce(cluster, "unwanted", [b"anew"]) == read_all(cluster, "unwanted")
        force = ["admin", "--admin-url", cluster.admin_url, "takeover", "force", "--topic", "aborted"]
        subprocess.run([sys.executable, "-m", "turnout", *force], check=True)
        cluster.restart()
        assert [value for _, value in read_all(cluster, "aborted")] == [b"in a transaction"]
        conflict(cluster.admin.get, "/persistent/public/default/open/stats")
