"""A backup, a restore and the broker that restores are killed midway, and nothing half-written stays."""

import os
import signal

import pytest
from msgspec.structs import replace

from tests.support.archiving import assert_no_crash, half_written, objects_by_ledger, settings_for
from tests.support.messaging import path
from tests.support.object_stores import Bucket, contents
from tests.support.switching import ledgers, produce, read_all
from turnout.client.admin import AdminClient, AdminError
from turnout.cluster import paths
from turnout.log.backup import RESTORED_FROM
from turnout.model.archives import ArchiveKind
from turnout.pipeline.backup.lock import LockRecord
from turnout.storage.archive import layout
from turnout.testing import clusters, standalone

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(600)]
BACKUPS = ArchiveKind.BACKUPS
SEAWEEDFS = pytest.param("seaweedfs", marks=pytest.mark.compat)
PAYLOADS = [b"%01000d" % number for number in range(90)]


def let_locks_expire(store):
    """That would take three minutes."""
    for key in (key for key in store.sizes() if key.startswith("backups/locks/")):
        store.write(key, layout.encode(replace(layout.decode(store.read(key), LockRecord, key), expires_at_ms=0)))


@pytest.mark.parametrize(
    "object_store", ["moto", pytest.param("folder", marks=pytest.mark.soak), SEAWEEDFS], indirect=True
)
def test_a_killed_backup_is_no_backup_and_the_next_one_finishes(object_store, master, commands):
    at = ("--at", object_store.url)
    with standalone(settings=settings_for(master)) as cluster:
        sent = {topic: produce(cluster, topic, PAYLOADS) for topic in ("kept", "deleted")}
        back_up = ("backup", "--source", cluster.admin_url, "--to", object_store.url)
        if is_bucket := isinstance(object_store, Bucket):
            object_store.front.hang("PUT .*/index")
        with commands.start(*back_up, "--concurrency", 2, *(() if is_bucket else ("--max-rate", "20K"))) as running:
            running.wait_for(lambda: any(key.endswith("-0") for key in object_store.sizes()))
            running.popen.send_signal(signal.SIGSTOP)
            assert half_written(object_store, BACKUPS)
            assert "a backup is running" in commands.failure("backups", "prune", *at, "--keep", 1)
        if is_bucket:
            object_store.front.mend()
        assert commands.result("backups", "list", *at)["backups"] == []
        assert "no finished backup" in commands.failure(
            "restore", "--from", object_store.url, "--target", cluster.admin_url
        )

        cluster.admin.delete(path("deleted"), force=True)
        done = commands.result(*back_up)
        let_locks_expire(object_store)
        assert commands.result("backups", "prune", *at, "--keep", 1)["kept"] == [done["id"]]
        assert half_written(object_store, BACKUPS) == []
        assert len(objects_by_ledger(object_store, BACKUPS)) == done["ledgers"] == 5
        others = {key for key in object_store.sizes() if not key.startswith("backups/ledgers/")}
        assert others == {"backups/identity", *(f"backups/{each}/{done['id']}" for each in ("contents", "manifests"))}
        cluster.admin.delete(path("kept"), force=True)
        commands.result("restore", "--from", object_store.url, "--target", cluster.admin_url)
        assert read_all(cluster, "kept") == sent["kept"]
        assert_no_crash(cluster)


@pytest.mark.parametrize(
    "object_store", ["folder", pytest.param("moto", marks=pytest.mark.soak), SEAWEEDFS], indirect=True
)
def test_a_restore_finishes_after_its_command_and_its_broker_are_killed(
    object_store, master, commands, halfway, breakpoints
):
    with clusters(names=("old", "new"), settings=settings_for(master)) as (old, new):
        sent = produce(old, "t", PAYLOADS)
        done = commands.result("backup", "--source", old.admin_url, "--to", object_store.url)
        backed_up, (broker,) = contents(object_store), new.brokers
        restore = ("restore", "--from", object_store.url, "--target", new.admin_url)

        for record, text in ((paths.RESTORES, done["id"]), (paths.LOGS, RESTORED_FROM)):
            breakpoints.hold_after(record, text)
            with commands.start(*restore):
                breakpoints.wait_until_held()
            broker.kill()
            breakpoints.release()
            broker.start()
        with pytest.raises(AdminError, match=f"is being restored.*--backup {done['id']}"):
            AdminClient(new.admin_url).get(f"{path('t')}/stats")

        halfway.hold_in("BUILD", "PROMOTE")
        waiting = commands.start(*restore, "--wait")
        for phase in ("BUILD", "PROMOTE"):
            halfway.wait_until_held(phase)
            assert read_all(new, "t") == sent
            broker.kill()
            halfway.release(phase)
            broker.start()
        waiting.finish()

        assert [each["state"] for each in new.admin.get("/backups")["restores"]] == ["DONE"]
        assert contents(object_store) == backed_up
        for key in backed_up:
            object_store.delete(key)
        new.restart()
        assert read_all(new, "t") == sent
        listed = {str(each["storedLedgerId"]) for each in ledgers(new, "t") if each["entries"]}
        files = new.data_dir / "ledgers" / "ledgers"
        assert {each for each in os.listdir(files) if (files / each).stat().st_size > 1000} == listed
        assert_no_crash(new)
