"""Copies take the quorums in force where they go, and no move starts that could not meet them."""

import pytest
from pulsar.schema import StringSchema

from tests.storage.bookkeeper.test_policies import persistence
from tests.support.refusals import refusal
from tests.support.switching import ROOT, SMALL_LEDGERS, internals, produce, read_all, register, run, stored_ledgers
from turnout.storage.ledger_storage import Quorum
from turnout.testing import clusters, operations, standalone

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(500)]
NAMESPACE, ORDERS = "/namespaces/public/default", "/persistent/public/default/orders"
WORDS = [f"word {number}" for number in range(30)]


def defaults(ensemble, write, ack):
    keys = ("EnsembleSize", "WriteQuorum", "AckQuorum")
    return SMALL_LEDGERS | {f"managedLedgerDefault{k}": v for k, v in zip(keys, (ensemble, write, ack), strict=True)}


def quorums(cluster, bookies, topic, kind="ledgers"):
    ids = [each["storedLedgerId"] for each in internals(cluster, topic)[kind]]
    found = stored_ledgers(bookies.uri, ids)
    return {found[each][0].quorum for each in ids}


def test_an_evacuation_copies_at_each_topics_policy_and_schemas_at_the_default(bookies):
    with standalone(settings=defaults(1, 1, 1)) as cluster:
        sent = {topic: produce(cluster, topic, WORDS, schema=StringSchema()) for topic in ("orders", "plain")}
        cluster.brokers[0].settings |= defaults(2, 2, 2)
        cluster.restart()
        register(cluster, "bookies", bookies.uri)
        cluster.admin.post(f"{ORDERS}/persistence", persistence(4, 3, 2))
        assert (
            "policy of persistent://public/default/orders"
            in cluster.admin.get(f"{ROOT}/precheck/bookies")["problems"][0]
        )
        cluster.admin.post(f"{ORDERS}/persistence", persistence(3, 3, 2))
        run(cluster, "switch", target="bookies", remapIds=True)

        cluster.admin.post(f"{NAMESPACE}/persistence", persistence(4, 3, 2))
        status, reason = refusal(cluster.admin.post, f"{ROOT}/evacuate", {"source": "default"})
        assert (status, "policy of public/default: a ledger needs 4 writable bookies" in reason) == (409, True)
        cluster.admin.delete(f"{NAMESPACE}/persistence")
        run(cluster, "evacuate", source="default")

        assert quorums(cluster, bookies, "orders") == {Quorum(3, 3, 2)}
        assert quorums(cluster, bookies, "plain") == {Quorum(2, 2, 2)}
        assert quorums(cluster, bookies, "orders", "schemaLedgers") == {Quorum(2, 2, 2)}
        assert {topic: read_all(cluster, topic, schema=StringSchema()) for topic in sent} == sent


def test_history_is_carried_to_fewer_bookies_and_the_plan_names_what_they_cannot_meet(bookies, other_bookies):
    def site(name, storage, *quorum):
        return clusters(names=[name], settings=defaults(*quorum) | {"bookkeeperMetadataServiceUri": storage.uri})

    def blockers(scope="public/default"):
        request = {"targetAdminUrl": green.admin_url, "scope": scope, "dryRun": True}
        carry, drain = (blue.admin.post("/migrations", request | {"mode": m})["blockers"] for m in ("carry", "drain"))
        assert carry == drain
        return " ".join(carry)

    with site("blue", bookies, 3, 3, 2) as (blue,), site("green", other_bookies, 3, 2, 2) as (green,):
        sent = produce(blue, "orders", WORDS, schema=StringSchema())
        assert "managedLedgerDefaultEnsembleSize: a ledger needs 3 writable bookies" in blockers()
        green.brokers[0].settings |= defaults(2, 2, 1)
        green.restart()
        for admin, route, owner, scope in (
            (blue.admin, NAMESPACE, "public/default:", "public"),
            (blue.admin, ORDERS, "persistent://public/default/orders:", "public/default"),
            (green.admin, NAMESPACE, "public/default on the target:", "persistent://public/default/orders"),
        ):
            admin.post(f"{route}/persistence", persistence(3, 2, 2))
            assert f"cannot meet the persistence policy of {owner}" in blockers(scope)
            admin.delete(f"{route}/persistence")
        assert blockers() == ""

        operations.migrate(blue, green, "public/default")
        for kind in ("ledgers", "schemaLedgers"):
            assert quorums(green, other_bookies, "orders", kind) == {Quorum(2, 2, 1)}
        assert read_all(green, "orders", schema=StringSchema()) == sent
