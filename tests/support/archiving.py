"""An operator's steps with archives and backups, and checks of what they leave in an object store."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack

import psutil
import pytest

from tests.support import failpoints
from tests.support.spark_processes import PATIENCE_S, Process, pipeline
from tests.support.switching import ROOT, ledgers, status
from turnout.model.archives import ArchiveKind
from turnout.storage.archive import layout
from turnout.testing import wait_until

OWN_SPARK = "local[2]"
FOR_EVER = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
DEFAULT = "/namespaces/public/default"


def settings_for(master, entries_per_ledger=20):
    return {
        "pipeline.master": master,
        "managedLedgerMaxEntriesPerLedger": entries_per_ledger,
        "managedLedgerMinLedgerRolloverTimeMinutes": 0,
        "managedLedgerOffloadDeletionLagMs": 0,
        "offloadCheckIntervalSeconds": 0.3,
        "bookieClusterSwitch.copyNiceness": 0,  # Other tests would starve it.
        "bookieClusterSwitch.copyConcurrency": 2,
    }


def shared_spark(request):
    request.getfixturevalue("spark")
    return f"sc://127.0.0.1:{request.getfixturevalue('connect_port')}"


@pytest.fixture
def master(request):
    """The shared Spark, unless the test is given SeaweedFS, whose address its executors do not have."""
    given = request.node.callspec.params.values() if hasattr(request.node, "callspec") else ()
    return OWN_SPARK if "seaweedfs" in given else shared_spark(request)


class HalfwayJobs:
    """The test's end of `failpoints/halfway_copy_jobs.py`."""

    def __init__(self, folder):
        self._folder = folder

    def hold_in(self, *phases):
        for phase in phases:
            (self._folder / phase).touch()

    def wait_until_held(self, phase):
        """Returns the job's process."""
        wait_until((reached := self._folder / f"{phase}.reached").exists, 300, f"a job to be held in {phase}")
        return psutil.Process(int(reached.read_text()))

    def release(self, phase):
        (self._folder / phase).unlink()
        (self._folder / f"{phase}.reached").unlink(missing_ok=True)


@pytest.fixture
def halfway(tmp_path_factory, monkeypatch):
    """For brokers that are started afterwards."""
    failpoints.enable(monkeypatch, halfway_copy_jobs=(folder := tmp_path_factory.mktemp("halfway")))
    return HalfwayJobs(folder)


class Commands(ExitStack):
    """Runs `turnout pipeline`. Leaving it kills what is still running."""

    def __init__(self, master, folder):
        super().__init__()
        self._master, self._folder = master, folder

    def result(self, *arguments, status=0):
        return json.loads(self._run([*arguments, "--json"], status).stdout)

    def failure(self, *arguments, **variables):
        """All that it prints."""
        done = self._run(arguments, 1, **variables)
        return done.stdout + done.stderr

    def start(self, *arguments):
        return self.enter_context(Process(self._command(arguments), self._folder / f"{arguments[0]}.log"))

    def _command(self, arguments):
        if {"backup", "audit", "verify"} & set(arguments[:2]):
            return pipeline(*arguments, master=self._master)
        return [sys.executable, "-m", "turnout", "pipeline", *map(str, arguments)]

    def _run(self, arguments, status, **variables):
        options = {"capture_output": True, "text": True, "timeout": PATIENCE_S, "env": os.environ | variables}
        done = subprocess.run(self._command(arguments), check=False, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done


@pytest.fixture
def commands(master, tmp_path):
    with Commands(master, tmp_path) as made:
        yield made


def register_archive(cluster, store, name="cold"):
    cluster.admin.post(f"{ROOT}/{name}", {"metadataServiceUri": store.url, "status": "ARCHIVE"})


def sealed(cluster, topic):
    return ledgers(cluster, topic)[:-1]


def offload(cluster, *topics):
    """Asks for all of their sealed ledgers, and waits until the archive has them."""
    paths = [f"/persistent/public/default/{topic}/offload" for topic in topics]
    for topic, path in zip(topics, paths, strict=True):
        cluster.admin.put(path, {"ledgerId": ledgers(cluster, topic)[-1]["ledgerId"], "entryId": 0})
    for path in paths:
        ended = wait_until(lambda path=path: (now := cluster.admin.get(path))["status"] != "RUNNING" and now, 150)
        assert (ended["status"], ended["lastError"]) == ("SUCCESS", "")


def old_copies(cluster):
    return cluster.admin.post(f"{ROOT}/cleanup", {"dryRun": True})["targets"]


def wait_until_only_in_archive(cluster, *topics):
    def is_done():
        listed = [each for topic in topics for each in sealed(cluster, topic)]
        return listed and all(each["offloaded"] for each in listed) and not old_copies(cluster)

    try:
        wait_until(is_done, 150)
    except TimeoutError:
        pytest.fail(f"not all ledgers were offloaded: {status(cluster)}")


def objects_by_ledger(store, kind=ArchiveKind.ARCHIVE):
    found = defaultdict(dict)
    for key, size_bytes in store.sizes().items():
        if key.startswith(layout.ledgers_folder(kind)):
            found[layout.ledger_id_in(key)][key] = size_bytes
    return dict(found)


def wait_until_it_holds_only(store, stored_ids):
    wait_until(lambda: objects_by_ledger(store).keys() == set(stored_ids), 60, "unused objects to be deleted")
    assert half_written(store) == []


def segment_of(store, stored_id, kind=ArchiveKind.ARCHIVE):
    return next(key for key in objects_by_ledger(store, kind)[stored_id] if key.endswith("-0"))


def flipped(data):
    """With one wrong bit, in the middle."""
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def half_written(store, kind=ArchiveKind.ARCHIVE):
    """The objects of ledgers that have no index, and those that their ledger's index does not name."""
    found = []
    for stored_id, sizes in objects_by_ledger(store, kind).items():
        keys, whole = layout.LedgerKeys(kind, stored_id), set()
        if keys.index in sizes:
            index = layout.decode(store.read(keys.index), layout.ArchivedLedger, keys.index)
            whole = {keys.labels, keys.index, *keys.segment_sizes(index)}
        found += sizes.keys() ^ whole
    return found


def assert_no_crash(*running):
    assert not [broker.log() for cluster in running for broker in cluster.brokers if "Traceback" in broker.log()]
