"""Topics' and subscriptions' gauges, under the names and labels that Pulsar's dashboards ask for."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Final, TypeVar

from turnout.admin.http.routing import AdminRequest
from turnout.admin.metrics.latencies import WriteLatencies
from turnout.admin.metrics.text_format import TextFamily, label_text
from turnout.runtime.tasks import time_sliced
from turnout.topics import backlog_quota, stats
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

T = TypeVar("T")
Table = Mapping[str, tuple[str, Callable[[T], float]]]


def _over_subscriptions(read: Callable[[Subscription], float]) -> Callable[[Topic], float]:
    return lambda topic: sum(map(read, topic.subscriptions.values()))


def _backlog_bytes(topic: Topic) -> int:
    return topic.log.index.bytes_from(slowest.cursor.acks.floor) if (slowest := backlog_quota.slowest(topic)) else 0


_ADDED_UP: Final[Table[Topic]] = {
    "subscriptions_count": ("Subscriptions and readers.", lambda t: len(t.subscriptions)),
    "producers_count": ("Connected producers.", lambda t: len(t.publishers)),
    "consumers_count": ("Connected consumers and readers.", _over_subscriptions(lambda s: len(s.consumers))),
    "rate_in": ("Messages published a second.", lambda t: t.publish_path.meter.rates()[0]),
    "throughput_in": ("Bytes published a second.", lambda t: t.publish_path.meter.rates()[1]),
    "rate_out": ("Messages delivered a second.", _over_subscriptions(lambda s: s.meter.rates()[0])),
    "throughput_out": ("Bytes delivered a second.", _over_subscriptions(lambda s: s.meter.rates()[1])),
    "in_messages_total": ("Messages published since it was loaded.", lambda t: t.publish_path.meter.messages),
    "in_bytes_total": ("Bytes published since it was loaded.", lambda t: t.publish_path.meter.bytes),
    "msg_backlog": ("Unacked entries, over all subscriptions.", _over_subscriptions(lambda s: s.backlog)),
    "storage_size": ("Bytes in its ledgers, counted once.", lambda t: t.log.index.size_bytes),
    "storage_logical_size": ("Bytes in its ledgers, counted once.", lambda t: t.log.index.size_bytes),
    "storage_offloaded_size": ("Bytes in those that have been offloaded.", stats.offloaded_bytes),
    "storage_backlog_size": ("Bytes behind the slowest subscription.", _backlog_bytes),
    "storage_write_rate": ("Entries stored a second, in the last period.", lambda t: t.log.appender.write_rate),
    "storage_read_rate": ("Entries read from storage a second.", lambda t: t.log.reader.meter.rates()[0]),
    "publish_rate_limit_times": (
        "Times that its publish rate held sends back.",
        lambda t: t.log.appender.rate_limiter.times_limited,
    ),
}
_OF_ONE_TOPIC: Final[Table[Topic]] = {
    "average_msg_size": ("In bytes, since it was loaded.", lambda t: t.publish_path.meter.average_bytes),
    "storage_backlog_quota_limit": ("In bytes; -1 for none.", lambda t: t.policies.size_quota.size_bytes),
    "storage_backlog_quota_limit_time": ("In seconds; -1 for none.", lambda t: t.policies.age_quota.limit_s),
}
_OF_SUBSCRIPTION: Final[Table[Subscription]] = {
    "subscription_back_log": ("Unacked entries.", lambda s: s.backlog),
    "subscription_back_log_no_delayed": ("Unacked entries that are due.", lambda s: max(0, s.backlog - s.delayed)),
    "subscription_delayed": ("Entries that are not due yet.", lambda s: s.delayed),
    "subscription_consumers_count": ("Connected consumers.", lambda s: len(s.consumers)),
    "subscription_unacked_messages": ("Messages that its consumers hold.", lambda s: s.unacked_messages),
    "subscription_blocked_on_unacked_messages": ("1 if they hold too many.", lambda s: s.is_blocked),
    "subscription_msg_rate_out": ("Messages delivered a second.", lambda s: s.meter.rates()[0]),
    "subscription_msg_throughput_out": ("Bytes delivered a second.", lambda s: s.meter.rates()[1]),
    "subscription_msg_ack_rate": ("Acks a second.", lambda s: s.acks.rates()[0]),
    "subscription_msg_rate_redeliver": ("Messages given back a second.", lambda s: s.redelivery_rate),
    "subscription_msg_rate_expired": ("Entries expired a second.", lambda s: s.expiries.rates()[0]),
    "subscription_total_msg_expired": ("Entries expired since it was loaded.", lambda s: s.expiries.messages),
    "subscription_msg_drop_rate": ("Non-persistent entries dropped a second.", lambda s: s.drops.rates()[0]),
    "subscription_last_expire_timestamp": ("In ms; 0 for never.", lambda s: s.expiries.last_ms),
    "subscription_last_acked_timestamp": ("In ms; 0 for never.", lambda s: s.acks.last_ms),
    "subscription_last_consumed_timestamp": ("In ms; 0 for never.", lambda s: s.meter.last_ms),
    "out_messages_total": ("Messages delivered since it was loaded.", lambda s: s.meter.messages),
    "out_bytes_total": ("Bytes delivered since it was loaded.", lambda s: s.meter.bytes),
}
_OF_BROKER: Final = (
    *("subscriptions_count", "producers_count", "consumers_count", "msg_backlog", "storage_size"),
    *("rate_in", "rate_out", "throughput_in", "throughput_out", "storage_logical_size"),
    *("storage_write_rate", "storage_read_rate"),
)


async def families(call: AdminRequest) -> list[TextFamily]:
    by_topic, cluster = call.cluster.settings.topic_metrics, call.cluster.settings.cluster_name
    tables = (_ADDED_UP, _OF_ONE_TOPIC, _OF_SUBSCRIPTION) if by_topic else (_ADDED_UP,)
    abouts = {name: row[0] for table in tables for name, row in table.items()}
    abouts["topics_count"] = "Topics that are loaded."
    found = {name: TextFamily(f"pulsar_{name}", about) for name, about in abouts.items()}
    sums = defaultdict[str, defaultdict[str, float]](lambda: defaultdict(float))
    writes = WriteLatencies()
    async for topic in time_sliced(call.broker.loaded):
        namespace = str(topic.name.namespace)
        place = {"cluster": cluster, "namespace": namespace, "topic": str(topic.name)}
        labels, of_namespace = label_text(**place), sums[namespace]
        of_namespace["topics_count"] += 1
        for name, (_, read) in _ADDED_UP.items():
            of_namespace[name] += (value := read(topic))
            if by_topic:
                found[name].add(labels, value)
        if not by_topic:
            writes.add_to_sum(label_text(cluster=cluster, namespace=namespace), topic.log.appender)
        else:
            writes.add(labels, topic.log.appender)
            for name, (_, read) in _OF_ONE_TOPIC.items():
                found[name].add(labels, read(topic))
            async for subscription in time_sliced(list(topic.subscriptions.values())):
                labels = label_text(**place, subscription=subscription.name)
                for name, (_, measure) in _OF_SUBSCRIPTION.items():
                    found[name].add(labels, measure(subscription))
    async for namespace, of_namespace in time_sliced(sums.items()):
        labels = label_text(cluster=cluster, namespace=namespace)
        for name in ["topics_count"] if by_topic else list(of_namespace):
            found[name].add(labels, of_namespace[name])
    for name in _OF_BROKER:
        found[f"broker_{name}"] = total = TextFamily(f"pulsar_broker_{name}", abouts[name])
        total.add(label_text(cluster=cluster), sum(each[name] for each in sums.values()))
    writes.write_sums()
    return [*found.values(), *writes.families]
