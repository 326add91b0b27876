"""Copies and sources that go bad in the middle of a move."""

import asyncio

import pytest

from tests.support.refusals import refusal
from tests.support.switching import (
    ROOT,
    SLOWLY,
    addresses,
    assert_untroubled,
    homes,
    ledgers,
    produce,
    read_all,
    register,
    run,
    settle,
    status,
    stored_ledgers,
)
from turnout.model.copy_job import LedgerCopy, StorageLocation
from turnout.pipeline.copy.task import copy_ledgers
from turnout.storage.backends import open_storage
from turnout.storage.ledger_storage import Quorum
from turnout.testing import standalone, wait_until
from turnout.testing.operations import metric
from turnout.testing.traffic_run import traffic


def failures(ended):
    return {each["ledgerId"]: each["reason"] for each in ended["failedLedgers"]}


@pytest.mark.jvm
@pytest.mark.timeout(600)
@pytest.mark.soak
def test_a_damaged_copy_is_never_promoted_and_its_source_is_never_deleted(site, faults):
    with standalone(settings=site.settings | {"managedLedgerCacheSizeMB": 0}) as cluster:
        post = cluster.admin.post
        register(cluster, "nvme", site.uri("nvme"))
        with traffic(cluster, "orders", rate=SLOWLY) as history:
            wait_until(lambda: len(ledgers(cluster, "orders")) > 4)
            flipped, lost, lost_later, sound = first = list(addresses(cluster, "orders"))[:4]
            run(cluster, "switch", target="nvme", advanceIds=True)
            faults.begin("in-PROMOTE")
            post(f"{ROOT}/evacuate", {"source": "default"})
            faults.wait_until_reached("in-PROMOTE")
            site.damage("nvme", flipped)
            site.lose("nvme", lost)
            faults.end("in-PROMOTE")

            assert set(reasons := failures(settle(cluster))) == {flipped, lost}
            assert all("its copy is damaged" in reason for reason in reasons.values()), reasons
            assert [addresses(cluster, "orders")[each][0] for each in first] == ["default", "default", "nvme", "nvme"]

            site.lose("nvme", lost_later)
            faults.begin("in-PROMOTE")
            assert history.reread() > 80, "the old copy stands in for a live one that does not read"
            faults.wait_until_reached("in-PROMOTE")
            assert [each["storedLedgerId"] for each in status(cluster)["failedReads"]] == [lost_later]
            assert metric(cluster, "turnout_storage_cluster_failed_reads", '"nvme"') == 1
            assert "in PROMOTE" in refusal(cluster.admin.delete, f"{ROOT}/default").reason
            assert list(stored_ledgers(site.uri("default"), first)) == first
            faults.end("in-PROMOTE")

            assert not failures(settle(cluster)), "the repair also tries the ledgers that had failed"
            wait_until(lambda: not status(cluster)["failedReads"])
            assert addresses(cluster, "orders")[sound] == ("nvme", sound)
            assert homes(cluster, "orders") == {"nvme"}
            assert addresses(cluster, "orders")[flipped][1] != flipped, "an id was created twice"
            assert post(f"{ROOT}/cleanup", {"force": True})["phase"] == "DONE"
            site.destroy("default")
        assert_untroubled(history)


def test_a_source_that_is_lost_fails_its_move_and_holds_consumers_until_it_is_skipped(site):
    with standalone(settings=site.settings | {"managedLedgerCacheSizeMB": 0}) as cluster:
        post, skip = cluster.admin.post, f"{ROOT}/skip"
        produce(cluster, "orders", [b"lost"] * 20)
        register(cluster, "ssd", site.uri("ssd"))
        run(cluster, "switch", target="ssd", remapIds=True)
        later = produce(cluster, "orders", [b"later"] * 30)
        lost, readable, last = addresses(cluster, "orders")
        site.lose("default", lost)
        cluster.restart()
        consumer = cluster.client().subscribe("orders", "keep")

        (shown,) = wait_until(lambda: status(cluster)["unreadableLedgers"])
        assert (shown["ledgerId"], shown["bookieCluster"], shown["endUnknown"]) == (lost, "default", False)
        post(f"{ROOT}/evacuate", {"source": "default"})
        assert set(failures(settle(cluster))) == {lost}
        assert post(f"{ROOT}/cleanup", {"force": True})["phase"] == "DONE_WITH_FAILURES"
        for body, code, cause in [
            ({"topic": "orders", "ledgerId": readable}, 409, "it can be read"),
            ({"topic": "orders", "ledgerId": max(addresses(cluster, "orders"))}, 409, "the topic's last"),
            ({"topic": "orders", "ledgerId": last + 1000}, 404, "lists no ledger"),
            ({"topic": "invoices", "ledgerId": lost}, 404, "lists no ledger"),
            ({"topic": "orders", "ledgerId": -1}, 400, "ledgerId"),
            ({"topic": "orders"}, 400, "ledgerId"),
        ]:
            answer, reason = refusal(post, skip, body)
            assert (answer, cause in reason) == (code, True), reason

        post(skip, {"topic": "orders", "ledgerId": lost})

        assert [consumer.receive(30_000).data() for _ in later] == [b"later"] * 30
        assert read_all(cluster, "orders") == later
        wait_until(lambda: not status(cluster)["unreadableLedgers"])
        assert (status(cluster)["phase"], status(cluster)["failedLedgers"]) == ("DONE", [])
        cluster.admin.delete(f"{ROOT}/default")


async def test_a_copy_of_the_right_length_with_other_content_fails_both_checks(folders):
    async def holding(name, entries):
        async def groups():
            yield entries

        storage = await open_storage(folders.uri(name), may_create=True)
        await storage.create_copy(7, {}, Quorum(1, 1, 1))
        await storage.write_copy(7, groups())
        await storage.close()
        return StorageLocation(folders.uri(name), storage.identity)

    source, twin, stranger = await asyncio.gather(
        holding("source", [b"ab", b"c"]), holding("twin", [b"ab", b"c"]), holding("stranger", [b"a", b"bc"])
    )
    (built,) = await copy_ledgers(source, twin, [LedgerCopy(7, 7, 2, 3)], None)
    check = [LedgerCopy(7, 7, 2, 3, built.digest)]

    assert await copy_ledgers(None, twin, check, None) == [built]
    for origin in (source, None):
        (outcome,) = await copy_ledgers(origin, stranger, check, None)
        assert (outcome.digest, outcome.is_corrupt) == (None, True)
