from prometheus_client.parser import text_string_to_metric_families

from tests.support.messaging import numbers, publish
from tests.support.peer import ids
from turnout.testing import standalone


def scrape(cluster):
    text = cluster.admin.exchange("GET", "/metrics")[1].decode()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def values(samples, **labels):
    return {sample.name: sample.value for sample in samples if sample.labels == {"cluster": "standalone", **labels}}


def test_topics_and_subscriptions_have_pulsar_s_names_and_labels(cluster, client, connect):
    topic, name = 'persistent://public/default/a "b" \\ {c}', 'x",y="z'
    peer = connect().subscribe(topic, "Shared", subscription=name)
    publish(client, topic, numbers(5))
    peer.ack(ids(peer.take(5)[:2]))
    samples, labels = scrape(cluster), {"namespace": "public/default", "topic": topic}
    of_topic = {"pulsar_in_messages_total": 5, "pulsar_msg_backlog": 3, "pulsar_consumers_count": 1}
    of_subscription = {
        "pulsar_subscription_back_log": 3,
        "pulsar_subscription_unacked_messages": 3,
        "pulsar_out_messages_total": 5,
    }
    assert values(samples, **labels).items() >= of_topic.items()
    assert values(samples, **labels, subscription=name).items() >= of_subscription.items()
    assert values(samples, namespace="public/default")["pulsar_topics_count"] == 1
    assert values(samples)["pulsar_broker_storage_size"] == values(samples, **labels)["pulsar_storage_size"] > 0


def test_topics_can_be_added_up_by_namespace():
    with standalone(settings={"exposeTopicLevelMetricsInPrometheus": False}) as cluster:
        for topic in "ab":
            publish(cluster.client(), topic, numbers(3))
        samples = scrape(cluster)
    assert values(samples, namespace="public/default")["pulsar_in_messages_total"] == 6
    assert not [sample for sample in samples if "topic" in sample.labels]
