"""Brokers of both products die, freeze and restart around a handover. There is one writer, and the bundle is served."""

from contextlib import closing, contextmanager

import pulsar
import pytest

from tests.support import failpoints, official_client
from tests.support.breakpoints import Breakpoints
from tests.support.credentials import assert_quiet
from tests.support.failpoints.handover_steps import GIVING, TAKING
from tests.support.joined_site import LOAD_MANAGERS, PATIENCE_S, JoinedSite
from tests.support.refusals import conflict
from turnout.client.admin import AdminError
from turnout.testing import traffic, wait_until
from turnout.testing.operations import owners_of, transfer

pytestmark = [pytest.mark.jvm, pytest.mark.compat, pytest.mark.timeout(1800)]

SETTINGS = {
    "brokerDeduplicationEnabled": True,
    "defaultNumberOfNamespaceBundles": 1,
    "metadataStoreSessionTimeoutMillis": 6000,
    "loadBalancerInFlightServiceUnitStateWaitingTimeInMillis": 10_000,
    "loadBalancerServiceUnitStateMonitorIntervalInSeconds": 2,
}
NAMESPACE = "public/shop"
TOPIC = f"{NAMESPACE}/orders"
BETWEEN_PHASES = ("unloading", "unloaded")


@pytest.fixture(params=["modular", "extensible"])
def site(request, zookeeper, bookies, tmp_path):
    """`one-phase` and `alone` are forms of `extensible`."""
    load_manager, brokers = (
        "modular" if request.param == "modular" else "extensible",
        1 if request.param == "alone" else 2,
    )
    settings = SETTINGS | {"loadBalancerMultiPhaseBundleUnload": request.param != "one-phase"}
    with JoinedSite(zookeeper, bookies, tmp_path, load_manager, brokers, settings) as site:
        site.start_pulsar().admin.put(f"/namespaces/{NAMESPACE}", {"replication_clusters": ["east"]})
        yield site


@pytest.fixture
def steps(tmp_path_factory, monkeypatch):
    failpoints.enable(monkeypatch, handover_steps=(folder := tmp_path_factory.mktemp("steps")))
    return Breakpoints(folder)


@contextmanager
def checked_traffic(site):
    """A second writer would show as two messages under one id, as falling ids, or as a receipt for a lost message."""
    options = {"rate": 20, "crashes": True, "deduplication": True, "send_timeout_s": 300, "cursor_interval_s": 1}
    with traffic(site, TOPIC, subscriptions={"billing": "Exclusive", "mail": "Shared"}, **options) as history:
        yield history
    assert history.reread() == history.receipts
    assert (history.anomalies(), history.events.errors) == ([], [])
    assert_quiet(site.turnout)


def hold_at(site, steps, step):
    """Returns the product that the bundle is on its way to."""
    (site.give_back if step in TAKING else site.take)(NAMESPACE)
    owner = site.owner_of(TOPIC)
    if step in GIVING:  # Its clients may not be back yet, and a bundle without clients skips a step.
        wait_until(lambda: site.turnout.admin.get(f"/persistent/{TOPIC}/stats")["publishers"], PATIENCE_S)
    steps.hold_after(step, None)
    site.turnout.admin.post("/takeover" if step in TAKING else "/takeover/give-back", {"scope": NAMESPACE})
    steps.wait_until_held()
    return "turnout" if step in TAKING else "pulsar", owner


def owner_or_none(site):
    try:
        return site.owner_of(TOPIC)
    except AdminError:
        return None


def kill_at(site, steps, step):
    """Returns once Pulsar has the bundle, with the product that it was on its way to."""
    wanted, _ = hold_at(site, steps, step)
    site.turnout.brokers[0].kill()
    steps.release()
    wait_until(lambda: owner_or_none(site) in site.pulsars, PATIENCE_S)
    return wanted


@pytest.mark.parametrize("site", ["modular", "extensible", "one-phase"], indirect=True)
def test_turnout_is_killed_at_each_step(site, steps, request):
    (broker,) = site.join().brokers
    may_stay_half_closed = BETWEEN_PHASES if request.node.callspec.params["site"] == "extensible" else ()
    with checked_traffic(site) as history:
        for step in (*TAKING, *GIVING):
            wanted = kill_at(site, steps, step)
            if step not in may_stay_half_closed:  # The next test has that case.
                history.wait_for_progress(timeout_s=PATIENCE_S)
            broker.start()
            site.wait_until_served_by(wanted, NAMESPACE)
            history.wait_for_progress(timeout_s=PATIENCE_S)


@pytest.mark.parametrize("site", ["alone"], indirect=True)
def test_topics_that_pulsar_leaves_half_closed_are_served_after_an_unload_or_a_handover(site, steps):
    """With one Pulsar broker, its leader can choose only the source when the destination has died."""
    (broker,) = site.join().brokers
    with checked_traffic(site) as history:
        for unloads in (True, False):
            kill_at(site, steps, "unloaded")
            with pytest.raises(TimeoutError):
                history.wait_for_progress(timeout_s=3)
            if unloads:
                site.pulsar_admin.put(f"/namespaces/{NAMESPACE}/unload")
                history.wait_for_progress(timeout_s=PATIENCE_S)
            broker.start()
            site.wait_until_served_by("turnout", NAMESPACE)
            history.wait_for_progress(timeout_s=PATIENCE_S)


def test_pulsar_is_killed_at_each_step(site, steps):
    site.join()
    with checked_traffic(site) as history:
        for number, step in enumerate((*TAKING, *GIVING)):
            wanted, owner = hold_at(site, steps, step)
            (owner if owner in site.pulsars else site.pulsars[number % 2]).kill()
            steps.release()
            site.wait_until_served_by(wanted, NAMESPACE)
            history.wait_for_progress(timeout_s=PATIENCE_S)
            wait_until(lambda: len(site.status()["pulsarBrokers"]) == 1, PATIENCE_S)
            site.start_pulsar()


def test_a_frozen_broker_loses_its_bundle_to_pulsar_writes_nothing_when_it_wakes_and_takes_it_again(site):
    (broker,) = site.join().brokers
    with checked_traffic(site) as history:
        site.take(NAMESPACE)
        history.wait_for_progress()
        site.out_of_service.add(broker)
        broker.pause()
        wait_until(lambda: owner_or_none(site) in site.pulsars, PATIENCE_S)
        assert site.pulsar_admin.get(f"/persistent/{TOPIC}/stats")["subscriptions"], "Pulsar has loaded the topic"
        broker.resume()
        site.out_of_service.clear()
        wait_until(lambda: owner_or_none(site) is broker, PATIENCE_S)
        history.wait_for_progress(timeout_s=PATIENCE_S)


def test_pulsar_has_every_ack_and_policy_of_a_turnout_that_was_killed(site):
    def receive(count):
        consumer = client.subscribe(TOPIC, "billing", pulsar.ConsumerType.Shared)
        return consumer, {int((message := consumer.receive(60_000)).data()): message for _ in range(count)}

    (broker,) = site.join().brokers
    site.take(NAMESPACE)
    with closing(official_client.connect(site.service_url)) as client:
        receive(0)[0].close()
        producer = client.create_producer(TOPIC, batching_enabled=False)
        for number in range(300):
            producer.send(b"%d" % number)
        for count, remainder in [(300, 0), (200, 1)]:  # The second save would otherwise hold only what has changed.
            consumer, messages = receive(count)
            for number in range(remainder, 300, 3):
                consumer.acknowledge(messages[number])
            consumer.close()
        site.admin.post(f"/persistent/{TOPIC}/messageTTL", messageTTL=7000)
        broker.kill()
        wait_until(lambda: owner_or_none(site) in site.pulsars, PATIENCE_S)
        assert sorted(receive(100)[1]) == list(range(2, 300, 3))
        assert site.pulsar_admin.get(f"/persistent/{TOPIC}/messageTTL") == 7000


def test_a_namespace_that_was_blocked_while_turnout_was_dead_is_not_taken_when_pulsar_stops(site):
    (broker,) = site.join().brokers
    site.take(NAMESPACE)
    broker.kill()
    wait_until(lambda: owner_or_none(site) in site.pulsars, PATIENCE_S)
    site.pulsar_admin.put(f"/namespaces/{NAMESPACE}/offloadThreshold", 2**30)
    broker.start()
    site.take("public/default")
    site.stop_pulsar()
    assert "offload_policies" in conflict(site.turnout.admin.post, "/takeover/finish")
    assert site.served_by() == {"public/default": "turnout", NAMESPACE: "pulsar"}


def test_a_broker_whose_claim_is_gone_drops_the_topic_at_once(zookeeper, bookies, tmp_path):
    with JoinedSite(zookeeper, bookies, tmp_path, brokers=1, settings=SETTINGS) as site:
        site.start_pulsar().admin.put(f"/namespaces/{NAMESPACE}", {"replication_clusters": ["east"]})
        (broker,) = site.join().brokers
        with checked_traffic(site) as history:
            site.take(NAMESPACE)
            history.wait_for_progress()
            with zookeeper.client() as store:
                root = site.pulsars[0].metadata_url.partition(zookeeper.address)[2]
                store.delete(f"{root}/namespace/{NAMESPACE}/0x00000000_0xffffffff")
            wait_until(lambda: f"dropping persistent://{TOPIC}: Apache Pulsar has taken" in broker.log())
            site.wait_until_served_by("turnout", NAMESPACE)
            history.wait_for_progress()


@pytest.mark.parametrize("load_manager", LOAD_MANAGERS)
def test_the_bundle_stays_served_while_brokers_of_both_products_come_and_go(zookeeper, bookies, tmp_path, load_manager):
    with JoinedSite(zookeeper, bookies, tmp_path, load_manager, brokers=1, settings=SETTINGS) as site:
        for name in (NAMESPACE, "public/later"):
            site.start_pulsar().admin.put(f"/namespaces/{name}", {"replication_clusters": ["east"]})
        turnout = site.join(2)
        first, second = turnout.brokers
        with checked_traffic(site) as history:

            def is_served_by(broker):
                wait_until(lambda: owner_or_none(site) is broker, PATIENCE_S)
                history.wait_for_progress(timeout_s=PATIENCE_S)

            site.take(NAMESPACE)
            transfer(turnout, TOPIC, to=first)
            if load_manager == "extensible":  # Brokers that start from here on read the states compacted.
                site.pulsar_admin.put(
                    compaction := "/persistent/pulsar/system/loadbalancer-service-unit-state/compaction"
                )
                wait_until(lambda: site.pulsar_admin.get(compaction)["status"] == "SUCCESS", PATIENCE_S)
            first.stop()
            is_served_by(second)
            first.start()
            second.kill()
            is_served_by(first)
            first.stop()
            is_served_by(site.pulsars[0])
            first.start()
            second.start()
            site.wait_until_served_by("turnout", NAMESPACE)

            site.stop_pulsar()
            assert "no Apache Pulsar broker is live" in conflict(turnout.admin.post, "/takeover/give-back")
            with pytest.raises(AdminError, match="public/later has not been handed to Turnout"):
                turnout.admin.get("/lookup/v2/topic/persistent/public/later/invoices")
            site.take("public/later")
            owners_of(turnout, TOPIC)[0].kill()
            history.wait_for_progress(timeout_s=PATIENCE_S)

            site.start_pulsar()
            is_served_by(next(each for each in turnout.brokers if each.running))
            site.wait_until_served_by("turnout", "public/later")
            site.give_back()
            is_served_by(site.pulsars[0])
