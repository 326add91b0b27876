"""A broker dies, or stalls past its lease, in each state of a transfer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.freezing import pause_outside_sqlite
from turnout.client.admin import AdminError
from turnout.cluster import paths
from turnout.testing import standalone, traffic, wait_until
from turnout.testing.operations import bundle_of, owners_of, transfer

SETTINGS = {"metadataStoreSessionTimeoutMillis": 3000, "brokerDeduplicationEnabled": True}
CHECKED = {"crashes": True, "deduplication": True, "readers": 1, "rate": 60, "send_timeout_s": 120}

pytestmark = pytest.mark.slow


def cast(cluster):
    """Gives the topic to a broker that does not lead."""
    leads = wait_until(lambda: answer_of(cluster.admin.get, "/brokers/leaderBroker"))["brokerId"]
    (leader,) = (broker for broker in cluster.brokers if broker.id == leads)
    source, destination = (broker for broker in cluster.brokers if broker is not leader)
    transfer(cluster, "orders", to=source)
    return {"leader": leader, "source": source, "destination": destination}


def answer_of(call, *arguments, **query):
    with suppress(AdminError):
        return call(*arguments, **query)


def strike(cluster, history, breakpoints, role, fault, state):
    roles = cast(cluster)
    victim, route = roles[role], f"/namespaces/{bundle_of(cluster, 'orders')}"
    history.wait_for_progress(2)
    breakpoints.hold_after(paths.OWNERS, f'"{state}"')
    with ThreadPoolExecutor() as background:
        verb, query = (
            ("split", {}) if state == "Splitting" else ("unload", {"destinationBroker": roles["destination"].id})
        )
        background.submit(answer_of, roles["source"].admin.put, f"{route}/{verb}", **query)
        breakpoints.wait_until_held()
        pause_outside_sqlite(cluster, victim) if fault == "pause" else victim.kill()
        breakpoints.release()
        wait_until(lambda: victim.id not in cluster.admin.get("/brokers"), 60)
        # The topic is served again while the victim is still away, to a client that is not stuck on its socket.
        others = ",".join(each.service_url.removeprefix("pulsar://") for each in cluster.brokers if each is not victim)
        client = cluster.client(f"pulsar://{others}")
        client.create_producer("orders").send(b"from a newcomer")
        client.close()
        (owner,) = owners_of(cluster, "orders")
        assert owner is not victim
        victim.resume() if fault == "pause" else victim.start()
    wait_until(lambda: victim.id in cluster.admin.get("/brokers"), 60)
    history.wait_for_progress(2)
    assert owners_of(cluster, "orders") == [owner]
    served_by = {each.admin.get("/persistent/public/default/orders/stats")["ownerBroker"] for each in cluster.brokers}
    assert served_by == {owner.id}


def run_strikes(settings, breakpoints, strikes):
    with standalone(brokers=3, settings=settings | SETTINGS) as cluster:
        with traffic(cluster, "orders", **CHECKED) as history:
            for each in strikes:
                strike(cluster, history, breakpoints, *each)
        assert history.reread() == history.receipts
        assert history.anomalies() == []
        assert not any("Traceback" in broker.log() for broker in cluster.brokers)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("fault", ["kill", "pause"])
@pytest.mark.parametrize(
    ("stores", "role"),
    [
        *(("embedded", role) for role in ("source", "destination", "leader")),
        pytest.param("bookkeeper", "source", marks=pytest.mark.jvm),
        *(
            pytest.param("bookkeeper", role, marks=[pytest.mark.jvm, pytest.mark.soak])
            for role in ("destination", "leader")
        ),
    ],
    indirect=["stores"],
)
def test_one_owner_results_and_nothing_is_lost(stores, breakpoints, role, fault):
    states = ["Releasing", "Assigning", "Owned", *(["Splitting"] if role == "source" else [])]
    run_strikes(stores, breakpoints, [(role, fault, state) for state in states])


@pytest.mark.parametrize("state", ["Releasing", "Assigning"])
def test_the_leader_finishes_a_transfer_that_no_client_waits_for(breakpoints, state):
    with standalone(brokers=3) as cluster, ThreadPoolExecutor() as background:
        roles = cast(cluster)
        breakpoints.hold_after(paths.OWNERS, f'"{state}"')
        background.submit(answer_of, transfer, cluster, "orders", roles["destination"])
        breakpoints.wait_until_held()
        roles["source"].kill()
        wait_until(lambda: owners_of(cluster, "orders") == [roles["destination"]])
