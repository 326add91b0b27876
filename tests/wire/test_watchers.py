import re

from tests.support.messaging import subscribe
from turnout.wire.topic_list_cache import list_hash

PREFIX = "persistent://public/default/"


def test_a_watcher_hears_of_matching_topics_until_it_is_closed(cluster, connect):
    peer, watch = connect(), {"watcher_id": 7, "namespace": "public/default", "pattern": f"{PREFIX}orders-[a-z]+"}
    cluster.admin.put("/persistent/public/default/orders-eu")
    first = peer.ask("watch_topics", "watch_success", **watch)
    assert first.topics == [f"{PREFIX}orders-eu"]
    assert connect().ask("watch_topics", "watch_success", hash=first.hash, **watch).topics == []

    cluster.admin.put("/persistent/public/default/orders-2")
    cluster.admin.put("/persistent/public/default/orders-us/partitions", 1)
    assert peer.expect("watch_update").added == [f"{PREFIX}orders-us-partition-0"]
    cluster.admin.delete("/persistent/public/default/orders-eu")
    update = peer.expect("watch_update")
    assert (update.watcher_id, update.added, update.removed) == (7, [], [f"{PREFIX}orders-eu"])
    assert update.hash == list_hash([f"{PREFIX}orders-us-partition-0"])

    peer.ask("close_watcher", "success", watcher_id=7)
    (witness := connect()).ask("watch_topics", "watch_success", **watch)
    cluster.admin.put("/persistent/public/default/orders-asia")
    witness.expect("watch_update")
    assert peer.take_all() == []


def test_watchers_that_share_a_namespace_each_hear_of_their_own_topics_once(cluster, connect):
    peers = {(digit, copy): connect() for digit in "012" for copy in range(2)}
    for (digit, _), peer in peers.items():
        watch = {"watcher_id": 0, "namespace": "public/default", "pattern": f"{PREFIX}shared-{digit}.*"}
        assert peer.ask("watch_topics", "watch_success", **watch).topics == []
    peers.pop(("0", 1)).ask("close_watcher", "success", watcher_id=0)
    for digit in "012":
        cluster.admin.put(f"/persistent/public/default/shared-{digit}")
    for (digit, _), peer in peers.items():
        update = peer.expect("watch_update")
        assert (update.added, update.hash) == (own := [f"{PREFIX}shared-{digit}"], list_hash(own))
        assert peer.take_all() == []


def test_a_pattern_consumer_may_come_before_its_namespace(cluster, client, connect):
    prefix, peer = "persistent://public/later/", connect()
    subscribe(client, re.compile(f"{prefix}.*")).close()
    peer.ask("watch_topics", "watch_success", watcher_id=0, namespace="public/later", pattern=f"{prefix}.*")
    cluster.admin.put("/namespaces/public/later")
    cluster.admin.put("/persistent/public/later/first")
    assert peer.expect("watch_update").added == [f"{prefix}first"]


def test_a_pattern_that_would_backtrack_for_ever_is_answered(cluster, connect):
    cluster.admin.put(f"/persistent/public/default/{'a' * 200}")
    assert (
        connect()
        .ask("watch_topics", "watch_success", watcher_id=0, namespace="public/default", pattern=".*(a*)*b")
        .topics
        == []
    )
