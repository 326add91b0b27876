"""A data folder that is copied, moved or restored, while its original may still run."""

import asyncio
import shutil

import pytest
from click.testing import CliRunner

from tests.support.messaging import numbers, path, publish, receive, subscribe, texts
from tests.support.refusals import refusal
from tests.support.switching import ROOT, SMALL_LEDGERS, ledgers, register, run, wait_until_deleted
from turnout.cli import main
from turnout.cluster import paths
from turnout.metadata.sqlite.store import SqliteMetadataStore
from turnout.metadata.store import Delete, Put
from turnout.net.urls import local_url
from turnout.testing import clusters, operations, standalone, wait_until

pytestmark = pytest.mark.slow
SENT = numbers(50)
AGES = pytest.mark.parametrize("is_recorded", [True, False], ids=["recorded", "from a release that recorded no place"])


def commit(folder, *operations):
    async def write():
        store = await SqliteMetadataStore.open(folder / "metadata.db")
        await store.commit(*operations)
        await store.close()

    asyncio.run(write())


def serving(folder, **options):
    return standalone(data_dir=folder, settings=SMALL_LEDGERS | options.pop("settings", {}), **options)


def write_original(folder, ssd, is_recorded=True):
    """Switches to `ssd`, and leaves a backlog there. Returns its ledgers."""
    with serving(folder) as cluster:
        register(cluster, "ssd", local_url(ssd, "file"))
        run(cluster, "switch", target="ssd", advanceIds=True)
        subscribe(cluster.client(), "orders").close()
        publish(cluster.client(), "orders", SENT)
        stored_ids = [each["storedLedgerId"] for each in ledgers(cluster, "orders")]
    if not is_recorded:
        commit(folder, Delete("/turnout/data-folder"))
    return stored_ids


def copy_of(folder, to):
    return shutil.copytree(folder, to, symlinks=True, ignore=shutil.ignore_patterns("*-leases"))


def consume_all(cluster):
    consumer = subscribe(cluster.client(), "orders")
    messages = receive(consumer, len(SENT))
    consumer.acknowledge_cumulative(messages[-1])
    consumer.close()
    return texts(messages)


def withheld(cluster):
    return [each["name"] for each in cluster.admin.get(ROOT) if each.get("withheld")]


def files(folder):
    return {each: (each.stat().st_mtime_ns, each.is_file() and each.read_bytes()) for each in folder.rglob("*")}


def command(cluster, *words):
    return CliRunner().invoke(main, ["admin", "--admin-url", cluster.admin_url, "bookie-clusters", *words])


@AGES
def test_a_copy_consumes_from_its_own_storage_and_the_original_keeps_its_messages(tmp_path, is_recorded):
    stored_ids = write_original(data := tmp_path / "data", data / "disks" / "ssd", is_recorded)
    backup = copy_of(data, tmp_path / "backup")
    with serving(data) as original, serving(backup, brokers=2) as copy:
        assert consume_all(copy) == SENT
        assert [each["metadataServiceUri"] for each in copy.admin.get(ROOT)] == [
            local_url(backup / name, "file") for name in ("ledgers", "disks/ssd")
        ]
        wait_until_deleted(local_url(backup / "disks" / "ssd", "file"), stored_ids[:2])
        assert (consume_all(original), withheld(original), withheld(copy)) == (SENT, [], [])


@AGES
@pytest.mark.parametrize("is_linked", [False, True], ids=["outside", "behind a link"])
def test_a_copy_leaves_other_storage_alone_until_it_is_handed_over(tmp_path, is_recorded, is_linked):
    (data := tmp_path / "data").mkdir()
    (ssd := tmp_path / "ssd").mkdir()
    if is_linked:
        (data / "ssd").symlink_to(ssd)
    stored_ids = write_original(data, data / "ssd" if is_linked else ssd, is_recorded)
    backup, before = copy_of(data, tmp_path / "backup"), files(ssd)
    with serving(backup, brokers=2) as copy:
        status, reason = refusal(copy.admin.get, f"{path('orders')}/stats")
        assert (status, f"a copy of {data}" in reason, "hand-over --name ssd" in reason) == (503, True, True)
        assert reason in command(copy, "list").output
        assert (withheld(copy), files(ssd)) == (["ssd"], before)

        with serving(data) as original:
            assert withheld(original) == []
            assert "a broker is running on the original" in command(copy, "hand-over", "--name", "ssd").output
        assert command(copy, "hand-over", "--name", "ssd").exit_code == 0
        copy.restart()
        assert (consume_all(copy), withheld(copy)) == (SENT, [])
        wait_until_deleted(local_url(ssd, "file"), stored_ids[:2])


def test_a_copy_of_a_copy_is_not_handed_the_storage_of_a_broker_that_runs(tmp_path):
    write_original(data := tmp_path / "data", tmp_path / "ssd")
    with serving(first := copy_of(data, tmp_path / "first")):
        pass
    with serving(data), serving(copy_of(first, tmp_path / "second")) as second:
        assert f"a broker is running on the original, {data}" in command(second, "hand-over", "--name", "ssd").output
        assert withheld(second) == ["ssd"]


def test_a_copy_can_be_given_a_copy_of_the_other_storage_and_its_queued_deletions_wait_for_that(tmp_path):
    stored_ids = write_original(data := tmp_path / "data", ssd := tmp_path / "ssd")
    backup, spare = copy_of(data, tmp_path / "backup"), local_url(copy_of(ssd, tmp_path / "spare"), "file")
    commit(backup, Put(f"{paths.DELETION_QUEUE}/ssd:{stored_ids[0]}", b'{"format": 1}'))
    with serving(data) as original, serving(backup) as copy:
        wait_until(lambda: "cannot delete unused ledgers yet" in copy.brokers[0].log())
        wrong = {"metadataServiceUri": local_url(backup / "ledgers", "file")}
        assert refusal(copy.admin.post, f"{ROOT}/ssd/hand-over", wrong).status == 400
        assert command(copy, "hand-over", "--name", "ssd", "--uri", spare).exit_code == 0
        wait_until_deleted(spare, stored_ids[:1])
        assert "is in use at" in refusal(original.admin.post, f"{ROOT}/ssd/hand-over", {"metadataServiceUri": spare})[1]
        assert consume_all(original) == SENT


def test_a_copy_can_leave_the_other_storage_by_force_and_lends_it_to_no_one(tmp_path):
    write_original(data := tmp_path / "data", ssd := tmp_path / "ssd")
    backup, before = copy_of(data, tmp_path / "backup"), files(ssd)
    with serving(backup) as copy, clusters(names=["green"]) as (green,):
        assert "is withheld" in refusal(operations.start, copy, green).reason
        run(copy, "switch", target="default", force=True)
        publish(copy.client(), "orders", ["new"])
        copy.admin.delete(path("orders"), force=True)
        copy.admin.post(f"{ROOT}/cleanup", {"force": True})
        copy.admin.delete(f"{ROOT}/ssd")
    assert files(ssd) == before


@pytest.mark.parametrize("storage", ["data/ssd", "ssd"])
def test_a_folder_that_is_renamed_or_reached_by_a_link_keeps_all_its_storage(tmp_path, storage):
    write_original(tmp_path / "data", tmp_path / storage)
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    (tmp_path / "link").symlink_to(moved)
    with serving(tmp_path / "link") as cluster:
        assert texts(receive(subscribe(cluster.client(), "orders"), len(SENT))) == SENT
    with serving(moved) as cluster:
        (tmp_path / "link").unlink()
        assert (consume_all(cluster), withheld(cluster)) == (SENT, [])


def test_a_restore_over_the_same_path_is_a_copy(tmp_path):
    write_original(data := tmp_path / "data", tmp_path / "ssd")
    copy_of(data.rename(tmp_path / "aside"), data)
    with serving(data) as restored, serving(tmp_path / "aside") as original:
        assert (withheld(restored), withheld(original)) == (["ssd"], [])
        assert consume_all(original) == SENT


def test_a_backup_of_outside_storage_does_not_make_an_unmoved_folder_a_copy(tmp_path):
    write_original(data := tmp_path / "data", ssd := tmp_path / "ssd", is_recorded=False)
    copy_of(ssd, data / "ssd")
    with serving(data) as cluster:
        assert cluster.admin.get(f"{ROOT}/ssd")["metadataServiceUri"] == local_url(ssd, "file")
        assert consume_all(cluster) == SENT


@AGES
def test_storage_that_the_settings_name_at_a_new_place_is_the_copys_own(tmp_path, is_recorded):
    def at(name):
        storage = {"bookkeeperMetadataServiceUri": local_url(tmp_path / name / "ledgers", "file")}
        return serving(tmp_path / name / "metadata", settings=storage)

    with at("original") as original:
        register(original, "ssd", local_url(tmp_path / "ssd", "file"))
        subscribe(original.client(), "orders").close()
        publish(original.client(), "orders", SENT)
    if not is_recorded:
        commit(tmp_path / "original" / "metadata", Delete("/turnout/data-folder"))
    copy_of(tmp_path / "original", tmp_path / "copy")
    with at("copy") as copy:
        assert (consume_all(copy), withheld(copy)) == (SENT, ["ssd"])


def test_a_copy_does_not_drive_its_originals_migration_until_it_is_told_to(tmp_path):
    with clusters(names=["green"]) as (green,):
        with serving(data := tmp_path / "data") as original:
            subscribe(original.client(), "orders").close()
            publish(original.client(), "orders", SENT)
            operations.reach(original, migration := operations.start(original, green, "public", "drain"), "DRAIN")
        with serving(copy_of(data, tmp_path / "backup")) as copy:
            copy.admin.post(f"/migrations/{migration}/force", {"subscription": "sub"})
            assert "migrations are on hold" in refusal(operations.start, copy, green, "public", "drain").reason
            wait_until(lambda: "migrations are on hold" in str(copy.admin.get(f"/migrations/{migration}")))
            assert copy.admin.get(f"/migrations/{migration}")["phase"] == "DRAIN"
            copy.admin.post(f"{ROOT}/default/hand-over")
            operations.reach(copy, migration)


def test_a_copy_does_not_carry_topics_to_a_cluster_that_uses_its_originals_storage(tmp_path):
    with serving(data := tmp_path / "data") as original:
        publish(original.client(), "orders", SENT)
    with serving(copy_of(data, tmp_path / "backup")) as copy, clusters(names=["green"]) as (green,):
        register(green, "lent", local_url(data / "ledgers", "file"))
        assert "are copies of one folder" in refusal(operations.start, copy, green).reason
