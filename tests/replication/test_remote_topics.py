"""PIP-370. The replicators of `eager` create topics, and those of `shy` do not. `far` creates none for a client."""

import pytest

from tests.support.regions import (
    held,
    metric,
    new_namespace,
    partitions,
    replicator,
    send,
    settle,
    topics_in,
    wait_for_failure,
)
from turnout.testing import wait_until

REGIONS = {
    "names": ("eager", "shy", "far"),
    "settings_of": {
        "shy": {"createTopicToRemoteClusterForReplication": False},
        "far": {"allowAutoTopicCreation": False, "maxMessageSize": 1024},
    },
}


class Pair:
    """A topic that is replicated one way, to `far`."""

    def __init__(self, here, far):
        self.here, self.far, self.namespace = here, far, new_namespace(here, far)
        self.topic = f"{self.namespace}/orders"
        here.admin.post(f"/namespaces/{self.namespace}/replication", [here.name, "far"])

    def create(self, cluster, count):
        if count is not None:
            cluster.admin.put(f"/persistent/{self.topic}" + "/partitions" * bool(count), count or None)

    def parts(self, count):
        return [f"{self.topic}-partition-{index}" for index in range(count)] or [self.topic]

    def start(self, here, there):
        self.create(self.far, there)
        self.create(self.here, here)
        for part in self.parts(here):
            send(self.here, part, [part])

    def arrives(self, *parts):
        settle(self.here, *parts)
        assert [held(self.far, part) for part in parts] == [[part] for part in parts]

    def waits(self, part, words):
        stats = wait_for_failure(self.here, part, "far", words)
        assert (stats["connected"], stats["replicationBacklog"]) == (False, 1)

    def far_has(self, count):
        assert partitions(self.far, self.topic) == count
        names = [] if count is None else [part.rpartition("/")[2] for part in self.parts(count)]
        assert topics_in(self.far, self.namespace) == names


@pytest.fixture(params=["eager", "shy"])
def either(request, regions):
    return Pair(regions[request.param], regions["far"])


@pytest.fixture
def eager(regions):
    return Pair(regions["eager"], regions["far"])


@pytest.fixture
def shy(regions):
    return Pair(regions["shy"], regions["far"])


@pytest.mark.parametrize("count", [2, 0])
def test_a_missing_topic_is_created_whatever_the_remotes_policy(eager, count):
    eager.start(here=count, there=None)
    eager.arrives(*eager.parts(count))
    eager.far_has(count)


@pytest.mark.parametrize("count", [2, 0])
def test_with_the_flag_off_a_missing_topic_is_waited_for(shy, count):
    shy.far.admin.post(f"/namespaces/{shy.namespace}/autoTopicCreation", {"allowAutoTopicCreation": True})
    shy.start(here=count, there=None)
    for part in shy.parts(count):
        shy.waits(part, "does not exist on 'far'.*Run `topics create")
    shy.far_has(None)
    shy.create(shy.far, count)
    shy.arrives(*shy.parts(count))


def test_with_fewer_partitions_there_only_the_common_ones_are_copied(either):
    first, second = either.parts(2)
    either.start(here=2, there=1)
    either.arrives(first)
    either.waits(second, "partition 1 has nowhere to go. Run `topics update-partitioned-topic -p 2` there")
    either.far_has(1)
    either.far.admin.post(f"/persistent/{either.topic}/partitions", 2)
    either.arrives(second)


@pytest.mark.parametrize(("here", "there"), [(2, 2), (2, 3), (0, 0)])
def test_a_topic_that_fits_is_left_as_it_is(either, here, there):
    either.start(here, there)
    either.arrives(*either.parts(here))
    either.far_has(there)
    assert all(held(either.far, spare) == [] for spare in either.parts(there)[len(either.parts(here)) :])


@pytest.mark.parametrize(("here", "there"), [(2, 0), (0, 1)])
def test_a_topic_of_the_other_kind_gets_nothing_until_it_is_replaced(either, here, there):
    either.start(here, there)
    for part in either.parts(here):
        either.waits(part, "not partitioned.*Delete it there")
    either.far_has(there)
    assert held(either.far, either.parts(there)[0]) == []
    either.far.admin.delete(f"/persistent/{either.topic}" + "/partitions" * bool(there))
    if either.here.name == "shy":
        either.create(either.far, here)
    either.arrives(*either.parts(here))


def test_a_partitioned_topic_appears_there_with_no_client_once_it_is_replicated(regions):
    here, _, far = regions
    topic = f"{new_namespace(here, far)}/orders"
    here.admin.put(f"/persistent/{topic}/partitions", 2)
    here.admin.post(f"/persistent/{topic}/replication", ["eager", "far"])
    assert wait_until(lambda: partitions(far, topic)) == 2


def test_partitions_added_here_are_added_there_even_if_it_was_down(regions, eager):
    eager.start(here=1, there=None)
    eager.arrives(*eager.parts(1))
    regions.link("eager", "far").cut()
    eager.here.admin.post(f"/persistent/{eager.topic}/partitions", 3)
    regions.link("eager", "far").heal()
    wait_until(lambda: len(topics_in(eager.far, eager.namespace)) == 3)
    eager.far_has(3)


def test_partitions_stay_local_with_the_flag_off_or_when_asked(either):
    either.start(here=1, there=1)
    either.here.admin.post(
        f"/persistent/{either.topic}/partitions", 2, updateLocalTopicOnly=either.here.name == "eager"
    )
    wait_for_failure(either.here, either.parts(2)[1], "far", "nowhere to go")
    either.far_has(1)


def test_both_metrics_count_topics_under_both_names(shy):
    def gauges():
        shipped = (f"pulsar_replication_{state}_count" for state in ("connected", "disconnected"))
        proposed = ("pulsar_broker_replication_count", "pulsar_broker_replication_disconnected_count")
        return [metric(shy.here, name, cluster="shy") for name in proposed] + [
            metric(shy.here, name, namespace=shy.namespace, remote_cluster="far") for name in shipped
        ]

    topics, disconnected, _, _ = gauges()
    shy.start(here=2, there=1)
    shy.arrives(shy.parts(2)[0])
    assert gauges() == [topics + 2, disconnected + 1, 1, 1]
    shy.far.admin.post(f"/persistent/{shy.topic}/partitions", 2)
    shy.arrives(shy.parts(2)[1])
    assert gauges() == [topics + 2, disconnected, 2, 0]


def test_a_subscription_is_replicated_with_the_flag_off(shy):
    shy.start(here=0, there=0)
    shy.here.admin.put(f"/persistent/{shy.topic}/subscription/billing", replicated=True)
    assert wait_until(lambda: shy.far.admin.get(f"/persistent/{shy.topic}/subscriptions")) == ["billing"]


def test_a_missing_namespace_is_named_and_waited_for(regions):
    here, _, far = regions
    namespace = new_namespace(here, replication_clusters=["eager", "far"])
    send(here, topic := f"{namespace}/orders", ["one"])
    wait_for_failure(here, topic, "far", f"namespace {namespace} does not exist")
    far.admin.put(f"/namespaces/{namespace}")
    wait_until(lambda: replicator(here, topic, "far")["replicationBacklog"] == 0)
    assert far.admin.get(f"/persistent/{topic}/stats")["msgInCounter"] == 1


def test_nothing_is_stored_past_an_entry_that_is_too_large_for_the_remote(eager):
    send(eager.here, eager.topic, ["before", "x" * 20_000, "after"])
    wait_for_failure(eager.here, eager.topic, "far", "Raise maxMessageSize there")
    wait_until(lambda: replicator(eager.here, eager.topic, "far")["replicationBacklog"] == 2)
    assert held(eager.far, eager.topic) == ["before"]
    eager.here.admin.post(f"/persistent/{eager.topic}/subscription/pulsar.repl.far/skip/1")
    settle(eager.here, eager.topic)
    assert held(eager.far, eager.topic) == ["before", "after"]
