"""What `turnout admin backups` and the metrics show of backups and restores."""

import math
import subprocess
import time

import pytest
from click.testing import CliRunner

from tests.support.messaging import publish
from tests.support.metrics import metric
from tests.support.spark_processes import pipeline
from turnout.cli import main
from turnout.testing import standalone, wait_until


def finished(backup, scope, hours_ago, missing=0):
    """What `turnout pipeline backup` tells the cluster at its end."""
    started_ms = int((time.time() - hours_ago * 3600) * 1000)
    times = {"startedAtMs": started_ms, "finishedAtMs": started_ms + 1}
    amounts = {"topics": 3, "bytes": 2048, "missingTopics": missing}
    return {"id": backup, "scope": scope, "location": "file:///vault", **times, **amounts}


def test_the_age_is_that_of_the_last_complete_backup_until_it_is_forgotten(admin, cluster):
    assert "No backup" in admin("backups status")[0]
    cluster.admin.post("/backups/finished", finished("20270101T000000Z-0a0a0a", "", 30))
    cluster.admin.post("/backups/finished", finished("20270102T000000Z-0b0b0b", "", 1, missing=2))
    cluster.admin.post("/backups/finished", finished("20270102T000000Z-0c0c0c", "acme", 1, missing=1))

    assert [" ".join(line.split()) for line in admin("backups status")[1:]] == [
        "(everything) file:///vault 30 h ago 20270102T000000Z-0b0b0b 3 2 2.0 KiB",
        "acme file:///vault never 20270102T000000Z-0c0c0c 3 1 2.0 KiB",
    ]
    assert metric(cluster, "turnout_backup_age_seconds") == [pytest.approx(30 * 3600, abs=180), math.inf]
    assert metric(cluster, "turnout_backup_missing_topics") == [2, 1]

    admin("backups forget --at file:///vault/")
    assert metric(cluster, "turnout_backup_age_seconds") == [math.inf]
    assert "knows of no backup" in admin.fails("backups forget --at file:///vault")
    assert "hunter2" not in admin.fails("backups forget --at s3://me:hunter2@vault", 2)
    admin("backups forget --at file:///vault --scope acme")
    assert admin.json("backups status")["backups"] == []
    assert "no restore from that location" in admin.fails("backups abandon-restore --from file:///vault")
    assert admin.untried("backups") == set()


@pytest.mark.jvm
@pytest.mark.soak
def test_a_restore_is_shown_until_it_is_done(admin_at, tmp_path):
    vault = f"file://{tmp_path}/vault"
    with standalone() as lost, standalone() as new:
        lost.admin.put("/persistent/public/default/orders/subscription/keep")
        publish(lost.client(), "orders", "abc")
        # In this process the command would start, and then stop, the only Spark that the other tests can have.
        subprocess.run(pipeline("backup", "--source", lost.admin_url, "--to", vault), check=True)
        assert metric(lost, "turnout_backup_missing_topics") == [0]
        restored = CliRunner().invoke(main, ["pipeline", "restore", "--from", vault, "--target", new.admin_url])
        assert restored.exit_code == 0, restored.output
        wait_until(lambda: admin_at(new.admin_url)("backups status")[-2].endswith(f"from {vault}: DONE"), 120)
        assert admin_at(new.admin_url)("backups status")[-1] == "  The cluster no longer needs the backup."
        assert metric(new, "turnout_restore_state", state="DONE") == [1]
        assert metric(new, "turnout_restore_state", state="COPYING") == metric(new, "turnout_restore_bytes_left") == [0]
