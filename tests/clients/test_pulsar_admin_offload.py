"""Apache Pulsar's own `pulsar-admin` sets offload policies, and offloads a topic."""

import json

import pytest

from tests.support.jvm.process import Jvm
from tests.support.messaging import publish, stored
from turnout.testing import standalone

pytestmark = [pytest.mark.jvm, pytest.mark.compat, pytest.mark.timeout(600)]

TOPIC = "persistent://public/default/orders"
SMALL_LEDGERS = {"managedLedgerMaxEntriesPerLedger": 2, "managedLedgerMinLedgerRolloverTimeMinutes": 0}


def test_pulsar_admin_drives_offload(tmp_path):
    def run(line):
        tool = Jvm(tmp_path / "java", "tools", "org.apache.pulsar.admin.cli.PulsarAdminTool", config, *line.split())
        tool.log.unlink(missing_ok=True)
        return tool.run()

    def shown(line):
        return json.loads((text := run(line))[text.index("{") :])

    with standalone(
        settings=SMALL_LEDGERS | {"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}
    ) as cluster:
        (config := tmp_path / "client.conf").write_text(f"webServiceUrl={cluster.admin_url}\n")
        archive = f"file://{tmp_path}/cold"
        cluster.admin.post("/bookie-clusters/cold", {"metadataServiceUri": archive, "status": "ARCHIVE"})
        publish(cluster.client(), TOPIC, "abcde")

        run(f"namespaces set-offload-policies public/default -d aws-s3 -r eu -b {archive} -orp tiered-storage-first")
        run("namespaces set-offload-threshold public/default -s 1G -t 2d")
        run("namespaces set-offload-deletion-lag public/default -l 10m")
        assert "offloadThresholdInSeconds: 172800" in run("namespaces get-offload-threshold public/default")
        assert "10 minute(s)" in run("namespaces get-offload-deletion-lag public/default")
        assert shown("namespaces get-offload-policies public/default")["s3ManagedLedgerOffloadBucket"] == archive
        run(f"topicPolicies set-offload-policies {TOPIC} -d filesystem -t 4096")
        applied = shown(f"topicPolicies get-offload-policies {TOPIC} -ap")
        assert applied["managedLedgerOffloadThresholdInBytes"] == 4096
        assert applied["managedLedgerOffloadDeletionLagInMillis"] == 600_000
        with pytest.raises(RuntimeError, match="Turnout stores no credentials"):
            run(f"topicPolicies set-offload-policies {TOPIC} -d aws-s3 -r eu -b {archive} -i me -s hunter2")

        assert "Offload triggered" in run(f"topics offload {TOPIC} -s 0")
        assert "Offload was a success" in run(f"topics offload-status {TOPIC} -w")
        assert [each["offloaded"] for each in shown(f"topics stats-internal {TOPIC}")["ledgers"]] == [True, True, False]
        assert stored(cluster.client(), TOPIC) == list("abcde")

        run(f"topicPolicies remove-offload-policies {TOPIC}")
        run("namespaces clear-offload-deletion-lag public/default")
        run("namespaces remove-offload-policies public/default")
        assert cluster.admin.get("/namespaces/public/default/offloadPolicies") is None
