"""Three regions under the checker, with deduplication off, while everything that can go wrong does."""

import random
from contextlib import ExitStack

import pytest

from tests.support.regions import messages, replicator, settle
from tests.support.switching import SMALL_LEDGERS, register
from turnout.net.urls import local_url
from turnout.testing import clusters, traffic, wait_until
from turnout.testing.operations import transfer

TOPIC = "shop/global/orders"


def owner_of(cluster, topic):
    url = cluster.admin.get(f"/lookup/v2/topic/persistent/{topic}")["brokerUrl"]
    return next(broker for broker in cluster.brokers if broker.service_url == url)


def cut(regions, cluster, other):
    links = [regions.link(cluster.name, other.name), regions.link(other.name, cluster.name)]
    for link in links:
        link.cut()
    yield
    for link in links:
        link.heal()


def lose_receipts(regions, cluster, other):
    (link := regions.link(cluster.name, other.name)).stall(only_replies=True)
    yield
    link.cut()
    link.heal()


def kill(regions, cluster, other):
    (owner := owner_of(cluster, TOPIC)).kill()
    yield
    owner.start()


def move(regions, cluster, other):
    owner = owner_of(cluster, TOPIC)
    transfer(cluster, TOPIC, to=next(broker for broker in cluster.brokers if broker is not owner))
    yield


def switch(regions, cluster, other):
    def phase():
        return cluster.admin.get("/bookie-clusters/status")["phase"]

    name = f"storage-{len(cluster.admin.get('/bookie-clusters'))}"
    register(cluster, name, local_url(cluster.data_dir / name, "file"))
    cluster.admin.post("/bookie-clusters/switch", {"target": name, "remapIds": True})
    yield
    wait_until(lambda: phase() == "ROLLBACK_WINDOW", 120)
    cluster.admin.post("/bookie-clusters/cleanup", {"force": True})


def by_run(cluster):
    """Each run's messages as the region stores them. A producer's resend after a kill is an entry of its own."""
    stored = {}
    for message in messages(cluster, TOPIC):
        run, _, label = message.properties()["turnout-check"].partition(" ")
        stored.setdefault(run, []).append((label, message.data()))
    return stored


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.soak
def test_every_region_ends_with_each_entry_once_and_in_order(seed):
    chance = random.Random(seed)
    with clusters(
        names=("us", "eu", "ap"),
        brokers=2,
        linked=True,
        settings=SMALL_LEDGERS | {"managedLedgerMaxEntriesPerLedger": 200},
    ) as regions:
        regions.replicate("shop/global")
        for cluster in regions:
            cluster.shared_client = cluster.client()
            cluster.admin.post(
                "/namespaces/shop/global/retention", {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
            )
        with ExitStack() as stack:
            options = {"crashes": True, "rate": 60, "send_timeout_s": 120}
            runs = [
                stack.enter_context(traffic(each, TOPIC, batching=each.name == "eu" and 3, **options))
                for each in regions
            ]
            steps = [(fault, cluster) for fault in (kill, move, switch) for cluster in regions]
            chance.shuffle(steps)
            for fault, cluster in steps:
                other = chance.choice([each for each in regions if each is not cluster])
                ends = chance.sample([cluster, other], 2)
                faults = [chance.choice([cut, lose_receipts])(regions, *ends), fault(regions, cluster, other)]
                for each in faults:
                    next(each)
                    for run in runs:
                        run.wait_for_progress(2, 120)
                for each in faults:
                    next(each, None)
        for cluster in regions:
            settle(cluster, TOPIC, timeout_s=120)
        us, eu, ap = map(by_run, regions)
        assert len(us) == 3
        assert us == eu == ap
        for run in runs:
            assert run.reread() >= run.receipts > 0
            assert run.anomalies() == []
        assert not [broker.log() for cluster in regions for broker in cluster.brokers if "Traceback" in broker.log()]


@pytest.mark.slow
def test_moving_either_end_under_load_replaces_the_replicator_without_a_failure():
    with clusters(names=("us", "eu"), brokers=2, linked=True) as regions:
        regions.replicate("shop/global")
        us, eu = regions
        for cluster in regions:
            cluster.shared_client = cluster.client()
            cluster.shared_client.subscribe(TOPIC, "keep").close()
        with traffic(us, TOPIC, rate=500) as run:
            for cluster in (us, eu, us, eu, eu, us):
                next(move(regions, cluster, None))
                run.wait_for_progress()
                wait_until(lambda: replicator(us, TOPIC, "eu")["connected"])
        settle(us, TOPIC)
        assert run.anomalies() == []
        assert by_run(eu) == by_run(us)
        assert not [broker for broker in us.brokers if "is not being replicated" in broker.log()]
