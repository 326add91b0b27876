"""A cluster is backed up while it is in use, and is then lost with all of its storage."""

import shutil
import time
from contextlib import ExitStack

import pytest

from tests.moves.backup import assortment
from tests.support.archiving import assert_no_crash, half_written, objects_by_ledger, settings_for
from tests.support.jvm.bookies import BookieCluster
from tests.support.object_stores import contents
from tests.support.switching import ROOT, SLOWLY
from turnout.model.archives import ArchiveKind
from turnout.storage.archive import layout
from turnout.testing import standalone, traffic
from turnout.testing.history_checker import AnomalyKind

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(900)]
CLIENTS = {
    "subscriptions": {"billing": "Exclusive", "shipping": "Key_Shared"},
    "cumulative": ["billing"],
    "readers": 1,
    "schema": True,
    "rate": SLOWLY,
    "crashes": True,
    "deduplication": True,
    "send_timeout_s": 600,
}


class Files:
    def __init__(self):
        self.old, self.new = {}, {}

    def destroy(self):
        """They are in the cluster's own folder."""


class Bookies:
    def __init__(self, request, folder, exits):
        zookeeper, self.new = request.getfixturevalue("zookeeper"), request.getfixturevalue("bookkeeper_settings")
        self._bookies = exits.enter_context(BookieCluster(zookeeper, folder, f"/{folder.parent.name}/ledgers", 1))
        self.old = dict.fromkeys(self.new, 1) | {
            "metadataStoreUrl": zookeeper.fresh_url(),
            "bookkeeperMetadataServiceUri": self._bookies.uri,
        }

    def destroy(self):
        self._bookies.kill()
        shutil.rmtree(self._bookies.folder)
        with self._bookies.zookeeper.client() as client:
            for root in (self._bookies.root, f"/{self.old['metadataStoreUrl'].rpartition('/')[2]}"):
                client.delete(root, recursive=True)


@pytest.fixture
def storage(request, tmp_path):
    with ExitStack() as exits:
        yield Files() if request.param == "files" else Bookies(request, tmp_path / "bookies", exits)


def labels_of(store, stored_id):
    key = layout.LedgerKeys(ArchiveKind.BACKUPS, stored_id).labels
    return b" ".join(layout.decode(store.read(key), layout.LedgerLabels, key).metadata.values())


@pytest.mark.parametrize(
    ("storage", "object_store"),
    [
        ("files", "moto"),
        ("bookies", "folder"),
        pytest.param("files", "folder", marks=pytest.mark.soak),
        pytest.param("bookies", "moto", marks=pytest.mark.soak),
        pytest.param("files", "seaweedfs", marks=pytest.mark.compat),
        pytest.param("bookies", "seaweedfs", marks=pytest.mark.compat),
    ],
    indirect=True,
)
def test_a_new_cluster_goes_on_from_the_second_backup(storage, object_store, new_store, master, commands, tmp_path):
    settings, archive = settings_for(master, 400) | assortment.SETTINGS, new_store("folder")
    with standalone(settings=settings | storage.old) as old, standalone(settings=settings | storage.new) as new:
        topics = assortment.Assortment(old, archive)
        old.admin.put("/persistent/public/default/orders/partitions", 2)
        with traffic(old, "orders", **CLIENTS) as history:
            back_up = ("backup", "--source", old.admin_url, "--to", object_store.url)
            first, earlier = commands.result(*back_up), objects_by_ledger(object_store, ArchiveKind.BACKUPS)
            assert first["copiedLedgers"] == first["ledgers"] == len(earlier)
            commands.result("audit", "--source", old.admin_url, "--save", fingerprint := tmp_path / "fingerprint")
            backup_s = time.monotonic()
            second, later = commands.result(*back_up), objects_by_ledger(object_store, ArchiveKind.BACKUPS)
            added = later.keys() - earlier.keys()
            assert {each: later[each] for each in earlier} == earlier
            assert 0 < second["copiedLedgers"] == len(added) == second["ledgers"] - first["ledgers"]
            assert all(b"orders-partition" in labels_of(object_store, each) for each in added)
            assert half_written(object_store, ArchiveKind.BACKUPS) == []
            backed_up = contents(object_store)

            # Clients now see ids that no backup has, in ledgers of which no backup knows.
            old.admin.put("/namespaces/public/default/unload")
            history.wait_for_progress()
            assert_no_crash(old)
            old.brokers[0].kill()
            storage.destroy()
            for folder in (old.data_dir, archive.path):
                shutil.rmtree(folder)

            restore = ("restore", "--from", object_store.url, "--target", new.admin_url)
            assert commands.result(*restore)["backup"] == second["id"]
            # Clients are let in only now, as they would otherwise create their topics anew.
            new.brokers[0].settings["brokerServicePort"] = old.brokers[0].settings["brokerServicePort"]
            restored_s, history.cluster = time.monotonic(), new
            new.restart()
            commands.result("audit", "--source", new.admin_url, "--against", fingerprint)
            assert commands.result(*restore, "--wait", "--skip-existing")["status"]["state"] == "DONE"
            history.wait_for_progress(10, 120)
            assert contents(object_store) == backed_up
            for key in backed_up:
                object_store.delete(key)
            new.admin.put("/namespaces/public/default/unload")
            history.wait_for_progress()
        assert [each["name"] for each in new.admin.get(ROOT)] == ["default"]
        topics.check(new)

        history.reread()
        at_risk = [
            each.message for each in history.events.sends if backup_s < each.ended_s and each.started_s < restored_s
        ]
        lost = [each for each in history.anomalies() if each.kind is AnomalyKind.LOST]
        assert [each for each in lost if not any(f" lacks {message}," in each.detail for message in at_risk)] == []
        assert [each for each in history.anomalies() if each not in lost] == []
        assert lost
        assert_no_crash(new)
