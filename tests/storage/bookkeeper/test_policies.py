"""Racks and `persistence`, from the admin API down to the ledger's record."""

import pytest
from click.testing import CliRunner

from tests.storage.bookkeeper.steps import metadata_of
from tests.support.refusals import refusal
from tests.support.switching import internals, on_storage, produce
from turnout.cli import main
from turnout.storage.ledger_storage import Quorum
from turnout.testing import standalone

pytestmark = pytest.mark.jvm
RACKS = "/bookies/racks-info"


def persistence(ensemble, write, ack, **more):
    return {"bookkeeperEnsemble": ensemble, "bookkeeperWriteQuorum": write, "bookkeeperAckQuorum": ack, **more}


def ledgers_of(cluster, bookies, topic):
    async def read(storage):
        return [await metadata_of(storage, each["storedLedgerId"]) for each in internals(cluster, topic)["ledgers"]]

    return on_storage(bookies.uri, read)


def test_a_topics_persistence_outranks_its_namespaces_from_the_next_ledger_on(bookkeeper_settings, bookies):
    with standalone(settings=bookkeeper_settings) as cluster:
        route = "/namespaces/public/default/persistence"
        produce(cluster, "orders", [b"on the defaults"])
        for level, quorum in ((route, (3, 3, 2)), ("/persistent/public/default/orders/persistence", (3, 1, 1))):
            cluster.admin.post(level, persistence(*quorum))
            cluster.admin.put("/persistent/public/default/orders/unload")
            produce(cluster, "orders", [b"more"])
        quorums = [each.quorum for each in ledgers_of(cluster, bookies, "orders")]
        assert quorums == [Quorum(2, 2, 2), Quorum(3, 3, 2), Quorum(3, 1, 1)]
        for bad in (persistence(2, 3, 1), persistence(0, 0, 0)):
            assert refusal(cluster.admin.post, route, bad).status == 400


def test_every_ledger_spans_the_racks_that_were_set(bookkeeper_settings, bookies):
    small = {"managedLedgerMaxEntriesPerLedger": 1, "managedLedgerMinLedgerRolloverTimeMinutes": 0}
    with standalone(settings=bookkeeper_settings | small) as cluster:
        lone, *pair = (bookie.id for bookie in bookies.bookies)
        for bookie in (lone, *pair):
            cluster.admin.post(f"{RACKS}/{bookie}", {"rack": "east"}, group="default")
        flags = f"bookies set-bookie-rack -b {lone} -r west -g other --hostname lone".split()
        assert CliRunner().invoke(main, ["admin", "--admin-url", cluster.admin_url, *flags]).exit_code == 0
        assert cluster.admin.get(RACKS) == {
            "default": {bookie: {"rack": "east"} for bookie in pair},
            "other": {lone: {"rack": "west", "hostname": "lone"}},
        }
        produce(cluster, "orders", [b"one"] * 40)
        assert all(lone in each.segments[0].bookies for each in ledgers_of(cluster, bookies, "orders"))

        cluster.admin.delete(f"{RACKS}/{lone}")
        assert refusal(cluster.admin.get, f"{RACKS}/{lone}").status == 404
        assert refusal(cluster.admin.post, f"{RACKS}/{lone}", {"rack": "/"}).status == 412
